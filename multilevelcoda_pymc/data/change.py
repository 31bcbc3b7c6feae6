"""`change`: waves of a study as a baseline and the changes from it."""

import numpy as np
import pandas as pd
from msgspec.structs import replace

from multilevelcoda_pymc.arrays import Array, first_rows
from multilevelcoda_pymc.data.complr import with_coordinates
from multilevelcoda_pymc.data.composition import Composition
from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.data.describe import complete_rows
from multilevelcoda_pymc.data.frames import (
    clusters,
    column,
    combinations,
    label,
    labelled,
    refuse_rows,
)
from multilevelcoda_pymc.data.occasions import occasions
from multilevelcoda_pymc.errors import DataError, DataWarning, Error, listing, nearest, warn

BASE = "base"
CHANGE = "change"


def change(comp: Composition, time: str | None = None, baseline: object = None) -> Composition:
    """A row per person and later wave, with the compositions `base` and `change`.

    `change_ilr` is the later wave's coordinates less `base_ilr`. Every other column `x` keeps its
    later value and gains `x_base`, and numbers gain `x_change`. Several rows of one wave are
    averaged; where their text differs, it is missing.

    Parameters
    ----------
    comp
        The result of `complr`, with an `idvar`.
    time
        The column of waves; by default the one given to `complr`.
    baseline
        The baseline wave. By default it is the study's first or, for dates, each person's.

    Returns
    -------
    Composition

    Examples
    --------
    >>> import pandas as pd
    >>> import multilevelcoda_pymc as mc
    >>> waves = pd.DataFrame({"id": 1, "wave": [0, 1], "sit": [8, 6], "move": [2, 4], "y": [5, 3]})
    >>> mc.change(mc.complr(waves, ["sit", "move"], "id"), "wave").data[["y_base", "y_change"]]
       y_base  y_change
    1       5        -2
    """
    if not isinstance(comp, Composition) or not comp.coordinates[0].idvars:
        raise Error("change needs the result of mc.complr, with the people's idvar.")
    time = time or comp.coordinates[0].time
    if not time:
        raise Error("change needs the column of waves. Pass time=, here or to complr.")
    ids = comp.coordinates[0].idvars
    rows = comp.data
    for recipe in comp.coordinates:
        rows = complete_rows(rows, recipe)
    waves, coordinates = _waves(rows, comp.coordinates, time)
    person = clusters(waves, ids).codes
    is_base, is_later = _timing(waves, person, time, baseline)
    source = np.full(person.max() + 1, -1)
    source[person[is_base]] = np.flatnonzero(is_base)
    later = np.flatnonzero(is_later & (source[person] >= 0))
    if not len(later):
        raise DataError(
            f"Nobody has both a baseline and a later wave in {time!r}. Check baseline=."
        )
    everyone = len(clusters(comp.data, ids).categories)
    if lost := everyone - len(np.unique(person[later])):
        message = f"Left out {lost:,} of {everyone:,} people who lack a baseline or a later wave."
        warn(message, DataWarning)
    first = source[person[later]]
    parts = [part for recipe in comp.coordinates for part in recipe.parts]
    frame = _paired(waves.iloc[later], waves.iloc[first], ids, parts)
    recipes = []
    for recipe, values in zip(comp.coordinates, coordinates, strict=True):
        base = _renamed(recipe, BASE, "")
        frame = _with_composition(frame, base, values[first])
        difference = _renamed(recipe, CHANGE, base.name)
        frame = _with_composition(frame, difference, values[later] - values[first])
        recipes += [difference, base]
    return Composition(frame, tuple(recipes))


def _waves(
    rows: pd.DataFrame, recipes: tuple[Coordinates, ...], time: str
) -> tuple[pd.DataFrame, list[Array]]:
    """A row per person and wave, without coordinate columns; and its coordinates."""
    when = column(rows, time)
    refuse_rows(rows, when.isna().to_numpy(), f"{time!r} is missing", "Remove those rows.")
    cells = combinations([clusters(rows, recipes[0].idvars).codes, when], len(rows))
    first = first_rows(cells)
    derived = [name for r in recipes for names in r.keywords().values() for name in names]
    others = rows.drop(columns=derived)
    waves = others.iloc[first].copy()
    for name, values in others.items() if len(first) < len(rows) else ():
        grouped = values.groupby(cells)
        is_mixed = (grouped.nunique() > 1).to_numpy()
        if is_mixed.any() and values.dtype.kind in "biuf":
            waves[name] = grouped.mean().array
        else:
            waves[name] = (
                grouped.first().mask(is_mixed) if is_mixed.any() else grouped.first()
            ).array
    coordinates = []
    for recipe in recipes:
        by_wave = replace(recipe, idvars=("wave",))
        parts = recipe.inverse(recipe.read(rows, "aggregate"))
        (means,) = by_wave.cluster_means(pd.DataFrame({"wave": cells}), parts)
        coordinates.append(means[first])
        waves[list(recipe.parts)] = recipe.inverse(means[first])
    return waves, coordinates


def _timing(waves: pd.DataFrame, person: Array, time: str, baseline: object) -> tuple[Array, Array]:
    """Which rows are baselines, and which come after them."""
    values = waves[time]
    labels = labelled(values, sort=True)
    is_ordered = values.dtype == "category" and values.cat.ordered
    try:
        order = labels.codes if is_ordered else occasions(waves, time)
    except DataError:
        if baseline is None:
            raise DataError(
                f"The waves in {time!r} ({listing(labels.categories)}) have no order. Name the "
                "first with baseline=."
            ) from None
        order = np.asarray(labels != label(baseline), dtype=int)
    if baseline is not None:
        if label(baseline) not in labels.categories:
            hint = nearest(label(baseline), labels.categories)
            raise DataError(f"{time!r} has no wave {baseline!r}. {hint}")
        start = order[labels == label(baseline)][0]
    elif is_ordered or (values.dtype.kind in "iuf" and (order == values).all()):
        start = order.min()
    else:
        start = pd.Series(order).groupby(person).transform("min").to_numpy()
    return order == start, order > start


def _paired(
    later: pd.DataFrame, first: pd.DataFrame, ids: tuple[str, ...], parts: list[str]
) -> pd.DataFrame:
    added = {}
    for name in (name for name in later if name not in (*ids, *parts)):
        added[f"{name}_{BASE}"] = first[name].array
        if later[name].dtype.kind in "if":
            added[f"{name}_{CHANGE}"] = later[name].array - first[name].array
        elif later[name].dtype.kind == "u":  # These would wrap around.
            added[f"{name}_{CHANGE}"] = (
                later[name].astype(float).array - first[name].astype(float).array
            )
    new = [*added, *(f"{part}_{suffix}" for part in parts for suffix in (BASE, CHANGE))]
    if taken := [name for name in new if name in later]:
        raise DataError(f"The data already have {listing(taken)}. Rename or drop them first.")
    return pd.concat([later, pd.DataFrame(added, later.index)], axis=1)


def _renamed(recipe: Coordinates, suffix: str, base: str) -> Coordinates:
    center = "latent" if base and recipe.center == "latent" else "geometric"
    return replace(recipe.shifted(suffix), base=base, center=center, time="")


def _with_composition(frame: pd.DataFrame, recipe: Coordinates, values: Array) -> pd.DataFrame:
    parts = recipe.inverse(values)
    frame = frame.assign(**dict(zip(recipe.parts, parts.T, strict=True)))
    return with_coordinates(frame, recipe, recipe.split(values, recipe.cluster_means(frame, parts)))
