"""Times that are too coarse to take as exact, such as whole years."""

import msgspec
import numpy as np

from multilevelcoda_pymc.arrays import Array

EXACT = "no"
_LEADS = {"up": 1.0, "nearest": 0.5, "down": 0.0}  # the share of a step that lies before its time
WAYS = (*_LEADS, EXACT)
_HEAP = 0.08  # of the events, at one time or after one length of follow-up
_REGULAR = 0.9  # of the events, which must lie on the steps
_SLACK = 0.03  # of a step, which covers calendar months and leap years
# Events at zero over those at the first step. Under a steady hazard it is 0, 1/2 or 1.
_UP_BELOW = 0.2
_DOWN_ABOVE = 0.8


class Rounding(msgspec.Struct, frozen=True):
    """An event lies somewhere within its step, unless its time is off the steps."""

    step: float
    way: str

    def __str__(self) -> str:
        way = "to the nearest" if self.way == "nearest" else f"{self.way} to"
        return f"rounded {way} {self.step:.4g}"

    def is_on_step(self, times: Array) -> Array:
        steps = times / self.step
        return np.abs(steps - steps.round()) <= _SLACK

    def interval(self, times: Array, entry: Array | None) -> tuple[Array, Array]:
        """When events happened. Rounded up, one at zero belongs to the first step."""
        before = _LEADS[self.way] * self.step
        earliest = 1e-12 * self.step if entry is None else entry
        upper = np.maximum(times + self.step - before, before)
        return np.maximum(times - before, earliest), upper

    def delay(self, times: Array) -> Array:
        """How much later than their times censored rows were last seen, on average.

        Rounded up, they are read as a visit with no event, as a Kaplan–Meier curve reads them.
        """
        is_early = (self.way == "down") & (times < times.max(initial=0)) & self.is_on_step(times)
        return is_early * self.step / 2


def found_rounding(times: Array, lengths: Array, weights: Array, way: str) -> Rounding | None:
    """From the events' times and lengths of follow-up. `way` is the user's word, if any."""
    distinct, codes = np.unique(times.round(9), return_inverse=True)
    shares = np.bincount(codes, weights) / weights.sum()
    by_length = np.bincount(np.unique(lengths.round(9), return_inverse=True)[1], weights)
    is_coarse = max(shares.max(), by_length.max() / weights.sum()) >= _HEAP
    if (
        way == EXACT
        or len(distinct) < 2
        or not (way or (is_coarse and len(times) >= 3 * len(distinct)))
    ):
        return None
    common = distinct[shares >= min(np.sort(shares)[-2], shares.max() / 10)]
    step = float(np.diff(common).min())
    step = float(common[-1] / max(1, round(common[-1] / step)))
    if shares @ Rounding(step, "up").is_on_step(distinct) < _REGULAR:
        return None
    at_zero, at_first = (shares[np.abs(distinct / step - k) <= _SLACK].sum() for k in (0, 1))
    guess = "up" if at_zero <= _UP_BELOW * at_first else "nearest"
    return Rounding(step, way or ("down" if at_zero > _DOWN_ABOVE * at_first else guess))
