"""The log-likelihood of an equation, row by row."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from multilevelcoda_pymc.arrays import Array, first_rows
from multilevelcoda_pymc.backends.native.engine.gradients import blocking, summed_by_block
from multilevelcoda_pymc.backends.native.engine.program import Program
from multilevelcoda_pymc.backends.native.engine.tape import Tape
from multilevelcoda_pymc.backends.native.engine.traced import Traced
from multilevelcoda_pymc.data.frames import combinations
from multilevelcoda_pymc.families.registry import is_built_in
from multilevelcoda_pymc.families.row_kinds import RowKind, log_constant, log_likelihood, row_kinds
from multilevelcoda_pymc.graphs import Graph, Numbers
from multilevelcoda_pymc.model.encoded import EncodedEquation
from multilevelcoda_pymc.model.likelihood import family_graph
from multilevelcoda_pymc.model.matrices import linear_predictor
from multilevelcoda_pymc.model.sparse import positive_part

_NUDGE = 1e-6  # of η's spread
_WORTH_A_BATCH = 150  # rows

# A predictor's coefficients, (outcomes, columns), and each grouping's effects, flat.
type Effects = tuple[Numbers, list[Numbers]]


@dataclass(frozen=True)
class _Rows:
    """Rows of one kind, padded to whole blocks with rows of no weight."""

    positions: Array
    weights: Array
    graph: Graph
    data: list[Array]

    def total(self, etas: Sequence[Numbers], parameters: Sequence[Numbers]) -> Numbers:
        values = self.graph(*(eta[:, None] for eta in etas), *parameters, *self.data)
        return np.einsum("dn,n->", values, self.weights)


@dataclass(frozen=True)
class _Columns:
    x: Array
    z: list[Array]
    positions: list[Array]  # of each row's effects among a grouping's
    offset: Array

    def eta(self, coefficients: Numbers, effects: list[Numbers]) -> Numbers:
        groups = [
            (np.take(own, positions).reshape((len(coefficients), len(z), -1)), z)
            for own, positions, z in zip(effects, self.positions, self.z, strict=True)
        ]
        return linear_predictor(coefficients, self.x, groups, self.offset)


class RowLikelihood:
    """If `is_whole`, the rows depend on each other, so they are not taken in blocks."""

    def __init__(self, encoded: EncodedEquation, is_whole: bool = False) -> None:
        self._encoded = encoded
        self.is_whole = is_whole
        self._slopes: Program | None = None
        equation = encoded.equation
        family = equation.family
        # Only a link that can leave the parameter's range, or a user's family, needs PyMC's checks.
        self._is_checked = equation.link.name != family.links[0] or not is_built_in(family)
        # A user's graph may depend on the number of rows.
        self._has_blocks = is_built_in(family) and not is_whole
        kinds = row_kinds(encoded.outcome)
        self._pools = bool(family.log_constant) and len(equation.predictors) == len(kinds) == 1
        self._rows = [rows for kind in kinds for rows in self._prepared(kind)]
        self._columns = [self._columns_of(rows.positions, True) for rows in self._rows]

    def __call__(
        self, tape: Tape, effects: Sequence[Effects], parameters: Mapping[str, Numbers]
    ) -> Numbers:
        shaped = [x[..., None, None] for x in parameters.values()]
        total: Numbers = np.zeros(())
        for rows, columns in zip(self._rows, self._columns, strict=True):

            def block(rows: _Rows = rows, columns: list[_Columns] = columns) -> Numbers:
                return rows.total(
                    [c.eta(*e) for c, e in zip(columns, effects, strict=True)], shaped
                )

            total = total + (
                summed_by_block(tape, len(rows.positions), block) if self._has_blocks else block()
            )
        return total + self._constant(shaped)

    def at(self, etas: Sequence[Numbers], shaped: Sequence[Numbers]) -> Numbers:
        """From every row's η, and the other parameters with axes for draws and rows."""
        total = self._constant(shaped)
        for rows in self._rows:
            own = [eta[:, rows.positions] for eta in etas] if self._rows[1:] else etas
            total = total + rows.total(own, shaped)
        return total

    def etas(self, effects: Sequence[Effects]) -> list[Numbers]:
        """Each predictor's (outcomes, rows) values."""
        return [own.eta(*given) for own, given in zip(self._all_columns, effects, strict=True)]

    def _constant(self, shaped: Sequence[Numbers]) -> Numbers:
        return self._distinct.total([np.zeros((1, 1))], shaped) if self._pools else np.zeros(())

    @cached_property
    def _all_columns(self) -> list[_Columns]:
        return self._columns_of(np.arange(len(self._encoded.weights)))

    def derivatives(
        self, etas: Sequence[Array], parameters: Mapping[str, Array], index: int
    ) -> tuple[Array, Array]:
        """The slopes in one predictor's η, and each row's (outcomes, outcomes) information."""
        slopes, bends = self.probed(etas, parameters, index, np.eye(len(etas[index])))
        return slopes, positive_part(np.array(list(bends)))

    def probed(
        self, etas: Sequence[Array], parameters: Mapping[str, Array], index: int, directions: Array
    ) -> tuple[Array, Iterator[Array]]:
        """The slopes, and the rows' information times each of these directions of η."""
        arrays = [*etas, *parameters.values()]
        ends = np.cumsum([0, *(x.size for x in arrays)])
        point = np.concatenate([x.ravel() for x in arrays])
        if self._slopes is None:

            def total(flat: Traced) -> Numbers:
                own = [
                    flat[a:b].reshape(x.shape)
                    for x, a, b in zip(arrays, ends, ends[1:], strict=False)
                ]
                shaped = [x[..., None, None] for x in own[len(etas) :]]
                return sum(
                    rows.total([eta[:, rows.positions] for eta in own[: len(etas)]], shaped)
                    for rows in self._rows
                )

            self._slopes = Program.with_gradient(total, len(point))
        program = self._slopes
        span = slice(ends[index], ends[index + 1])
        slopes = program(point)[1][span].reshape(etas[index].shape)
        spreads = np.array([scale.spread for scale in self._encoded.predictors[index].scales])

        def bend(direction: Array) -> Array:
            step = _NUDGE * spreads[np.abs(direction).argmax()]
            nudged = point.copy()
            nudged[span].reshape(slopes.shape)[...] += step * direction[:, None]
            change = slopes - program(nudged)[1][span].reshape(slopes.shape)
            return np.nan_to_num(change / step, posinf=0, neginf=0)

        return slopes, map(bend, directions)

    def _prepared(self, kind: RowKind) -> list[_Rows]:
        encoded = self._encoded
        family = encoded.equation.family
        data = kind.data(family, encoded.equation.response, encoded.outcome, encoded.outcome.y)
        graph = family_graph(
            encoded.equation,
            data,
            lambda known, p: log_likelihood(family, kind.name, known, p, not self._pools),
            self._is_checked,
        )
        # Apart from the others, zeros take only their own branch of the density.
        has_zero_branch = any(p.name == "psi" and not p.labels for p in family.parameters)
        is_zero = (encoded.outcome.y[0, kind.rows] == 0) & has_zero_branch
        found = []
        batch = 2 * self._tilt_kinds[kind.rows] + ~is_zero
        for own in (np.flatnonzero(batch == k) for k in np.unique(batch)):
            padding = prod(blocking(len(own))) - len(own) if self._has_blocks else 0
            padded = np.pad(own, (0, padding), mode="edge")
            weights = np.pad(encoded.weights[kind.rows[own]], (0, padding))
            found.append(
                _Rows(
                    kind.rows[padded], weights, graph, [x.take(padded, -1) for x in data.values()]
                )
            )
        return found

    @cached_property
    def _tilt_kinds(self) -> Array:
        """Rows with the same tilt are taken together, if there are few kinds. Otherwise zeros."""
        encoded = self._encoded
        columns = encoded.predictors[-1].matrices.x if encoded.equation.tilt else ()
        kinds = combinations(columns, len(encoded.weights))
        return kinds * (kinds.max() < len(kinds) / _WORTH_A_BATCH)

    def _columns_of(self, rows: Array, may_share: bool = False) -> list[_Columns]:
        found = []
        for own in self._encoded.predictors:
            is_shared = may_share and own is self._encoded.predictors[-1] and self._tilt_kinds.any()
            at = rows[:1] if is_shared else rows
            places = [np.arange(b.term.size)[:, None] * b.levels + b.codes[at] for b in own.indexed]
            z = [block.columns.take(at, -1) for block in own.indexed]
            found.append(
                _Columns(own.fitted_columns().take(at, -1), z, places, own.matrices.offset[at])
            )
        return found

    @cached_property
    def _distinct(self) -> _Rows:
        """The part of a count's log-density that is free of η, once for each distinct count."""
        encoded = self._encoded
        family = encoded.equation.family
        (kind,) = row_kinds(encoded.outcome)
        data = kind.data(family, encoded.equation.response, encoded.outcome, encoded.outcome.y)
        codes = combinations((values[0] for values in data.values()), len(kind.rows))
        first = first_rows(codes)
        graph = family_graph(
            encoded.equation, data, lambda known, p: log_constant(family, known, p)
        )
        return _Rows(
            first, np.bincount(codes, encoded.weights), graph, [x[:, first] for x in data.values()]
        )
