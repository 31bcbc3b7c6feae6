"""The normal approximation that a latent series is standardised by: a smoother, run forwards.

Like a block's, it is a change of variables, so the posterior is exact however poor it is.
"""

from dataclasses import dataclass

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.backends.native.engine.traced import Traced
from multilevelcoda_pymc.backends.native.normals import standard_log_density
from multilevelcoda_pymc.data.occasions import Neighbours
from multilevelcoda_pymc.graphs import Numbers
from multilevelcoda_pymc.terms.series import recurrence

_SWEEPS = 50


@dataclass(frozen=True)
class SeriesConditioner:
    """A row's log-likelihood is about target·η − information·η² / 2. All are (outcomes, rows)."""

    near: Neighbours
    information: Array
    target: Array
    smoothed: Array  # the information with that of later rows

    @classmethod
    def uninformed(cls, near: Neighbours, outcomes: int) -> "SeriesConditioner":
        return cls(near, *np.zeros((3, outcomes, len(near.before))))

    @property
    def size(self) -> int:
        return self.target.size

    def clear(self) -> None:
        for values in (self.information, self.target, self.smoothed):
            values[...] = 0

    def update(self, information: Array, target: Array, spread: float, carried: Array) -> None:
        self.information[...] = self.smoothed[...] = information
        self.target[...] = target
        for _ in range(_SWEEPS):
            passed = carried**2 * self.smoothed / (1 + spread**2 * (1 - carried**2) * self.smoothed)
            self.smoothed[...] = information + passed[:, self.near.after] * np.isfinite(
                self.near.until
            )

    def shrinkage(self, information: Array, spread: float, carried: Array) -> Array:
        """The share of each row's information that the series leaves to slowly changing columns."""
        ones = np.ones(len(carried))
        positive = np.maximum(carried, 0)
        later = positive[self.near.after] * np.isfinite(self.near.until)
        reach = (
            recurrence(positive, ones, self.near.before)
            + recurrence(later, ones, self.near.after)
            - 1
        )
        return 1 / (1 + information.mean(0) * spread**2 * reach)

    def __call__(
        self, spread: Numbers, carried: Numbers, rest: Numbers, z: Traced
    ) -> tuple[Numbers, Numbers, Numbers]:
        """Given the `rest` of η: the series, its shocks, and the log-density of z."""
        near = self.near
        smoothed = z.changeable(self.smoothed)
        step = spread * np.sqrt(1 - carried**2)
        root = 1 / np.sqrt(1 + step**2 * smoothed)
        passing = carried * root**2
        pull = z.changeable(self.target) - z.changeable(self.information) * rest
        pull = recurrence(passing[:, near.after] * np.isfinite(near.until), pull, near.after)
        fresh = root * (z.reshape(self.target.shape) + root * step * pull)
        series = recurrence(passing, step * fresh, near.before)
        standard = fresh - passing * step * smoothed * series[:, near.before]
        return series, spread * standard, standard_log_density(standard) + np.log(root).sum()
