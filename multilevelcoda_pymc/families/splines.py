"""The M-splines of a baseline hazard. Each integrates to one between the outer knots."""

from functools import lru_cache
from math import factorial

import numpy as np
from scipy.interpolate import BSpline

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.response import Outcome, Response
from multilevelcoda_pymc.families.events import event_quantiles, event_times
from multilevelcoda_pymc.graphs import Numbers, namespace

_DEGREE = 3
_MANY_EVENTS = 300
_LONGEST = 0.4  # of the follow-up, beyond which an interval between knots is halved
_GRID = 1000  # times, between which an integral is inverted


def chosen_knots(response: Response, outcome: Outcome) -> tuple[float, ...]:
    """At quantiles of the events, and within any long stretch that has few of them."""
    is_large = outcome.weights[outcome.censoring != 1].sum() >= _MANY_EVENTS
    levels = [0.08, 0.28, 0.5, 0.72, 0.92] if is_large else [0.25, 0.5, 0.75]
    start = 0.0 if outcome.entry is None else outcome.entry.min()
    end = max(outcome.last_seen.max(), event_times(response, outcome)[0].max())
    breaks = np.unique([start, *event_quantiles(response, outcome, levels), end])
    widths = np.diff(breaks)
    middles = (breaks[:-1] + widths / 2)[widths > _LONGEST * widths.sum()]
    return tuple(np.pad(np.union1d(breaks, middles), _DEGREE, mode="edge").tolist())


class Splines:
    """Beyond the knots the rate is constant: the average one or, with entry times, the nearest."""

    def __init__(self, knots: tuple[float, ...], has_entry: bool) -> None:
        points = np.array(knots)
        self.start = knots[0]
        self.end = knots[-1]
        self.widths = (points[_DEGREE + 1 :] - points[: -_DEGREE - 1]) / (_DEGREE + 1)
        self.size = len(self.widths)
        self.centres = np.convolve(points, np.ones(_DEGREE + 2) / (_DEGREE + 2), "valid")
        splines = BSpline(points, np.diag(1 / self.widths), _DEGREE)
        self._breaks = np.unique(points)
        self._rates = self._polynomials(splines)
        self._integrals = self._polynomials(splines.antiderivative())
        self._first_rates = splines(self.start)[:, None]
        self.last_rates = splines(self.end) if has_entry else np.full(self.size, 1 / self.end)
        self.grid = np.linspace(self.start, self.end, _GRID)

    def rates(self, times: Numbers) -> Numbers:
        """(splines, times)."""
        inside = self._evaluated(self._rates, times)
        return namespace(times).where(times > self.end, self.last_rates[:, None], inside)

    def integrals(self, times: Numbers) -> Numbers:
        """From the first knot: (splines, times)."""
        xp = namespace(times)
        before = self._first_rates * xp.minimum(times - self.start, 0)
        after = self.last_rates[:, None] * xp.maximum(times - self.end, 0)
        return self._evaluated(self._integrals, times) + before + after

    def _polynomials(self, splines: BSpline) -> Array:
        """(splines, pieces, powers)."""
        powers = range(splines.k + 1)
        return np.array([splines(self._breaks[:-1], k) / factorial(k) for k in powers]).T

    def _evaluated(self, polynomials: Array, times: Numbers) -> Numbers:
        """By Horner's rule, since SciPy takes no tensors."""
        xp = namespace(times)
        inside = xp.clip(times, self.start, self.end)
        piece = (inside[:, None] >= self._breaks[1:-1]).sum(1)
        since = inside - xp.take(self._breaks, piece)
        total: Numbers = np.zeros(())
        for coefficients in polynomials.T[::-1]:
            total = total * since + xp.take(coefficients.T, piece, axis=1)
        return xp.maximum(total, 0)


def splines_of(response: Response) -> Splines:
    return _cached(response.knots, response.entry is not None)


_cached = lru_cache(maxsize=64)(Splines)
