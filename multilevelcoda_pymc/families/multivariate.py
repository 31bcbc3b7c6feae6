"""Several normal outcomes, and compositions as outcomes.

The linear predictor of a composition is the coordinates of its mean. Every density is that of the
ilr coordinates, so they can be compared with each other under any partition or contrasts.
"""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special
from scipy.interpolate import CubicSpline

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.response import Outcome, Response
from multilevelcoda_pymc.families.continuous import SIGMA, shape_parameter
from multilevelcoda_pymc.families.family import Family, Given, Parameter, Support
from multilevelcoda_pymc.families.links import digamma, log_softmax
from multilevelcoda_pymc.families.sgb import log_gamma_draws, log_ratio_density
from multilevelcoda_pymc.graphs import Numbers, Tensor, namespace
from multilevelcoda_pymc.priors.specs import prior
from multilevelcoda_pymc.simplex.operations import close_logs

_UNCORRELATED = np.ones((1, 1, 1, 1))  # for a single coordinate
_PARTS = Support(
    "above zero",
    lambda y: ~(y <= 0),
    "For counts use family='dirichlet_multinomial', and for amounts with true zeros "
    "'hurdle_dirichlet'. Fill in rounded zeros with mc.impute.",
)


def part_names(response: Response) -> tuple[str, ...]:
    return response.composition.parts if response.composition else ()


def _coordinates(y: Numbers, response: Response) -> Numbers:
    assert response.composition
    return response.composition.contrasts.T @ namespace(y).log(y)


def _pilot_coordinates(outcome: Outcome, response: Response) -> Array:
    z = _coordinates(outcome.y, response)
    return np.where(np.isnan(z), np.nanmean(z, axis=1, keepdims=True), z)


def centred_logs(z: Numbers, p: Given) -> Numbers:
    """The clr of coordinates, with components first."""
    return namespace(z).tensordot(p.response.composition.to_logs, z, 1)


def amounts(logs: Array, p: Given) -> Array:
    return close_logs(logs, p.response.composition.total, axis=0)


def pilot_with_zeros(outcome: Outcome, response: Response) -> Array:
    """Each row's shares are mixed with the average ones, so that none is zero."""
    shares = outcome.y / outcome.y.sum(0)
    return _coordinates(2 * shares + shares.mean(1, keepdims=True), response)


def _log_shares(y: Numbers, _: Response) -> Numbers:
    xp = namespace(y)
    return xp.log(y / xp.where(xp.isnan(y), 0, y).sum(0))


def _simulated_amounts(logs: Tensor, p: Given) -> Tensor:
    return p.response.composition.total * pt.exp(log_softmax(logs)).T


def _normal(p: Given) -> Tensor:
    shape = p.rescor[..., 0] if hasattr(p, "rescor") else np.eye(1)
    return pm.MvNormal.dist(p.mu.T, chol=p.sigma * shape)


def _log_gammas(shapes: Tensor) -> Tensor:
    """As `log_gamma_draws`."""
    return pt.log(pm.Gamma.dist(shapes + 1, 1)) - pm.Exponential.dist(shapes)


def dirichlet_shapes(p: Given) -> Numbers:
    return p.kappa * namespace(p.mu).exp(log_softmax(centred_logs(p.mu, p)))


def _normal_density(y: Tensor, p: Given) -> Tensor:
    factor = pt.as_tensor(getattr(p, "rescor", _UNCORRELATED)).dimshuffle(2, 3, 0, 1)
    whitener = pt.linalg.inv(factor).dimshuffle(2, 3, 0, 1)
    white = (whitener * ((y - p.mu) / p.sigma)[None]).sum(1)
    log_determinant = pt.log(p.sigma).sum(0) + pt.log(pt.diagonal(factor, 0, 2, 3)).sum(-1)
    return -(white**2 + np.log(2 * np.pi)).sum(0) / 2 - log_determinant


def _normal_draws(rng: np.random.Generator, p: Given) -> Array:
    return p.mu + p.sigma * np.einsum(
        "ijs,jsn->isn", getattr(p, "rescor", _UNCORRELATED)[..., 0], rng.standard_normal(p.mu.shape)
    )


def _normal_residuals(p: Given, normals: Array) -> Array:
    white = p.response.composition.axes.T @ normals
    correlated = np.einsum("ijs,jn->isn", getattr(p, "rescor", _UNCORRELATED)[..., 0], white)
    return centred_logs(p.sigma * correlated, p)


def _dirichlet_logs(p: Given) -> Array:
    return special.psi(dirichlet_shapes(p))


def _dirichlet_density(y: Tensor, p: Given) -> Tensor:
    shapes = dirichlet_shapes(p)
    jacobian = np.log(len(part_names(p.response))) / 2
    return pt.gammaln(p.kappa) + (shapes * y - pt.gammaln(shapes)).sum(0) + jacobian


def _dirichlet_draws(rng: np.random.Generator, p: Given) -> Array:
    shapes = dirichlet_shapes(p)
    return amounts(log_gamma_draws(rng, shapes, shapes.shape), p)


def sgb_shapes(p: Given) -> dict[str, Numbers]:
    """a and p from κ (roughly the skewness) and s (roughly each log part's SD)."""
    xp = namespace(p.s)
    a = p.a if hasattr(p, "a") else p.kappa / xp.exp(xp.log(p.s).mean(0))
    return {"a": a, "p": 1 / (a * p.s) ** 2}


def sgb_parameters(p: Given) -> tuple[Numbers, Numbers, Numbers]:
    """a, log b and p of each row."""
    a, shapes = sgb_shapes(p).values()
    return a, centred_logs(p.mu, p) - digamma(shapes) / a, shapes


def _sgb_density(y: Tensor, p: Given) -> Tensor:
    return log_ratio_density(y, *sgb_parameters(p)) + np.log(len(part_names(p.response))) / 2


def _sgb_partial(y: Tensor, p: Given) -> Tensor:
    size = len(part_names(p.response))
    logs = y[:size]
    observed = y[size:]
    return log_ratio_density(logs, *sgb_parameters(p), observed) + pt.log(observed.sum(0)) / 2


def _sgb_draws(rng: np.random.Generator, p: Given) -> Array:
    a, log_b, shapes = sgb_parameters(p)
    return amounts(log_b + log_gamma_draws(rng, shapes, log_b.shape) / a, p)


def _sgb_simulator(p: Given) -> Tensor:
    a, log_b, shapes = sgb_parameters(p)
    return _simulated_amounts(log_b + _log_gammas(shapes * pt.ones_like(log_b)) / a, p)


def _sgb_residuals(p: Given, normals: Array) -> Array:
    a, shapes = sgb_shapes(p).values()
    # Quantiles are slow, so each draw's are interpolated between a few.
    grid = np.linspace(-1, 1, 15) * np.abs(normals).max()
    quantiles = special.gammaincinv(shapes, special.ndtr(grid))
    tail = (special.log_ndtr(grid) + special.gammaln(shapes + 1)) / shapes
    logs = np.where(quantiles > 1e-200, np.log(quantiles + 1e-300), tail)
    curves = [CubicSpline(grid, own, axis=1)(z) for own, z in zip(logs, normals, strict=True)]
    return (np.array(curves) - special.psi(shapes)) / a


MULTIVARIATE_NORMAL = Family(
    "multivariate_gaussian",
    _normal,
    parameters=(
        replace(SIGMA, labels=lambda response: response.labels),
        Parameter(
            "rescor",
            lambda _: prior("LKJCorr", eta=1),
            domain="correlation",
            labels=lambda response: response.labels,
        ),
    ),
    outcome="multivariate",
    log_density=_normal_density,
    random=_normal_draws,
    is_normal=True,
)


def of_compositions(family: Family) -> Family:
    return replace(
        family,
        outcome="composition",
        support=_PARTS,
        pilot=_pilot_coordinates,
        mean=lambda p: amounts(centred_logs(p.mu, p), p),
    )


LOGISTIC_NORMAL = of_compositions(
    replace(
        MULTIVARIATE_NORMAL,
        name="logistic_normal",
        distribution=None,
        simulator=lambda p: _simulated_amounts(centred_logs(_normal(p).T, p), p),
        prepare=_coordinates,
        log_density=lambda y, p: _normal_density(y, p) + p.response.composition.log_volume,
        random=lambda rng, p: amounts(centred_logs(_normal_draws(rng, p), p), p),
        residuals=_normal_residuals,
        mean_name="geometric mean",
    )
)

DIRICHLET = of_compositions(
    Family(
        "dirichlet",
        parameters=(shape_parameter("kappa", 30),),
        prepare=_log_shares,
        log_density=_dirichlet_density,
        random=_dirichlet_draws,
        simulator=lambda p: _simulated_amounts(_log_gammas(dirichlet_shapes(p)), p),
        expected_logs=_dirichlet_logs,
        mean_name="arithmetic mean",
    )
)

_SPREADS = Parameter(
    "s",
    lambda scale: prior("LogNormal", mu=np.log(scale.residual), sigma=1),
    lambda scale: scale.residual,
    labels=part_names,
)

_SGB = of_compositions(
    Family(
        "sgb",
        parameters=(
            Parameter(
                "kappa", lambda _: prior("LogNormal", mu=np.log(0.4), sigma=0.75), lambda _: 0.4
            ),
            _SPREADS,
        ),
        prepare=_log_shares,
        log_density=_sgb_density,
        log_partial=_sgb_partial,
        random=_sgb_draws,
        simulator=_sgb_simulator,
        gamma_form=sgb_parameters,
        source=(
            "Graf M (2020). Regression for compositions based on a generalization of the Dirichlet "
            "distribution. Statistical Methods & Applications. doi:10.1007/s10260-020-00512-y"
        ),
        derived=sgb_shapes,
        residuals=_sgb_residuals,
        mean_name="geometric mean",
    )
)

# Chosen when the user fixes `a` or gives it a prior.
SGB_GIVEN_A = replace(_SGB, name="sgb_given_a", parameters=(shape_parameter("a"), _SPREADS))
SGB_FAMILY = replace(_SGB, other_forms=(SGB_GIVEN_A,))
