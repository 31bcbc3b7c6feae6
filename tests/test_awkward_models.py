"""Models that are easy to write, and easy to get silently wrong."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import multilevelcoda_pymc as mc
from tests.internals import specified, unsampled
from tests.support import PARTS, assert_recovers, draws_of, short_fit


def test_an_outcome_that_is_constant_within_people_is_refused(comp):
    with pytest.raises(mc.DataError, match="Keep one row per ID"):
        specified("Age ~ bilr + (1|ID)", comp)


@pytest.mark.parametrize("family", ["gaussian", "t"])
def test_peoples_survey_weights_reach_their_group_effects(family):
    rng, person = np.random.default_rng(0), np.arange(1000) // 5
    level, weight = rng.normal(np.arange(200) % 2 * 4, 1), np.where(np.arange(200) % 2, 1, 9)
    frame = pd.DataFrame({"y": rng.normal(level[person], 0.5), "w": weight[person], "ID": person})
    m, mean = (
        short_fit("y ~ 1 + (1|ID)", frame, family, weights="w"),
        np.average(level, weights=weight),
    )
    spread = np.sqrt(np.average((level - mean) ** 2, weights=weight))
    assert_recovers(m, {"Intercept": mean, "sd(Intercept|ID)": spread})
    assert_allclose(m.predict().summary()["mean"][::5], level, atol=0.9)


def test_a_factor_made_from_numbers_is_averaged_over(comp):
    results = [
        mc.substitution(unsampled(f"Stress ~ wilr * {term}", comp), 10).values
        for term in ("C(Female)", "I(Female == 1)", "C(Female + 1)")
    ]
    assert_allclose(results[1:], results[:1] * 2)


def test_a_part_that_is_also_a_covariate_moves_in_its_own_units(days):
    minutes, hours = (
        unsampled("Stress ~ ilr1 + log(WAKE)", mc.complr(days, PARTS, total=total))
        for total in (1440, 24)
    )
    assert_allclose(mc.substitution(hours, 0.25).values, mc.substitution(minutes, 15).values)


def test_declared_nesting_keeps_children_apart(days):
    days = days.assign(school=(days["ID"] - 1) // 5, child=days["ID"] % 5)
    m = unsampled(
        "Stress ~ bilr + (1|child)",
        mc.complr(days, PARTS, ["school", "child"]),
        priors={"bilr": mc.Prior("Normal", mu=0, sigma=1)},
    )
    assert m.idata["posterior"].sizes["group_effect_level"] == 40
    assert mc.partition_r2(m).summary()["predictor"].tolist() == ["bilr_school", "bilr_child"]
    with pytest.raises(mc.DataError, match="no column 'school'"):
        m.predict(days.drop(columns="school"))
    with pytest.raises(mc.DataError, match="outermost first"):
        mc.complr(days, PARTS, ["ID", "school"])


def test_new_data_are_not_misread(days):
    days = days.assign(sex=np.where(days["Female"], "f", "m"), old=days["Age"] > 40)
    m = unsampled("Stress ~ I(sex == 'f') + old + (1|ID)", days)
    assert_allclose(m.predict(days.astype({"old": int})).draws, m.predict().draws)
    with pytest.raises(mc.DataError, match="reset_index"):
        m.predict(days.set_index("ID"))
    with pytest.raises(mc.DataError, match="the level 'F'"):
        m.predict(days.assign(sex="F"))
    with pytest.raises(mc.FormulaError, match="never 'F'"):
        specified("Stress ~ I(sex == 'F')", days)


@pytest.mark.filterwarnings("ignore:.*Pareto k")
def test_a_two_part_outcome(days):
    m = short_fit("ilr ~ Female + (1|ID)", mc.complr(days, PARTS[:2], "ID", 480, rescale=True))
    plain = short_fit("I(log(TST / WAKE) / sqrt(2)) ~ Female + (1|ID)", days)
    assert_allclose(draws_of(m, "sigma(ilr1)").mean(), draws_of(plain, "sigma").mean(), rtol=0.01)
    assert mc.loo(m).elpd == pytest.approx(mc.loo(plain).elpd, abs=2)
    assert_allclose(m.predict(kind="predictive").draws.sum("part"), 480)
    with pytest.raises(mc.Error, match="same outcome"):
        mc.compare({"a": m, "b": mc.loo(plain)})


def test_sums_to_one_are_found_despite_a_bad_row_or_coarse_rounding(days):
    shares = pd.DataFrame(
        np.random.default_rng(0).dirichlet([2] * 3, len(days)), days.index, list("abc")
    )
    for frame in (shares.round(1), shares.mul(days.index != 3, axis=0)):
        with pytest.raises(mc.FormulaError, match=r"shares\(a, b, c\)"):
            specified("Stress ~ a + b + c", days.join(frame))
    assert "SB" in specified("Stress ~ TST + WAKE + LPA + SB", days).priors


@pytest.mark.parametrize("size", [24, 70])
def test_small_clean_samples_have_few_outliers(size):
    rng = np.random.default_rng(0)
    samples = (pd.DataFrame(rng.lognormal(size=(size, 5)), columns=PARTS) for _ in range(30))
    flagged = np.mean(
        [mc.complr(sample, PARTS, total=1).outliers()["outlier"] for sample in samples]
    )
    assert 0.005 < flagged < 0.06, flagged


def test_an_ordinal_outcome_needs_an_order(days):
    level = pd.cut(days["Stress"], [-1, 3, 5, 10], labels=["low", "mid", "high"])
    model = specified("level ~ Age", days.assign(level=level), family="cumulative")
    assert model.design.equations[0].response.categories == ("low", "mid", "high")
    with pytest.raises(mc.DataError, match="have no order"):
        specified("level ~ Age", days.assign(level=level.astype(str)), family="cumulative")
