"""Linear predictors of draws, and the quantities computed from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.errors import check_choice
from multilevelcoda_pymc.model.matrices import Matrices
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


def integrated(
    surface: Surface, measure: Measure, etas: list[Array], rows: list[Matrices]
) -> Array:
    """The measure averaged over the population of groups. `etas` hold no group effects."""
    varying = [
        k for k, own in enumerate(surface.predictors) if own.groups or own.series is not None
    ]
    if measure.is_linear or not varying:
        return measure.compute(etas)
    root = group_root([surface.predictors[k] for k in varying], [rows[k] for k in varying])
    roots = np.split(root, np.cumsum([len(etas[k]) for k in varying])[:-1])
    total = np.zeros(())
    # Small group SDs need few nodes for the same accuracy.
    per_axis = min(int(5 + 8 * root.max()), 31) if len(root) == 1 else None
    for node, weight in zip(*normal_nodes(len(root), per_axis), strict=True):
        shifted = list(etas)
        for k, own in zip(varying, roots, strict=True):
            shifted[k] = etas[k] + np.einsum("...k,k", own, node)
        total = total + weight * measure.compute(shifted)
    return total


def group_root(predictors: Sequence[PredictorDraws], rows: Sequence[Matrices]) -> Array:
    """The root of the covariance that groups and a latent series add to these predictors' η.

    It is (outcomes, draws, rows, outcomes), with the predictors' outcomes end to end.
    """
    sizes = [len(predictor.coefficients) for predictor in predictors]
    places = np.split(np.eye(sum(sizes)), np.cumsum(sizes)[:-1], axis=1)
    covariance = np.zeros(())
    loadings: dict[object, Array] = {}
    for predictor, own, place in zip(predictors, rows, places, strict=True):
        for group, z in zip(predictor.groups, own.z, strict=True):
            distinct = z[:, :1] if (z == z[:, :1]).all() else z
            factor = group.factor.reshape(len(group.factor), place.shape[1], len(z), -1)
            found = np.einsum("sdqk,qn->sndk", factor, distinct)
            key = group.stream or id(group)
            loadings[key] = loadings.get(key, 0) + (place @ found if places[1:] else found)
        if predictor.series is not None:
            covariance = covariance + predictor.series[:, None, None, None] ** 2 * (place @ place.T)
    for own_loadings in loadings.values():
        covariance = covariance + own_loadings @ own_loadings.swapaxes(2, 3)
    ridge = 1e-14 * np.eye(sum(sizes))
    root = np.sqrt(covariance) if sum(sizes) == 1 else np.linalg.cholesky(covariance + ridge)
    return np.ascontiguousarray(root.transpose(2, 0, 1, 3))
