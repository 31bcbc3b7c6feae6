"""Chained equations over nested clusters: each variable in turn is drawn given all the others.

A variable is regressed on the others' values, and on their means in every cluster above it, with a
random intercept for each of those levels.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from multilevelcoda_pymc.arrays import Array, first_rows, group_sums, is_constant_within
from multilevelcoda_pymc.imputation.regression import Intercepts, Regression
from multilevelcoda_pymc.imputation.variables import Variable

WARM_UP = 20  # cycles
BETWEEN = 5  # cycles from one imputation to the next
_BEYOND_CHANCE = 5  # clusters of several rows with just one known value
_REMEASURED = 0.1  # and the further values, as a share of those, that say too little about change
_FEWEST_CLUSTERS = 20  # from which a level's means are worth their columns


class Levels:
    """Each row's cluster at every level, outermost first."""

    def __init__(self, codes: Sequence[Array], rows: int) -> None:
        self.codes = [own for own in codes if 0 < own.max() < rows - 1]
        self.rows = rows

    def depth_of(self, values: Array) -> int | None:
        """The outermost level within whose clusters the known values never differ."""
        known = ~np.isnan(values)
        for depth, codes in enumerate(self.codes):
            own = np.unique(codes[known], return_inverse=True)[1]
            repeats = len(own) - own.max() - 1
            # A value that is hardly ever written twice for a person, as at baseline, is theirs.
            lone = (np.bincount(codes)[codes[known]] > 1).sum() - 2 * repeats
            is_baseline = depth == len(self.codes) - 1 and lone >= max(
                _BEYOND_CHANCE, repeats / _REMEASURED
            )
            if is_baseline or (repeats and is_constant_within(values[known], own)):
                return depth
        return None

    def units(self, depth: int | None) -> Array:
        return np.arange(self.rows) if depth is None else self.codes[depth]

    def per_unit(self, values: Array, depth: int | None) -> Array:
        """Each unit's known value, or NaN."""
        units = self.units(depth)
        found = np.full(units.max() + 1, np.nan)
        found[units[~np.isnan(values)]] = values[~np.isnan(values)]
        return found


def cycles(
    variables: Sequence[Variable], levels: Levels, rng: np.random.Generator
) -> Iterator[None]:
    """Update the variables in place, and yield after each cycle through them."""
    features = {own: own.features()[:, levels.units(own.depth)] for own in variables}
    states: dict[Variable, dict[int, list[Intercepts]]] = {own: {} for own in variables}
    while True:
        for variable in (own for own in variables if own.has_gaps):
            units = levels.units(variable.depth)
            first = first_rows(units)
            above = [codes[first] for codes in levels.codes[: variable.depth]]
            others = [x for own, x in features.items() if own is not variable]
            x = np.vstack([np.zeros((0, levels.rows)), *others])
            x = x if variable.depth is None else _means(x, units)
            x = np.vstack([np.ones(len(first)), _standardised(x, above)])
            variable.update(partial(_regression, x, above, states[variable], rng), rng)
            features[variable] = variable.features()[:, units]
        yield


def _regression(
    x: Array,
    above: list[Array],
    states: dict[int, list[Intercepts]],
    rng: np.random.Generator,
    key: int,
    known: Array,
    further: Array | None = None,
) -> Regression:
    if further is not None:
        x = np.vstack([x, _standardised(further, above)])
    own = states.setdefault(key, [Intercepts(np.zeros(codes.max() + 1)) for codes in above])
    return Regression(x, known, above, own, rng)


def _standardised(x: Array, above: list[Array]) -> Array:
    """With the cluster means of those that vary within clusters."""
    pieces = [x]
    for codes in (codes for codes in above if codes.max() >= _FEWEST_CLUSTERS):
        means = _means(x, codes)[:, codes]
        pieces.append(means[(means - x).std(1) > 1e-9 * x.std(1)])
    x = np.vstack(pieces)
    spreads = x.std(1)
    varies = spreads > 1e-12 * np.abs(x).max(1, initial=0)
    return (x[varies] - x[varies].mean(1, keepdims=True)) / spreads[varies, None]


def _means(x: Array, codes: Array) -> Array:
    sizes = np.bincount(codes)
    return group_sums(x, codes, len(sizes)) / sizes
