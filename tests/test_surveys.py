"""Design-adjusted draws, against R's survey package and sandwiches written out by hand."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import multilevelcoda_pymc as mc
from tests.support import ROOT, assert_agrees, assert_same, fit, shared_csv, short_fit

ACTIVITY = ["sedentary", "light", "mvpa"]
NHANES = {"weights": "wtmec4yr_adj_norm", "strata": "SDMVSTRA", "psu": "SDMVPSU"}
DESIGN = {"weights": "w", "strata": "stratum", "psu": "psu"}


@pytest.mark.parametrize(
    ("file", "outcome", "family", "design"),
    [
        ("survey_mortality", "yr5_mort", "bernoulli", NHANES),
        ("survey_bmi_weights", "BMI", "gaussian", {"weights": NHANES["weights"]}),
    ],
)
def test_nhanes_matches_r(file, outcome, family, design):
    adults = mc.complr(shared_csv("data/nhanes_mortality.csv").query("mvpa > 0"), ACTIVITY, total=1)
    m = fit(f"{outcome} ~ ilr + Age + Gender", adults, family, **design)
    reference = shared_csv(f"reference/studies/{file}.csv")
    reference = reference.rename(columns={"estimate": "mean", "se": "sd"})
    assert_agrees(m.summary(), reference, "parameter", within=0.3, spread=0.15)


def survey(strata=12, units=3, people=8, days=4):
    """Units differ in level and slope, and people with high levels have high weights."""
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(strata * units * people), days)
    unit = person // people
    level = rng.normal(size=person.max() + 1)
    x = rng.gamma(4, size=len(person)) / 2 + rng.normal(0, 0.5, unit.max() + 1)[unit]
    shared, slope = rng.normal(0, [[0.4], [0.25]], (2, unit.max() + 1))[:, unit]
    eta = shared + (0.5 + slope) * (x - 2) + 0.8 * level[person]
    return pd.DataFrame(
        {
            "stratum": unit // units,
            "psu": unit % units,  # The labels repeat across strata.
            "person": person,
            "w": np.exp(0.5 * level + rng.normal(0, 0.3, len(level)))[person],
            "x": x,
            "eta": eta,
            "y": rng.normal(eta),
            "yes": rng.binomial(1, special.expit(eta)),
            "count": rng.poisson(np.exp(eta)),
        }
    )


def sandwich(log_likelihoods, start, members, sizes=None):
    """The weighted maximum, and its SEs as a t. `members` has w, stratum and psu for each term."""
    weights = members["w"].to_numpy()
    steps = 1e-4 * np.eye(len(start))

    def scores(point):
        ends = [log_likelihoods(point + step) - log_likelihoods(point - step) for step in steps]
        return weights[:, None] * np.array(ends).T / 2e-4

    best = optimize.minimize(lambda point: -weights @ log_likelihoods(point), start).x
    bread = np.linalg.inv([(scores(best + s) - scores(best - s)).sum(0) / 2e-4 for s in steps])
    totals = (
        pd.DataFrame(scores(best), members.index)
        .groupby([members["stratum"], members["psu"]])
        .sum()
    )
    meat, degrees = 0, 0
    for stratum, own in totals.groupby(level=0):
        size = sizes[stratum] if sizes else len(own)
        own = np.vstack([own, np.zeros((size - len(own), len(start)))])
        meat = meat + (size * np.cov(own.T) if size > 1 else np.outer(own, own))
        degrees += size - 1
    errors = np.sqrt(np.diag(bread @ meat @ bread) * degrees / (degrees - 2))
    return pd.DataFrame({"mean": best, "sd": errors})


def assert_matches(m, expected, names, within=0.2):
    """Positive parameters are compared on the log scale."""
    draws = m.draws.sel(parameter=names).to_numpy().reshape(-1, len(names))
    is_positive = [name not in ("Intercept", "x") for name in names]
    draws = np.where(is_positive, np.log(np.abs(draws)), draws)
    found = pd.DataFrame({"mean": draws.mean(0), "sd": draws.std(0)})
    assert_same(found, expected, within, spread=0.08)


def line(point, data):
    return point[0] + point[1] * data["x"].to_numpy()


SINGLE_LEVEL = {
    "gaussian": ("y", ["sigma"], lambda y, eta, s: stats.norm.logpdf(y, eta, s)),
    "bernoulli": ("yes", [], lambda y, eta: stats.bernoulli.logpmf(y, special.expit(eta))),
    "negativebinomial": (
        "count",
        ["alpha"],
        lambda y, eta, a: stats.nbinom.logpmf(y, a, a / (a + np.exp(eta))),
    ),
}


@pytest.mark.parametrize("family", SINGLE_LEVEL)
def test_draws_have_the_sandwich_covariance(family):
    data = survey()
    outcome, others, density = SINGLE_LEVEL[family]
    m = fit(f"{outcome} ~ x", data, family, **DESIGN)
    expected = sandwich(
        lambda p: density(data[outcome], line(p, data), *np.exp(p[2:])),
        np.zeros(2 + len(others)),
        data,
    )
    assert_matches(m, expected, ["Intercept", "x", *others])


@pytest.mark.parametrize("family", ["gaussian", "bernoulli"])
def test_a_groups_marginal_likelihood_carries_its_weight(family):
    data = survey()
    outcome, others, density = SINGLE_LEVEL[family]
    nodes, chances = np.polynomial.hermite_e.hermegauss(40)

    def people(p):
        eta = line(p, data) + np.exp(p[2]) * nodes[:, None]
        rows = density(data[outcome].to_numpy(), eta, *np.exp(p[3:]))
        return special.logsumexp(rows.reshape(40, -1, 4).sum(2), axis=0, b=chances[:, None])

    m = fit(f"{outcome} ~ x + (1|person)", data, family, **DESIGN)
    expected = sandwich(people, np.zeros(3 + len(others)), data[::4])
    assert_matches(m, expected, ["Intercept", "x", "sd(Intercept|person)", *others])
    # A weight counts a person. It says nothing about how well their own effect is known.
    spreads = m.idata["posterior"]["group_effect"].std(("chain", "draw")).to_numpy()[0]
    assert np.quantile(spreads, 0.95) < 1.4 * np.quantile(spreads, 0.05)
    fitted = m.predict(kind="linear").summary()["mean"]
    assert np.corrcoef(fitted, data["eta"])[0, 1] > 0.7


def test_sampled_and_integrated_groups_agree():
    """With nu fixed high, the t family is the normal one on the other path."""
    data = survey()
    data["y"] += np.random.default_rng(1).normal(0, 0.7, 288)[data["person"]] * (data["x"] - 2)
    normal, other = (
        fit("y ~ x + (1 + x|person)", data, family, priors=priors, **DESIGN)
        for family, priors in (("gaussian", None), ("t", {"nu": 1e5}))
    )
    names = ["Intercept", "x", "sd(x|person)", "sigma"]
    assert_same(other.summary().loc[names], normal.summary().loc[names], 0.3, spread=0.2)
    assert_same(other.predict().summary(), normal.predict().summary(), 0.4, spread=0.3)


def test_nested_groups_each_carry_their_own_weight():
    data = survey().eval("unit = 3 * stratum + psu")
    # Every unit's weights are as uneven, so that none is rescaled against the others.
    pattern = np.random.default_rng(0).permuted(np.tile(np.linspace(1, 4, 8), (36, 1)), axis=1)
    weights = data["w"][::32].to_numpy()[:, None] * pattern
    data["w"] = weights.repeat(4)
    outer = (weights**2).sum(1, keepdims=True) / weights.sum(1, keepdims=True)

    def units(p):
        residuals = (data["y"].to_numpy() - line(p, data)).reshape(36, 8, 4)
        unit_sd, person_sd, sigma = np.exp(p[2:])
        effects = np.linspace(-6, 6, 241)[:, None, None] * unit_sd
        means = residuals.mean(2)
        within = -((residuals - means[..., None]) ** 2).sum(2) / (2 * sigma**2) - 3 * np.log(sigma)
        people = within + stats.norm.logpdf(means, effects, np.hypot(person_sd, sigma / 2))
        joint = (people * weights / outer).sum(2) - (effects[..., 0] / unit_sd) ** 2 / 2
        return special.logsumexp(joint, axis=0)

    m = fit("y ~ x + (1|unit/person)", data, **DESIGN)
    expected = sandwich(units, np.zeros(5), data[::32].assign(w=outer[:, 0]))
    names = ["Intercept", "x", "sd(Intercept|unit)", "sd(Intercept|unit:person)", "sigma"]
    draws = m.draws.sel(parameter=names).to_numpy().reshape(-1, 5)
    draws[:, 2:] = np.log(draws[:, 2:])
    found = pd.DataFrame({"mean": draws.mean(0), "sd": draws.std(0)})
    assert_same(found, expected, 0.3, spread=0.15)


def test_a_subset_keeps_its_emptied_units_and_a_lone_unit_counts():
    data = survey().query("stratum > 0 or psu == 0")
    data = data.assign(
        y=data["y"] + data["stratum"] / 3, old=(data["psu"] < 2) | (data["stratum"] > 8)
    )
    rows = data[data["old"] & (data["x"] > 1)]
    sizes = {0: 1} | dict.fromkeys(range(1, 12), 3)
    expected = sandwich(
        lambda p: stats.norm.logpdf(rows["y"], line(p, rows), np.exp(p[2])),
        np.zeros(3),
        rows,
        sizes,
    )
    m = fit("y ~ x", data, subset="old and x > 1", **DESIGN)
    assert len(m.data) == len(rows)
    assert_matches(m, expected, ["Intercept", "x", "sigma"])
    with pytest.warns(mc.DataWarning, match="Dropped"):
        gaps = fit("y ~ x", data.assign(y=rows["y"]), **DESIGN)
    assert_allclose(gaps.summary()["sd"], m.summary()["sd"])


def test_what_the_units_cannot_tell_keeps_its_variance():
    data = survey().eval("lone = (stratum == 0) & (psu == 0)")
    m = fit("y ~ 0 + lone", data, **DESIGN)
    sampled = m.idata["unadjusted_posterior"]["beta"].std(("chain", "draw")).to_numpy()
    ratios = m.summary()["sd"][:2] / sampled
    assert ratios["lone[True]"] == pytest.approx(1, abs=0.03)
    assert ratios["lone[False]"] > 2


def test_smooths_and_crossing_groups_stay_among_the_parameters():
    data = survey().assign(day=lambda d: np.arange(len(d)) % 4)
    data["y"] += 0.3 * data["day"]
    plain = fit("y ~ x + C(day)", data, **DESIGN)
    crossed = short_fit("y ~ x + (1|day)", data, draws=1000, **DESIGN)
    assert_same(crossed.summary().loc[["x"]], plain.summary().loc[["x"]])
    assert_same(crossed.predict().summary(), plain.predict().summary(), 0.4)
    # With its penalty switched off, a smooth of three knots is a parabola in all but name.
    data["x"] = np.digitize(data["x"], [1.5, 2.5])
    smooth, free = (
        fit(formula, data, priors=priors, **DESIGN)
        for formula, priors in (("y ~ s(x)", {"sd": 10}), ("y ~ C(x)", None))
    )
    assert_same(smooth.predict().summary(), free.predict().summary())


def test_a_group_sd_near_zero_keeps_its_doubt():
    data = survey().assign(y=lambda d: np.random.default_rng(4).normal(size=len(d)))
    data["y"] -= 0.3 * data.groupby("person")["y"].transform("mean")
    m = fit("y ~ x + (1|person)", data, **DESIGN)
    sampled = m.idata["unadjusted_posterior"]["sd"].quantile(0.975).item()
    assert m.summary().loc["sd(Intercept|person)", "upper"] > 0.9 * sampled


@pytest.mark.parametrize(
    ("left", "family"),
    [
        ("rank", "cumulative"),
        ("rank", "categorical"),
        ("count", "zero_inflated_poisson"),
        ("censored(I(exp(-y)), event=I(y > -1))", "cox"),
        ("ilr", "gaussian"),
        ("ilr", "dirichlet"),
    ],
)
def test_copies_of_a_unit_add_no_information(left, family):
    """The posterior narrows twofold, and the design takes that back, in every parameter."""
    data = survey(people=3, days=1 if family != "gaussian" else 3).assign(w=1.0)
    rng = np.random.default_rng(1)
    data = pd.concat([data] * 2, ignore_index=True).assign(y=lambda d: rng.normal(d["eta"]))
    data["rank"] = np.digitize(data["y"], [-0.6, 0.6])
    data["count"] = rng.poisson(np.exp(1 + data["x"] / 4)) * (rng.random(len(data)) < 0.7)
    data[list("abc")] = rng.lognormal(0, 0.5, (len(data), 3))
    once, copied = (
        short_fit(
            f"{left} ~ x", mc.complr(rows, list("abc"), total=1), family, draws=1000, **DESIGN
        )
        for rows in (data, pd.concat([data] * 4, ignore_index=True))
    )
    names = [name for name in once.summary().index if not name.startswith("baseline")]
    assert_allclose(copied.summary()["sd"][names], once.summary()["sd"][names], rtol=0.2)
    sampled = [
        m.idata["unadjusted_posterior"]["beta"].std(("chain", "draw")) for m in (once, copied)
    ]
    assert_allclose(sampled[0] / sampled[1], 2, rtol=0.2)


def test_likelihoods_use_the_draws_as_sampled(tmp_path):
    data = survey()
    rows, units = (short_fit("y ~ x", data, weights="w", psu=psu) for psu in (None, "person"))
    units.save(tmp_path / "fit.nc")
    assert mc.loo(mc.load(tmp_path / "fit.nc")).elpd == pytest.approx(mc.loo(rows).elpd, abs=1e-8)
    assert units.summary()["sd"].iloc[0] > rows.summary()["sd"].iloc[0]
    with pytest.raises(mc.Error, match="survey design"):
        mc.bayes_factor(*[short_fit("y ~ x", data, psu="person")] * 2)


def test_weights_alone_take_the_outermost_groups_for_units():
    data = survey()
    alone = short_fit("y ~ x + (1|person)", data, weights="w")
    named = short_fit("y ~ x + (1|person)", data.eval("w = 1000 * w"), weights="w", psu="person")
    assert "288 person units" in repr(alone)
    assert_same(alone.summary(), named.summary(), 0.3, spread=0.2)
    counted = short_fit("y ~ x", data.assign(n=2), frequency_weights="n")
    assert "unadjusted_posterior" not in counted.idata


def test_pooled_imputations_are_adjusted():
    data = survey()
    pooled = mc.fit_imputations("y ~ x", [data, data], random_seed=0, progressbar=False, **DESIGN)
    assert_same(pooled.summary(), fit("y ~ x", data, **DESIGN).summary())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strata": "person", "psu": "person"}, "No stratum has two"),
        ({"psu": "pus"}, "Did you mean 'psu'"),
        ({"psu": "gap"}, "'gap' is missing in row 3"),
        ({"psu": "psu", "frequency_weights": "count"}, "weights="),
        ({"subset": "x"}, "no condition"),
        ({"subset": "x > 99"}, "no rows"),
        ({"subset": [True]}, "for each of the"),
        ({"subset": "__import__('os')"}, "cannot call"),
    ],
)
def test_bad_designs_are_refused(options, message):
    data = survey()
    with pytest.raises(mc.Error, match=message):
        fit("y ~ x", data.assign(gap=data["psu"].mask(data.index == 3)), **options)


def test_a_weighted_fit_of_format_1_opens_as_it_was_and_says_so():
    m = mc.load(ROOT / "tests/files/format_1_weighted.netcdf")
    expected = pd.read_csv(ROOT / "tests/files/format_1_weighted.csv")
    with xr.open_datatree(ROOT / "tests/files/format_1_weighted.netcdf", engine="h5netcdf") as file:
        assert "group_effect" not in file["posterior"]  # They are drawn on demand.
    assert_allclose(m.predict().summary()[["mean", "sd"]], expected, rtol=1e-7)
    assert any("ignore the survey design" in problem for problem in m.problems())


@pytest.mark.parametrize(("family", "sd"), [("gaussian", 0.3), ("bernoulli", 0.5)])
def test_weights_that_vary_within_groups_do_not_inflate_their_sd(family, sd):
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(900), rng.integers(3, 12, 900))
    data = pd.DataFrame({"g": group, "x": rng.normal(size=len(group))})
    eta = data["x"] + rng.normal(0, sd, 900)[group]
    data["y"] = rng.normal(eta) if family == "gaussian" else rng.binomial(1, special.expit(eta))
    data["w"] = rng.lognormal(0, 0.7, len(group))
    found = fit("y ~ x + (1|g)", data, family, weights="w").summary().loc["sd(Intercept|g)"]
    assert found["mean"] == pytest.approx(sd, abs=0.25 * sd)


def test_strata_that_a_subset_empties_add_no_degrees_of_freedom():
    adults = shared_csv("data/nhanes_mortality.csv")
    part = fit("BMI ~ Age", adults, subset="SDMVSTRA <= 31", **NHANES)
    assert "6 SDMVPSU units in 3 strata, 3 degrees" in repr(part)


def test_uneven_weights_within_a_person_do_not_make_them_count_more():
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(600), 7)
    is_uneven = person % 2
    weights = np.where(is_uneven, np.tile([2.5, 2.5, 0.4, 0.4, 0.4, 0.4, 0.4], 600), 1)
    y = rng.normal(10 + 2 * is_uneven + rng.normal(0, 0.5, 600)[person])
    m = fit("y ~ 1 + (1|id)", pd.DataFrame({"y": y, "id": person, "w": weights}), weights="w")
    level = m.summary().loc["Intercept"]
    assert level["mean"] == pytest.approx(np.average(y, weights=weights), abs=0.4 * level["sd"])
