"""What new groups, and a new latent series, add to linear predictors."""

from collections.abc import Callable, Sequence

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.model.matrices import Matrices
from multilevelcoda_pymc.prediction.surface import PredictorDraws
from multilevelcoda_pymc.priors.low_rank import PartNoise

# From standard normals, (dimensions,) or (draws, rows, dimensions), to a shift of each η.
type Shifts = Callable[[Array], list[Array]]


def has_many_parts(predictors: Sequence[PredictorDraws]) -> bool:
    return any(isinstance(group.factor, PartNoise) for own in predictors for group in own.groups)


def group_shifts(
    predictors: Sequence[PredictorDraws], rows: Sequence[Matrices]
) -> tuple[Shifts, int, float]:
    """With the normals' dimensions, and the largest loading on any of them."""
    if not has_many_parts(predictors):
        root = group_root(predictors, rows)
        roots = np.split(root, np.cumsum([len(own.coefficients) for own in predictors])[:-1])
        return lambda z: [np.einsum("...k,...k", own, z) for own in roots], len(root), root.max()

    def shifts(normals: Array) -> list[Array]:
        left = np.atleast_2d(normals).mT
        found = []
        for predictor, own in zip(predictors, rows, strict=True):
            total = np.zeros(())
            for group, z in zip(predictor.groups, own.z, strict=True):
                taken, left = np.split(left, [group.normals], axis=-2)
                effects = group.scaled(taken)
                effects = effects.reshape(len(effects), -1, len(z), effects.shape[2])
                total = total + (effects * z).sum(2)
            found.append(total.swapaxes(0, 1))
        return found

    return shifts, sum(group.normals for own in predictors for group in own.groups), np.inf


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
            factor = np.asarray(group.factor)
            factor = np.reshape(factor, (len(factor), place.shape[1], len(z), -1))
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
