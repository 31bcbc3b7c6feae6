"""Linear predictors of draws, and the quantities computed from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.expressions import Columns
from multilevelcoda_pymc.columns.response import read_outcome
from multilevelcoda_pymc.data.frames import label
from multilevelcoda_pymc.errors import check_choice
from multilevelcoda_pymc.model.matrices import Matrices
from multilevelcoda_pymc.prediction.hazards import entries, incidence
from multilevelcoda_pymc.prediction.surface import PredictorDraws, Surface
from multilevelcoda_pymc.quadrature import early_nodes, normal_nodes

_WORTH_SCATTERING = 60  # nodes times steps


@dataclass(frozen=True)
class Measure:
    """A quantity of shape (components, draws, rows), from each predictor's values."""

    compute: Callable[[list[Array]], Array]
    components: tuple[str, ...]
    is_linear: bool  # it is the main predictor itself
    rows_at_once: int = 1  # at least, if it keeps to the cache by itself
    # Where it depends on when rows enter: `compute` for the rows with these columns.
    for_rows: Callable[[Columns], Callable[[list[Array]], Array]] | None = None
    rivals: tuple[PredictorDraws, ...] = ()  # further predictors, whose values come last
    times: tuple[float, ...] = ()  # its components, if they are times
    steps: int = 1  # of time, through which it follows each row

    def on(self, columns: Columns) -> "Measure":
        return replace(self, compute=self.for_rows(columns)) if self.for_rows else self

    def keys(self, name: str = "outcome") -> dict[str, Sequence[object]]:
        """The column of a result that tells its components apart."""
        return {"time": self.times} if self.times else {name: self.components}


def over_follow_up(
    surface: Surface,
    for_rows: Callable[[Columns], Callable[[list[Array]], Array]],
    steps: int,
    times: tuple[float, ...] = (),
) -> Measure:
    """A measure of what happens from each row's entry on, under all causes."""
    rivals = tuple(own for rival in surface.rivals for own in rival.predictors)
    components = tuple(map(label, times))
    return Measure(
        lambda etas: for_rows({})(etas), components, False, 1, for_rows, rivals, times, steps
    )


def measure_of(surface: Surface, scale: str) -> Measure:
    """The expected outcome ("response"), or the main linear predictor ("link")."""
    check_choice("scale", scale, ("response", "link"))
    family = surface.family
    is_direct = surface.link.name == "identity" and family.mean is None and not surface.rivals
    if scale == "link" or is_direct:
        return Measure(
            lambda etas: etas[0], tuple(filter(None, surface.predictors[0].outcomes)), True
        )
    if surface.is_cohort:
        return _restricted_mean(surface)
    return Measure(
        lambda etas: family.expected(surface.values(etas)),
        family.components(surface.response),
        False,
    )


def _restricted_mean(surface: Surface) -> Measure:
    """The exit expected by the end of follow-up; or among causes, the time lost to this one."""
    end = read_outcome(surface.response, surface.data).last_seen.max()
    nodes, widths = early_nodes()

    def for_rows(columns: Columns) -> Callable[[list[Array]], Array]:
        entry = entries(surface.response, columns)
        left = np.maximum(end - entry, 0)
        chances = incidence(surface, entry + np.append(0, nodes)[:, None] * left)

        def compute(etas: list[Array]) -> Array:
            lost = left * np.tensordot(widths, chances(etas), 1)[None]
            return lost if surface.rivals else entry + left - lost

        return compute

    return over_follow_up(surface, for_rows, len(nodes))


def integrated(
    surface: Surface,
    measure: Measure,
    etas: list[Array],
    rows: list[Matrices],
    normals: Callable[[int], Array] | None = None,
) -> Array:
    """The measure averaged over the population of groups. `etas` hold no group effects.

    `normals` gives each row its own nodes in so many dimensions, in place of quadrature.
    """
    predictors = [*surface.predictors, *measure.rivals]
    varying = [k for k, own in enumerate(predictors) if own.groups or own.series is not None]
    if measure.is_linear or not varying:
        return measure.compute(etas)
    root = group_root([predictors[k] for k in varying], [rows[k] for k in varying])
    roots = np.split(root, np.cumsum([len(etas[k]) for k in varying])[:-1])
    total = np.zeros(())
    # Small group SDs need few nodes for the same accuracy.
    per_axis = min(int(5 + 8 * root.max()), 31) if len(root) == 1 else None
    nodes, weights = normal_nodes(len(root), per_axis)
    if normals and len(nodes) * measure.steps > _WORTH_SCATTERING:
        nodes = normals(len(root))
        weights = np.full(len(nodes), 1 / len(nodes))
    for node, weight in zip(nodes, weights, strict=True):
        shifted = list(etas)
        for k, own in zip(varying, roots, strict=True):
            shifted[k] = etas[k] + np.einsum("...k,...k", own, node)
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
