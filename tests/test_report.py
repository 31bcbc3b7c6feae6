"""The report, exported tables, and the command line on files as people save them."""

import html
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import multilevelcoda_pymc as mc
from multilevelcoda_pymc.cli import app
from tests.internals import unsampled
from tests.support import PARTS, WEARABLE_PARTS, analyze, shared, short_fit

FORMULA = "Stress ~ bilr + wilr + (1|ID)"


@pytest.mark.parametrize(
    ("formula", "family", "phrases"),
    [
        (FORMULA, "gaussian", ["Pivot coordinates", "Difference in Stress when 10 minutes move"]),
        ("Stress ~ wilr + ID", "cumulative", ["linear predictor"]),
        ("censored(Age, event=Female) ~ ilr + (0|ID)", "cox", ["Hazard ratio"]),
        ("ilr ~ Female + (1|ID)", "sgb", ["Adjusted means", "Graf, 2020", "Graf M (2020)"]),
        ("c(Stress, Age) ~ shares(TST, WAKE) + (0|ID)", "gaussian", ["Valle"]),
        ("p(Stress, 10) ~ Female + (0|ID)", "binomial", ["Expected probability"]),
    ],
)
def test_reports_are_complete_escaped_and_anonymous(days, tmp_path, formula, family, phrases):
    comp = mc.complr(
        days.assign(ID="secret" + days["ID"].astype(str)), PARTS[:3], "ID", 1440, rescale=True
    )
    labels = {"TST": "<script>alert(1)</script>"}
    mc.report(
        unsampled(formula, comp, family=family),
        tmp_path / "r.html",
        labels=labels,
        title="<b>T</b>",
    )
    page = (tmp_path / "r.html").read_text()
    text = re.sub(r"base64,[^\"]*", "", page)
    assert all(
        phrase in text
        for phrase in [
            *phrases,
            "Flow of participants",
            "Characteristics of the sample",
            "PyMC 6",
            "data:image/png",
            "convergence check",
        ]
    )
    assert not re.search(r"secret|<script|<b>|http|<link", text)


def test_exported_labels_stay_text(example_fit, tmp_path):
    table = mc.substitution(example_fit, 10).table(digits=2)
    labels = {"TST": "=1+1", "SB": "{=2+2}", "LPA": "50% \\input{x}_"}
    for suffix in ("csv", "xlsx", "tex"):
        mc.export(table, tmp_path / f"t.{suffix}", labels)
    written = pd.read_csv(tmp_path / "t.csv", header=None)
    assert not written.stack().str.match(r"[=+@-]").any()
    assert written.iloc[3, 2] == table.iloc[2, 0].replace("-", "−")
    cells = [cell for row in openpyxl.load_workbook(tmp_path / "t.xlsx").active for cell in row]
    assert {cell.data_type for cell in cells} == {"s"}
    assert {"=1+1", "{=2+2}"} <= {cell.value for cell in cells}
    assert r"50\% \textbackslash{}input\{x\}\_" in (tmp_path / "t.tex").read_text()
    mc.export(example_fit, tmp_path / "fit.csv")
    assert_allclose(pd.read_csv(tmp_path / "fit.csv", index_col=0), example_fit.summary())


def test_analyze_gives_what_the_library_does(tmp_path, example_fit):
    mc.datasets.load("sleep_wake").to_csv(tmp_path / "d.csv", sep=";")
    result = analyze(
        tmp_path / "d.csv",
        "--id",
        "ID",
        "--formula",
        FORMULA,
        "--delta",
        10,
        "--out",
        tmp_path / "r.html",
        "--save",
        tmp_path / "fit.nc",
    )
    assert result.exit_code == 0, result.output
    assert_allclose(
        mc.load(tmp_path / "fit.nc").summary()["mean"], example_fit.summary()["mean"], atol=0.05
    )
    assert (
        mc.substitution(mc.load(tmp_path / "fit.nc"), 10).table().iloc[0, 1]
        in (tmp_path / "r.html").read_text()
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--formula", "Stres ~ ilr"], "Did you mean 'Stress'"),
        (["--formula", "Stress ~ ilr", "--family", "beta"], "between 0 and 1"),
        (["--formula", "Stress ~ ilr", "--save", "d.csv"], "different files"),
    ],
)
def test_a_failed_run_gives_one_message_and_changes_nothing(
    days, tmp_path, monkeypatch, options, message
):
    monkeypatch.chdir(tmp_path)
    days.to_csv("d.csv")
    (tmp_path / "report.html").write_text("earlier")
    result = analyze("d.csv", *options)
    assert result.exit_code == 1
    assert re.fullmatch(f"Error: .*{message}.*\n", result.output)
    assert (tmp_path / "report.html").read_text() == "earlier"


def test_a_total_row_is_not_taken_for_a_day(days, tmp_path):
    pd.concat([days, days.sum().to_frame().T]).to_csv(tmp_path / "d.csv")
    result = analyze(tmp_path / "d.csv", "--formula", "Stress ~ ilr", "--total", 1440)
    assert f"sums of all other rows in row {len(days) + 2}" in result.output


def test_lifesnaps_becomes_a_report(tmp_path):
    options = [
        "--id",
        "id",
        "--total",
        1440,
        "--formula",
        "resting_hr ~ bilr + wilr + (1|id)",
        "--out",
        tmp_path / "r.html",
    ]
    result = analyze(shared("data/lifesnaps_daily.csv"), *options, parts=WEARABLE_PARTS)
    assert result.exit_code == 0, result.output
    page = (tmp_path / "r.html").read_text()
    assert "Filled in 957 rows" in page
    assert "Left out 33 rows with a zero in a part that is never small, as filling in would" in page


def report_text(m, folder):
    mc.report(m, folder / "r.html")
    page = re.sub(r"base64,[^\"]*", "", (folder / "r.html").read_text())
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


@pytest.mark.filterwarnings("ignore::multilevelcoda_pymc.ConvergenceWarning")
def test_a_weighted_report_describes_the_weighted_sample(days, tmp_path):
    days["w"] = days["MVPA"] ** 2
    text = report_text(short_fit("Stress ~ ilr", mc.complr(days, PARTS), weights="w"), tmp_path)
    mean = mc.simplex.closure(np.exp(np.average(np.log(days[PARTS]), 0, days["w"])), 1440)
    assert " ".join(f"{part} {x:.1f}" for part, x in zip(PARTS, mean, strict=True)) in text
    assert "sandwich covariance of the design (526 rows as units" in text
    assert "credible" not in text


def test_a_pooled_report_counts_its_imputations(comp, tmp_path):
    m = mc.fit_imputations(FORMULA, [comp] * 3, random_seed=0, progressbar=False)
    assert "Results pool 3 imputations" in report_text(m, tmp_path)


def test_a_trials_report_gives_the_difference_in_change(days, tmp_path):
    days = days.assign(
        arm=np.where(days["ID"] % 2, "new", "control"),
        wave=np.where(days["Time"] > 7, "post", "base"),
    )
    m = short_fit("ilr ~ arm * wave + (1|ID)", mc.complr(days, PARTS, "ID"))
    text = report_text(m, tmp_path)
    means = mc.marginal_means(m, ["arm", "wave"]).draws.sel(part="TST")
    gap = means.diff("arm").diff("wave").mean().item()
    shown = re.search(r"Difference in change.*?post - base: new - control TST (\S+)", text)[1]
    assert float(shown) == pytest.approx(gap, abs=0.51)
    assert "between and within" not in text
    told = re.search(
        r"From base to post \(wave\), in new against control \(arm\), "
        r"the change in TST was (\S+) minutes (\w+)",
        text,
    )
    assert float(told[1]) == pytest.approx(abs(gap), abs=0.51)
    assert told[2] == ("higher" if gap > 0 else "lower")
    assert "Overall control new" in text


def test_a_cox_report_speaks_of_hazards(days, tmp_path):
    data = days.assign(died=days["Stress"] > 3)
    m = short_fit("censored(Time, event=died) ~ ilr + Age", mc.complr(data, PARTS), "cox")
    text = report_text(m, tmp_path)
    assert all(
        phrase in text
        for phrase in ("time to died", f"{data['died'].sum()} events", "log hazard per unit")
    )
    assert not re.search("linear predictor|group effects at zero|factors averaged", text)
    plain = short_fit("censored(Time, event=died) ~ Female", data, "cox")
    ratio = np.exp(plain.draws.sel(parameter="Female")).mean().item()
    assert f"1 / 0 {ratio:.2f}" in report_text(plain, tmp_path)


def test_the_findings_come_first_with_their_units(example_fit, tmp_path):
    labels = {"Stress": "daily stress", "SB": "sitting"}
    mc.report(
        example_fit,
        tmp_path / "r.html",
        20,
        move=("SB", "MVPA"),
        labels=labels,
        units={"Stress": "points"},
    )
    page = (tmp_path / "r.html").read_text()
    headings = re.findall(r"<h2[^>]*>(.*?)</h2>", page)
    assert headings[:3] == ["Findings", "Participants", "Substitution"]
    assert headings[-4:] == ["Diagnostics", "Methods", "References", "Appendix"]
    row = (
        mc.reallocate(example_fit, {"a": {"SB": -20, "MVPA": 20}}, level="within").summary().iloc[0]
    )
    told = re.search(
        r"with 20 minutes more MVPA and as much less sitting than their own average, "
        r"daily stress was "
        r"(\S+) points lower \(95% interval (\S+) to (\S+)\)",
        page,
    )
    assert_allclose(
        list(map(float, told.groups())), -row[["mean", "upper", "lower"]].astype(float), atol=6e-4
    )
    assert FORMULA in page
    assert "Stress" not in re.sub(r"base64,[^\"]*", "", page).replace(FORMULA, "")
    assert "leaves the range" not in page
    assert "clearest" not in page


def findings_of(m, path, **options):
    mc.report(m, path / "r.html", **options)
    page = html.unescape(re.sub(r"base64,[^\"]*", "", (path / "r.html").read_text()))
    return page.split("</h2>")[1], page


def test_labels_leave_the_reports_own_words_alone(days, tmp_path):
    days["ses"] = np.take(["higher", "lower", "middle"], days["ID"] % 3)
    days["y"] = days["Stress"] - 5.0 * (days["ses"] == "middle")
    m = short_fit("y ~ ses", days)
    findings, page = findings_of(m, tmp_path, labels={"lower": "Poor", "higher": "Rich"})
    assert re.search(r"At middle against Rich of ses, y was \S+ lower", findings)
    assert "At Poor against Rich" in findings
    assert "Poor - Rich" in page


def test_a_trials_findings_set_each_arm_against_the_control(days, tmp_path):
    days["arm"] = np.take(["app", "coach", "usual"], days["ID"] % 3)
    days["wave"] = np.where(days["Time"] < 8, "pre", "post")
    days["y"] = days["Stress"] + 9.0 * ((days["arm"] == "coach") & (days["wave"] == "post"))
    findings, _ = findings_of(short_fit("y ~ arm * wave + (1|ID)", days), tmp_path)
    told = r"From pre to post \(wave\), in (\w+) against usual \(arm\), the change in y was (\S+)"
    sizes = {arm: float(size) for arm, size in re.findall(told, findings)}
    assert sizes == pytest.approx({"app": 0, "coach": 9}, abs=1)


def test_schools_are_not_called_people_and_a_subset_names_nobody(days, tmp_path):
    comp = mc.complr(
        days.assign(school="secret" + days["ID"].astype(str)), PARTS[:2], "school", 100
    )
    m = short_fit("Stress ~ bilr + wilr + (1|school)", comp, subset="school != 'secret3'")
    findings, page = findings_of(m, tmp_path)
    assert "Between clusters (school)" in findings
    assert "secret" not in page


def test_the_command_line_exports_every_cause(tmp_path):
    mc.datasets.load("cohort")[:600].to_csv(tmp_path / "people.csv", index=False)
    formula = "censored(Years, event=Cause, censor='alive') ~ ilr + Age"
    options = ["--parts", "Sleep,SB,LPA", "--total", "100", "--formula", formula, "--family", "cox"]
    outputs = {"--out": "r.html", "--export": "t.csv", "--figure": "f.png"}
    options += [str(x) for option, name in outputs.items() for x in (option, tmp_path / name)]
    command = ["analyze", str(tmp_path / "people.csv"), *options, "--unit", "Years=years"]
    assert CliRunner().invoke(app, command).exit_code == 0
    titles = re.findall(r"(\w+): Hazard ratio when", (tmp_path / "t.csv").read_text())
    assert titles == ["heart", "other"]
    assert "years of entry" in (tmp_path / "r.html").read_text()
