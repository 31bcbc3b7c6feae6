"""Default priors under real covariates: far from zero, heavy-tailed, collinear and many."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special

import multilevelcoda_pymc as mc
from tests.support import assert_recovers, assert_same, draws_of, fit, short_fit

PERSON = np.repeat(np.arange(100), 10)
YEAR = np.tile(np.arange(2010, 2020), 100)


def growth(family):
    rng = np.random.default_rng(0)
    eta = rng.normal(size=100)[PERSON] + rng.normal(0.2, 0.3, 100)[PERSON] * (YEAR - 2015)
    y = rng.normal(eta) if family == "gaussian" else rng.poisson(np.exp(eta))
    return pd.DataFrame({"id": PERSON, "year": YEAR, "y": y})


@pytest.mark.parametrize(
    ("family", "priors"),
    [("gaussian", None), ("gaussian", {"sd": mc.Prior("HalfNormal", sigma=2)}), ("poisson", None)],
)
def test_a_group_slope_does_not_depend_on_the_origin(family, priors):
    data = growth(family)
    far, near = (
        fit("y ~ year + (1 + year|id)", data.assign(year=YEAR - origin), family, priors=priors)
        for origin in (0, 2015)
    )
    assert_recovers(far, {"year": 0.2, "sd(year|id)": 0.3})
    slopes = ["year", "sd(year|id)"]
    assert_same(far.summary().loc[slopes], near.summary().loc[slopes])
    for options in ({}, {"group_effects": "zero"}):
        assert_same(*(m.predict(kind="linear", **options).summary() for m in (far, near)))
    # What is reported at year 0 is the same population of lines.
    a, b, r = draws_of(far, "sd(Intercept|id)", "sd(year|id)", "cor(Intercept,year|id)").T
    at_2015 = np.sqrt(a**2 + 2 * r * a * b * 2015 + (b * 2015) ** 2)
    assert at_2015.mean() == pytest.approx(draws_of(near, "sd(Intercept|id)").mean(), rel=0.02)
    assert_same(mc.r2(far).summary(), mc.r2(near).summary())


def test_curved_group_slopes_and_new_groups_do_not_depend_on_the_origin():
    data = growth("gaussian")
    formula = "y ~ year + I(year**2) + (1 + year + I(year**2)|id)"
    far, near = (fit(formula, data.assign(year=YEAR - origin)) for origin in (0, 2015))
    assert_same(far.predict().summary(), near.predict().summary())
    new = data[:10].assign(id=-1)
    assert_same(
        far.predict(new, random_seed=0).summary(),
        near.predict(new.assign(year=new["year"] - 2015), random_seed=0).summary(),
    )


def logistic(x, slope=1.0):
    rng = np.random.default_rng(1)
    return pd.DataFrame({"x": x, "y": rng.binomial(1, special.expit(slope * x - 1))})


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.lognormal(0, 2.5, 600),
        lambda rng: rng.standard_cauchy(600),
        lambda rng: np.append(rng.normal(size=599), 999),
        lambda rng: np.append(rng.exponential(2, 599) * (rng.random(599) < 0.3), 9999),
    ],
    ids=["lognormal", "cauchy", "one 999", "mostly zero"],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_outlying_covariates_leave_the_slope_to_the_data(draw):
    data = logistic(draw(np.random.default_rng(0)))
    best = sm.Logit(data["y"], sm.add_constant(data["x"])).fit(disp=0)
    summary = fit("y ~ x", data, "bernoulli").summary()
    assert (np.abs(summary["mean"].to_numpy() - best.params) < 0.3 * best.bse).all()
    assert_allclose(summary["sd"], best.bse, rtol=0.15)


def test_an_interaction_far_from_the_origin_is_left_to_the_data():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"year": YEAR, "sex": rng.choice(["f", "m"], 1000, p=[0.3, 0.7])})
    data["y"] = rng.binomial(1, special.expit(0.4 * (YEAR - 2015) * (data["sex"] == "m")))
    best = sm.Logit.from_formula("y ~ year * sex", data).fit(disp=0)
    slope = fit("y ~ year * sex", data, "bernoulli").summary().loc["year:sex[m]"]
    assert slope["mean"] == pytest.approx(best.params.iloc[-1], abs=0.25 * best.bse.iloc[-1])


def test_nearly_collinear_slopes_are_left_to_the_data():
    rng = np.random.default_rng(3)
    a = rng.normal(170, 10, 800)
    b = a + rng.normal(0, 0.1, 800)
    data = pd.DataFrame({"a": a, "b": b, "y": rng.binomial(1, special.expit(10 * (a - b)))})
    assert_recovers(fit("y ~ a + b", data, "bernoulli"), {"a": 10, "b": -10})


def test_own_priors_apply_as_written_and_the_intercepts_at_the_means():
    data = logistic(np.append(np.random.default_rng(0).normal(size=299), 999)).assign(w=YEAR[:300])
    m = short_fit("y ~ x * w", data, priors={"Intercept": 0.25, "x": 0.5})
    means = [1, data["x"].mean(), data["w"].mean(), (data["x"] * data["w"]).mean()]
    assert_allclose(draws_of(m, "Intercept", "x", "w", "x:w") @ means, 0.25, atol=1e-8)
    assert_allclose(draws_of(m, "x"), 0.5)


def test_defaults_handed_back_are_still_the_defaults():
    data = logistic(np.append(np.random.default_rng(0).normal(size=299), 999))
    m = short_fit("y ~ x", data, "bernoulli")
    assert short_fit("y ~ x", data, "bernoulli", priors=dict(m.priors)).draws.equals(m.draws)


PARTS = [f"p{k}" for k in range(30)]


def many_parts(seed, effect=0.0, rows=80):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.lognormal(0, rng.uniform(0.4, 1, 30), (rows, 30)), columns=PARTS)
    eta = effect * np.log(data["p0"] / data["p1"])
    return data.assign(y=rng.binomial(1, special.expit(eta)))


@pytest.mark.filterwarnings("ignore:Separation")
def test_many_parts_and_few_events_find_nothing_in_noise():
    found, explained = [], []
    for seed in range(8):
        m = fit("y ~ ilr", mc.complr(many_parts(seed), PARTS, total=1), "bernoulli")
        pivots = mc.pivot_coord(m).summary()
        found.append(((pivots["lower"] > 0) | (pivots["upper"] < 0)).mean())
        explained.append(mc.r2(m).summary()["mean"][0])
    assert np.mean(found) <= 0.05
    assert np.mean(explained) < 0.15
    # By chance, a few samples of noise look like signal.
    assert np.quantile(explained, 0.75) < 0.25
    assert "slope_scale(ilr)" in m.summary().index
    assert "slope_scale" in mc.prior_predictive(m, 50)["prior"]


def test_the_learned_scale_keeps_real_effects_under_any_order():
    data = many_parts(0, effect=2, rows=250)
    first, second = (
        mc.pivot_coord(fit("y ~ ilr", mc.complr(data, parts, total=1), "bernoulli")).summary()
        for parts in (PARTS, PARTS[::-1])
    )
    assert first["lower"][0] > 0 > first["upper"][1]
    assert_same(first, second[::-1])


@pytest.mark.filterwarnings("ignore:Separation")
def test_many_plain_covariates_are_shrunk_but_a_strong_one_stands_out():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(50, 1, (100, 30)) + rng.normal(size=(100, 1)), columns=PARTS)
    formula = f"y ~ {' + '.join(PARTS)}"
    noise = fit(formula, data.assign(y=rng.integers(2, size=100)), "bernoulli")
    assert mc.r2(noise).summary()["mean"][0] < 0.25
    y = rng.binomial(1, special.expit(2 * (data["p0"] - 50)))
    assert fit(formula, data.assign(y=y), "bernoulli").summary().loc["p0", "lower"] > 0.7


def test_a_dozen_confounders_are_adjusted_for_in_full():
    rng = np.random.default_rng(0)
    slopes = []
    for _ in range(3):
        data = pd.DataFrame(rng.normal(size=(400, 12)), columns=PARTS[:12])
        cause = data.sum(axis=1) / np.sqrt(12)
        data["x"] = 0.8 * cause + 0.6 * rng.normal(size=400)
        data["y"] = rng.binomial(1, special.expit(1.3 * cause - 2.5))
        m = fit(f"y ~ x + {' + '.join(PARTS[:12])}", data, "bernoulli")
        best = sm.Logit(data["y"], sm.add_constant(data.drop(columns="y"))).fit(disp=0)
        slopes.append((m.summary().loc["x", "mean"] - best.params["x"]) / best.bse["x"])
    assert np.abs(slopes).max() < 0.3


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_separation_is_named(family):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=400), "site": rng.choice(list("abc"), 400)})
    data["y"] = rng.integers(2, size=400)
    assert fit("y ~ x + site", data, family).problems() == []
    with pytest.warns(mc.ConvergenceWarning, match=r"Separation: 'site\[c\]' can"):
        m = fit("y ~ x + site", data.assign(y=data["y"] * (data["site"] != "c")), family)
    assert any("Separation" in problem for problem in m.problems())


@pytest.mark.parametrize(
    ("name", "prior", "mean"),
    [
        ("x", mc.Prior("LogitNormal", mu=0, sigma=1), 0.5),
        ("x", mc.Prior("ChiSquared", nu=3), 3),
    ],
)
def test_any_continuous_prior_is_accepted(name, prior, mean):
    """A huge fixed sigma switches the likelihood off, which leaves the prior."""
    m = fit("y ~ x", logistic(np.linspace(0, 1, 50)), priors={name: prior, "sigma": 1e6})
    assert draws_of(m, name).mean() == pytest.approx(mean, rel=0.06)
    assert mc.prior_predictive(m, 2000, 0)["prior"]["beta"][..., 1].mean() == pytest.approx(
        mean, rel=0.06
    )


def unequal_parts(seed, rows):
    """The effect is between the two steadiest parts."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        rng.lognormal(0, np.linspace(0.15, 1.5, 12), (rows, 12)), columns=PARTS[:12]
    )
    eta = 3 * np.log(data["p0"] / data["p1"])
    site = rng.choice(24, rows).astype(str)
    return data.assign(y=rng.normal(eta, 2), seen=rng.binomial(1, special.expit(eta)), site=site)


def test_other_terms_do_not_shrink_a_composition():
    comp = mc.complr(unequal_parts(0, 150), PARTS[:12], total=1)
    assert "slope_scale" not in short_fit("y ~ ilr + C(site)", comp).idata["posterior"]


@pytest.mark.filterwarnings("ignore:Separation")
def test_shrinking_does_not_hide_the_doubt_about_steady_parts():
    comp = mc.complr(unequal_parts(1, 100), PARTS[:12], total=1)
    m = fit("seen ~ ilr", comp, "bernoulli")
    assert "slope_scale" in m.idata["posterior"]
    columns = comp.data.filter(regex=r"^ilr\d")
    best = sm.Logit(comp.data["seen"], sm.add_constant(columns)).fit(disp=0)
    ratios = m.summary().loc[list(columns), "sd"] / best.bse[1:]
    assert ratios.min() > 0.5 * ratios.max()


def test_one_dominant_cluster_does_not_make_the_others_outliers():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.lognormal(0, 0.4, (600, 3)), columns=list("abc")).assign(
        site=np.minimum(np.arange(600) % 40, 7), y=rng.poisson(2, 600)
    )
    comp = mc.complr(data, list("abc"), "site", total=3.3, rescale=True)
    priors = mc.build("y ~ bilr + (1|site)", comp, "poisson").priors
    assert priors["bilr1"].args["sigma"] < 10 / comp.data["bilr1"].std()
