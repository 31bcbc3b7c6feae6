"""Descriptive statistics, outliers, lags and centring."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import multilevelcoda_pymc as mc
from tests.internals import unsampled
from tests.support import PARTS, assert_recovers, short_fit


def test_means_and_variation(days, comp):
    people = days.groupby("ID")[PARTS].mean()
    assert_allclose(comp.mean(), mc.simplex.closure(np.exp(np.log(people).mean()), 1440))
    assert comp.variation().loc["TST", "SB"] == pytest.approx(
        np.log(days["TST"] / days["SB"]).var()
    )
    assert comp.variation("between").loc["TST", "SB"] == pytest.approx(
        np.log(people["TST"] / people["SB"]).var()
    )
    grouped = comp.summary("Female")
    assert grouped.counts["ID clusters"].tolist() == days.groupby("Female")["ID"].nunique().tolist()
    assert_allclose(
        grouped.mean.loc[("1", "between")], mc.complr(days.query("Female == 1"), PARTS, "ID").mean()
    )
    assert "Raw totals" in repr(grouped)


def test_raw_totals_stay_available_as_a_covariate(days):
    comp = mc.complr(days, PARTS[2:], "ID", 960, rescale=True)
    m = unsampled("Stress ~ wilr + raw_total", comp)
    assert_allclose(m.data["raw_total"], days[PARTS[2:]].sum(axis=1))
    assert comp.summary().totals["max"].item() == comp.raw_total().max()
    assert_allclose(m.predict(days).draws, m.predict().draws)


def three_levels():
    rng, child = np.random.default_rng(0), np.repeat(np.arange(600), np.tile([3, 7], 300))
    logs = (
        rng.normal(0, 0.3, (60, 3))[child // 10]
        + rng.normal(0, 0.4, (600, 3))[child]
        + rng.normal(0, 0.5, (3000, 3))
    )
    frame = pd.DataFrame(np.exp(logs), columns=list("abc")).assign(
        school=child // 10, child=child % 10
    )
    return mc.complr(frame, list("abc"), ["school", "child"], 100), child, rng


def test_iccs_recover_the_simulated_shares():
    assert_allclose(three_levels()[0].summary().icc["(all)"], [0.18, 0.32, 0.5], atol=0.04)


def test_three_levels_recover_all_three_sets_of_effects():
    comp, child, rng = three_levels()
    truth = {
        "bilr1_school": 1.0,
        "bilr2_school": -1,
        "bilr1_child": -0.5,
        "bilr2_child": 0.5,
        "wilr1": 0.25,
        "wilr2": 0,
    }
    groups = rng.normal(0, 0.3, 60)[child // 10] + rng.normal(0, 0.4, 600)[child]
    comp.data["y"] = (
        comp.data[list(truth)] @ list(truth.values()) + groups + rng.normal(0, 0.5, 3000)
    )
    m = short_fit("y ~ bilr + wilr + (1|school/child)", comp)
    assert_recovers(m, truth | {"sd(Intercept|school)": 0.3, "sd(Intercept|school:child)": 0.4})
    pivots = mc.pivot_coord(m).summary().query("part == 'a'")
    assert pivots["level"].tolist() == ["between_school", "between_child", "within"]
    assert_allclose(pivots["mean"], m.summary().loc[list(truth)[::2], "mean"])
    for ref in ("grandmean", "clustermean"):
        moves = mc.substitution(m, 0.5, ref).summary().query("from_part == 'b' and to_part == 'a'")
        assert np.sign(moves["mean"]).tolist() == [1, -1, 1]
    assert_allclose(m.predict(comp.data[5:9]).draws, m.predict().draws[..., 5:9])


def test_outliers_are_found_despite_masking_and_in_any_row_order():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.lognormal(0, 0.2, (4000, 4)), columns=list("abcd"))
    frame.loc[:599, "a"] *= 8
    table = mc.complr(frame, list("abcd"), total=1).outliers()
    assert table["outlier"][:600].all()
    assert table["outlier"][600:].mean() == pytest.approx(0.025, abs=0.015)
    shuffled = mc.complr(frame.sample(frac=1, random_state=0), list("abcd"), total=1).outliers()
    assert_allclose(shuffled.set_index("row")["distance"].sort_index(), table["distance"])


def test_outliers_by_level(days):
    days.loc[days["ID"] == 7, "MVPA"] *= 40
    days.loc[days.index[0], "WAKE"] *= 40
    table = (
        mc.complr(days, PARTS, "ID", 1).outliers().sort_values("distance").groupby("level").last()
    )
    assert (table.loc["between", "ID"], table.loc["within", "row"]) == (7, days.index[0])


@pytest.mark.parametrize(
    "time",
    [
        [4, 1, 2, 1, 2],
        pd.Categorical([4, 1, 2, 1, 2]),
        [20240401, 20240329, 20240330, 20240331, 20240401],
        ["2024-04-01", "2024-03-29", "2024-03-30", "2024-03-30", "2024-03-31"],
        pd.to_datetime(
            [
                "2024-04-01 08:00",
                "2024-03-29 23:30",
                "2024-03-30 00:10",
                "2024-03-30 09:00",
                "2024-03-31 09:00",
            ]
        ).tz_localize("Europe/Paris"),
    ],
)
def test_lags_follow_the_calendar(time):
    frame = pd.DataFrame({"id": [1, 1, 1, 2, 2], "t": time, "x": [40, 10, 20, 5, 6]}, index=[0] * 5)
    lagged = mc.lag(frame, "x", "t", "id", [1, -2])
    assert_allclose(lagged["x_lag1"], [np.nan, np.nan, 10, np.nan, 5])
    assert_allclose(lagged["x_lead2"], [np.nan, np.nan, 40, np.nan, np.nan])
    assert list(frame) == ["id", "t", "x"]


@pytest.mark.parametrize(
    ("time", "message"),
    [
        ([1, 1], "repeats"),
        (["01/02/2024", "02/02/2024"], "year-month-day"),
        ([1, 1.5], "whole number"),
    ],
)
def test_ambiguous_times_are_refused(time, message):
    with pytest.raises(mc.DataError, match=message):
        mc.lag(pd.DataFrame({"t": time, "x": 1}), "x", "t")


def test_lagged_compositions(comp):
    lagged = mc.lag(comp, ["wilr", "Stress"], "Time")
    earlier = comp.data.assign(Time=comp.data["Time"] + 1)
    expected = comp.data[["ID", "Time"]].merge(earlier, how="left")
    assert_allclose(lagged.data[["lag1_wilr2", "Stress_lag1"]], expected[["wilr2", "Stress"]])
    with pytest.warns(mc.DataWarning, match=f"Dropped {expected['Stress'].isna().sum()}"):
        m = unsampled("Stress ~ bilr + wilr + lag1_wilr + Stress_lag1 + (1|ID)", lagged)
    assert_allclose(
        mc.pivot_coord(m, composition="lag1").values[0],
        m.draws.sel(parameter="lag1_wilr1")[0],
        atol=1e-9,
    )
    assert len(mc.substitution(m, 5).summary()) == 40


def test_center(days):
    centred = mc.center(days, "Stress", "ID")
    assert_allclose(centred["Stress_between"], days.groupby("ID")["Stress"].transform("mean"))
    assert_allclose(centred["Stress_between"] + centred["Stress_within"], days["Stress"])
