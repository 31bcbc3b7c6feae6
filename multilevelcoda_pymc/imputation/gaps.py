"""Parts with zeros and gaps: their limits, simple replacement, and keeping rows possible."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.errors import (
    DataError,
    Error,
    nearest,
)
from multilevelcoda_pymc.simplex.operations import checked_finite, close

_FRACTION = 0.65  # of the detection limit, for multiplicative replacement
_CLOSED = 2e-5  # Rows whose sums agree this closely are rescaled to that sum afterwards.

_OVERFULL = 1.25  # times the usual sum, beyond which a filled row is scaled back
_FEWEST_OBSERVED = 0.05

type Limits = float | Sequence[float] | Mapping[str, float] | Array | None


@dataclass(frozen=True)
class Gaps:
    values: Array
    limits: Array
    total: float | None

    @property
    def unobserved(self) -> Array:
        return ~(self.values > 0)

    @property
    def sums(self) -> Array:
        return np.nansum(self.values, axis=1, keepdims=True)

    @property
    def is_closed(self) -> bool:
        return bool(np.ptp(self.sums) <= _CLOSED * self.sums.mean())

    def logs(self) -> Array:
        return np.log(np.where(self.unobserved, np.nan, self.values))

    def multiplicative(self) -> Array:
        typical = np.exp(np.nanmean(self.logs(), axis=0))
        wanted = np.where(self.values == 0, _FRACTION * self.limits, typical) * self.unobserved
        room = 1 - wanted.sum(1, keepdims=True) / self.sums
        # The formula explodes as the filled parts approach the row's sum. There they keep their
        # usual ratio to the observed parts instead.
        broken = room <= (
            0.05 if self.is_closed else wanted.max(1, keepdims=True) / self.sums.max()
        )
        in_ratio = wanted * self.sums / (typical * ~self.unobserved).sum(1, keepdims=True)
        filled = np.where(broken, in_ratio, wanted / np.where(broken, 1, room))
        too_large = (self.values == 0) & (broken | ((filled >= self.limits) & (not self.is_closed)))
        return np.where(too_large, wanted, filled)

    def finished(self, filled: Array) -> Array:
        """The observed values with these fills, rescaled where the sum would be impossible."""
        whole = np.where(self.unobserved, filled, self.values)
        missing = np.isnan(self.values)
        if self.total is not None:
            room = self.total - (whole * ~missing).sum(1, keepdims=True)
            wanted = np.maximum((whole * missing).sum(1, keepdims=True), 1e-300)
            whole = np.where(missing & (room > _CLOSED * self.total), whole / wanted * room, whole)
            closed = self._closed(whole, self.total)
            return np.where(self.unobserved.any(1, keepdims=True), closed, whole)
        if self.is_closed:
            return self._closed(whole, float(self.sums[0, 0]))
        has_gaps = missing.any(1, keepdims=True)
        known = self.sums if has_gaps.all() else self.sums[~has_gaps]
        sums = whole.sum(1, keepdims=True)
        usual = np.median(known)
        # Ratios to a few observed parts can predict a day that is far too long.
        overfull = has_gaps & (sums > max(_OVERFULL * usual, np.quantile(known, 0.99)))
        return np.where(overfull, whole * np.maximum(self.sums, usual) / sums, whole)

    def _closed(self, whole: Array, total: float) -> Array:
        """Closure, except that it never takes a filled zero above its limit."""
        closed = close(whole, total)
        stretched = (self.values == 0) & ((closed > whole) | (closed >= self.limits))
        kept = np.minimum(whole, self.limits * (1 - 1e-9)) * stretched
        rest = whole * ~stretched
        others = rest * (total - kept.sum(1, keepdims=True)) / rest.sum(1, keepdims=True)
        return kept + others


def detection_limits(given: Limits, names: Sequence[str], values: Array) -> Array:
    for name, amounts in zip(names, values.T, strict=True):
        seen = (amounts > 0).sum()
        recorded = (amounts >= 0).sum()
        if seen < min(3, len(amounts)) or seen < _FEWEST_OBSERVED * recorded:
            raise DataError(
                f"Part {name!r} is above zero in only {seen:,} of {len(amounts):,} rows, too few "
                "to impute from. Add it to a neighbouring part, or leave it out."
            )
    smallest = np.where(values > 0, values, np.inf).min(0)
    if isinstance(given, Mapping | pd.Series):
        for name in dict(given):
            if name not in names:
                raise Error(
                    f"detection_limit names {name!r}, which is not a part. {nearest(name, names)}"
                )
        given = [given.get(name, default) for name, default in zip(names, smallest, strict=True)]
    limits = smallest if given is None else checked_finite(given, "detection limits")
    if limits.shape not in ((), (len(names),)):
        raise Error(f"Give one detection_limit, or one for each of the {len(names)} parts.")
    for name, limit, amounts in zip(
        names, np.broadcast_to(limits, len(names)), values.T, strict=True
    ):
        if (amounts == 0).any() and not 0 < limit <= np.nanmax(amounts):
            raise Error(
                f"Part {name!r} has zeros, so its detection_limit must be above zero and within "
                f"its range (up to {np.nanmax(amounts):g}), not {limit:g}. Check the units."
            )
    return np.broadcast_to(limits, len(names))
