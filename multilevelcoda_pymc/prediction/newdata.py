"""New rows, given as raw parts and covariates, as a fitted model's columns."""

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array, first_rows
from multilevelcoda_pymc.columns.expressions import Column, level_codes
from multilevelcoda_pymc.columns.response import Response
from multilevelcoda_pymc.data.composition import Composition
from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.data.frames import (
    as_pandas,
    clusters,
    column,
    labelled,
    level_label,
    numbers,
    refuse_rows,
)
from multilevelcoda_pymc.data.parts import positive_parts
from multilevelcoda_pymc.errors import DataError
from multilevelcoda_pymc.formula.syntax import Node
from multilevelcoda_pymc.model.binding import Data
from multilevelcoda_pymc.prediction.grids import used_compositions
from multilevelcoda_pymc.prediction.surface import Surface


def model_rows(surface: Surface, newdata: Data, also: set[str]) -> pd.DataFrame:
    """The typed columns that the predictors read, those in `also`, and any ids that are there."""
    frame = as_pandas(newdata.data if isinstance(newdata, Composition) else newdata)
    columns: dict[str, Column] = {}
    groupings = [group.ids for p in surface.predictors for group in p.groups]
    for ids in (*groupings, surface.idvars):
        # An id in the index, or a child without its school, must not pass for no id at all.
        last = max(
            (k for k, name in enumerate(ids) if name in {*frame, *frame.index.names}), default=-1
        )
        for name in ids[: last + 1]:
            column(frame, name)
    for recipe in surface.compositions:
        if recipe.total_column in surface.variables:
            recipe.add_raw_totals(frame)
    for recipe in used_compositions(surface):
        # An earlier day is split around the same cluster means as the present one.
        sources = (r for r in surface.compositions if recipe.is_shift_of(r))
        source = next((r for r in sources if set(r.parts) <= set(frame)), recipe)
        columns |= new_coordinates(recipe, source, frame, surface.data)
    for terms in surface.shares:
        for level in terms.levels:
            columns |= level.means(frame, surface.data)
    for name in sorted((surface.variables | also) - set(columns)):
        is_text = surface.data[name].dtype == "category"
        columns[name] = (
            _known_levels(frame, name, surface.data[name]) if is_text else numbers(frame, name)
        )
        refuse_rows(
            frame,
            pd.isna(columns[name]),
            f"Column {name!r} is missing",
            "Fill it in, or remove those rows.",
        )
    wanted = {name for ids in groupings for name in ids}
    columns |= {
        name: labelled(column(frame, name)) for name in wanted - set(columns) if name in frame
    }
    return pd.DataFrame(columns, index=frame.index)


def row_totals(response: Response, rows: Data) -> Array:
    """How many were counted in each row: the sum of its parts, or else its `raw_total`."""
    recipe = response.composition
    assert recipe is not None
    frame = as_pandas(rows.data if isinstance(rows, Composition) else rows)
    name = recipe.total_column
    if set(recipe.parts) <= set(frame):
        totals = recipe.raw_totals(frame)
    elif name in frame:
        totals = numbers(frame, name)
    else:
        raise DataError(f"New counts need each row's total. Add it as the column {name!r}.")
    problem = "The total is not a whole number"
    refuse_rows(frame, ~((totals >= 0) & (totals % 1 == 0)), problem, "Give the number counted.")
    return totals


def _known_levels(frame: pd.DataFrame, name: str, fitted: pd.Series) -> pd.Categorical:
    levels = tuple(labelled(fitted, sort=True).categories)
    given = labelled(column(frame, name))
    values = labelled(given.map(lambda text: level_label(text, levels), na_action="ignore"))
    if not values.isna().any():
        level_codes(Node("name", name), {name: values}, levels)
    return values


def new_coordinates(
    recipe: Coordinates, source: Coordinates, frame: pd.DataFrame, fitted: pd.DataFrame
) -> dict[str, Array]:
    parts = positive_parts(frame, recipe.parts)
    aggregate = recipe.forward(parts)
    if source is not recipe:
        parts = positive_parts(frame, source.parts)
    present = next(
        (k for k, name in enumerate(recipe.idvars) if name not in frame), len(recipe.idvars)
    )
    means = recipe.cluster_means(frame, parts, present)
    known_mean = np.zeros(())
    for depth, mean in enumerate(means):
        ids = recipe.idvars[: depth + 1]
        old = clusters(fitted, ids)
        new = clusters(frame, ids)
        known_mean = known_mean + recipe.read(fitted, recipe.levels[depth])
        positions = old.categories.get_indexer(new.categories)[new.codes]
        mean[positions >= 0] = known_mean[first_rows(old.codes)[positions[positions >= 0]]]
    return recipe.split(
        aggregate, [*means, *[recipe.forward(parts)] * (len(recipe.idvars) - present)]
    )
