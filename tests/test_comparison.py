import warnings

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose
from scipy import integrate, special, stats
from scipy.special import logsumexp

import multilevelcoda_pymc as mc
from multilevelcoda_pymc.comparison.psis import leave_out
from multilevelcoda_pymc.prediction.cluster_likelihood import cluster_log_likelihood
from tests.internals import unsampled
from tests.support import draws_of, fit, short_fit

rng = np.random.default_rng(0)
DATA = pd.DataFrame(
    {"x": rng.normal(size=240), "z": rng.normal(size=240), "g": np.arange(240) // 8}
)
DATA["y"] = 0.5 * DATA["x"] + rng.normal(0, 0.8, 30)[DATA["g"]] + rng.normal(size=240)
FIRST = DATA[:8]


def first_cluster(m):
    return next(cluster_log_likelihood(m, ("g",)))[1][:, 0]


def test_a_gaussian_clusters_likelihood_is_the_dense_normal():
    m = short_fit("y ~ x + (1 + x + z|g)", DATA)
    z, factor = (
        np.column_stack([np.ones(8), FIRST[["x", "z"]]]),
        m.arrays().factor(m.equation.effects[0]),
    )
    expected = [
        stats.multivariate_normal.logpdf(
            FIRST["y"], a + b * FIRST["x"], z @ f @ f.T @ z.T + sigma**2 * np.eye(8)
        )
        for (a, b, sigma), f in zip(draws_of(m, "Intercept", "x", "sigma"), factor, strict=True)
    ]
    assert_allclose(first_cluster(m), expected, atol=1e-6)


def test_a_bernoulli_clusters_likelihood_matches_numerical_integration():
    m = short_fit("I(y > 0) ~ x + (1|g)", DATA, "bernoulli")
    u, sign = np.linspace(-12, 12, 4001), np.sign(FIRST["y"].to_numpy())[:, None]
    expected = [
        integrate.trapezoid(
            special.expit(sign * ((a + b * FIRST["x"].to_numpy())[:, None] + u)).prod(0)
            * stats.norm.pdf(u, 0, sd),
            u,
        )
        for a, b, sd in draws_of(m, "Intercept", "x", "sd(Intercept|g)")
    ]
    assert_allclose(first_cluster(m), np.log(expected), atol=1e-3)


def test_kfold_agrees_with_loo_and_compare_ranks():
    full, null = fit("y ~ x + (1|g)", DATA), fit("y ~ 1 + (1|g)", DATA)
    by_row, by_cluster = (
        mc.kfold(full, progressbar=False),
        mc.kfold(full, 5, "g", progressbar=False),
    )
    assert by_row.elpd == pytest.approx(mc.loo(full).elpd, abs=6)
    assert by_cluster.elpd < by_row.elpd - 15
    assert by_cluster.n_data_points == mc.loo(full, "cluster").n_data_points == 30
    for by in (None, "g"):
        assert list(mc.compare({"null": null, "full": full}, by).index) == ["full", "null"]
    assert (
        mc.compare({"null": mc.kfold(null, progressbar=False), "full": by_row}).index[0] == "full"
    )


@pytest.mark.parametrize(("formula", "rows"), [("y ~ x", 200), ("I(2 * y) ~ x", 240)])
def test_different_outcomes_are_not_compared(formula, rows):
    with pytest.raises(mc.Error, match="not fitted to the same outcome"):
        mc.compare({"a": unsampled("y ~ x", DATA), "b": unsampled(formula, DATA[:rows])})


@pytest.mark.parametrize("groups", ["(1|g)", "(1|g) + (1|h)"])
def test_bayes_factor_matches_the_analytic_marginal_likelihood(groups):
    data = DATA.assign(h=np.arange(240) % 4)
    normal = mc.Prior("Normal", mu=0, sigma=0.5)
    priors = {"Intercept": normal, "sigma": 1.0, "sd": mc.Prior("HalfNormal", sigma=1)} | (
        {"sd(h)": 0.3} if "h" in groups else {}
    )
    m1, m0 = (
        fit(f"y ~ z + {groups}", data, priors=priors | {"z": normal}),
        fit(f"y ~ 1 + {groups}", data, priors=priors),
    )
    same_g, same_h = (data[name].to_numpy()[:, None] == data[name].to_numpy() for name in "gh")
    z, sds = (data["z"] - data["z"].mean()).to_numpy(), np.linspace(0.2, 2, 60)

    def evidence(slope):
        fixed = 0.25 * (1 + slope * np.outer(z, z)) + np.eye(240) + ("h" in groups) * 0.09 * same_h
        logs = [
            stats.multivariate_normal.logpdf(data["y"], cov=fixed + sd**2 * same_g) for sd in sds
        ]
        return special.logsumexp(logs + stats.halfnorm.logpdf(sds)) + np.log(sds[1] - sds[0])

    result = mc.bayes_factor(m1, m0, random_seed=0, progressbar=False)
    assert result.error < 0.03
    assert_allclose(result.log_evidence, [evidence(1), evidence(0)], atol=4 * result.error)
    assert result.bf == pytest.approx(np.exp(evidence(1) - evidence(0)), rel=0.1)


def test_bayes_factor_needs_the_users_prior_on_what_it_tests():
    with pytest.raises(mc.Error, match="'z' have vague defaults"):
        mc.bayes_factor(unsampled("y ~ x + z", DATA), unsampled("y ~ x", DATA))


def test_the_cluster_is_the_idvar_and_weights_follow_a_large_difference():
    rng, person = np.random.default_rng(0), np.arange(12_000) // 500
    data = pd.DataFrame(rng.dirichlet([9, 9], 12_000), columns=["a", "b"])
    data = data.assign(ID=person, school=person % 4, x=rng.normal(size=12_000))
    data["y"] = 3 * data["x"] + rng.normal(size=24)[person] + rng.normal(0, 2, 12_000)
    comp = mc.complr(data, ["a", "b"], "ID")
    fits = {x: short_fit(f"y ~ {x} + (1|school) + (1|ID)", comp) for x in ("1", "x")}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", mc.ConvergenceWarning)
        assert mc.loo(fits["x"], "cluster").n_data_points == 24
        assert_allclose(mc.compare(fits, "ID").loc[["x", "1"], "weight"], [1, 0], atol=1e-3)


@pytest.mark.parametrize(("draws", "efficiency"), [(100, 1), (1000, 0.3), (4000, 1.7)])
def test_smoothing_many_units_at_once_gives_arvizs_numbers(draws, efficiency):
    rng = np.random.default_rng(0)
    values = -((rng.normal(size=(60, draws)) * rng.uniform(0.01, 2, (60, 1)) + 1) ** 2) - 300
    log_weights, k = array_stats.psislw(values, r_eff=efficiency)
    elpd = logsumexp(log_weights + values, axis=1)
    in_sample = logsumexp(values, axis=1) - np.log(draws)
    assert k.min() < 0.5 < 1 < k.max()
    assert_allclose(leave_out(values, efficiency), [elpd, k, in_sample - elpd], 1e-7, 1e-8)
    assert leave_out(np.full((1, draws), -2.0), 1).ravel() == pytest.approx([-2, 0, 0])
    assert leave_out(np.append(rng.normal(size=draws), -2000)[None], 1)[1] == np.inf
