"""One outcome with zeros: densities, means and draws against SciPy, and R² across both formulas."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import multilevelcoda_pymc as mc
from tests.internals import unsampled
from tests.support import assert_agrees, draws_of, fit, shared_csv, short_fit

rng = np.random.default_rng(0)
ROWS = 40
DATA = pd.DataFrame({"x": rng.gamma(2, 1, ROWS), "n": rng.integers(3, 20, ROWS)}).assign(
    amount=rng.gamma(2, 2, ROWS) * (rng.random(ROWS) < 0.7),
    share=rng.beta(2, 3, ROWS) * (rng.random(ROWS) < 0.7),
    cover=rng.normal(0.5, 0.4, ROWS).clip(0, 1),
    count=rng.poisson(1.5, ROWS).clip(max=3),
)


def hurdle(y, psi, positive):
    """The log-density and the mean, from the distribution of the values above zero."""
    is_count = hasattr(positive, "pmf")
    above = positive.sf(0) if is_count else 1
    density = (positive.pmf if is_count else positive.pdf)(np.where(y > 0, y, 0.5 + is_count / 2))
    return np.log(np.where(y > 0, psi * density / above, 1 - psi)), psi * positive.mean() / above


def beta(eta, kappa):
    return stats.beta(special.expit(eta) * kappa, special.expit(-eta) * kappa)


def ordered(y, eta, kappa, low, high):
    zero, one = special.expit(low - eta), special.expit(eta - high)
    inside = (1 - zero - one) * beta(eta, kappa).pdf(y.clip(1e-9, 1 - 1e-9))
    mean = one + (1 - zero - one) * special.expit(eta)
    return np.log(np.where(y == 0, zero, np.where(y == 1, one, inside))), mean


def beta_binomial(y, eta, kappa):
    own = stats.betabinom(DATA["n"].to_numpy(), *beta(eta, kappa).args)
    return own.logpmf(y), special.expit(eta)


CASES = {
    "hurdle_gamma": (
        "amount",
        ["psi", "alpha"],
        lambda y, eta, psi, a: hurdle(y, psi, stats.gamma(a, scale=np.exp(eta) / a)),
    ),
    "hurdle_beta": ("share", ["psi", "kappa"], lambda y, eta, psi, k: hurdle(y, psi, beta(eta, k))),
    "hurdle_poisson": (
        "count",
        ["psi"],
        lambda y, eta, psi: hurdle(y, psi, stats.poisson(np.exp(eta))),
    ),
    "hurdle_negativebinomial": (
        "count",
        ["psi", "alpha"],
        lambda y, eta, psi, a: hurdle(y, psi, stats.nbinom(a, a / (a + np.exp(eta)))),
    ),
    "ordered_beta": ("cover", ["kappa", "threshold(0|between)", "threshold(between|1)"], ordered),
    "beta_binomial": ("p(count, n)", ["kappa"], beta_binomial),
}


@pytest.mark.parametrize("family", CASES)
def test_densities_means_and_draws_are_scipys(family):
    left, names, exact = CASES[family]
    m = unsampled(f"{left} ~ x", DATA, family=family)
    eta = draws_of(m, "Intercept", "x") @ [np.ones(ROWS), DATA["x"]]
    given = draws_of(m, *names).T[..., None]
    density, mean = exact(m.encoded.outcome.y[0], eta, *given)
    assert_allclose(mc.log_likelihood(m)["log_likelihood"]["y"][0], density, rtol=1e-7)
    assert_allclose(m.predict().draws[0], mean, rtol=1e-7)

    drawn = m.predict(DATA.iloc[[0] * 4000], "predictive", random_seed=0).draws[0].to_numpy()
    trials = DATA["n"][0] if "p(" in left else 1
    assert (np.abs(drawn.mean(1) - trials * mean[:, 0]) < 4.5 * drawn.std(1) / 63 + 1e-3).all()
    for value in (0, 1) if family not in ("hurdle_gamma", "hurdle_beta") else (0,):
        chance = np.exp(exact(np.full(ROWS, value), eta, *given)[0][:, 0])
        assert_allclose((drawn == value).mean(1), chance, atol=0.035)


@pytest.mark.parametrize(
    ("left", "family", "message"),
    [
        ("cover", "hurdle_beta", "ordered_beta"),
        ("amount", "ordered_beta", "from 0 to 1"),
        ("amount", "hurdle_poisson", "whole number"),
        ("I(amount - 1)", "hurdle_gamma", "zero or more"),
        ("I(0 * amount)", "hurdle_gamma", "same in all"),
        ("count", "beta_binomial", "successes, trials"),
    ],
)
def test_bad_outcomes(left, family, message):
    with pytest.raises(mc.Error, match=message):
        mc.build(f"{left} ~ x", DATA, family)


def test_hurdle_beta_agrees_with_glmmtmb():
    days = shared_csv("data/fitbit_daily.csv").query("light > 0")
    days = days.eval("share = vigorous / (vigorous + moderate + light)").eval(
        "ksteps = steps / 1000"
    )
    m = fit(["share ~ ksteps + (1|id)", "psi ~ ksteps"], days, "hurdle_beta")
    table = shared_csv("reference/studies/hurdle_beta.csv").set_axis(
        ["parameter", "mean", "sd"], axis=1
    )
    assert_agrees(m.summary(), table, "parameter", 0.3, 0.15)


@pytest.mark.parametrize("family", ["hurdle_poisson", "zero_inflated_poisson"])
def test_r2_counts_the_predictors_of_both_formulas(family):
    """Only `wet` decides whether there are any, and only `food` how many."""
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.normal(50, 1, (1500, 3)), columns=["wet", "food", "noise"])
    psi, mu = special.expit(1.5 * (data["wet"] - 50)), np.exp(2 + 0.3 * (data["food"] - 50))
    data["y"] = rng.poisson(mu) * (rng.random(1500) < psi)
    m = short_fit(["y ~ food + noise", "psi ~ wet + noise"], data, family, draws=150)
    whole, wet, food = (
        np.var([psi * mu, psi * mu.mean(), psi.mean() * mu], axis=1) / data["y"].var()
    )
    assert mc.r2(m).values[0].mean() == pytest.approx(whole, abs=0.04)
    found = mc.partition_r2(m, progressbar=False).summary().set_index("predictor")
    expected = [(whole + food - wet) / 2, 0, (whole + wet - food) / 2]
    assert_allclose(found.loc[["food", "noise", "wet"], "individual"], expected, atol=0.03)
    assert found["individual"].sum() == pytest.approx(mc.r2(m).values[0].mean())
    assert found.loc["noise", "sd"] < found.loc["wet", "sd"] < 0.03


def test_r2_allows_for_overdispersion_and_any_origin():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"year": rng.integers(2015, 2021, 300), "z": rng.normal(size=300)})
    chance = special.expit(0.2 * (data["year"] - 2018))
    data["hits"] = rng.binomial(1000, rng.beta(3 * chance, 3 * (1 - chance)))
    m = short_fit("p(hits, 1000) ~ year", data, "beta_binomial", draws=100)
    assert mc.r2(m).values.mean() == pytest.approx(chance.corr(data["hits"]) ** 2, abs=0.03)

    data["y"] = rng.gamma(4, chance) * (rng.random(300) < special.expit(data["z"]))
    for weights in (None, "n"):  # Their mean of a constant is not always exact.
        own = data.assign(n=1 + data.index % 3)
        m = short_fit(
            "y ~ year; psi ~ z", own, "hurdle_gamma", draws=100, frequency_weights=weights
        )
        assert mc.partition_r2(m, progressbar=False).summary()["sd"].max() < 0.05
