"""The one counterfactual engine: reference rows, changed columns, predict, difference, average."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from multilevelcoda_pymc.arrays import Array, blocks, threaded
from multilevelcoda_pymc.model.matrices import Matrices, predictor_draws, stacked
from multilevelcoda_pymc.prediction.grids import Grid
from multilevelcoda_pymc.prediction.measures import Measure, Scatter, integrated
from multilevelcoda_pymc.prediction.surface import PredictorDraws, Surface

_CACHE_SIZED = 2**16
_CROWD = 300  # effective rows, whose average then serves as one over group effects too


@dataclass(frozen=True)
class Moved:
    """Some reference rows after each move. Every array is (moves, rows)."""

    columns: dict[str, Array]  # those that change
    possible: Array
    supported: Array | bool = True


type Change = Callable[[Grid], Moved]


@dataclass(frozen=True)
class Contrast:
    """Averages over the rows that can make each move: (components, draws, moves)."""

    baseline: Array
    difference: Array
    feasible: Array  # (moves,): those rows' share of the weight
    supported: Array  # and the share of the rows that stay within the data


def contrast(
    surface: Surface,
    grid: Grid,
    change: Change,
    moves: int,
    measure: Measure,
    integrate: bool = False,
    needs_baseline: bool = True,
) -> Contrast:
    """What the measure is at the reference, and how far each move shifts it."""
    predictors = (
        surface.predictors[:1] if measure.is_linear else [*surface.predictors, *measure.rivals]
    )
    main = predictors[0]
    outcomes, draws, columns = main.coefficients.shape
    probe = main.encode(grid.take(slice(1)).columns | change(grid.take(slice(1))).columns)
    has_slopes = bool(grid.levels) and any(np.ndim(x) == 2 for z in probe.z for x in z)
    # Then only the averaged columns are needed, and draws come in once, at the end.
    averages_first = measure.is_linear and not has_slopes and not (needs_baseline and grid.levels)

    may_scatter = (
        bool(measure.for_rows) or surface.family.takes_zero_parts or bool(surface.response.rank)
    )
    scattered = int(np.ceil(_CROWD * grid.weights @ grid.weights))

    def work(span: slice) -> tuple[Array, ...]:
        rows = grid.take(span)
        moved = change(rows)
        weights = moved.possible * rows.weights
        pairs = [
            _Pair(p, rows, moved.columns, moves, with_effects=not averages_first)
            for p in predictors
        ]
        if averages_first:
            sums = pairs[0].column_sums(weights)
        elif measure.is_linear:
            sums = pairs[0].linear_sums(weights)
        else:
            sums = _measure_sums(
                surface,
                measure.on(rows.columns),
                pairs,
                weights,
                integrate,
                Scatter(scattered, span.start, (draws, len(rows.weights))) if may_scatter else None,
            )
        marks = np.array([moved.possible, moved.possible & moved.supported])
        return *sums, marks @ rows.weights, (~marks).sum(2)

    if averages_first:
        spans = blocks(len(grid.weights), moves * max(columns, 8), 8 * _CACHE_SIZED)
    elif measure.is_linear:
        spans = blocks(len(grid.weights), moves * max(columns, 8) + outcomes * draws)
    else:
        budget = max(
            _CACHE_SIZED * 4 // max(4, measure.steps), measure.rows_at_once * outcomes * draws
        )
        spans = blocks(len(grid.weights), outcomes * draws, budget)
    totals = reduce(lambda a, b: tuple(map(np.add, a, b)), threaded(work, spans))
    baseline, difference, mass, refused = totals
    if averages_first:
        baseline, difference = (main.coefficients @ x[:-1] + x[-1] for x in (baseline, difference))
    divisor = np.where(mass[0] > 0, mass[0], np.nan)
    return Contrast(baseline / divisor, difference / divisor, *np.where(refused > 0, mass, 1.0))


def average(surface: Surface, grid: Grid, measure: Measure, integrate: bool = False) -> Array:
    """The measure averaged over the reference rows: (components, draws)."""

    def nothing(rows: Grid) -> Moved:
        return Moved({}, np.ones((1, len(rows.weights)), dtype=bool))

    return contrast(surface, grid, nothing, 1, measure, integrate).baseline[..., 0]


class _Pair:
    """One predictor's columns before a move, and the steps that the moves make in them."""

    def __init__(
        self,
        predictor: PredictorDraws,
        rows: Grid,
        changed: dict[str, Array],
        moves: int,
        with_effects: bool,
    ) -> None:
        before = predictor.encode(rows.columns)
        after = predictor.encode(rows.columns | changed)
        size = len(rows.weights)
        self.coefficients = predictor.coefficients
        self.before = Matrices.of(before, size)
        self.is_moved = bool(changed)
        self.varying = [k for k, values in enumerate(after.x) if np.ndim(values) == 2]
        self.dx = stacked([after.x[k] - before.x[k] for k in self.varying], (moves, size))
        self.doffset = np.broadcast_to(after.offset - before.offset, (moves, size))
        self.dz = [
            stacked([a - b for a, b in zip(new, old, strict=True)], (moves, size))
            if any(np.ndim(a) == 2 for a in new)
            else None
            for new, old in zip(after.z, before.z, strict=True)
        ]
        self.effects = [
            group.effects(group.positions(np.asarray(rows.levels[group.ids])))
            if with_effects and rows.levels
            else None
            for group in predictor.groups
        ]

    def column_sums(self, weights: Array) -> tuple[Array, Array]:
        """Weighted sums of the columns and their steps, offset last: (columns + 1, moves)."""
        level = np.vstack([self.before.x, self.before.offset]) @ weights.T
        step = np.zeros_like(level)
        step[self.varying] = np.einsum("kmr,mr->km", self.dx, weights)
        step[-1] = (self.doffset * weights).sum(1)
        return level, step

    def linear_sums(self, weights: Array) -> tuple[Array, Array]:
        outcomes, draws, _ = self.coefficients.shape
        step = self.column_sums(weights)[1]
        difference = self.coefficients @ step[:-1] + step[-1]
        for effects, dz in zip(self.effects, self.dz, strict=True):
            if effects is not None and dz is not None:
                steps = (dz * weights).transpose(0, 2, 1).reshape(-1, len(weights))
                own = effects.reshape(draws * outcomes, -1) @ steps
                difference += own.reshape(draws, outcomes, -1).swapaxes(0, 1)
        return self.eta() @ weights.T, difference

    def eta(self) -> Array:
        return predictor_draws(self.coefficients, self.before, self.effects)

    def step(self, move: int) -> Matrices:
        z = [
            np.zeros_like(z) if dz is None else dz[:, move]
            for z, dz in zip(self.before.z, self.dz, strict=True)
        ]
        return Matrices(self.dx[:, move], z, self.doffset[move])


def _measure_sums(
    surface: Surface,
    measure: Measure,
    pairs: list[_Pair],
    weights: Array,
    integrate: bool,
    scatter: Scatter | None,
) -> tuple[Array, Array]:
    def value(etas: list[Array], rows: list[Matrices]) -> Array:
        return (
            integrated(surface, measure, etas, rows, scatter)
            if integrate
            else measure.compute(etas)
        )

    etas = [pair.eta() for pair in pairs]
    before = value(etas, [pair.before for pair in pairs])
    slopes = [np.ascontiguousarray(pair.coefficients[..., pair.varying]) for pair in pairs]
    difference = np.zeros((len(weights), *before.shape[:2]))
    for move in np.flatnonzero(weights.any(1) & pairs[0].is_moved).tolist():
        moved = []
        rows = []
        for pair, eta, coefficients in zip(pairs, etas, slopes, strict=True):
            step = pair.step(move)
            effects = [
                None if dz is None else u for u, dz in zip(pair.effects, pair.dz, strict=True)
            ]
            moved.append(eta)
            if pair.varying or any(u is not None for u in effects) or step.offset.any():
                moved[-1] = predictor_draws(coefficients, step, effects)
                moved[-1] += eta
            rows.append(Matrices(step.x, [*map(np.add, pair.before.z, step.z)], step.offset))
        difference[move] = (value(moved, rows) - before) @ weights[move]
    return before @ weights.T, difference.transpose(1, 2, 0)
