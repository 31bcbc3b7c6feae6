"""The times of a sample's events, by which its hazard is shaped."""

from collections.abc import Sequence

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.response import Outcome, Response
from multilevelcoda_pymc.errors import DataError

_HEAP = 0.08  # of the events, at one time


def event_times(response: Response, outcome: Outcome) -> tuple[Array, Array]:
    """With their weights."""
    is_event = outcome.censoring != 1
    times = outcome.last_seen[is_event]
    if not (times > 0).any():
        if response.cause:
            raise DataError(
                f"The cause {response.cause!r} has no events in the rows used. Merge it with "
                f"another value of {response.event}, or remove it from that column's categories."
            )
        raise DataError(f"{response.name} has no events after time zero. Check the event column.")
    return times, outcome.weights[is_event]


def event_quantiles(response: Response, outcome: Outcome, levels: Sequence[float]) -> Array:
    times, weights = event_times(response, outcome)
    # Nudged, so that rounding in the weights cannot decide between two neighbours.
    return np.quantile(times, np.add(levels, -1e-9), weights=weights, method="inverted_cdf")


def rounding(response: Response, outcome: Outcome) -> float:
    """The step of times that are too coarse to take as exact, such as whole years; or zero.

    They were rounded up, as a Kaplan–Meier curve reads them, unless some event is at zero.
    """
    times, weights = event_times(response, outcome)
    distinct, codes = np.unique(times.round(9), return_inverse=True)
    if outcome.censoring.max() > 1 or len(distinct) < 2:
        return 0.0
    step = float(np.diff(distinct).min())
    is_regular = np.allclose((distinct / step).round(), distinct / step, rtol=0, atol=1e-3)
    is_coarse = np.bincount(codes, weights).max() >= _HEAP * weights.sum() and len(
        times
    ) >= 3 * len(distinct)
    return step * (1 if distinct[0] else -1) if is_regular and is_coarse else 0.0
