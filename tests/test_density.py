"""The compiled log-densities and gradients, against dense formulas."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import multilevelcoda_pymc as mc
from multilevelcoda_pymc.inference import recovery
from multilevelcoda_pymc.inference.density import Density
from multilevelcoda_pymc.inference.laplace import standardise
from multilevelcoda_pymc.model.graph import build_graph
from multilevelcoda_pymc.model.marginal_kernel import marginal_likelihood
from multilevelcoda_pymc.model.pooling import pooled_data
from tests.internals import specified
from tests.support import draws_of, short_fit

rng = np.random.default_rng(0)
GROUP = np.repeat(np.arange(30), np.tile([1, 2, 5], 10))
DATA = pd.DataFrame(rng.normal(size=(80, 4)), columns=["y", "y2", "x", "w"]).assign(
    g=GROUP, h=np.arange(80) % 6, count=rng.poisson(3, 80)
)


def slope(function, point, step=1e-6):
    shifts = step * np.eye(point.size).reshape(-1, *point.shape)
    return np.reshape([function(point + s) - function(point - s) for s in shifts], point.shape) / (
        2 * step
    )


def dense_covariance(z, codes, factor, noise):
    outcomes, same = len(noise), codes[:, None] == codes
    loadings = np.kron(np.eye(outcomes), z.T) @ factor
    return loadings @ loadings.T * np.tile(same, (outcomes, outcomes)) + np.kron(
        noise @ noise.T, np.eye(len(codes))
    )


@pytest.mark.parametrize(("outcomes", "effects"), [(1, 1), (1, 3), (3, 1), (2, 2)])
def test_marginal_likelihood_and_gradient_match_a_dense_normal(outcomes, effects):
    rng, n = np.random.default_rng(1), len(GROUP)
    x, y = rng.normal(size=(2, n)), rng.normal(size=(outcomes, n))
    z = np.vstack([np.ones(n), rng.normal(size=(effects - 1, n))])
    triangles = [
        np.tril(rng.normal(size=(k, k))) * 0.4 + np.eye(k) for k in (outcomes, outcomes * effects)
    ]
    arguments = [rng.normal(size=(outcomes, 2)), *triangles]

    def dense(coefficients, noise, factor):
        covariance = dense_covariance(z, GROUP, np.tril(factor), noise)
        return stats.multivariate_normal.logpdf(y.ravel(), (coefficients @ x).ravel(), covariance)

    pooled = pooled_data(np.vstack([x, y]), outcomes, np.ones(n), z, GROUP)
    value, *gradients = marginal_likelihood(*arguments, *map(np.ascontiguousarray, pooled.values()))
    assert value[0] == pytest.approx(dense(*arguments), abs=1e-8)
    for k, gradient in enumerate(gradients):
        expected = slope(lambda v, k=k: dense(*arguments[:k], v, *arguments[k + 1 :]), arguments[k])
        assert_allclose(gradient, expected, atol=1e-5, rtol=1e-5)


def standardised(formula, **kwargs):
    spec, problem = specified(formula, DATA, **kwargs)
    density = Density(build_graph(problem, spec.priors))
    standardise(density, problem)
    return density, spec


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x + (1 + x + w|g)", "gaussian"),
        ("c(y, y2) ~ s(x, k=5) + (1 + w|g)", "gaussian"),
        ("count ~ x + (1 + x + w|g) + (1|h)", "poisson"),
    ],
)
def test_the_compiled_gradient_is_that_of_the_compiled_density(formula, family):
    density, _ = standardised(formula, family=family)
    function, point = density.function(), np.random.default_rng(2).normal(size=density.size)
    assert_allclose(function(point)[1], slope(lambda x: function(x)[0], point), atol=1e-5)


def test_standardising_group_effects_is_an_exact_change_of_variables():
    density, spec = standardised("count ~ x + (1 + x + w|g) + (1|h)", family="poisson")
    predictor = spec.design.predictors[0]
    centre = -predictor.origins[0][2]
    shifts = np.array(predictor.groupings[0].to_reported)[0, 1:]
    centred_z = (DATA[["x", "w"]] + shifts).to_numpy().T
    dense, rng = len(density.shift), np.random.default_rng(3)
    fixed = rng.normal(size=dense)

    def at(z):
        found = density.outputs(np.append(fixed, z)[None], density.shapes)
        return {name: values[0] for name, values in found.items()}

    def centred(found):
        normal = [
            stats.multivariate_normal.logpdf(
                found[v].T, cov=found[f"{v}_factor"] @ found[f"{v}_factor"].T
            )
            for v in ("group_effect", "group_effect_2")
        ]
        b, (u, v) = (
            found["beta0"][0],
            (found["group_effect"][:, GROUP], found["group_effect_2"][0, DATA["h"]]),
        )
        eta = b[0] + b[1] * (DATA["x"] - centre) + u[0] + (u[1:] * centred_z).sum(0) + v
        return stats.poisson.logpmf(DATA["count"], np.exp(eta)).sum() + sum(map(np.sum, normal))

    def effects(z):
        return np.append(at(z)["group_effect"], at(z)["group_effect_2"])

    remainders = []
    for _ in range(2):
        z = rng.normal(size=density.size - dense)
        jacobian = np.array([effects(z + step) - effects(z) for step in np.eye(len(z))])
        remainders.append(at(z)["logp"] - centred(at(z)) - np.linalg.slogdet(jacobian)[1])
    assert remainders[0] == pytest.approx(remainders[1], abs=1e-7)


def test_recovered_effects_follow_their_conditional_posterior():
    m = short_fit("y ~ x + (1 + x + w|g)", DATA, draws=1000)
    arrays, block = m.arrays(), m.layout.blocks[0]
    rows, factor = DATA[GROUP == 2], arrays.factor(block)
    z, covariance = np.column_stack([np.ones(5), rows[["x", "w"]]]), factor @ factor.mT
    residual = rows["y"].to_numpy() - draws_of(m, "Intercept", "x") @ z[:, :2].T
    gain = (
        covariance
        @ z.T
        @ np.linalg.inv(z @ covariance @ z.T + draws_of(m, "sigma")[..., None] ** 2 * np.eye(5))
    )
    errors = arrays.effects(block, np.array([2])) - gain @ residual[..., None]
    white = np.linalg.solve(np.linalg.cholesky(covariance - gain @ z @ covariance), errors)[..., 0]
    assert_allclose(white.mean(0), 0, atol=0.08)
    assert_allclose(np.cov(white.T), np.eye(3), atol=0.1)


def test_effects_drawn_on_demand_are_the_stored_ones(monkeypatch, tmp_path):
    data = pd.DataFrame({"y": np.random.default_rng(4).normal(size=900), "g": np.arange(900) // 3})
    stored = short_fit("y ~ 1 + (1|g)", data)
    monkeypatch.setattr(recovery, "MAX_STORED_EFFECTS", 0)
    short_fit("y ~ 1 + (1|g)", data).save(tmp_path / "fit.nc")
    lazy = mc.load(tmp_path / "fit.nc")
    assert (tmp_path / "fit.nc").stat().st_size < stored.idata["posterior"][
        "group_effect"
    ].nbytes / 4
    for key in (
        {"group_effect_level": [299, 3, 130, 3]},
        {"chain": 1, "draw": slice(5, 50, 7)},
        {"draw": [4, 1]},
    ):
        assert_allclose(*(m.idata["posterior"]["group_effect"].isel(key) for m in (lazy, stored)))
    assert_allclose(lazy.predict().draws, stored.predict().draws)
