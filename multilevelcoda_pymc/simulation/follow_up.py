"""Simulated times to an event: entries, start-stop rows, causes and the end of follow-up."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.response import Response
from multilevelcoda_pymc.data.frames import label
from multilevelcoda_pymc.errors import Error
from multilevelcoda_pymc.families.family import Family
from multilevelcoda_pymc.fitting.fitted import Fit
from multilevelcoda_pymc.prediction.hazards import hazard_steps
from multilevelcoda_pymc.prediction.surface import surface_of

# The constant hazard of a `cox` model, times the follow-up, over exp(η).
_HAZARD_LEVEL = 1.6


def time_placeholders(
    response: Response,
    family: Family,
    causes: Sequence[object],
    follow_up: float,
    frame: pd.DataFrame,
    rng: np.random.Generator,
) -> dict[str, object]:
    """Times and events that let the formula be bound, and give it knots over all the follow-up."""
    rows = len(frame)
    times = rng.permutation(np.linspace(0, follow_up, rows + 1)[1:])
    if family.has_baseline:
        times = follow_up / 4 * (1 + rng.permutation(rows) % 3)
    columns: dict[str, object] = {}
    entry = np.zeros(rows)
    if has_own_intervals(response, frame):
        assert response.entry is not None
        width = follow_up / frame.groupby("ID")["Time"].transform("max").to_numpy()
        columns[response.entry.text] = entry = (frame["Time"].to_numpy() - 1) * width
        times = width
    else:
        entry = frame[response.entry.text].to_numpy(float) if response.entry else entry
        if family.has_baseline or response.entry:
            times[entry.argmax()] = follow_up
    columns[response.values[0].text] = entry + times
    if response.censor and response.event:
        marks = np.array([label(cause) for cause in causes], object)[
            rng.permutation(rows) % len(causes)
        ]
        columns[response.event.text] = pd.Categorical(marks, [response.censor, *map(label, causes)])
    elif marker := response.event or response.status:
        columns[marker.text] = 1 if response.event else "none"
    return columns


def has_own_intervals(response: Response, frame: pd.DataFrame) -> bool:
    """Whether the entries are no covariate, so that each person's rows divide their follow-up."""
    return response.entry is not None and response.entry.text not in frame


def named_causes(
    response: Response, categories: Sequence[object] | None, truth: Collection[str]
) -> list[str]:
    names = categories or [key.partition("~")[0] for key in truth if "~" in key]
    causes = [name for name in dict.fromkeys(map(label, names)) if name != response.censor]
    if response.censor and not causes:
        raise Error("Name the causes, in categories= or in truth: {'death~Intercept': -1}.")
    return causes


def set_hazard_level(true: Fit, posterior: xr.Dataset, follow_up: float) -> None:
    """With entries, the knots span more than the follow-up. The intercept means the same."""
    for own in (own for own in true.outcomes if own.equation.response.entry):
        surface = surface_of(own)
        if surface.family.has_baseline and own.equation.main.linear.has_intercept:
            ends = np.array(surface.response.knots)[[0, -1], None]
            etas = [np.zeros((len(p.coefficients), 1, 1)) for p in surface.predictors]
            rate = hazard_steps(surface, ends)(etas).item() / np.ptp(ends)
            intercept = own.equation.main.linear.coefficient_labels[0]
            posterior["beta"].loc[..., intercept] += np.log(_HAZARD_LEVEL / follow_up / rate)


def observed(
    true: Fit, times: Array, frame: pd.DataFrame, follow_up: float
) -> tuple[dict[str, object], Array]:
    """The left side's columns from each cause's (causes, rows) times, and which rows take place."""
    response = true.equation.response
    rows = true.data
    name = response.values[0].text
    entry = rows[response.entry.text].to_numpy() if response.entry else 0
    is_split = has_own_intervals(response, frame)
    end = rows[name].to_numpy() if is_split else entry + follow_up
    seen = times.min(0) <= end
    columns: dict[str, object] = {response.entry.text: entry} if response.entry else {}
    columns[name] = np.minimum(times.min(0), end)
    if response.censor and response.event:
        causes = np.array([own.equation.response.cause for own in (true, *true.rivals)], object)
        marks = np.where(seen, causes[times.argmin(0)], response.censor)
        columns[response.event.text] = (
            marks.astype(int) if "".join(set(marks)).isdecimal() else marks
        )
    elif marker := response.event or response.status:
        columns[marker.text] = (
            seen.astype(int) if response.event else np.where(seen, "none", "right")
        )
    earlier = pd.Series(seen).groupby(rows["ID"].to_numpy()).cumsum().to_numpy() - seen
    return columns, (earlier == 0) | (not is_split)
