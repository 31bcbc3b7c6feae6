import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import multilevelcoda_pymc as mc
from tests.support import PARTS, shared_csv


def level(comp, name):
    return comp.data.filter(regex=f"^{name}[0-9]+$").to_numpy()


def test_coordinates_match_r(paper):
    reference = shared_csv("reference/multilevel/coordinates.csv")
    assert_allclose(paper.data[reference.columns], reference, atol=1e-8, rtol=0)


def test_between_is_the_mean_of_closed_rows(days):
    scaled = days.astype(dict.fromkeys(PARTS, float))
    scaled[PARTS] *= np.random.default_rng(0).uniform(0.5, 2, (len(days), 1))
    comp = mc.complr(scaled, PARTS, "ID", total=1440, rescale=True)
    assert_allclose(
        level(comp, "bilr"), mc.simplex.ilr(days.groupby("ID")[PARTS].transform("mean"))
    )
    assert_allclose(level(comp, "bilr") + level(comp, "wilr"), level(comp, "ilr"))


def test_geometric_centring_leaves_within_means_of_zero(days):
    data = mc.complr(days, PARTS, "ID", center="geometric").data
    assert_allclose(data.filter(like="wilr").groupby(data["ID"]).mean(), 0, atol=1e-12)


def test_the_users_frame_is_untouched(days):
    before = days.copy()
    comp = mc.complr(days, PARTS, "ID")
    assert_frame_equal(comp.data[days.columns], before)
    comp.data.loc[0, "TST"] = 1
    assert_frame_equal(days, before)


@pytest.mark.parametrize(
    "change",
    [
        pl.from_pandas,
        lambda d: pl.from_pandas(d).lazy(),
        lambda d: d.set_axis(np.random.default_rng(0).permutation(len(d))),
        lambda d: d.set_axis([7] * len(d)),
        lambda d: d.assign(ID="p" + d["ID"].astype(str)),
        lambda d: d.assign(ID=d["ID"] + 9_000_000_000),
        lambda d: d.assign(ID=pd.Categorical(d["ID"], categories=range(99, 0, -1))),
        lambda d: d.convert_dtypes(),
    ],
)
def test_the_frames_form_does_not_matter(days, comp, change):
    assert_allclose(level(mc.complr(change(days), PARTS, "ID"), "wilr"), level(comp, "wilr"))


@pytest.mark.parametrize(
    ("columns", "value", "message"),
    [
        (PARTS, 0, "All parts .* zero in row 17"),
        (["SB"], -3, "'SB' is negative in row 17"),
        (["SB"], "n/a", "'SB' holds text .*'n/a'.* row 17"),
        (["SB"], np.inf, "'SB' is infinite in row 17"),
        (["ID"], None, "'ID' is missing in row 17"),
        (["ID"], " ", "'ID' is missing in row 17"),
        (["MVPA"], 0, r"(?s)'MVPA': 1 zero \(row 17\).*mc.impute\(data, parts="),
        (["MVPA"], None, r"'MVPA': 1 missing \(row 17\)"),
    ],
)
def test_bad_values_name_the_column_and_row(days, columns, value, message):
    days = days.astype(object)
    days.loc[17, columns] = value
    with pytest.raises(mc.DataError, match=message):
        mc.complr(days, PARTS, "ID", 1440)


def test_the_total_is_inferred_or_asked_for(days):
    assert mc.complr(days, PARTS).total == 1440
    with pytest.raises(mc.DataError, match="share no total"):
        mc.complr(days, PARTS[:3])


def test_columns_are_never_overwritten_or_guessed(days, comp):
    with pytest.raises(mc.DataError, match="already have"):
        mc.complr(comp.data, PARTS)
    with pytest.raises(mc.DataError, match="Did you mean 'MVPA'"):
        mc.complr(days, ["TST", "mvpa "])


def test_nested_levels_are_deviations_from_the_level_above(days):
    days = days.assign(school=(days["ID"] - 1) // 8, child=days["ID"] % 8)
    data = mc.complr(days, PARTS, ["school", "child"]).data
    school, child = (
        mc.simplex.ilr(days.groupby(by)[PARTS].transform("mean")) for by in ("school", "ID")
    )
    assert_allclose(data.filter(like="_school"), school)
    assert_allclose(data.filter(like="_child"), child - school, atol=1e-12)
    assert_allclose(data.filter(like="wilr"), mc.simplex.ilr(days[PARTS]) - child, atol=1e-12)


def test_named_compositions_and_other_transforms(days):
    comp = mc.complr(
        days, {"bed": PARTS[:2], "up": PARTS[2:]}, "ID", {"bed": 1, "up": 100}, transform="alr"
    )
    assert_allclose(comp.data["bed_alr1"], np.log(days["TST"] / days["WAKE"]))
    assert comp.mean(composition="up").sum() == pytest.approx(100)


def test_example_data_are_realistic():
    days = mc.datasets.load("sleep_wake")
    assert (days[PARTS].sum(axis=1) == 1440).all()
    assert days["Stress"].between(0, 10).all()
    assert 400 < days["TST"].mean() < 480
    assert 30 < days["MVPA"].median() < 60
