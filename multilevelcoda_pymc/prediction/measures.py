"""Linear predictors of draws, and the quantities computed from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.errors import check_choice
from multilevelcoda_pymc.model.matrices import Matrices, linear_predictor
from multilevelcoda_pymc.prediction.surface import PredictorDraws, Surface
from multilevelcoda_pymc.quadrature import normal_nodes


@dataclass(frozen=True)
class Measure:
    """A quantity of shape (components, draws, rows), from each predictor's values."""

    compute: Callable[[list[Array]], Array]
    components: tuple[str, ...]
    is_linear: bool  # it is the main predictor itself
    rows_at_once: int = 1  # at least, if it keeps to the cache by itself


def measure_of(surface: Surface, scale: str) -> Measure:
    """The expected outcome ("response"), or the main linear predictor ("link")."""
    check_choice("scale", scale, ("response", "link"))
    family = surface.family
    if scale == "link" or (surface.link.name == "identity" and family.mean is None):
        return Measure(
            lambda etas: etas[0], tuple(filter(None, surface.predictors[0].outcomes)), True
        )
    return Measure(
        lambda etas: family.expected(surface.values(etas)),
        family.components(surface.response),
        False,
    )


def predictor_draws(coefficients: Array, rows: Matrices, effects: Sequence[Array | None]) -> Array:
    """η, (outcomes, draws, rows). `effects` are each row's, (draws, effects, rows), or None."""
    outcomes, draws, columns = coefficients.shape
    groups = [
        (
            u.reshape(draws, outcomes, len(z), -1)
            .swapaxes(0, 1)
            .reshape(outcomes * draws, len(z), -1),
            z,
        )
        for u, z in zip(effects, rows.z, strict=True)
        if u is not None
    ]
    eta = linear_predictor(
        coefficients.reshape(outcomes * draws, columns), rows.x, groups, rows.offset
    )
    return eta.reshape(outcomes, draws, -1)


def integrated(
    surface: Surface, measure: Measure, etas: list[Array], rows: list[Matrices]
) -> Array:
    """The measure averaged over the population of groups. `etas` hold no group effects."""
    varying = [k for k, predictor in enumerate(surface.predictors) if predictor.groups]
    if measure.is_linear or not varying:
        return measure.compute(etas)
    roots = [group_root(surface.predictors[k], rows[k]) for k in varying]
    cuts = np.cumsum([root.shape[-1] for root in roots])
    total = np.zeros(())
    # Small group SDs need few nodes for the same accuracy.
    per_axis = min(int(5 + 8 * roots[0].max()), 31) if cuts[-1] == 1 else None
    for node, weight in zip(*normal_nodes(int(cuts[-1]), per_axis), strict=True):
        shifted = list(etas)
        for k, root, piece in zip(varying, roots, np.split(node, cuts[:-1]), strict=True):
            shifted[k] = etas[k] + np.einsum("...k,k", root, piece)
        total = total + weight * measure.compute(shifted)
    return total


def group_root(predictor: PredictorDraws, rows: Matrices) -> Array:
    """The root of the covariance that groups add to η: (outcomes, draws, rows, outcomes)."""
    outcomes, draws, _ = predictor.coefficients.shape
    covariance = np.zeros(())
    for group, z in zip(predictor.groups, rows.z, strict=True):
        distinct = z[:, :1] if (z == z[:, :1]).all() else z
        loadings = np.einsum(
            "sdqk,qn->sndk", group.factor.reshape(draws, outcomes, len(z), -1), distinct
        )
        covariance = covariance + loadings @ loadings.swapaxes(2, 3)
    root = (
        np.sqrt(covariance)
        if outcomes == 1
        else np.linalg.cholesky(covariance + 1e-14 * np.eye(outcomes))
    )
    return np.ascontiguousarray(root.transpose(2, 0, 1, 3))
