"""Where rows lie among the fitted rows of their series, and what that says about them."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.timeline import Timeline
from multilevelcoda_pymc.data.frames import stacked_frames
from multilevelcoda_pymc.data.occasions import Neighbours, series_codes
from multilevelcoda_pymc.terms.series import between_neighbours, correlations, recurrence


class Bridge:
    """For the `new` rows, or else the fitted ones. Unless `is_known`, all their series are new.

    A new row with no time or no id is a series of its own.
    """

    def __init__(
        self,
        timeline: Timeline,
        fitted: pd.DataFrame,
        new: pd.DataFrame | None,
        is_known: bool,
        persistence: Array,
        seed: Sequence[int],
    ) -> None:
        self.is_known = is_known
        self.persistence = persistence
        self.fitted = timeline.neighbours(fitted)
        self._seed = seed
        names = [*timeline.ids, timeline.column]
        asked = fitted if new is None else new
        whole = stacked_frames(
            fitted[names], asked[asked.columns.intersection(names)], timeline.ids
        )
        times = whole[timeline.column].to_numpy()
        codes = series_codes(whole, timeline.ids)
        codes = np.where(np.isnan(times), codes.max() + 1 + np.arange(len(codes)), codes)
        times = np.nan_to_num(times)
        start = len(fitted)
        known = Neighbours.of(codes, times, (np.arange(len(codes)) < start) & is_known)
        self.same = known.same[start:]
        self._before, self._after = (
            np.where(x < start, x, 0)[start:] for x in (known.before, known.after)
        )
        self._since = known.since[start:]
        self._until = known.until[start:]
        self._codes = codes[start:]
        self._among_asked = Neighbours.of(self._codes, times[start:])
        self._order = np.argsort(self._codes, kind="stable")
        self._sorted_codes = self._codes[self._order]
        self._series_noise = lru_cache(maxsize=2)(self._drawn)

    def between(self, rows: Array, known: Callable[[Array], Array]) -> tuple[Array, Array]:
        """The mean given the `known` values on both sides, and the share of the SD that is left."""
        gaps = (self._since[rows], self._until[rows])
        earlier, later, spread = between_neighbours(
            *(correlations(self.persistence, x) for x in gaps)
        )
        if not np.isfinite(gaps).any():
            return np.zeros(()), spread
        wanted, positions = np.unique([self._before[rows], self._after[rows]], return_inverse=True)
        values = known(wanted)
        before, after = positions.reshape(2, -1)
        return earlier * values[..., before] + later * values[..., after], spread

    def noise(self, rows: Array, outcomes: int) -> Array:
        """Paths around that mean, for a series of unit SD: (outcomes, draws, rows)."""
        found = np.empty((outcomes, len(self.persistence), len(rows)))
        codes = self._codes[rows]
        order = np.argsort(codes, kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
            members, values = self._series_noise(int(codes[own[0]]), outcomes)
            found[..., own] = values[..., np.searchsorted(members, rows[own])]
        return found

    def _drawn(self, code: int, outcomes: int) -> tuple[Array, Array]:
        rows = self._order[slice(*np.searchsorted(self._sorted_codes, [code, code + 1]))]
        near = self._among_asked
        follows_new = near.since[rows] < self._since[rows]
        gaps = (np.minimum(near.since[rows], self._since[rows]), self._until[rows])
        earlier, _, spread = between_neighbours(*(correlations(self.persistence, x) for x in gaps))
        normals = np.random.default_rng([*self._seed, code, 1]).standard_normal(
            (outcomes, *spread.shape)
        )
        before = np.searchsorted(rows, near.before[rows])
        return rows, recurrence(earlier * follows_new, spread * normals, before)
