"""What latent means add to a linear predictor that was computed with the observed ones.

It runs on draws, tensors and the native backend's arrays. Results are (outcomes, draws, rows).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.typed import columns_of
from multilevelcoda_pymc.data.occasions import series_codes
from multilevelcoda_pymc.graphs import Numbers, namespace
from multilevelcoda_pymc.model.design import Dependence, Design, LatentMean
from multilevelcoda_pymc.model.equation import Equation, Predictor
from multilevelcoda_pymc.model.matrices import Matrices, predictor_draws
from multilevelcoda_pymc.terms.group import Group


class State(Protocol):
    """The parameters' values, for some rows of a frame."""

    def coefficients(self, predictor: Predictor) -> Numbers:
        """(outcomes, draws, columns)."""

    def effects(self, group: Group, rows: Array) -> Numbers | None:
        """(draws, effects, rows)."""


@dataclass(frozen=True)
class Slope:
    """How a predictor's columns follow one latent mean. If all rows agree, it holds one."""

    mean: LatentMean
    dependence: Dependence
    steps: Matrices

    @property
    def is_constant(self) -> bool:
        return len(self.steps.offset) == 1


@dataclass(frozen=True)
class Clusters:
    """One latent mean's clusters, and the typical row of each that its equation has rows of."""

    codes: Array  # of the frame's rows; -1 for a cluster that it has none of
    rows: Array  # the frame's row that stands for each
    typical: Matrices
    slopes: list[Slope]


class LatentColumns:
    """`members` says which of the frame's rows each equation can be evaluated on."""

    def __init__(self, design: Design, frame: pd.DataFrame, members: Mapping[str, Array]) -> None:
        self._design = design
        self._frame = frame
        self._members = members
        self._slopes: dict[str, list[Slope]] = {}
        self._positions = {name: own.cumsum() - 1 for name, own in members.items()}
        self.clusters = {mean: self._clusters(mean) for mean in design.latent_means}

    def slopes(self, equation: Equation, predictor: Predictor) -> list[Slope]:
        """On the equation's own rows."""
        name = predictor.linear.name
        if name not in self._slopes:
            self._slopes[name] = self._found(predictor, self._frame[self._members[equation.name]])
        return self._slopes[name]

    def shift(self, equation: Equation, predictor: Predictor, rows: Array, state: State) -> Numbers:
        slopes = self.slopes(equation, predictor)
        is_scalar = predictor is equation.main and len(predictor.outcomes) == 1
        own = equation.name if is_scalar else None
        return self._shift(
            predictor, slopes, rows, self._positions[equation.name][rows], state, own
        )

    def departures(self, mean: LatentMean, rows: Array, state: State) -> list[Numbers]:
        """For each dependence, the latent mean less the observed one: (draws, rows)."""
        clusters = self.clusters[mean]
        codes = clusters.codes[rows]
        wanted, positions = np.unique(np.maximum(codes, 0), return_inverse=True)
        main = self._design.equation(mean.equation).main
        first = clusters.rows[wanted]
        level = _evaluated(main, clusters.typical.take(wanted), first, state)
        level = level + self._shift(main, clusters.slopes, first, wanted, state, None)
        return [
            (level[own.component][..., positions] - self.observed(own)[rows]) * (codes >= 0)
            for own in mean.dependences
        ]

    def observed(self, dependence: Dependence) -> Array:
        return np.nansum([self._frame[name].to_numpy() for name in dependence.observed], axis=0)

    def _shift(
        self,
        predictor: Predictor,
        slopes: list[Slope],
        rows: Array,
        positions: Array,
        state: State,
        scalar_equation: str | None,
    ) -> Numbers:
        total: Numbers = np.zeros(())
        departures = {
            m: self.departures(m, rows, state) for m in dict.fromkeys(s.mean for s in slopes)
        }
        for own in slopes:
            steps = own.steps if own.is_constant else own.steps.take(positions)
            slope = _evaluated(predictor, steps, rows, state)
            departure = departures[own.mean][own.mean.dependences.index(own.dependence)]
            if own.mean.equation == scalar_equation:
                lag = sum(
                    self._frame[x].to_numpy()[rows] for x, _, gate in own.dependence.steps if gate
                )
                total = total + stationary(slope) * (departure - lag) + slope * lag
            else:
                total = total + slope * departure
        return total

    def _found(
        self, predictor: Predictor, rows: pd.DataFrame, held: Array | None = None
    ) -> list[Slope]:
        columns = columns_of(rows)
        here = Matrices.of(predictor.encode(columns), len(rows))
        found = []
        for mean in self._design.latent_means:
            for own in mean.dependences:
                moved = {
                    name: columns[name] + sign * (columns[gate] if gate else 1)
                    for name, sign, gate in own.steps
                    if name in predictor.variables
                }
                if not moved:
                    continue
                there = Matrices.of(predictor.encode(columns | moved), len(rows))
                steps = there.joined() - here.joined()
                if held is not None:
                    steps[held] = 0
                if np.allclose(steps, steps[:, :1], 1e-12, 1e-12):
                    steps = steps[:, :1]
                found += [Slope(mean, own, here.like(steps))] if steps.any() else []
        return found

    def _clusters(self, mean: LatentMean) -> Clusters:
        codes = series_codes(self._frame, mean.ids)
        members = np.flatnonzero(self._members[mean.equation])
        present, first = np.unique(codes[members], return_index=True)
        numbers = np.full(codes.max() + 1, -1)
        numbers[present] = np.arange(len(present))
        rows = self._frame.iloc[members[first]]
        main = self._design.equation(mean.equation).main
        own = Matrices.of(main.encode(columns_of(rows)), len(rows))
        typical = np.array(mean.typical, dtype=float)
        held = ~np.isnan(typical)
        joined = np.where(held[:, None], typical[:, None], own.joined())
        return Clusters(
            numbers[codes], members[first], own.like(joined), self._found(main, rows, held)
        )


def stationary(slope: Numbers) -> Numbers:
    """The slope, bent to stay between -1 and 1. Up to 0.95 it changes by under 0.001."""
    power = slope
    for _ in range(6):
        power = power**2
    xp = namespace(slope)
    return slope * xp.exp(xp.log1p(power) / -64)


def _evaluated(predictor: Predictor, columns: Matrices, rows: Array, state: State) -> Numbers:
    """Columns of zeros are skipped."""
    used = np.flatnonzero(columns.x.any(1))
    used = used if len(used) else np.zeros(1, int)
    effects = [
        state.effects(group, rows) if z.any() else None
        for group, z in zip(predictor.groups, columns.z, strict=True)
    ]
    few = Matrices(columns.x[used], columns.z, columns.offset)
    eta = predictor_draws(state.coefficients(predictor)[..., used], few, effects)
    # A tensor broadcasts only along axes that are known to have a length of one.
    width = len(rows) if any(own is not None for own in effects) else len(columns.offset)
    return eta.reshape((len(predictor.outcomes), -1, width))
