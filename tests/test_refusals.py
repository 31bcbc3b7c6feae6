"""Input that would give a confident wrong number, and the ordinary use that must still pass."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import multilevelcoda_pymc as mc
from tests.support import PARTS, WEARABLE_PARTS, assert_same, draws_of, fit, shared_csv, short_fit

pytestmark = pytest.mark.filterwarnings("ignore:Filled in")


@pytest.fixture
def people(days):
    return mc.complr(
        days.rename(columns={"ID": "child"}).eval("school = child % 5"), PARTS, "child"
    )


@pytest.mark.parametrize(
    "formula",
    ["Stress ~ bilr + wilr", "Stress ~ ilr2", "ilr ~ Female", "Stress ~ ilr + (1|school)"],
)
def test_a_forgotten_group_term_is_refused(people, formula):
    with pytest.raises(mc.FormulaError, match=r"Add \(1\|child\).*\(0\|child\)"):
        short_fit(formula, people)


@pytest.mark.parametrize("formula", ["Age ~ bilr", "Age ~ Female"])
def test_a_persons_outcome_on_day_rows_is_refused(people, formula):
    with pytest.raises(mc.DataError, match="never changes within a level of child"):
        short_fit(formula, people)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("Stress ~ wilr", {}),
        ("Stress ~ bilr + (0|child)", {}),
        ("Age ~ bilr + (0|child)", {}),
        ("Stress ~ bilr + (1|school:child)", {}),
        ("Stress ~ ilr + C(child)", {}),
        ("Stress ~ bilr", {"psu": "child"}),
        ("Stress ~ bilr", {"psu": "school"}),
    ],
)
def test_clustering_that_is_allowed_for_passes(people, formula, options):
    assert len(short_fit(formula, people, **options).data) == len(people.data)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.assign(SB=d["SB"].mask(d.index == 7, 9999)), "'SB' alone exceeds.*row 7"),
        (lambda d: d.assign(TST=d["TST"] / 60), "'TST' is in another unit"),
        (lambda d: d.assign(MVPA=d["MVPA"] / 60), "'MVPA' is in another unit"),
        (
            lambda d: d.assign(TST=d["TST"] / 9),
            r"usually add up to 10\d\d.*total=10\d0.*rescale=True",
        ),
        (lambda d: (d / 60).assign(SB=lambda h: h["SB"].mask(h.index == 7, 99)), "exceeds.*24"),
    ],
)
def test_a_total_that_would_stretch_the_day_is_refused(days, change, message):
    with pytest.raises(mc.DataError, match=message):
        mc.complr(change(days), PARTS, total=1440)


def test_shares_other_units_and_stray_rows_are_closed(days):
    for factor, total in [(1 / 60, 1440), (60, 1440), (1, 24), (1 / 1440, 1440), (7, 1), (7, 100)]:
        assert mc.complr(days * factor, PARTS, total=total).mean().sum() == pytest.approx(total)
    assert mc.complr(days, PARTS[2:], total=1440, rescale=True).total == 1440
    with pytest.warns(mc.DataWarning, match="Closed 3 of"):
        comp = mc.complr(days.assign(SB=days["SB"] + 200 * (days.index < 3)), PARTS, total=1440)
    assert "3 rows were over 1%" in repr(comp)


def test_the_suggested_total_is_the_wear_time():
    adults = shared_csv("data/nhanes_mortality.csv").query("mvpa > 0")
    parts = ["sedentary", "light", "mvpa"]
    for total in (None, 1440):
        with pytest.raises(mc.DataError, match="total=861, rescale=True"):
            mc.complr(adults, parts, total=total)
    assert len(mc.complr(adults, parts, total=861, rescale=True).data) == len(adults)


@pytest.mark.parametrize("limit", [None, 1])
def test_days_that_were_not_lived_are_left_out_and_inactive_days_stay(days, limit):
    days = days.astype(dict.fromkeys(PARTS, float))
    days.loc[days.index % 4 == 0, "MVPA"] = 0
    days.loc[3, PARTS] = [0, 0, 0, 0, 1440]
    days.loc[5, ["TST", "SB"]] = [0, days.loc[5, ["TST", "SB"]].sum()]
    days.loc[6, ["TST", "SB"]] = [np.nan, days.loc[6, ["TST", "SB"]].sum()]
    days.loc[9, "TST"] = np.nan  # This one leaves room for its sleep.
    with pytest.warns(mc.DataWarning, match="Left out 1 row with only one positive part.*row 3"):
        filled = mc.impute(days, PARTS, limit)
    assert set(days.index) - set(filled.index) == set(filled.attrs["left_out"]) == {3, 5, 6}
    assert len(mc.impute(days, PARTS, limit, rounded=True)) == len(days)


def test_fitbits_unworn_days_are_not_filled_in():
    days = shared_csv("data/fitbit_daily.csv")
    kept = days.loc[mc.impute(days, WEARABLE_PARTS).index]
    assert kept["sedentary"].max() < 1440
    assert not (kept["sleep"].isna() & (kept[WEARABLE_PARTS].sum(axis=1) == 1440)).any()
    assert (kept["mvpa"] == 0).sum() > 130


@pytest.mark.parametrize("options", [{}, {"method": "multiplicative"}, {"imputations": 2}])
def test_closing_to_a_total_keeps_filled_zeros_below_their_limit(days, options):
    short = days[PARTS].mask(days[PARTS] < 25, 0)
    short *= np.where(short.eq(0).any(axis=1), 0.7, 1)[:, None]
    for filled in np.reshape(
        mc.impute(short, PARTS, 25, total=1440, **options), (-1, *short.shape)
    ):
        assert filled[short == 0].max() < 25
        assert_allclose(filled.sum(1), 1440)


@pytest.mark.parametrize(("abundance", "limit"), [(60, None), (60, 1), (3, None), (3, 0.5)])
def test_a_species_tables_zeros_are_not_imputed(abundance, limit):
    rng = np.random.default_rng(0)
    counts = rng.poisson(abundance * rng.gamma(2, 0.5, (200, 5))) * (rng.random((200, 5)) < 0.6)
    sites = pd.DataFrame(counts[counts.any(1)], columns=list("abcde"))
    with pytest.raises(mc.DataError, match="cannot be rounded.*dirichlet_multinomial"):
        mc.impute(sites, list("abcde"), limit)


@pytest.fixture
def land():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(100 * rng.dirichlet([3, 2, 2], 600), columns=list("abc"))
    data["g"] = np.arange(600) % 30
    slopes = rng.normal(0, 2, (30, 3)) + np.array([2, 0, -2])
    return data.assign(y=rng.normal((slopes[data["g"]] * data[list("abc")] / 100).sum(axis=1), 0.3))


def test_one_stray_row_does_not_change_the_unit_of_shares(land):
    stray = land.assign(a=land["a"].mask(land.index == 0, 0))
    results = [mc.substitution(fit("y ~ shares(a, b, c)", d), 5).summary() for d in (land, stray)]
    assert_same(*results)


@pytest.mark.parametrize("term", ["scale({})", "center({})"])
def test_standardised_columns_that_sum_to_one_are_refused(land, term):
    with pytest.raises(mc.FormulaError, match=r"shares\(a, b, c\)"):
        short_fit("y ~ " + " + ".join(map(term.format, "abc")), land.round())


def test_group_slopes_of_shares_sum_to_zero(land):
    m, other = (fit(f"y ~ shares({s}) + (shares({s})|g)", land) for s in ("a, b, c", "c, a, b"))
    assert_allclose(
        m.idata["posterior"]["group_effect"][:, :, 1:].sum("group_effect_of"), 0, atol=1e-9
    )
    assert draws_of(m, "sd(shares[a]|g)").mean() == pytest.approx(2 * np.sqrt(2 / 3), rel=0.25)
    assert_same(m.predict().summary(), other.predict().summary())


def test_curves_of_single_coordinates_must_be_named(people):
    with pytest.raises(mc.FormulaError, match=r"order of the parts.*poly\(wilr, 2\)"):
        short_fit("Stress ~ abs(wilr)", people)
    assert "abs(wilr1)" in short_fit("Stress ~ abs(wilr1)", people).summary().index


def test_slopes_alone_do_not_allow_for_clusters_but_a_survey_design_does(days):
    comp = mc.complr(days.assign(w=1 + days["ID"] % 3), PARTS, "ID")
    with pytest.raises(mc.FormulaError, match=r"Add \(1\|ID\)"):
        fit("Stress ~ bilr + wilr + (0 + wilr|ID)", comp)
    assert "40 ID units" in repr(fit("Stress ~ bilr + wilr", comp, weights="w"))


@pytest.mark.parametrize("limit", [None, 30])
def test_no_sleep_is_no_rounded_zero_even_if_no_part_is_small(days, limit):
    days = days.assign(active=days["MVPA"] + days["LPA"])
    days.loc[:2, "TST"] = 0
    with pytest.warns(mc.DataWarning, match="Left out 3 rows"):
        filled = mc.impute(days, ["TST", "SB", "active"], limit)
    assert filled.attrs["left_out"] == (0, 1, 2)


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("total", [None, 1440])
def test_no_fitbit_day_gets_sleep_that_was_never_recorded(total):
    days = shared_csv("data/fitbit_daily.csv")
    filled = mc.impute(days, WEARABLE_PARTS, total=total)
    assert len(filled) > 400
    assert days.loc[filled.index, "sleep"].notna().all()


@pytest.mark.filterwarnings("ignore:Filled in")
def test_sleep_counted_as_sitting_is_told_from_rows_closed_without_it(days):
    gap = days["Time"] % 7 == 0
    lost = days.assign(TST=days["TST"].mask(gap))
    absorbed = lost.assign(SB=days["SB"] + gap * days["TST"])
    with pytest.warns(mc.DataWarning, match="counted as others"):
        assert mc.impute(absorbed, PARTS).attrs["left_out"] == tuple(days.index[gap])
    closed = lost.assign(**1440 * lost[PARTS].div(lost[PARTS].sum(axis=1), axis=0))
    assert len(mc.impute(closed, PARTS)) == len(days)
