"""Recorded programs, against NumPy run directly and finite differences."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import special

from multilevelcoda_pymc.backends.native.engine.gradients import blocking, summed_by_block
from multilevelcoda_pymc.backends.native.engine.program import Program
from multilevelcoda_pymc.backends.native.normals import log_determinant, whitener
from multilevelcoda_pymc.backends.protocol import UnavailableError
from multilevelcoda_pymc.fitting.summary import describe
from multilevelcoda_pymc.graphs import Graph, stabilised
from tests.support import slope

rng = np.random.default_rng(0)
WIDE = rng.normal(size=(6, 150))
CODES = rng.integers(12, size=150)


def assert_recorded(function, point):
    value, gradient = Program.with_gradient(function, len(point))(point)
    assert value == pytest.approx(float(function(point)), rel=1e-11)
    assert_allclose(gradient, slope(function, point), rtol=2e-6, atol=2e-6)


def whitened(x):
    roots = x.reshape((3, 2, 2))
    whiten = whitener(np.einsum("ikg,jkg->ijg", roots, roots) + np.eye(3)[..., None])
    return (whiten * WIDE[:3, :6].reshape(3, 3, 2)).sum() + log_determinant(whiten).sum()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x * x + x / 3 - 2 / (1 + x**2) + np.sqrt(1 + x**4) - x**3).sum(),
        lambda x: (x[:6, None] * x[None, 6:] - x[:6, None] / (2 + x[6:] ** 2)).sum(),
        lambda x: np.log1p(np.exp(x.reshape((2, 6)) @ WIDE)).sum(),
        lambda x: ((WIDE.T @ x.reshape((6, 2)))[::-3].T ** 2).sum(1) @ x[:2],
        lambda x: (np.logaddexp(0, x[CODES]) * WIDE[0]).sum(),
        lambda x: (np.bincount(CODES % 5, np.take(x, CODES), 5) ** 2).sum(),
        lambda x: np.cumsum(np.concatenate([x[3:], np.ones(2), x[:1]]), axis=-1) @ x,
        lambda x: np.where(x > 0.1, special.expit(x), abs(x) * np.maximum(x, -0.5)).sum(),
        lambda x: special.gammaln(np.exp(x)).sum() + (np.exp(x) ** x[0]).sum() * np.cosh(x[1]),
        lambda x: np.broadcast_to(x[0], (4, 3)).sum() + 0 * x[1],
        whitened,
    ],
)
def test_values_and_gradients(function):
    assert_recorded(function, np.random.default_rng(1).normal(size=12))


@pytest.mark.parametrize("rows", [5, 1024, 2052, 3076])
def test_a_sum_by_block_is_the_whole_sum(rows):
    assert np.prod(blocking(rows)) == rows
    own = np.random.default_rng(2)
    x = own.normal(size=(3, rows))
    y = own.poisson(2, rows)
    codes = own.integers(9, size=rows)

    def function(v):
        slopes = v[:3] * v[0]
        effects = v[3:]

        def block():
            eta = slopes[None] @ x + np.take(effects, codes)
            return (np.log1p(y) * eta - np.exp(eta)).sum()

        total = summed_by_block(v.tape, rows, block) if hasattr(v, "tape") else block()
        return total / rows * v[1]

    assert_recorded(function, own.normal(0, 0.5, 12))


@pytest.mark.parametrize("function", [np.exp, np.log, np.log1p])
def test_vectorised_functions_are_as_exact_as_numpys(function):
    own = np.random.default_rng(3)
    edges = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 709.7, 709.8, -745, -746, 5e-324]
    scaled = own.normal(size=(4, 500)) * [[300], [1], [1e-3], [1e-17]]
    x = np.concatenate([edges, *scaled, 1 + scaled[2], 10 ** own.uniform(-320, 308, 500)])
    with np.errstate(all="ignore"):
        expected = function(x)
    found = Program(lambda v: (0.0, function(v)), len(x))(x)[1]
    assert_allclose(found, expected, rtol=2e-15, atol=1e-320)


@pytest.mark.parametrize(
    "density",
    [
        lambda a, b, y: pm.logp(pm.SkewNormal.dist(a, mu=a, sigma=b), y),
        lambda a, b, y: pm.logp(pm.VonMises.dist(a, b), y),
        lambda a, b, y: pm.logp(pm.AsymmetricLaplace.dist(b, a, b=b), y),
        lambda a, b, y: pm.logp(pm.Kumaraswamy.dist(b, pt.exp(a)), y),
        lambda a, b, y: pm.logp(pm.BetaBinomial.dist(b, pt.exp(a), 9), pt.floor(9 * y)),
        lambda a, b, y: pm.logp(pm.TruncatedNormal.dist(a, b, lower=-1, upper=2), y),
        lambda a, b, y: pm.logccdf(pm.Normal.dist(a, b), 5 * y),
        lambda a, b, y: pt.special.log_softmax(pt.stack([a, b]), axis=0)[0] * y,
    ],
)
def test_graphs_give_pytensors_values(density):
    inputs = pt.dvectors("a", "b", "y")
    output = density(*inputs)
    graph = Graph(inputs, stabilised(output), is_checked=True)
    point = np.random.default_rng(4).normal(size=12)
    y = np.linspace(0.1, 0.9, 6)
    arguments = dict(zip(inputs, (point[:6], np.exp(point[6:]), y), strict=True))
    assert_allclose(graph(*arguments.values()), output.eval(arguments, mode="FAST_COMPILE"))
    assert_recorded(lambda x: graph(x[:6], np.exp(x[6:]), y).sum(), point)


def test_a_missing_derivative_is_never_taken_for_zero():
    with pytest.raises(UnavailableError, match="derivative"):
        Program.with_gradient(lambda x: np.tan(x).sum(), 3)


def test_the_log_gamma_and_its_slope_are_scipys():
    x = np.concatenate([10 ** np.linspace(-290, 290, 300), np.linspace(0.01, 30, 300)])
    values = Program(lambda v: (0.0, special.gammaln(v)), len(x))(x)[1]
    assert_allclose(values, special.gammaln(x), rtol=1e-14, atol=2e-14)
    slopes = Program.with_gradient(lambda v: special.gammaln(v).sum(), len(x))(x)[1]
    assert_allclose(slopes, special.psi(x), rtol=1e-14, atol=2e-14)


@pytest.mark.parametrize(
    ("draws", "ci_prob"), [(4000, 0.95), (999, 0.5), (4000, 0.9999), (60, 0.9)]
)
def test_summaries_from_the_tails_are_those_from_all_draws(draws, ci_prob):
    rng = np.random.default_rng(0)
    normal = rng.normal(size=(draws, 1 + 30_000 // draws))
    trend = np.arange(draws)[:, None] % 15 == 0  # which the pilot sees alone
    values = np.hstack(
        [normal + 1e6, np.exp(3 * normal), normal.round(), 0 * normal, normal * trend]
    )
    values[5, 0] = np.nan
    found = describe(values.T, ci_prob)
    ends = np.quantile(values[:, 1:], [(1 - ci_prob) / 2, (1 + ci_prob) / 2], axis=0)
    assert_allclose([found["lower"][1:], found["upper"][1:]], ends, 1e-9, 1e-12)
    assert_allclose(
        [found["mean"], found["sd"]], [values.mean(0), values.std(0, ddof=1)], 1e-9, 1e-12
    )
