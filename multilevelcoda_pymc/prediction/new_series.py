"""New rows of a model with a timeline: their times, and their lags from new or fitted rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from multilevelcoda_pymc.columns.timeline import Timeline, lagged_compositions
from multilevelcoda_pymc.data.composition import Composition
from multilevelcoda_pymc.data.frames import (
    as_pandas,
    column,
    labelled,
    numbers,
    refuse_rows,
    stacked_frames,
)
from multilevelcoda_pymc.data.occasions import occasions, series_codes
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.formula.syntax import lag_name
from multilevelcoda_pymc.model.binding import Data
from multilevelcoda_pymc.model.causes import all_ids, lag_sources
from multilevelcoda_pymc.prediction.newdata import model_rows, new_coordinates
from multilevelcoda_pymc.prediction.surface import Surface
from multilevelcoda_pymc.terms.first_rows import FirstRows


def typed_rows(m: Fit, surface: Surface, newdata: Data, also: set[str]) -> pd.DataFrame:
    """As `model_rows`. With no time, a row is a day after one at the cluster's mean."""
    design = m.model.design
    timeline = design.timeline
    raw = as_pandas(newdata.data if isinstance(newdata, Composition) else newdata)
    equations = [m.equation, *map(design.equation, lag_sources(design, m.equation))]
    variables = set().union(*(equation.variables for equation in equations))
    firsts = [(own, first) for own in equations if (first := own.term(FirstRows))]
    lagged = _lag_columns(m, timeline) if timeline else set()
    plain = variables - lagged - {first.column for _, first in firsts}
    frame = model_rows(replace(surface, variables=plain), raw, also)
    ids = [name for name in all_ids(design) if name in raw and name not in frame]
    frame = frame.assign(**{name: labelled(column(raw, name)) for name in ids})
    if timeline is None:
        return frame
    has_times = timeline.time in raw
    if has_times:
        frame[timeline.column] = occasions(raw, timeline.time, timeline.counts_days)
    if not variables & lagged:
        return frame
    frame = _with_lags(m, timeline, raw, frame)
    gates = timeline.gates(design.compositions)
    for equation, first in firsts:
        marks = frame[[gates[name] for name in equation.variables & gates.keys()]]
        frame[first.column] = (1 - marks.to_numpy().min(1)) * has_times
    for name in sorted(variables & lagged):
        remedy = f"Add the day before, with the id and {timeline.time!r}, or remove those rows."
        refuse_rows(frame, frame[name].isna().to_numpy(), f"{name} is unknown", remedy)
    return frame


def _lag_columns(m: Fit, timeline: Timeline) -> set[str]:
    names = (*timeline.covariates, *(own.column for own in timeline.outcomes))
    recipes = (recipe for recipe, _ in lagged_compositions(m.design.compositions))
    return {
        *map(lag_name, names),
        *(x for r in recipes for own in r.keywords().values() for x in own),
    }


def _with_lags(m: Fit, timeline: Timeline, raw: pd.DataFrame, frame: pd.DataFrame) -> pd.DataFrame:
    fitted = m.model.rows
    recipes = m.design.compositions
    frame = frame.copy()
    for name in {*timeline.covariates, *(own.column for own in timeline.outcomes)} & set(raw):
        is_text = fitted[name].dtype == "category"
        frame[name] = labelled(column(raw, name)) if is_text else numbers(raw, name)
    sources = [source for _, source in lagged_compositions(recipes)]
    for source in (own for own in sources if set(own.parts) <= set(raw)):
        is_whole = raw[list(source.parts)].notna().all(axis=1).to_numpy()
        found = new_coordinates(source, source, raw[is_whole], fitted) if is_whole.any() else {}
        for name, values in found.items():
            filled = np.full(len(frame), np.nan)
            filled[is_whole] = values
            frame[name] = frame.get(name, filled)
    whole = stacked_frames(fitted, frame, timeline.ids)
    codes = series_codes(whole, timeline.ids)
    between = [name for own in sources for level in own.levels[:-1] for name in own.columns(level)]
    whole[between] = (
        whole[between].fillna(whole[between].groupby(codes).transform("first")).fillna(0)
    )
    whole[timeline.column] = whole[timeline.column].fillna(whole[timeline.column].min() - 1)
    found_rows = timeline.with_lags(whole, recipes)[len(fitted) :].set_axis(frame.index)
    return found_rows.drop(
        columns=[x for x in (*all_ids(m.model.design), timeline.column) if x not in frame]
    )
