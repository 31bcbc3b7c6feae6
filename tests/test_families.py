"""Each family against SciPy, and against the truth that its data were simulated from."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import multilevelcoda_pymc as mc
from tests.internals import specified, unsampled
from tests.support import assert_recovers, draws_of, short_fit

N = 800
rng = np.random.default_rng(0)
BASE = pd.DataFrame({"x": rng.normal(size=N), "g": np.arange(N) % 40})
ETA = 0.4 + 0.5 * BASE["x"].to_numpy() + 0.5 * stats.zscore(rng.normal(size=40))[BASE["g"]]
TRUTH = {"Intercept": 0.4, "x": 0.5, "sd(Intercept|g)": 0.5}
CUTS = {"threshold(0|1)": -1.0, "threshold(1|2)": 0.2, "threshold(2|3)": 1.5}


def negative_binomial(eta, alpha):
    return stats.nbinom(alpha, alpha / (alpha + np.exp(eta)))


# The distribution given η and the other parameters, and those parameters' true values.
FAMILIES = {
    "gaussian": (stats.norm, {"sigma": 0.7}),
    "t": (lambda eta, sigma, nu: stats.t(nu, eta, sigma), {"sigma": 0.7, "nu": 5}),
    "lognormal": (lambda eta, sigma: stats.lognorm(sigma, scale=np.exp(eta)), {"sigma": 0.7}),
    "gamma": (lambda eta, alpha: stats.gamma(alpha, scale=np.exp(eta) / alpha), {"alpha": 3}),
    "gamma_constant_rate": (lambda eta, b: stats.gamma(b * np.exp(eta), scale=1 / b), {"b": 3}),
    "weibull": (
        lambda eta, alpha: stats.weibull_min(
            alpha, scale=np.exp(eta) / special.gamma(1 + 1 / alpha)
        ),
        {"alpha": 1.5},
    ),
    "beta": (
        lambda eta, kappa: stats.beta(kappa * special.expit(eta), kappa * special.expit(-eta)),
        {"kappa": 12},
    ),
    "bernoulli": (lambda eta: stats.bernoulli(special.expit(eta)), {}),
    "bernoulli probit": (lambda eta: stats.bernoulli(special.ndtr(eta)), {}),
    "bernoulli cloglog": (lambda eta: stats.bernoulli(-np.expm1(-np.exp(eta))), {}),
    "binomial": (lambda eta: stats.binom(9, special.expit(eta)), {}),
    "poisson": (lambda eta: stats.poisson(np.exp(eta)), {}),
    "negativebinomial": (negative_binomial, {"alpha": 2}),
}
INFLATED = {
    "hurdle_lognormal": "lognormal",
    "zero_inflated_poisson": "poisson",
    "zero_inflated_negativebinomial": "negativebinomial",
}


def log_likelihood(m):
    return mc.log_likelihood(m)["log_likelihood"]["y"].to_numpy().reshape(-1, len(m.data))


def linear(m):
    return m.predict(kind="linear").draws.stack(s=("chain", "draw")).transpose("s", ...).to_numpy()


@pytest.mark.parametrize("name", [*FAMILIES, *INFLATED])
def test_density_mean_draws_and_recovery(name):
    distribution, truth = FAMILIES[INFLATED.get(name, name)]
    family, *link = name.split()
    rng, inflated = np.random.default_rng(1), name in INFLATED
    y = distribution(ETA, *truth.values()).rvs(random_state=rng) * (
        rng.random(N) < (0.7 if inflated else 1)
    )
    m = short_fit(
        f"{'p(y, 9)' if name == 'binomial' else 'y'} ~ x + (1|g)", BASE.assign(y=y), family, *link
    )
    assert_recovers(m, TRUTH | truth | ({"psi": 0.7} if inflated else {}))

    fitted = distribution(linear(m), *(draws_of(m, parameter) for parameter in truth))
    psi = draws_of(m, "psi") if inflated else 1
    density = fitted.pmf(y) if hasattr(fitted.dist, "pmf") else fitted.pdf(y)
    assert_allclose(log_likelihood(m), np.log(psi * density + (1 - psi) * (y == 0)), atol=1e-8)
    mean = psi * fitted.mean()
    assert_allclose(
        m.predict().draws.to_numpy().reshape(-1, N) * (9 if name == "binomial" else 1), mean
    )
    new = m.predict(kind="predictive", random_seed=0).draws.to_numpy().reshape(-1, N)
    standard = (new - mean) / np.sqrt(psi * (fitted.var() + fitted.mean() ** 2) - mean**2 + 1e-9)
    assert_allclose([standard.mean(), standard.std()], [0, 1], atol=0.03)


def test_cumulative():
    y = np.digitize(ETA - 0.4 + np.random.default_rng(2).logistic(size=N), list(CUTS.values()))
    m = short_fit("y ~ x + (1|g)", BASE.assign(y=y, x=BASE["x"] + 2), "cumulative")
    assert_recovers(
        m, {"x": 0.5, "sd(Intercept|g)": 0.5} | {name: cut + 1 for name, cut in CUTS.items()}
    )
    below = special.expit(draws_of(m, *CUTS)[:, None] - linear(m)[..., None])
    check_categories(m, np.diff(below, prepend=0, append=1), y)


def test_categorical():
    rng = np.random.default_rng(3)
    y = (np.column_stack([0 * ETA, ETA, -BASE["x"]]) + rng.gumbel(size=(N, 3))).argmax(1)
    m = short_fit("y ~ x + (1|g)", BASE.assign(y=np.array(list("abc"))[y]), "categorical")
    assert_recovers(m, {"b~Intercept": 0.4, "b~x": 0.5, "c~x": -1, "sd(b~Intercept|g)": 0.5})
    check_categories(m, special.softmax(np.pad(linear(m), ((0, 0), (0, 0), (1, 0))), axis=-1), y)


def check_categories(m, probabilities, y):
    assert_allclose(
        m.predict().draws.to_numpy().reshape(probabilities.shape), probabilities, atol=1e-12
    )
    assert_allclose(log_likelihood(m), np.log(probabilities[:, np.arange(N), y]), atol=1e-9)
    new = m.predict(kind="predictive", random_seed=0).draws.to_numpy().astype(int)
    assert_allclose(np.bincount(new.ravel()) / new.size, probabilities.mean((0, 1)), atol=0.005)


@pytest.mark.parametrize("family", ["gaussian", "lognormal", "weibull"])
def test_censoring(family):
    distribution, truth = FAMILIES[family]
    exact = distribution(ETA, *truth.values()).rvs(random_state=4)
    low, middle, upper, high = np.quantile(exact, [0.1, 0.4, 0.6, 0.8])
    kinds = [exact < low, exact > high, (exact > middle) & (exact < upper)]
    y, status = (
        np.select(kinds, [low, high, middle], exact),
        np.select(kinds, ["left", "right", "interval"], "none"),
    )
    m = short_fit(
        "censored(y, upper, status) ~ x + (1|g)",
        BASE.assign(y=y, upper=upper, status=status),
        family,
    )
    assert_recovers(m, TRUTH | truth)
    fitted = distribution(linear(m), draws_of(m, *truth))
    expected = np.select(
        kinds, [fitted.cdf(y), fitted.sf(y), fitted.cdf(upper) - fitted.cdf(y)], fitted.pdf(y)
    )
    assert_allclose(log_likelihood(m), np.log(expected), atol=1e-7)


def test_cox_recovers_hazard_ratios():
    rng = np.random.default_rng(5)
    time, end = (rng.exponential(size=N) / np.exp(ETA)) ** (1 / 1.5), rng.uniform(0, 2, N)
    m = short_fit(
        "censored(t, event=seen) ~ x + (1|g)",
        BASE.assign(t=np.minimum(time, end), seen=time < end),
        "cox",
    )
    assert_recovers(m, {"x": 0.5, "sd(Intercept|g)": 0.5})


def test_cox_density_survival_mean_and_draws_are_consistent():
    t = np.linspace(0, 5, 2001)
    m = unsampled(
        "censored(t, event=seen) ~ 1",
        pd.DataFrame({"t": np.tile(t, 2), "seen": np.repeat([1, 0], len(t))}),
        family="cox",
    )
    density, survival = np.split(np.exp(log_likelihood(m)), 2, axis=1)
    assert_allclose(1 - integrate.cumulative_simpson(density, x=t, initial=0), survival, atol=1e-5)
    assert_allclose(
        m.predict(m.data[:1]).draws.squeeze(), integrate.trapezoid(survival, t), rtol=1e-3
    )
    new = m.predict(kind="predictive", random_seed=0).draws[0]
    assert_allclose((new > 2.5).mean("row"), survival[:, 1000], atol=0.03)


def test_offsets_crossed_groups_and_a_formula_for_sigma():
    rng, h = np.random.default_rng(6), np.arange(N) // 40
    data = BASE.assign(h=h, z=rng.normal(size=N), o=rng.normal(size=N))
    data["y"] = rng.normal(
        ETA + data["o"] + rng.normal(0, 0.8, 20)[h], np.exp(-0.5 + 0.4 * data["z"])
    )
    m = short_fit(["y ~ x + offset(o) + (1|g) + (1|h)", "sigma ~ z"], data)
    assert_recovers(m, TRUTH | {"sd(Intercept|h)": 0.8, "sigma~Intercept": -0.5, "sigma~z": 0.4})


def test_smooths_by_group():
    rng = np.random.default_rng(7)
    data = BASE.assign(x=rng.uniform(0, 6, N), f=np.where(BASE["g"] < 20, "wavy", "flat"))
    data["y"] = (
        (data["f"] == "wavy") * np.sin(data["x"])
        + rng.normal(0, 0.2, 40)[data["g"]]
        + rng.normal(0, 0.3, N)
    )
    m = short_fit("y ~ s(x, by=f) + (1|g)", data)
    curve = mc.marginal_means(m, {"x": np.linspace(0.2, 5.8, 15), "f": ["flat", "wavy"]}).summary()
    assert (
        np.abs(curve["mean"] - (curve["f"] == "wavy") * np.sin(curve["x"])) < 3.5 * curve["sd"]
    ).all()
    assert curve["sd"].max() < 0.1


def test_a_users_own_family(tmp_path):
    scale = mc.Parameter("b", lambda scale: mc.Prior("HalfNormal", sigma=3 * scale.sd))
    laplace = mc.Family("my_logistic", lambda p: pm.Logistic.dist(p.mu, p.b), parameters=(scale,))
    y = stats.logistic(ETA, 0.6).rvs(random_state=8)
    short_fit("y ~ x + (1|g)", BASE.assign(y=y), laplace).save(tmp_path / "fit.nc")
    m = mc.load(tmp_path / "fit.nc")
    assert_recovers(m, TRUTH | {"b": 0.6})
    assert_allclose(log_likelihood(m), stats.logistic.logpdf(y, linear(m), draws_of(m, "b")))


@pytest.mark.parametrize(
    ("left", "family", "message"),
    [
        ("x", "poisson", "whole number.*rows 0, 1"),
        ("g", "bernoulli", "0 or 1.*rows 2, 3"),
        ("g", "gamma", "above zero.*rows 0, 40"),
        ("p(g, 5)", "binomial", "at least as large"),
        ("g", "binomial", "p\\(successes, trials\\)"),
        ("censored(x, g)", "gaussian", "event="),
        ("censored(g, event=I(x > 0))", "poisson", "cannot be censored"),
        ("x", "sgb", "compositions"),
        ("I(0 * x)", "gaussian", "same in all"),
    ],
)
def test_unsuitable_outcomes_are_refused(left, family, message):
    with pytest.raises(mc.Error, match=message):
        specified(f"{left} ~ 1", BASE, family=family)
