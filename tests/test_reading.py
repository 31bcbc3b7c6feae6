"""`mc.read`, and the command line, on files as people keep them."""

import datetime
import gzip

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import xlsxwriter
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import multilevelcoda_pymc as mc
from tests.support import PARTS, analyze

TABLE = pd.DataFrame(
    {"id": ["007", "7", "b"], "a": [1.5, 1200.25, np.nan], "b": [2.0, 3, 4], "sex": ["f", "m", "f"]}
)
CSV = TABLE.to_csv(index=False)


def read(path, **options):
    return mc.read(path, ["a", "b"], columns=["id", "sex"], **options)


def assert_is_the_table(frame):
    assert_allclose(frame[["a", "b"]], TABLE[["a", "b"]])
    assert frame[["id", "sex"]].to_numpy().tolist() == TABLE[["id", "sex"]].to_numpy().tolist()


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n"),
        TABLE.to_csv(index=False, sep=";", decimal=",").replace("1200", "1.200"),
        TABLE.to_csv(sep="\t", na_rep="NA"),
        "My study, wave 1\n\n" + CSV.replace("\n", "\n,,,\n"),
        CSV.replace("id,a,b,sex", " ID ,A , b,SEX").replace("1200.25", '"1,200.25"'),
    ],
)
def test_text_files_as_people_save_them(tmp_path, text):
    (tmp_path / "d.csv").write_bytes(text.encode())
    assert_is_the_table(read(tmp_path / "d.csv"))
    assert_is_the_table(mc.read(tmp_path / "d.csv").rename(columns=str.lower))


def test_other_formats(tmp_path):
    TABLE.rename(columns=str.upper).to_excel(tmp_path / "d.xlsx", startrow=2)
    TABLE.to_parquet(tmp_path / "d.parquet")
    coded, labels = TABLE.assign(sex=[1, 2, 1]), {"sex": {1: "f", 2: "m"}, "b": {2: "few"}}
    pyreadstat.write_sav(coded, tmp_path / "d.sav", variable_value_labels=labels)
    pyreadstat.write_dta(coded, tmp_path / "d.dta", variable_value_labels={"sex": labels["sex"]})
    for path in tmp_path.iterdir():
        assert_is_the_table(read(path))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"id;a;b;sex\n1;1,200;2;f\n", "'1,200' in column 'a', row 2.*decimal="),
        (b"id,a,b,sex\n1,1,5,2,f\n", "Row 2 has 5 fields"),
        (b"id,a,b,sex\n1,1,2,f\n2,1,2,F\n", "several ways"),
        (b"id,a,a,b,sex\n1,1,1,2,f\n", "2 columns named 'a'"),
        ("id,a,b,sex\n1,1,2,é\n".encode("cp1252"), "encoding="),
        (b"", "names any of"),
    ],
)
def test_ambiguous_files_name_the_cause(tmp_path, content, message):
    (tmp_path / "d.csv").write_bytes(content)
    with pytest.raises(mc.Error, match=message):
        read(tmp_path / "d.csv")


def test_sas_gzip_and_r_files_are_the_clean_one(days, tmp_path):
    days = days.reset_index(drop=True).assign(Town=np.where(days["ID"] % 2, "Le Mans", "Bonn"))
    pyreadstat.write_xport(days, tmp_path / "d.xpt")
    (tmp_path / "d.csv.gz").write_bytes(gzip.compress(days.to_csv(index=False).encode()))
    days.to_csv(tmp_path / "named.csv")
    named = days.set_axis([str(k + 1) for k in days.index])
    named.to_csv(tmp_path / "r.txt", sep=" ", index_label=False, quoting=2)
    named.to_csv(tmp_path / "r.tsv", sep="\t", index_label=False)
    for path in tmp_path.iterdir():
        assert_frame_equal(mc.read(path), days, check_dtype=False, obj=path.name)


@pytest.mark.parametrize(
    "spell",
    [
        lambda x: f"{x // 60}:{x % 60:02}",
        lambda x: f"{x // 60:02}:{x % 60:02}:00",
        lambda x: f"{x}:00",
        lambda x: datetime.timedelta(minutes=x),
    ],
)
def test_durations_are_minutes(days, tmp_path, spell):
    written = days.assign(**days[PARTS].map(spell))
    assert_frame_equal(
        mc.complr(written, PARTS).data, mc.complr(days, PARTS).data, check_dtype=False
    )
    assert_allclose(mc.valid_days(written, PARTS)[PARTS], days[PARTS])
    written.to_parquet(tmp_path / "d.parquet")
    assert_allclose(mc.read(tmp_path / "d.parquet")[PARTS], days[PARTS])


def test_excel_times_and_doubtful_durations(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "d.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["sleep", "week"])
        sheet.write(1, 0, 7.5 / 24, book.add_format({"num_format": "h:mm"}))
        sheet.write(1, 1, 30 / 24, book.add_format({"num_format": "[h]:mm"}))
    assert mc.read(tmp_path / "d.xlsx").iloc[0].tolist() == [450, 1800]

    (tmp_path / "d.csv").write_text("run,rest\n7:30,2:30\n6:00,4:00\n")
    with pytest.raises(mc.DataError, match="'7:30'.*minutes and seconds"):
        mc.read(tmp_path / "d.csv", ["run", "rest"])
    assert mc.read(tmp_path / "d.csv")["run"][0] == "7:30"
    assert mc.read(tmp_path / "d.csv", durations="mm:ss")["run"][0] == 7.5
    assert mc.complr(mc.read(tmp_path / "d.csv"), ["run", "rest"], total=600).data["run"][0] == 450


def test_stacked_tables_are_named_and_picked(tmp_path):
    (tmp_path / "d.csv").write_text(
        'Activities\nDate,Steps,Minutes Sedentary\n"2024-01-30","10,234","1,204"\n'
        '"2024-01-31","8,120","987"\n\nSleep\nStart Time,Minutes Asleep\n'
        '"2024-01-30 11:10PM","412"\n"2024-01-31 10:45PM","398"\n'
    )
    with pytest.raises(mc.DataError, match="tables 'Activities', 'Sleep'. Pick one with table="):
        mc.read(tmp_path / "d.csv")
    activities = mc.read(tmp_path / "d.csv", table="activities")
    assert activities.iloc[0].tolist() == [pd.Timestamp("2024-01-30"), 10234, 1204]
    assert mc.read(tmp_path / "d.csv", table="Sleep")["Minutes Asleep"].tolist() == [412, 398]
    result = analyze(tmp_path / "d.csv", "--formula", "Steps ~ ilr", parts=["Steps", "Date"])
    assert "Pick one with --table" in result.output


def fitted(file, formula, *options, parts=PARTS):
    outputs = "--out", file.with_suffix(".html"), "--save", file.with_suffix(".nc")
    result = analyze(file, "--formula", formula, *outputs, *options, parts=parts)
    assert result.exit_code == 0, result.output
    return mc.load(file.with_suffix(".nc"))


def test_labelled_and_text_outcomes_and_one_wave_on_the_command_line(days, tmp_path):
    days = days.assign(tired=1 + (days["Stress"] > 3)).rename(columns={"LPA": "Eating, drinking"})
    pyreadstat.write_sav(
        days.drop(columns="Eating, drinking"),
        tmp_path / "d.sav",
        variable_value_labels={"tired": {1: "no", 2: "yes"}},
    )
    m = fitted(
        tmp_path / "d.sav",
        "tired ~ ilr + (1|factor(ID))",
        "--family",
        "bernoulli",
        "--total",
        1,
        parts=["TST", "SB"],
    )
    assert_allclose(m.encoded.outcome.y[0], days["tired"] - 1)

    levels = ["low", "mid", "high"]
    days["level"] = pd.cut(days["Stress"], [-1, 2, 4, 10], labels=levels)
    days.to_csv(tmp_path / "d.csv")
    options = "--family", "cumulative", "--levels", "level=low,mid,high", "--subset", "Time == 2"
    parts = [x if x != "LPA" else "Eating, drinking" for x in PARTS]
    m = fitted(tmp_path / "d.csv", "level ~ ilr", *options, "--id", "ID", parts=parts)
    assert m.equation.response.categories == tuple(levels)
    assert m.design.compositions[0].parts == tuple(parts)
    assert len(m.data) == (days["Time"] == 2).sum()


def test_a_start_stop_file_becomes_a_table_and_a_figure(tmp_path):
    people = (
        mc.datasets.load("cohort")[:400].eval("stop = Age + Years").eval("died = Cause != 'alive'")
    )
    middle = people.eval("Age + Years / 2")
    rows = pd.concat([people.assign(stop=middle, died=False), people.assign(Age=middle)])
    rows.to_csv(tmp_path / "d.csv", index=False)
    outputs = "--export", tmp_path / "t.docx", "--figure", tmp_path / "f.pdf"
    m = fitted(
        tmp_path / "d.csv",
        "censored(stop, event=died, entry=Age) ~ ilr + strata(Sex)",
        *("--family", "cox", "--id", "ID", "--move", "SB,MVPA", "--min-wear", 1400, *outputs),
        parts=["Sleep", "SB", "LPA", "MVPA"],
    )
    assert f"{people['died'].sum()} among 400 people" in repr(m)
    assert (tmp_path / "f.pdf").read_bytes().startswith(b"%PDF")
    assert (tmp_path / "t.docx").read_bytes().startswith(b"PK")


DAYS = ["id,sleep,sit,sex", "1,450,700,f", "1,480,650,f", "2,400,720,m", "2,390,610,m"]


def test_a_row_of_units_is_left_out(tmp_path):
    (tmp_path / "clean.csv").write_text("\n".join(DAYS))
    (tmp_path / "units.csv").write_text("\n".join([DAYS[0], ",min,min,", *DAYS[1:]]))
    with pytest.warns(mc.DataWarning, match="Row 2 holds no data"):
        found = mc.read(tmp_path / "units.csv")
    pd.testing.assert_frame_equal(found, mc.read(tmp_path / "clean.csv"))


@pytest.mark.parametrize("last", ["Total,1720,2680,", ",1720,2680,", "6,1720,2680,all"])
def test_a_total_row_is_refused_though_no_parts_are_named(tmp_path, last):
    (tmp_path / "days.csv").write_text("\n".join([*DAYS, last]))
    with pytest.raises(mc.Error, match="sums of all other rows in row 6"):
        mc.read(tmp_path / "days.csv")


def test_sparse_counts_are_not_taken_for_totals(tmp_path):
    rng = np.random.default_rng(0)
    for _ in range(30):
        counts = pd.DataFrame(rng.poisson(0.4, (12, 20))).add_prefix("species")
        counts.to_csv(tmp_path / "counts.csv", index=False)
        pd.testing.assert_frame_equal(mc.read(tmp_path / "counts.csv"), counts)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([*DAYS, "Mean,430,670,"], "means of the others"),
        (["Control,,,", *DAYS, ",,,", "Treated,,,", *DAYS], "tables 'Control', 'Treated'"),
        ([DAYS[0], '1,450,700,"f', *DAYS[2:], '3,400,700,m"'], "quote in row 2"),
        ([DAYS[0], "1,7:30:00,16.5,f", "2,8:00:00,16,m"], "seems to be in hours"),
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, lines, message):
    (tmp_path / "days.csv").write_text("\n".join(lines))
    with pytest.raises(mc.Error, match=message):
        mc.read(tmp_path / "days.csv", ["sleep", "sit"])


def test_clock_times_and_birth_dates_are_not_reinterpreted(tmp_path):
    (tmp_path / "a.csv").write_text("born,bedtime\n15/02/60,23:10\n25/07/80,23:40")
    assert mc.read(tmp_path / "a.csv").loc[0].tolist() == ["15/02/60", "23:10"]


def test_spss_durations_do_not_wrap_at_a_day(tmp_path):
    seconds = pd.DataFrame({"sit": [27000.0, 86400, 97200]})
    pyreadstat.write_sav(seconds, tmp_path / "a.sav", variable_format={"sit": "TIME8"})
    assert mc.read(tmp_path / "a.sav", "sit")["sit"].tolist() == [450, 1440, 1620]
