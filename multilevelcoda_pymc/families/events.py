"""The times of a sample's events, by which its hazard is shaped."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from msgspec.structs import replace

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.response import Outcome, Response, read_outcome
from multilevelcoda_pymc.columns.rounding import EXACT, found_rounding
from multilevelcoda_pymc.errors import DataError


def event_times(response: Response, outcome: Outcome) -> tuple[Array, Array]:
    """With their weights. Rounded ones are at the middle of their steps."""
    is_event = outcome.censoring != 1
    times = outcome.last_seen[is_event]
    if not (times > 0).any():
        if response.cause:
            raise DataError(
                f"The cause {response.cause!r} has no events in the rows used. Merge it with "
                f"another value of {response.event}, or remove it from that column's categories."
            )
        raise DataError(f"{response.name} has no events after time zero. Check the event column.")
    if rounding := outcome.rounding:
        entry = None if outcome.entry is None else outcome.entry[is_event]
        middles = np.mean(rounding.interval(times, entry), axis=0)
        times = np.where(rounding.is_on_step(times), middles, times)
    return times, outcome.weights[is_event]


def event_quantiles(response: Response, outcome: Outcome, levels: Sequence[float]) -> Array:
    times, weights = event_times(response, outcome)
    # Nudged, so that rounding in the weights cannot decide between two neighbours.
    return np.quantile(times, np.add(levels, -1e-9), weights=weights, method="inverted_cdf")


def with_rounding(response: Response, rows: pd.DataFrame) -> Response:
    """With how its times are read: alike for all causes, and only if censored on the right."""
    outcome = read_outcome(replace(response, cause=response.censor), rows)
    is_event = outcome.censoring == bool(response.censor)
    if outcome.censoring.max() > 1 or not is_event.any():
        return response
    times = outcome.y[0]
    lengths = times if outcome.entry is None else times - outcome.entry
    found = found_rounding(
        times[is_event], lengths[is_event], outcome.weights[is_event], response.rounded
    )
    if found is None and response.rounded not in ("", EXACT):
        raise DataError(f"{response.values[0]} does not come in regular steps. Drop rounded=.")
    return replace(response, rounding=found)
