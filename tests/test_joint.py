"""Several equations, and mediation through them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import multilevelcoda_pymc as mc
from tests.internals import unsampled
from tests.support import (
    ABC,
    PEOPLE,
    assert_recovers,
    assert_same,
    draws_of,
    fit,
    short_fit,
)

pytestmark = pytest.mark.filterwarnings("ignore:Dropped")
TRIAL = ["ilr ~ arm + (1|id)", "y ~ arm + bilr + wilr + (1|id)"]


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(200), 6)
    arm = person % 2
    means = np.outer(arm, [0.3, -0.2]) + rng.normal(0, 0.3, (200, 2))[person]
    within = rng.normal(0, 0.2, (1200, 2))
    own = rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 0.5]], 200)[person]
    x = 20 + rng.gamma(4, 0.5, 1200)
    frame = pd.DataFrame(mc.simplex.ilr_inverse(means + within, total=1440), columns=ABC)
    return frame.assign(
        id=person,
        day=np.arange(1200) % 6,
        arm=arm,
        x=x,
        y=0.2 * arm + means @ [2, -1] + within[:, 0] + rng.normal(0.4 * own[:, 0], 0.5),
        mood=rng.normal(0.5 * x + own[:, 0]),
        count=rng.poisson(np.exp(0.5 + own[:, 1])),
        yes=rng.binomial(1, 0.4, 1200),
    )


@pytest.mark.filterwarnings("ignore:.*Pareto k")
def test_unlinked_equations_are_the_separate_fits(trial):
    data = trial.assign(mood=trial["mood"].mask(trial["day"] == 0))
    formulas = {
        "mood": ("mood ~ x + (1|id)", "gaussian"),
        "count": ("count ~ x + (1|id)", "poisson"),
    }
    m = fit([f for f, _ in formulas.values()], data, ["gaussian", "poisson"])
    alone = {name: fit(formula, data, family) for name, (formula, family) in formulas.items()}
    for name, own in alone.items():
        assert_same(
            m.summary().loc[[f"{name}~Intercept", f"{name}~x", f"sd({name}~Intercept|id)"]],
            own.summary()[:3],
        )
        assert_same(m.outcome(name).predict().summary(), own.predict().summary(), within=0.25)
    assert "sigma(mood)" in m.summary().index
    assert m.predict().summary().dropna().groupby("outcome").size().to_dict() == {
        "count": 1200,
        "mood": 1000,
    }
    assert mc.loo(m).elpd == pytest.approx(sum(mc.loo(own).elpd for own in alone.values()), abs=8)


def test_linked_effects_let_one_outcome_inform_another(trial):
    data = trial.assign(mood=trial["mood"].mask(trial["id"] < 50))
    m = fit(["mood ~ x + (1|p|id)", "count ~ (1|p|id)"], data, ["gaussian", "poisson"])
    assert_recovers(m, {"cor(mood~Intercept,count~Intercept|id)": 0.4 / 0.5**0.5, "mood~x": 0.5})
    unseen = trial[trial["id"] < 50]
    guess = m.outcome("mood").predict(unseen.assign(x=0)).summary()["mean"]
    assert np.corrcoef(guess, unseen["mood"] - 0.5 * unseen["x"])[0, 1] > 0.2
    new = m.predict(pd.DataFrame({"x": [22.0], "id": "new"}), "linear", random_seed=0).draws
    assert np.corrcoef(new.to_numpy().reshape(-1, 2).T)[0, 1] > 0.4


def test_linked_normal_equations_are_a_multivariate_normal(trial):
    """Without residual correlation."""
    joint = fit(["mood ~ x + (1|p|id)", "y ~ x + (1|p|id)"], trial).summary()
    assert_same(
        joint, fit("c(mood, y) ~ x + (1|id)", trial).summary().loc[joint.index], within=0.25
    )


def test_sleep_and_mood_predict_each_other():
    formula = ["ilr ~ lag(ilr) + lag(mood) + (1|p|ID)", "mood ~ lag(mood) + wilr + (1|p|ID)"]
    truth = {
        "ilr1~lag(ilr1)": 0.3,
        "ilr1~lag(mood)": -0.1,
        "mood~lag(mood)": 0.4,
        "mood~wilr1": 0.8,
    }
    spreads = {
        "sd": 0.4,
        "sigma": 0.3,
        "sigma(mood)": 1,
        "cor(ilr1~Intercept,mood~Intercept|ID)": 0.5,
    }
    data, _ = mc.simulate(
        formula, truth | spreads, **PEOPLE, clusters=150, days=8, missing_days=0.1, random_seed=0
    )
    m = short_fit(formula, mc.complr(data, ABC, "ID", time="Time"), draws=500, tune=300)
    assert_recovers(m, truth | {"ilr2~lag(ilr2)": 0, "mood~wilr2": 0})
    assert set(mc.substitution(m, 10).summary()["outcome"]) == {"mood"}


def test_a_trial_works_through_its_composition(trial, tmp_path):
    m = fit(TRIAL, mc.complr(trial, ABC, "id", center="latent"))
    found = mc.mediation(m, "arm")
    shift = draws_of(m, "ilr1~arm", "ilr2~arm")
    slopes = draws_of(m, "y~bilr1", "y~bilr2")
    indirect = (shift * slopes).sum(1)
    direct = draws_of(m, "y~arm")[:, 0]
    assert list(found.keys) == ["effect"]
    assert_allclose(found.values, [direct + indirect, direct, indirect], atol=1e-9)
    assert indirect.mean() == pytest.approx(0.8, abs=3 * indirect.std())
    mc.report(m, tmp_path / "report.html", exposure="arm")
    assert "through each part" in (tmp_path / "report.html").read_text()
    basis = m.design.compositions[0].contrasts
    assert_allclose(found.by_part().values, (shift @ basis.T * (slopes @ basis.T)).T, atol=1e-9)


def test_a_move_is_mediated_at_each_level(trial):
    data = mc.center(mc.complr(trial, ABC, "id"), "mood")
    m = unsampled(
        ["mood ~ bilr + wilr + (1|id)", "y ~ bilr + wilr + mood_between + mood_within + (1|id)"],
        data,
    )
    move = {"a": -10, "c": 10}
    found = mc.mediation(m, move).draws[0]
    paths = mc.reallocate(m, {"move": move}, "clustermean").draws[0].squeeze()
    for level in ("between", "within"):
        own = paths.sel(level=level)
        assert_allclose(found.sel(level=level, effect="direct"), own.sel(outcome="y"))
        through = own.sel(outcome="mood") * draws_of(m, f"y~mood_{level}")[:, 0]
        assert_allclose(found.sel(level=level, effect="indirect"), through)


def test_correlated_slopes_add_their_covariance(trial):
    m = unsampled(["mood ~ x + (1 + x|p|id)", "y ~ x + mood + (1 + mood|p|id)"], trial)
    a, b = draws_of(m, "mood~x", "y~mood").T
    covariance = draws_of(m, "sd(mood~x|id)", "sd(y~mood|id)", "cor(mood~x,y~mood|id)").prod(1)
    assert_allclose(
        mc.mediation(m, "x").draws[0].sel(effect="indirect"), a * b + covariance, atol=1e-8
    )


def test_a_binary_mediator_of_a_binary_outcome(trial):
    data = trial.assign(high=trial["y"] > 0.5)
    m = unsampled(["yes ~ arm", "high ~ arm * yes"], data, family="bernoulli")
    terms = draws_of(m, "high~Intercept", "high~arm", "high~yes", "high~arm:yes")

    def risk(arm, under):
        chance = special.expit(draws_of(m, "yes~Intercept", "yes~arm") @ [1, under])
        return sum(
            p * special.expit(terms @ [1, arm, yes, arm * yes])
            for yes, p in enumerate([1 - chance, chance])
        )

    expected = [risk(1, 1) - risk(0, 0), risk(1, 0) - risk(0, 0), risk(1, 1) - risk(1, 0)]
    assert_allclose(mc.mediation(m, "arm").values, expected, atol=0.003)


def test_a_mediation_can_be_powered():
    formula = ["m ~ arm + (1|ID)", "y ~ arm + m + (1|ID)"]
    truth = {"m~arm": 0.8, "y~m": 0.5, "sd": 0.3, "sigma": 1}
    design = PEOPLE | {"cluster_covariates": {"arm": [0, 1]}, "days": 4, "progressbar": False}
    study = mc.simulation_study(
        formula, truth, exposure="arm", replications=4, executor=1, **design
    )
    row = study.summary().query("quantity == 'indirect'").iloc[0]
    assert (row["truth"], row["power"]) == pytest.approx((0.4, 1))


def test_what_a_joint_model_cannot_say_is_refused(trial):
    comp = mc.complr(trial, ABC, "id")
    with pytest.raises(mc.FormulaError, match="cycle on the same day"):
        mc.build(["ilr ~ mood + (1|id)", "mood ~ wilr + (1|id)"], comp)
    with pytest.raises(mc.Error, match="one for each outcome"):
        mc.build(TRIAL, comp, ["gaussian"] * 3)
    with pytest.raises(mc.FormulaError, match="two formulas"):
        mc.build(["y ~ x", "log(y) ~ arm"], trial)
    linked = unsampled([own.replace("1|", "1|p|") for own in TRIAL], comp)
    with pytest.raises(mc.Error, match="cannot tell that slope"):
        mc.mediation(linked, "arm")
    with pytest.raises(mc.Error, match=r"m.outcome\('y'\)"):
        mc.marginal_means(linked, "arm")
    with pytest.raises(mc.Error, match="No outcome lies between"):
        mc.mediation(unsampled(["mood ~ x", "y ~ mood + arm"], trial), "arm")


def test_a_mediators_slopes_and_spread_reach_a_curved_outcome(trial):
    data = trial.assign(m=np.exp(trial["y"] / 4), treated=trial["yes"])
    m = unsampled(["log(m) ~ treated + (1 + treated||id)", "sigma ~ treated", "mood ~ m"], data)
    levels = draws_of(m, "log(m)~Intercept", "log(m)~treated").cumsum(1)
    variances = (draws_of(m, "sd(log(m)~Intercept|id)", "sd(log(m)~treated|id)") ** 2).cumsum(1)
    variances += np.exp(2 * draws_of(m, "log_m_sigma~Intercept", "log_m_sigma~treated").cumsum(1))
    expected = np.diff(np.exp(levels + variances / 2))[:, 0] * draws_of(m, "mood~m")[:, 0]
    assert np.median(mc.mediation(m, "treated").values[2] / expected) == pytest.approx(1, abs=0.05)


def test_a_lasting_exposure_leaves_the_mediators_deviations_alone(trial):
    formulas = [
        "mood ~ x + (1 + x|p|id)",
        "y ~ mood_between + mood_within + (0 + mood_within|p|id)",
    ]
    m = unsampled(formulas, mc.center(trial, "mood", "id"))
    found = mc.mediation(m, "x").draws[0].sel(level="between", effect="indirect")
    assert_allclose(found, draws_of(m, "mood~x", "y~mood_between").prod(1), atol=1e-8)
