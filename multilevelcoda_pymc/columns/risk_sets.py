"""Sums over those at risk at each event, as in Cox's partial likelihood."""

from collections.abc import Callable

import numpy as np

from multilevelcoda_pymc.arrays import Array, group_sums
from multilevelcoda_pymc.columns.response import Outcome


class RiskSets:
    """Of one stratum's rows. Tied events are taken together, as Breslow did."""

    def __init__(self, outcome: Outcome, times: Array | None = None) -> None:
        """At the outcome's own events, unless other `times` are given."""
        exit = outcome.y[0]
        self._row_events = outcome.weights * (outcome.censoring == 0)
        self.times = np.unique(exit[self._row_events > 0]) if times is None else times
        self._start = np.zeros(len(exit), int)
        if outcome.entry is not None:
            self._start = np.searchsorted(self.times, outcome.entry, "right")
        self._stop = np.searchsorted(self.times, exit, "right")

    def at_risk(self, values: Array) -> Array:
        """(…, rows) summed over each time's risk set: (…, times)."""
        size = len(self.times) + 1
        leaving = group_sums(values, self._stop, size) - group_sums(values, self._start, size)
        return np.cumsum(leaving[..., :0:-1], axis=-1)[..., ::-1]

    def failing(self) -> Array:
        """The weight of each time's events."""
        return group_sums(self._row_events, self._stop, len(self.times) + 1)[..., 1:]

    def while_at_risk(self, values: Array) -> Array:
        """(…, times) summed over each row's time at risk: (…, rows)."""
        totals = np.insert(np.cumsum(values, axis=-1), 0, 0, axis=-1)
        return totals[..., self._stop] - totals[..., self._start]

    def at_event(self, values: Array) -> Array:
        """(…, times) at each row's own event, times its weight; zero for the censored."""
        return values[..., np.maximum(self._stop - 1, 0)] * self._row_events


class PartialLikelihood:
    """Of (columns, rows) covariates, around these log hazards."""

    def __init__(self, outcome: Outcome, strata: Array, x: Array, log_hazards: Array) -> None:
        self._x = x
        self._strata = []
        for rows in (np.flatnonzero(strata == k) for k in np.unique(strata)):
            sets = RiskSets(outcome.take(rows))
            risks = outcome.weights[rows] * np.exp(log_hazards[rows] - log_hazards[rows].max())
            total = sets.at_risk(risks)
            self._strata.append(
                (rows, sets, risks, total, sets.at_risk(x[:, rows] * risks) / total)
            )

    def scores(self, weight: Callable[[Array], Array]) -> Array:
        """Each row's, (columns, rows), for the covariates times this function of time."""
        found = np.zeros(self._x.shape)
        for rows, sets, risks, total, means in self._strata:
            x = self._x[:, rows]
            g = weight(sets.times)
            hazard = g * sets.failing() / total
            expected = risks * (x * sets.while_at_risk(hazard) - sets.while_at_risk(means * hazard))
            found[:, rows] = x * sets.at_event(g) - sets.at_event(g * means) - expected
        return found

    def information(self, weight: Callable[[Array], Array]) -> Array:
        """The risk sets' covariances, summed over the events with this weight."""
        found = np.zeros((len(self._x),) * 2)
        for rows, sets, risks, total, means in self._strata:
            x = self._x[:, rows]
            events = weight(sets.times) * sets.failing()
            found += (
                x * (risks * sets.while_at_risk(events / total)) @ x.T - means * events @ means.T
            )
        return found
