"""Reference rows: who the model is asked about, and how much each counts."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np
import pandas as pd
from scipy import sparse

from multilevelcoda_pymc.arrays import Array, first_rows
from multilevelcoda_pymc.columns.expressions import Column
from multilevelcoda_pymc.columns.response import Response
from multilevelcoda_pymc.columns.typed import columns_of
from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.data.frames import (
    cluster_ids,
    clusters,
    combinations,
    label,
    labelled,
    level_label,
)
from multilevelcoda_pymc.errors import Error, check_choice, nearest
from multilevelcoda_pymc.prediction.surface import Surface
from multilevelcoda_pymc.simplex.operations import checked_finite

MAX_SCENARIOS = 10_000

type Level = str | float
type Setting = dict[str, Level]  # a value for each of some covariates
type At = Mapping[str, Level | Iterable[Level]] | None


@dataclass(frozen=True)
class Grid:
    """Rows to predict, with weights that sum to one."""

    columns: dict[str, Column]
    weights: Array
    levels: dict[tuple[str, ...], pd.Categorical]  # each row's group; empty for no group effects

    def take(self, rows: slice | Array) -> "Grid":
        columns = {name: values[rows] for name, values in self.columns.items()}
        levels = {ids: values[rows] for ids, values in self.levels.items()}
        return Grid(columns, self.weights[rows], levels)

    def fixing(self, values: Setting) -> "Grid":
        """The grid with some columns set to one value for all rows."""
        size = len(self.weights)
        fixed = {
            name: pd.Categorical.from_codes(np.zeros(size, int), [value])
            if isinstance(value, str)
            else np.full(size, value, float)
            for name, value in values.items()
        }
        return Grid(self.columns | fixed, self.weights, self.levels)

    def without_groups(self) -> "Grid":
        return Grid(self.columns, self.weights, {})


def sample_grid(surface: Surface, weight: str, fixed: Collection[str], merge: bool) -> Grid:
    """Every fitted row, weighted within and then over clusters. `merge` pools equal rows."""
    weights = _row_weights(surface, _clusters(surface), weight)[1]
    source = columns_of(surface.data)
    columns = {name: source[name] for name in sorted(surface.variables)}
    grid = Grid(columns, weights / weights.sum(), {})
    if not merge:
        return grid
    cells = combinations((x for name, x in columns.items() if name not in fixed), len(weights))
    return Grid(grid.take(first_rows(cells)).columns, np.bincount(cells, grid.weights), {})


def balanced_factors(surface: Surface, factors: str, fixed: Collection[str]) -> list[str]:
    """The factors whose levels are to count equally."""
    check_choice("factors", factors, ("observed", "equal"))
    names = surface.factors.intersection(covariates(surface)) - set(fixed)
    return sorted(names) if factors == "equal" else []


def balanced(surface: Surface, grid: Grid, names: list[str]) -> Grid:
    """Each row once for every combination of these factors' levels."""
    if not names:
        return grid
    levels = [observed_values(surface, name) for name in names]
    count = prod(map(len, levels))
    if count > MAX_SCENARIOS:
        raise Error(f"The factors have over {MAX_SCENARIOS:,} combinations. Fix some with at=.")
    rows, *codes = np.indices((len(grid.weights), *map(len, levels))).reshape(len(names) + 1, -1)
    copies = grid.take(rows)
    columns = {
        name: pd.Categorical.from_codes(own, values)
        if isinstance(values[0], str)
        else np.array(values)[own]
        for name, values, own in zip(names, levels, codes, strict=True)
    }
    return Grid(copies.columns | columns, copies.weights / count, copies.levels)


def _clusters(surface: Surface) -> tuple[str, ...]:
    if surface.rows_are_people:
        return ()
    return cluster_ids(surface.data, surface.idvars, surface.groupings)


def _row_weights(surface: Surface, ids: tuple[str, ...], weight: str) -> tuple[Array, Array]:
    """Each row's cluster, and weights under which a cluster's rows add up to its count."""
    check_choice("weight", weight, ("equal", "proportional"))
    weights = surface.weights
    if not ids:
        return np.arange(len(weights)), weights
    cluster = clusters(surface.data, ids).codes.astype(int)
    if weight == "proportional":
        return cluster, weights
    return cluster, once_per_cluster(surface.response, weights, cluster)


def once_per_cluster(response: Response, weights: Array, cluster: Array) -> Array:
    """Row weights that add up to each cluster's own weight."""
    # A survey weight stands for people, a frequency for rows.
    sizes = np.bincount(cluster, weights if response.frequency_weights else None)
    return weights / sizes[cluster]


def reference_grid(
    surface: Surface,
    by_cluster: bool,
    depth: int | None = None,
    weight: str = "equal",
    fixed: Collection[str] = (),
    own_means: Mapping[str, list[Array]] | None = None,
) -> Grid:
    """The grand-mean reference, or each cluster's own.

    Numbers sit at their means and factors keep their frequencies, except the `fixed` ones, which
    the caller sets. Clusters are those of the first `depth` id columns; without any, the rows.
    `own_means` gives a composition further levels: each row's mean coordinates at them.
    """
    data = surface.data
    ids = () if surface.rows_are_people else surface.idvars[:depth]
    counted = ids if ids or by_cluster else _clusters(surface)
    cluster, weights = _row_weights(surface, counted, weight)
    unit = cluster if by_cluster else np.zeros(len(data), dtype=int)
    levels = {names: clusters(data, names) for names in surface.groupings if by_cluster}
    source = columns_of(data)
    averaged = surface.factors | surface.stepped.intersection(covariates(surface))
    factors = [source[name] for name in sorted(averaged - set(fixed))]
    kinds = [kind for terms in surface.shares for kind in terms.whole.kinds(source)]
    cell = combinations([unit, *kinds, *factors, *(x.codes for x in levels.values())], len(data))
    first = first_rows(cell)
    order = np.argsort(unit[first], kind="stable")
    first = first[order]
    share = np.bincount(cell, weights)[order]

    def means_among(codes: Array) -> Callable[[Array], Array]:
        sums = sparse.csr_array((weights, (codes, np.arange(len(codes)))))
        totals = sums.sum(1)
        return lambda values: (sums @ values / totals)[codes[first]]

    mean = means_among(unit)
    columns = {
        name: source[name][first] if name in averaged else mean(source[name])
        for name in surface.variables
    }
    for whole in (terms.whole for terms in surface.shares):
        alike = combinations([unit, *whole.kinds(source)], len(data))
        columns |= zip(whole.parts, whole.typical(source, means_among(alike)), strict=True)
    for recipe in used_compositions(surface):
        if surface.rows_are_people and by_cluster:
            columns |= {x: source[x][first] for names in recipe.keywords().values() for x in names}
            continue
        shown = recipe.levels[: len(ids)] or ("aggregate",)
        means = [np.array([mean(source[c]) for c in recipe.columns(level)]).T for level in shown]
        inner = [
            np.array([mean(x) for x in level.T]).T
            for level in (own_means or {}).get(recipe.name, [])
        ]
        columns |= at_coordinates(recipe, [*np.cumsum(means, axis=0), *inner])
    return Grid(columns, share / share.sum(), {names: x[first] for names, x in levels.items()})


def used_compositions(surface: Surface) -> list[Coordinates]:
    """The compositions whose coordinates are predictors, and the base of any that is a change."""
    used = [
        recipe
        for recipe in surface.compositions
        if any(surface.variables.intersection(names) for names in recipe.keywords().values())
    ]
    bases = {recipe.base for recipe in used} - {""}
    return [recipe for recipe in surface.compositions if recipe in used or recipe.name in bases]


def at_coordinates(recipe: Coordinates, means: list[Array]) -> dict[str, Array]:
    """The columns of a typical row of clusters with these means, outermost first."""
    padded = [*means, *[means[-1]] * len(recipe.idvars)][: len(recipe.idvars)]
    return recipe.split(means[-1], padded)


def scenarios(surface: Surface, at: At) -> list[Setting]:
    """Every combination of the values in `at`, checked against the model's columns."""
    if not isinstance(at, Mapping | None):
        raise Error("at must be a dict of covariate values, such as {'Age': [30, 60]}.")
    options = {name: _values(surface, name, values) for name, values in (at or {}).items()}
    if prod(map(len, options.values())) > MAX_SCENARIOS:
        raise Error(f"That makes over {MAX_SCENARIOS:,} covariate combinations. Ask for fewer.")
    return [dict(zip(options, values, strict=True)) for values in product(*options.values())]


def covariates(surface: Surface) -> list[str]:
    """The model's columns that are not part of a composition."""
    coordinates = {
        c for r in surface.compositions for names in r.keywords().values() for c in names
    }
    shares = {x for terms in surface.shares for x in (*terms.whole.parts, *terms.mean_columns)}
    return sorted(surface.variables - coordinates - shares)


def observed_values(surface: Surface, name: str) -> list[Level]:
    """A column's distinct values, in order."""
    values = surface.data[name]
    return (
        list(labelled(values, sort=True).categories)
        if values.dtype == "category"
        else np.unique(values).tolist()
    )


def check_covariate(surface: Surface, name: str) -> None:
    if name not in covariates(surface):
        raise Error(
            f"{name!r} is not a covariate of the model. {nearest(name, covariates(surface))}"
        )


def _values(surface: Surface, name: str, given: Level | Iterable[Level]) -> list[Level]:
    check_covariate(surface, name)
    listed = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
    if not listed:
        raise Error(f"No value was given for {name!r}. Give at least one.")
    if name not in surface.factors:
        return list(dict.fromkeys(checked_finite(listed, f"values of {name}").ravel().tolist()))
    known = {label(value): value for value in observed_values(surface, name)}
    listed = [level_label(value, known) for value in listed]
    for value in listed:
        if label(value) not in known:
            raise Error(f"{name} has no level {value!r}. {nearest(value, known)}")
    return list(dict.fromkeys(known[label(value)] for value in listed))
