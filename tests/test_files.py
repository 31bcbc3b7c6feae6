"""Frames and files whose types, codes or cells could be misread."""

import datetime
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow
import pyreadstat
import pytest
import xlsxwriter
from numpy.testing import assert_allclose

import multilevelcoda_pymc as mc
from tests.support import PARTS, analyze, short_fit

FORMULA = "Stress ~ wilr + score + (1|ID)"


@pytest.fixture
def diary(days):
    return days.assign(score=1 + np.arange(len(days)) % 10).astype({"Stress": float})


def fitted(file, *options, formula=FORMULA):
    """The command's output, and its fit if it made one."""
    saved = file.with_suffix(".nc")
    outputs = "--out", file.with_suffix(".html"), "--save", saved
    result = analyze(file, "--id", "ID", "--formula", formula, *outputs, *options)
    return result.output, mc.load(saved) if result.exit_code == 0 else None


@pytest.mark.parametrize("write", [pyreadstat.write_sav, pyreadstat.write_dta])
@pytest.mark.parametrize(
    ("name", "code"), [("score", -99), ("score", 99), ("Stress", -9), ("Age", -1)]
)
def test_a_labelled_code_far_from_the_data_is_named(diary, tmp_path, write, name, code):
    file = tmp_path / f"d.{write.__name__[-3:]}"
    diary.loc[4, name] = code
    write(diary, file, variable_value_labels={name: {code: "refused"}})
    output, _ = fitted(file, formula=f"{FORMULA} + Age")
    assert f"'{name}' holds {code}, labelled 'refused', in row 5" in output


def test_declared_missing_codes_are_missing_and_labelled_ends_are_values(diary, tmp_path):
    diary.loc[4, "score"] = -99
    labels = {"score": {-99: "refused", 1: "worst", 10: "best"}}
    pyreadstat.write_sav(
        diary, tmp_path / "d.sav", variable_value_labels=labels, missing_ranges={"score": [-99]}
    )
    _, m = fitted(tmp_path / "d.sav")
    assert m.data["score"].tolist() == diary["score"].drop(4).tolist()


@pytest.mark.parametrize("word", ["refused", "1O"])
def test_a_stray_word_does_not_make_a_scale_a_factor(diary, tmp_path, word):
    diary["score"] = diary["score"].astype(object).mask(diary.index == 4, word)
    with pytest.raises(mc.DataError, match=f"because of '{word}' in row 4"):
        short_fit("Stress ~ score", diary)
    diary.to_csv(tmp_path / "d.csv")
    assert f"because of '{word}' in row 6" in fitted(tmp_path / "d.csv")[0]


def test_banded_numbers_are_a_factor(diary):
    diary["children"] = np.where(diary["score"] > 6, "7+", diary["score"].astype(str))
    assert "children[7+]" in short_fit("Stress ~ children", diary).summary().index


def test_spreadsheet_errors_are_counted_and_named(diary, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "d.xlsx") as book:
        sheet = book.add_worksheet()
        for k, row in enumerate([list(diary), *diary.to_numpy().tolist()]):
            sheet.write_row(k, 0, row)
        sheet.write_formula(5, diary.columns.get_loc("score"), "=1/0", None, "#DIV/0!")
    diary.assign(score=diary["score"].astype(object).mask(diary.index == 4, "#DIV/0!")).to_csv(
        tmp_path / "d.csv"
    )
    for name in ("d.xlsx", "d.csv"):
        output, m = fitted(tmp_path / name)
        assert "'score' has 1 spreadsheet errors ('#DIV/0!'), in row 6" in output
        assert len(m.data) == len(diary) - 1


def test_full_width_digits_are_numbers(diary, tmp_path):
    wide = diary.astype(str).map(
        lambda text: text.translate({48 + k: 0xFF10 + k for k in range(10)})
    )
    wide.to_csv(tmp_path / "d.csv")
    assert fitted(tmp_path / "d.csv")[1].data["score"].tolist() == diary["score"].tolist()


def test_a_stata_files_encoding_is_honoured(diary, tmp_path):
    # Latin-1 writes the bytes that are Russian for yes and no in code page 1251.
    yes, no = (word.encode("cp1251").decode("latin-1") for word in ("да", "нет"))
    diary.assign(score=np.where(diary["Female"], yes, no)).to_stata(tmp_path / "d.dta", version=114)
    assert "score[нет]" in fitted(tmp_path / "d.dta", "--encoding", "cp1251")[1].summary().index


def test_an_ordinal_outcome_never_takes_the_order_of_appearance(diary, tmp_path):
    levels = ["low", "mid", "high"]
    diary["level"] = pd.cut(diary["Stress"], [-1, 3, 5, 10], labels=levels)
    table = pl.from_pandas(diary.astype({"level": str}))
    unordered = table.with_columns(pl.col("level").cast(pl.Categorical))
    with pytest.raises(mc.DataError, match="have no order"):
        short_fit("level ~ Age", unordered, "cumulative")
    unordered.write_parquet(tmp_path / "d.parquet")
    output, _ = fitted(tmp_path / "d.parquet", "--family", "cumulative", formula="level ~ wilr")
    assert "have no order" in output
    ordered = table.with_columns(pl.col("level").cast(pl.Enum(levels)))
    first, second = (short_fit("level ~ Age", data, "cumulative") for data in (ordered, diary))
    assert first.draws.equals(second.draws)


def test_polars_and_parquet_types_give_pandas_results(diary, tmp_path):
    expected = short_fit(FORMULA, mc.complr(diary, PARTS, "ID")).draws
    table = pl.from_pandas(diary).with_columns(
        pl.col("score").cast(pl.Decimal(10, 2)),
        pl.col("SB", "ID").cast(pl.Int128),
        date=pl.date(2024, 1, 1) + pl.duration(days="Time"),
    )
    assert short_fit(FORMULA, mc.complr(table, PARTS, "ID")).draws.equals(expected)
    table.with_columns(pl.col("SB", "ID").cast(pl.Decimal(20, 0))).write_parquet(
        tmp_path / "a.parquet"
    )
    arrow = diary.assign(
        score=diary["score"].map(Decimal),
        date=[datetime.date(2024, 1, day) for day in diary["Time"]],
    ).convert_dtypes(dtype_backend="pyarrow")
    arrow = arrow.astype(
        {
            "score": pd.ArrowDtype(pyarrow.decimal128(10, 2)),
            "date": "date32[pyarrow]",
        }
    )
    assert short_fit(FORMULA, mc.complr(arrow, PARTS, "ID")).draws.equals(expected)
    assert (
        mc.lag(arrow, "score", "date", "ID")["score_lag1"]
        .notna()
        .equals(mc.lag(diary, "score", "Time", "ID")["score_lag1"].notna())
    )
    arrow.to_parquet(tmp_path / "b.parquet")
    diary.set_index("ID").to_parquet(tmp_path / "c.parquet")
    for name in "abc":
        _, m = fitted(tmp_path / f"{name}.parquet")
        assert_allclose(m.data[["score", "ID"]].astype(float), diary[["score", "ID"]])
        assert m.data.index[0] == 1
    for name in "ab":
        _, m = fitted(tmp_path / f"{name}.parquet", formula="Stress ~ wilr + (1|date)")
        assert m.idata["posterior"]["group_effect_level"][0] in ("2024-01-01", "2024-01-02")
        assert re.search(
            "'date' holds .* not plain numbers",
            fitted(tmp_path / f"{name}.parquet", formula="Stress ~ date")[0],
        )
