"""What a mediation compares: the rows' columns without and with an exposure."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array, is_constant_within
from multilevelcoda_pymc.columns.expressions import Column
from multilevelcoda_pymc.data.frames import label, level_label
from multilevelcoda_pymc.data.occasions import series_codes
from multilevelcoda_pymc.effects.movable import movable
from multilevelcoda_pymc.errors import Error, nearest
from multilevelcoda_pymc.prediction.grids import Grid, covariates, observed_values
from multilevelcoda_pymc.prediction.surface import Surface


@dataclass(frozen=True)
class Exposure:
    """It lasts for whole clusters of the first `depth` + 1 ids; past the last, for one row."""

    labels: dict[str, str]
    before: dict[str, Column]
    after: dict[str, Column]
    depth: int
    possible: Array | bool = True


def level_columns(name: str, ids: tuple[str, ...]) -> list[str]:
    """As `center` names them, outermost first."""
    between = (
        [f"{name}_between_{own}" for own in ids] if ids[1:] else [f"{name}_between"] * len(ids)
    )
    return [*between, f"{name}_within"]


def level_names(ids: tuple[str, ...]) -> list[str]:
    return [name.removeprefix("_") for name in level_columns("", ids)]


def moves(
    surface: Surface,
    grid: Grid,
    move: Mapping[str, float],
    composition: str | None,
    ids: tuple[str, ...],
) -> list[Exposure]:
    """From each cluster's own composition, at every level that the model has."""
    parts = movable(surface, composition)
    step = parts.vector(move, "The exposure", 0.0)
    if abs(step.sum()) > 1e-9 * np.abs(step).sum() or not step.any():
        raise Error(f"The exposure adds up to {step.sum():g}. Take as much as you give.")
    found = []
    for level in parts.levels:
        start = parts.amounts(grid)
        depth = len(ids)
        if parts.terms and level == "between":
            depth -= 1
        if parts.recipe and level != "aggregate":
            depth = parts.recipe.levels.index(level)
            means = parts.recipe.read_means(surface.data)[min(depth, len(ids) - 1)]
            usual = dict(zip(parts.recipe.columns("aggregate"), means.T, strict=True))
            start = parts.amounts(replace(grid, columns=grid.columns | usual))
        columns, possible = parts.moved(grid, level, start, step[None, None])
        after: dict[str, Column] = {name: values[0] for name, values in columns.items()}
        found.append(
            Exposure({"level": level} if parts.levels[1:] else {}, {}, after, depth, possible[0])
        )
    return found


def changes(
    surface: Surface,
    grid: Grid,
    name: str,
    ids: tuple[str, ...],
    has_levels: bool,
    reference: str | None,
) -> list[Exposure]:
    """A column's. `has_levels` says whether the mediators' effects differ by level."""
    centred = level_columns(name, ids)
    names = level_names(ids)
    if depths := [k for k, own in enumerate(centred) if own in surface.variables]:
        depths = list(range(len(centred))) if name in surface.variables else depths
        return [
            Exposure(
                {"level": names[k]} if depths[1:] else {},
                {},
                {x: grid.columns[x] + 1 for x in (name, centred[k]) if x in surface.variables},
                k,
            )
            for k in depths
        ]
    if name not in covariates(surface):
        hint = nearest(name, covariates(surface))
        raise Error(f"The exposure must be a covariate or a move, and {name!r} is neither. {hint}")
    depths = _depths(surface.data, name, ids)
    depths = depths if has_levels else depths[-1:]
    return [
        Exposure(({"level": names[k]} if depths[1:] else {}) | labels, before, after, k)
        for k in depths
        for labels, before, after in _settings(surface, grid, name, reference)
    ]


def _depths(rows: pd.DataFrame, name: str, ids: tuple[str, ...]) -> list[int]:
    """The levels at which a column varies."""
    is_text = rows[name].dtype == "category"
    values = pd.get_dummies(rows[name], dtype=float) if is_text else rows[[name]]
    above = values.mean().to_numpy()
    found = []
    for depth in range(len(ids)):
        codes = series_codes(rows, ids[: depth + 1])
        means = values.groupby(codes).transform("mean").to_numpy()
        if np.abs(means - above).max() > 1e-9 * values.std().max():
            found.append(depth)
        if is_constant_within(values.to_numpy(), codes):
            return found
        above = means
    return [*found, len(ids)]


def _settings(
    surface: Surface, grid: Grid, name: str, reference: str | None
) -> Iterator[tuple[dict[str, str], dict[str, Column], dict[str, Column]]]:
    values = observed_values(surface, name)
    if name not in surface.factors and len(values) > 2:
        yield {}, {}, {name: grid.columns[name] + 1}
        return
    first = next((x for x in values if level_label(x, [reference or ""]) == reference), values[0])
    for value in (value for value in values if value != first):
        labels = {"contrast": f"{label(value)} - {label(first)}"} if len(values) > 2 else {}
        before, after = ({name: grid.fixing({name: x}).columns[name]} for x in (first, value))
        yield labels, before, after
