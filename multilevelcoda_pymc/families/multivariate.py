"""Several normal outcomes, and compositions as outcomes.

The linear predictor of a composition is the ilr of its mean. All three densities are those of the
ilr coordinates, so they can be compared with each other under any partition.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy import special
from scipy.interpolate import CubicSpline

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.families.continuous import SIGMA, shape_parameter
from multilevelcoda_pymc.families.family import Family, Parameter, Support, Values, prior
from multilevelcoda_pymc.families.links import digamma, log_softmax, namespace
from multilevelcoda_pymc.families.sgb import log_gamma_draws, log_ratio_density
from multilevelcoda_pymc.formula.design import Response
from multilevelcoda_pymc.simplex.operations import close_logs

_UNCORRELATED = np.ones((1, 1, 1, 1))  # for a single coordinate
_PARTS = Support("above zero", lambda y: ~(y <= 0))


def _parts(response: Response) -> tuple[str, ...]:
    return response.composition.parts if response.composition else ()


def _coordinates(y: Array, response: Response) -> Array:
    assert response.composition
    return response.composition.forward(y.T).T


def _pilot_coordinates(outcome: Any, response: Response) -> Array:
    z = _coordinates(outcome.y, response)
    return np.where(np.isnan(z), np.nanmean(z, axis=1, keepdims=True), z)


def centred_logs(z: Any, p: Values) -> Any:
    """The clr of ilr coordinates, with components first."""
    return namespace(z).tensordot(p.response.composition.contrasts, z, 1)


def _amounts(logs: Array, p: Values) -> Array:
    return close_logs(logs, p.response.composition.total, axis=0)


def _log_shares(y: Array, _: Response) -> Array:
    return np.log(y / np.nansum(y, axis=0))


def _normal_density(y: Any, p: Values) -> Any:
    factor = pt.as_tensor(getattr(p, "rescor", _UNCORRELATED)).dimshuffle(2, 3, 0, 1)
    whitener = pt.linalg.inv(factor).dimshuffle(2, 3, 0, 1)
    white = (whitener * ((y - p.mu) / p.sigma)[None]).sum(1)
    log_determinant = pt.log(p.sigma).sum(0) + pt.log(pt.diagonal(factor, 0, 2, 3)).sum(-1)
    return -(white**2 + np.log(2 * np.pi)).sum(0) / 2 - log_determinant


def _normal_draws(rng: np.random.Generator, p: Values) -> Array:
    return p.mu + p.sigma * np.einsum(
        "ijs,jsn->isn", getattr(p, "rescor", _UNCORRELATED)[..., 0], rng.standard_normal(p.mu.shape)
    )


def _normal_residuals(p: Values, normals: Array) -> Array:
    white = p.response.composition.contrasts.T @ normals
    correlated = np.einsum("ijs,jn->isn", getattr(p, "rescor", _UNCORRELATED)[..., 0], white)
    return centred_logs(p.sigma * correlated, p)


def _dirichlet_logs(p: Values) -> Array:
    return special.psi(p.kappa * close_logs(centred_logs(p.mu, p), axis=0))


def _dirichlet_density(y: Any, p: Values) -> Any:
    shapes = p.kappa * pt.exp(log_softmax(centred_logs(p.mu, p)))
    jacobian = np.log(len(_parts(p.response))) / 2
    return pt.gammaln(p.kappa) + (shapes * y - pt.gammaln(shapes)).sum(0) + jacobian


def _dirichlet_draws(rng: np.random.Generator, p: Values) -> Array:
    shapes = p.kappa * close_logs(centred_logs(p.mu, p), axis=0)
    return _amounts(log_gamma_draws(rng, shapes, shapes.shape), p)


def sgb_shapes(p: Values) -> dict[str, Any]:
    """a and p from κ (roughly the skewness) and s (roughly each log part's SD)."""
    xp = namespace(p.s)
    a = p.a if hasattr(p, "a") else p.kappa / xp.exp(xp.log(p.s).mean(0))
    return {"a": a, "p": 1 / (a * p.s) ** 2}


def sgb_parameters(p: Values) -> tuple[Any, Any, Any]:
    """a, log b and p of each row."""
    a, shapes = sgb_shapes(p).values()
    return a, centred_logs(p.mu, p) - digamma(shapes) / a, shapes


def _sgb_density(y: Any, p: Values) -> Any:
    return log_ratio_density(y, *sgb_parameters(p)) + np.log(len(_parts(p.response))) / 2


def _sgb_partial(y: Any, p: Values) -> Any:
    size = len(_parts(p.response))
    logs, observed = y[:size], y[size:]
    return log_ratio_density(logs, *sgb_parameters(p), observed) + pt.log(observed.sum(0)) / 2


def _sgb_draws(rng: np.random.Generator, p: Values) -> Array:
    a, log_b, shapes = sgb_parameters(p)
    return _amounts(log_b + log_gamma_draws(rng, shapes, log_b.shape) / a, p)


def _sgb_residuals(p: Values, normals: Array) -> Array:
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

_COMPOSITION: dict[str, Any] = {
    "outcome": "composition",
    "support": _PARTS,
    "pilot": _pilot_coordinates,
    "mean": lambda p: _amounts(centred_logs(p.mu, p), p),
}

LOGISTIC_NORMAL = replace(
    MULTIVARIATE_NORMAL,
    name="logistic_normal",
    prepare=_coordinates,
    random=lambda rng, p: _amounts(centred_logs(_normal_draws(rng, p), p), p),
    residuals=_normal_residuals,
    mean_name="geometric mean",
    **_COMPOSITION,
)

DIRICHLET = Family(
    "dirichlet",
    parameters=(shape_parameter("kappa", 30),),
    prepare=_log_shares,
    log_density=_dirichlet_density,
    random=_dirichlet_draws,
    expected_logs=_dirichlet_logs,
    mean_name="arithmetic mean",
    **_COMPOSITION,
)

_SPREADS = Parameter(
    "s",
    lambda scale: prior("LogNormal", mu=np.log(scale.residual), sigma=1),
    lambda scale: scale.residual,
    labels=_parts,
)

SGB_FAMILY = Family(
    "sgb",
    parameters=(
        Parameter("kappa", lambda _: prior("LogNormal", mu=np.log(0.4), sigma=0.75), lambda _: 0.4),
        _SPREADS,
    ),
    prepare=_log_shares,
    log_density=_sgb_density,
    log_partial=_sgb_partial,
    random=_sgb_draws,
    derived=sgb_shapes,
    residuals=_sgb_residuals,
    mean_name="geometric mean",
    **_COMPOSITION,
)

# Chosen when the user fixes `a` or gives it a prior.
SGB_GIVEN_A = replace(SGB_FAMILY, name="sgb_given_a", parameters=(shape_parameter("a"), _SPREADS))
