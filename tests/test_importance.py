"""R², its partition, and the optimal composition."""

import re
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import polygamma

import multilevelcoda_pymc as mc
from tests.internals import unsampled
from tests.support import PARTS, draws_of, fit, shared_csv, shared_json, short_fit

CASES = [
    "biomass",
    "biomass_ml",
    "biomass_grouped",
    "biomass_interaction",
    "poisson",
    "binomial",
    "bernoulli",
    "random_slope",
    "sim4",
    "context_raw",
    "context_split",
]


@pytest.mark.parametrize("name", CASES)
def test_partitions_track_the_refitted_ones(name):
    case = shared_json("reference/glmmhp/models.json")[name]
    data, expected = (
        shared_csv(f"reference/glmmhp/{case['data']}"),
        shared_csv("reference/glmmhp/partition.csv"),
    )
    if case["predictors_standardised"]:
        columns = ["Year", "Temperature", "Precipitation", "SpeciesDiversity"]
        data[columns] = (data[columns] - data[columns].mean()) / data[columns].std()
    formula = re.sub(r"cbind\((\w+), (\w+)\)", r"p(\1, I(\1 + \2))", case["formula"])
    m = short_fit(formula, data, "bernoulli" if name == "bernoulli" else case["family"], draws=1000)
    for method, rows in expected[expected["case"] == name].groupby("type"):
        ours = mc.partition_r2(
            m, case.get("groups"), None if method == "gaussian" else method
        ).summary()
        ours = ours.set_index("predictor").loc[rows["predictor"]]
        assert_allclose(ours["percent"], rows["percent"], atol=2, err_msg=method)
        marginal = mc.r2(m, None if method == "gaussian" else method).summary()["mean"][0]
        assert ours["individual"].sum() == pytest.approx(marginal)
        # With ten groups, the binomial posterior allows for larger group SDs than lme4's estimate.
        tolerance = {"biomass": 0.015, "binomial": 0.04}.get(name, 0.02)
        assert_allclose(ours["individual"], rows["individual"], atol=tolerance, err_msg=method)


@pytest.mark.filterwarnings("ignore::multilevelcoda_pymc.ConvergenceWarning")
@pytest.mark.parametrize("family", ["gaussian", "lognormal", "gamma", "t"])
def test_groups_that_absorb_what_a_subset_leaves_out(family):
    iris = shared_csv("reference/studies/iris.csv")
    m = fit("sepal_length ~ petal_length + petal_width + (1|species)", iris, family)
    result = mc.partition_r2(m, progressbar=False)
    summary = result.summary()
    expected = shared_csv("reference/studies/partition_iris.csv")["individual"]
    if family == "gaussian":
        assert_allclose(summary["percent"], 100 * expected / expected.sum(), atol=0.1)
    assert summary["percent"].between(35, 65).all()
    assert result.subsets.max() <= 1
    assert summary["individual"].sum() == pytest.approx(mc.r2(m).summary()["mean"][0])
    assert (
        (summary["lower"] < summary["individual"]) & (summary["individual"] < summary["upper"])
    ).all()


def test_ten_predictors_match_all_of_lme4s_refits():
    data = shared_csv("reference/glmmhp/sim3000.csv")
    expected = shared_csv("reference/glmmhp/sim3000_subsets.csv").set_index("mask")["r2_marginal"]
    m = fit(f"y ~ {' + '.join(f'x{k}' for k in range(1, 11))} + (1|group)", data)
    found = mc.partition_r2(m).subsets.mean(1)
    assert_allclose(found[expected.index] / found[-1], expected / expected[1023], atol=1e-5)


def test_intervals_of_individual_r2_match_their_spread_over_samples():
    def estimate(seed):
        rng, group = np.random.default_rng(seed), np.arange(len(x)) // 8
        y = x @ [0.5, 0.3] + rng.normal(0, 0.7, 80)[group] + rng.normal(size=len(x))
        data = pd.DataFrame(x, columns=["a", "b"]).assign(y=y, g=group)
        return mc.partition_r2(short_fit("y ~ a + b + (1|g)", data)).summary()[["mean", "sd"]]

    x = np.random.default_rng(0).gamma(2, 0.7, (640, 2)) @ [[1, 0.5], [0, 1]] + 100
    found = np.array([estimate(seed) for seed in range(1, 41)])
    assert_allclose(found[..., 1].mean(0), found[..., 0].std(0), rtol=0.3)


@pytest.mark.parametrize(
    ("case", "file", "family", "link"),
    [
        ("probit", "beetles_male", "bernoulli", "probit"),
        ("cloglog", "beetles_male", "bernoulli", "cloglog"),
        ("negbin", "sim300", "negativebinomial", "log"),
    ],
)
def test_r2_variants_match_mumin(case, file, family, link):
    rows = shared_csv("reference/glmmhp/r2_other_families.csv").query("case == @case")
    m = short_fit(rows["formula"].iloc[0], shared_csv(f"reference/glmmhp/{file}.csv"), family, link)
    for row in rows.itertuples():
        ours = mc.r2(m, row.type).summary()
        assert (
            np.abs(ours["mean"] - [row.r2_marginal, row.r2_conditional]) < 0.75 * ours["sd"]
        ).all()


def test_gamma_r2_follows_the_formulas(days):
    # The reference's lme4 fit gives half the group variance that a linear model of log y finds,
    # so it is no oracle for this family.
    m = unsampled("Age ~ Female + (1|Time)", days, family="gamma")
    slope, sd, alpha = draws_of(m, "Female", "sd(Intercept|Time)", "alpha").T
    fixed = slope**2 * days["Female"].var()
    variants = {
        "delta": 1 / alpha,
        "lognormal": np.log1p(1 / alpha),
        "trigamma": polygamma(1, alpha),
    }
    for method, own in variants.items():
        assert_allclose(mc.r2(m, method).values[0], fixed / (fixed + sd**2 + own))


def test_r2_follows_its_definition(days):
    m = unsampled("Stress ~ Age + Time + (1 + Time|ID)", days)
    fixed = (draws_of(m, "Age", "Time") @ days[["Age", "Time"]].to_numpy().T).var(1, ddof=1)
    a, b, r, sigma = draws_of(
        m, "sd(Intercept|ID)", "sd(Time|ID)", "cor(Intercept,Time|ID)", "sigma"
    ).T
    groups = a**2 + 2 * r * a * b * days["Time"].mean() + b**2 * (days["Time"] ** 2).mean()
    assert_allclose(mc.r2(m).values, [fixed, fixed + groups] / (fixed + groups + sigma**2))


def test_the_response_method_agrees_for_a_gaussian_model(example_fit):
    assert_allclose(
        mc.r2(example_fit, "response").summary()["mean"],
        mc.r2(example_fit).summary()["mean"],
        atol=0.02,
    )


def test_parts_add_up_in_every_draw(comp):
    m = unsampled("Stress ~ bilr1 + bilr2 + wilr * Female + log(Age) + s(Time) + (1|ID)", comp)
    exact, sampled = mc.partition_r2(m), mc.partition_r2(m, orderings=100)
    summary, fractions = exact.summary().set_index("predictor"), exact.commonality()
    assert set(summary.index) == {"bilr", "wilr", "Female", "log(Age)", "s(Time)", "wilr:Female"}
    for result in (exact, sampled):
        assert_allclose(result.values.sum(0), mc.r2(m).values[0])
    members = fractions.assign(predictor=fractions["predictors"].str.split(", "))
    shared_out = members.assign(share=members["mean"] / members["predictor"].str.len()).explode(
        "predictor"
    )
    assert_allclose(
        shared_out.groupby("predictor")["share"].sum()[summary.index], summary["individual"]
    )
    assert_allclose(
        fractions.set_index("predictors")["mean"][summary.index], summary["unique"], atol=1e-12
    )
    assert (
        np.abs(sampled.summary()["individual"] - exact.summary()["individual"])
        < 4 * sampled.summary()["error"]
    ).all()


def test_a_single_level_partition_matches_least_squares():
    data, expected = (
        shared_csv("reference/glmmhp/biomass.csv"),
        shared_csv("reference/glmmhp/biomass_lm_partition.csv"),
    )
    m = fit("Biomass ~ Year + Temperature + Precipitation + SpeciesDiversity", data)
    assert_allclose(
        mc.partition_r2(m).summary()["individual"],
        expected.filter(regex="individual").iloc[:, -1],
        atol=0.015,
    )


def test_the_partition_of_the_parts_does_not_matter(days, comp):
    other = mc.complr(days, PARTS[::-1], "ID")
    first, second = (
        mc.partition_r2(fit("Stress ~ bilr + wilr + Age + (1|ID)", c)).summary()
        for c in (comp, other)
    )
    assert_allclose(first["individual"], second["individual"], atol=0.003)


BEST = np.array([460.0, 50, 55, 320, 555])


@pytest.fixture(scope="module")
def bowl():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        np.array([440, 55, 45, 310, 590]) * rng.lognormal(0, 0.25, (1500, 5)), columns=PARTS
    )
    frame["y"] = 5 * mc.simplex.aitchison_distance(frame, BEST) ** 2 + rng.normal(0, 0.5, 1500)
    frame["other"] = -50 * mc.simplex.aitchison_distance(
        frame[PARTS], BEST[[0, 2, 1, 3, 4]]
    ) ** 2 + rng.normal(0, 5, 1500)
    return mc.complr(frame, PARTS, total=1440, rescale=True)


@pytest.mark.parametrize("curve", ["poly(ilr, 2)", "s(ilr)"])
def test_an_interior_optimum_is_recovered(bowl, curve):
    result = mc.optimal_composition(short_fit(f"y ~ {curve}", bowl))
    summary = result.summary(0.999)
    assert not result.on_boundary
    assert_allclose(result.composition, BEST, rtol=0.05)
    assert ((summary["lower"] < BEST) & (summary["upper"] > BEST)).all()
    assert result.gain.summary()["mean"].item() == pytest.approx(
        5 * mc.simplex.aitchison_distance(bowl.mean(), BEST) ** 2, rel=0.25
    )


def test_each_draws_optimum_is_its_quadratics_vertex(bowl):
    m = short_fit("y ~ ilr + " + " + ".join(f"I(ilr{k}**2)" for k in range(1, 5)), bowl)
    slopes, bends = (
        draws_of(m, *(form.format(k) for k in range(1, 5))) for form in ("ilr{}", "I(ilr{}**2)")
    )
    vertices, summary = (
        mc.simplex.ilr_inverse(-slopes / bends / 2, total=1440),
        mc.optimal_composition(m).summary(),
    )
    assert (np.abs(summary["mean"] - vertices.mean(0)) < 0.2 * vertices.std(0)).all()
    assert_allclose(summary["sd"], vertices.std(0), rtol=0.15)


def test_bounds_and_several_outcomes(bowl):
    m, other = (
        short_fit("y ~ poly(ilr, 2)", bowl),
        short_fit("other ~ poly(ilr, 2)", bowl, random_seed=2),
    )
    bounded = mc.optimal_composition(m, bounds={"TST": (520, None)})
    assert bounded.limits == ("TST at its lowest",)
    assert bounded.draws.sel(part="TST").min() >= 520 - 1e-9
    both = mc.optimal_composition([m, other], ["min", "max"]).composition
    assert both["WAKE"] == pytest.approx(both["MVPA"], rel=0.04)
    with pytest.raises(mc.Error, match="No composition"):
        mc.optimal_composition(m, bounds={"TST": (1400, None)})


def test_a_linear_models_optimum_is_on_the_edge_of_the_data(bowl):
    m = short_fit("y ~ ilr", bowl)
    result, z = (
        mc.optimal_composition(m, "max", support=0.8),
        bowl.data.filter(regex="^ilr").to_numpy(),
    )
    covariance, slope, centred = (
        np.cov(z.T),
        draws_of(m, "ilr1", "ilr2", "ilr3", "ilr4").mean(0),
        z - z.mean(0),
    )
    radius = np.quantile(np.sqrt((centred @ np.linalg.inv(covariance) * centred).sum(1)), 0.8)
    expected = z.mean(0) + radius * covariance @ slope / np.sqrt(slope @ covariance @ slope)
    assert result.limits == ("the edge of the data",)
    assert result.boundary_probability > 0.95
    assert_allclose(mc.simplex.ilr(result.composition), expected, atol=1e-3)


def land(rows=400):
    rng = np.random.default_rng(3)
    data = pd.DataFrame(rng.dirichlet([1, 2, 3, 2], rows), columns=list("abcd"))
    data["z"] = 100 + rng.gamma(2, 1, rows) + 3 * data["a"]
    eta = 1.5 * data["a"] - data["b"] + 0.1 * (data["z"] - 100)
    return data.assign(y=rng.normal(eta, 0.4), count=rng.poisson(np.exp(2 + eta)))


def shapley(data, y, names, adjusted=False):
    """From least squares in every order of entry."""

    def explained(chosen):
        x = np.column_stack([np.ones(len(y)), data[list(chosen)]])
        residuals = y - x @ np.linalg.lstsq(x, y)[0]
        spare = len(y) - (np.linalg.matrix_rank(x) if adjusted else 1)
        return 1 - residuals @ residuals / spare / np.var(y, ddof=1)

    gains = pd.Series(0.0, names)
    for order in (orders := list(permutations(names))):
        gains[list(order)] += np.diff([explained(order[:k]) for k in range(len(names) + 1)])
    return gains / len(orders)


def test_each_class_of_shares_and_the_adjusted_r2():
    data = land()
    m = short_fit("y ~ shares(a, b, c, d) + z", data)
    found = mc.partition_r2(m, classes=True, adjusted=True).summary()
    assert found["predictor"].tolist() == [*(f"shares[{x}]" for x in "abcd"), "z"]
    assert_allclose(found["individual"], shapley(data, data["y"], list("abcdz"), True), atol=1e-6)
    assert_allclose(found["unique"][:4], 0, atol=1e-6)

    exact = mc.partition_r2(m, classes=True)
    wide = {
        "z": mc.Prior("Normal", mu=0, sigma=100)
    }  # Refitted at the mode, as other families are.
    general = mc.partition_r2(
        short_fit(m.formula, data, priors=wide), classes=True, progressbar=False
    )
    assert_allclose(general.summary()["percent"], exact.summary()["percent"], atol=0.5)
    assert_allclose(general.summary()["sd"], exact.summary()["sd"], rtol=0.2)

    four = mc.partition_r2(m, {"rest": ["shares[c]", "shares[d]"]}, classes=True)
    texts = [float(text.get_text()) for text in four.plot(kind="venn").axes[0].texts]
    assert_allclose(texts, four.commonality()["mean"], atol=6e-4)
    assert sum(
        bar.get_width() for bar in four.plot(kind="percent").axes[0].patches
    ) == pytest.approx(100)
