"""Linear predictors of draws, and the quantities computed from them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.expressions import Columns
from multilevelcoda_pymc.columns.response import read_outcome
from multilevelcoda_pymc.data.frames import label
from multilevelcoda_pymc.errors import check_choice
from multilevelcoda_pymc.model.matrices import Matrices
from multilevelcoda_pymc.prediction.group_noise import group_shifts
from multilevelcoda_pymc.prediction.hazards import entries, incidence
from multilevelcoda_pymc.prediction.noisy_shares import averaged_shares
from multilevelcoda_pymc.prediction.surface import PredictorDraws, Surface
from multilevelcoda_pymc.quadrature import early_nodes, normal_nodes

_COUNT_NODES = 512  # over a row's residuals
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


@dataclass(frozen=True)
class Scatter:
    """Opposite pairs of normals for each draw and row, the same before and after any move.

    In an average over rows, they stand in for each row's own quadrature.
    """

    pairs: int
    seed: int
    shape: tuple[int, int]  # (draws, rows)

    def is_quicker(self, nodes: int, steps: int) -> bool:
        return nodes * steps > _WORTH_SCATTERING and (self.pairs == 1 or nodes > 8 * self.pairs)

    def normals(self, size: int) -> Iterator[Array]:
        rng = np.random.default_rng(self.seed)
        for _ in range(self.pairs):
            half = rng.standard_normal((*self.shape, size))
            yield half
            yield -half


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
    if family.log_marginal:  # Counts are averaged over their residuals.
        return shares_measure(surface, False, _COUNT_NODES)
    return Measure(
        lambda etas: family.expected(surface.values(etas)),
        family.components(surface.response),
        False,
    )


def shares_measure(surface: Surface, with_groups: bool, least: int) -> Measure:
    """Expected shares, averaged over residuals and any groups."""
    components = surface.family.components(surface.response)
    return Measure(
        averaged_shares(surface, with_groups, least),
        components,
        False,
        rows_at_once=64,
        steps=_WORTH_SCATTERING,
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
    scatter: Scatter | None = None,
) -> Array:
    """The measure averaged over the population of groups. `etas` hold no group effects."""
    predictors = [*surface.predictors, *measure.rivals]
    varying = [k for k, own in enumerate(predictors) if own.groups or own.series is not None]
    if measure.is_linear or not varying:
        return measure.compute(etas)
    shifts, size, largest = group_shifts(
        [predictors[k] for k in varying], [rows[k] for k in varying]
    )
    # Small group SDs need few nodes for the same accuracy.
    nodes, weights = normal_nodes(size, min(int(5 + 8 * largest), 31) if size == 1 else None)
    points: Iterable[Array] = nodes
    if scatter and scatter.is_quicker(len(nodes), measure.steps):
        points = scatter.normals(size)
        weights = np.full(2 * scatter.pairs, 1 / (2 * scatter.pairs))
    total = np.zeros(())
    for point, weight in zip(points, weights, strict=True):
        shifted = list(etas)
        for k, own in zip(varying, shifts(point), strict=True):
            shifted[k] = etas[k] + own
        share = weight * measure.compute(shifted)
        total = np.add(total, share, out=share)
    return total
