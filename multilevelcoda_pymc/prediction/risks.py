"""`time=`: the risk of an event within so long of entry, and the hazard then."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.expressions import Columns
from multilevelcoda_pymc.columns.follow_up import people
from multilevelcoda_pymc.columns.response import Outcome, read_outcome
from multilevelcoda_pymc.columns.typed import columns_of
from multilevelcoda_pymc.data.frames import refuse_rows
from multilevelcoda_pymc.errors import Error
from multilevelcoda_pymc.prediction.grids import At, scenarios
from multilevelcoda_pymc.prediction.hazards import entries, incidence, log_hazards
from multilevelcoda_pymc.prediction.measures import Measure, over_follow_up
from multilevelcoda_pymc.prediction.surface import Surface
from multilevelcoda_pymc.simplex.operations import checked_finite

MAX_TIMES = 1000
SINCE_ENTRY = "Time since entry"
_STEPS = 12  # at least, over which competing hazards are followed
# The oldest may pass the last time that anyone was seen. The hazard is held there for this long,
_OVERRUN = 0.1  # as a share of the time scale's range.
FEW_BEYOND = 0.02  # of the rows, which may go further still


def checked_times(surface: Surface, time: ArrayLike | None) -> tuple[float, ...]:
    if time is None:
        return ()
    response = surface.response
    if not (response.is_censored or surface.family.hazard):
        raise Error(f"time= is for times to an event: censored({response.name}, event=…) ~ ….")
    if not 0 < (len(time) if isinstance(time, range) else np.size(time)) <= MAX_TIMES:
        raise Error(f"Give between 1 and {MAX_TIMES:,} times, such as time=[5, 10].")
    times = pd.unique(checked_finite(time, "times").ravel())
    longest = people(response, read_outcome(response, surface.data), surface.data)[1].max()
    if times.min() < 0 or times.max() > longest * (1 + 1e-9):
        bad = times.min() if times.min() < 0 else times.max()
        raise Error(
            f"time={bad:g} is beyond the follow-up, which lasted from 0 to {longest:.4g}. Count it "
            f"from each person's entry, in the units of {response.values[0]}."
        )
    return tuple(times.tolist())


def check_reach(surface: Surface, rows: pd.DataFrame, times: tuple[float, ...]) -> None:
    """Refuse rows that would be followed through times at which nobody was seen."""
    response = surface.response
    if response.entry is None:
        return
    outcome = read_outcome(response, surface.data)
    assert outcome.entry is not None
    start, end = reach(outcome)
    entry = entries(response, columns_of(rows))
    is_beyond = (entry < start) | (entry + max(times, default=0) > end)
    refuse_rows(
        rows,
        is_beyond & (is_beyond.mean() > FEW_BEYOND),
        f"{response.entry} + {max(times, default=0):g} is beyond the follow-up, which spans "
        f"{outcome.entry.min():.4g} to {outcome.last_seen.max():.4g},",
        f"Ask for a shorter time, or for other values of {response.entry}.",
    )


def reach(outcome: Outcome) -> tuple[float, float]:
    """The times between which the hazard is taken to be known."""
    start = 0 if outcome.entry is None else outcome.entry.min()
    end = outcome.last_seen.max()
    return start - _OVERRUN * (end - start), end + _OVERRUN * (end - start)


def of_people(surface: Surface) -> Surface:
    """With each person's first row, which stands for nobody else."""
    first = people(surface.response, read_outcome(surface.response, surface.data), surface.data)[0]
    return replace(surface, data=surface.data.iloc[np.sort(first)], rows_are_people=True)


def standardised_over(surface: Surface, times: tuple[float, ...], at: At) -> Surface:
    """The people, if there are times; who must then stay within the follow-up under `at`."""
    if not times:
        return surface
    everyone = of_people(surface)
    entry = surface.response.entry
    names = {name.text for name in entry.names()} if entry else set()
    settings = scenarios(surface, {name: x for name, x in (at or {}).items() if name in names})
    for setting in settings:
        check_reach(surface, everyone.data.assign(**setting), times)
    return everyone


def risk(surface: Surface, times: tuple[float, ...]) -> Measure:
    """With competing causes, the cumulative incidence."""
    between = max(times) * np.linspace(0, 1, _STEPS + 1) ** 1.5 if surface.rivals else [0.0]
    ladder = np.append(0, np.union1d(times, between[1:]))
    wanted = np.searchsorted(ladder[1:], times)
    is_whole = np.array_equal(wanted, np.arange(len(ladder) - 1))

    def for_rows(columns: Columns) -> Callable[[list[Array]], Array]:
        chances = incidence(surface, entries(surface.response, columns) + ladder[:, None])
        return chances if is_whole else lambda etas: chances(etas)[wanted]

    return over_follow_up(surface, for_rows, len(ladder) - 1, times)


def log_hazard_at(surface: Surface, times: tuple[float, ...]) -> Measure:
    """Up to a constant."""

    def for_rows(columns: Columns) -> Callable[[list[Array]], Array]:
        return log_hazards(surface, entries(surface.response, columns) + np.array(times)[:, None])

    return replace(over_follow_up(surface, for_rows, 1, times), rivals=())


def risk_name(surface: Surface) -> str:
    """Such as 'risk of died'."""
    response = surface.response
    if surface.rivals:
        return f"cumulative incidence of {response.cause}"
    is_named = response.event and response.event.kind == "name"
    return f"risk of {response.cause or (response.event if is_named else 'the event')}"
