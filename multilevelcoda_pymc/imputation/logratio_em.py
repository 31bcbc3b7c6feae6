"""Log-ratio EM: a normal model of log-ratios, fitted through zeros and gaps.

Everything is held as log parts, with any covariates after them. A row is conditioned on its ratios
to its first observed part, so no part needs to be observed in every row.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.data.frames import combinations

# The published algorithm gives a zero the variance of a missing value. That is harmless while
# zeros are rare, and keeps our results zCompositions'. With more, it fills them far too low.
_COMMON_ZEROS = 1 / 6


@dataclass(frozen=True)
class Normal:
    """Of the log-ratios to one part (whose own entries are zero), and of the covariates."""

    mean: Array
    covariance: Array


class LogRatioModel:
    """`logs` is NaN where unobserved, and `limits` is finite where the value lies below it."""

    def __init__(self, logs: Array, limits: Array, parts: int) -> None:
        self.logs = logs
        self.limits = limits
        self._has_common_zeros = np.isfinite(limits).mean(0) > _COMMON_ZEROS
        self._is_part = (np.arange(logs.shape[1]) < parts).astype(float)
        gaps = np.isnan(logs)
        self._ratios = self._relative_to(int(gaps[:, :parts].sum(0).argmin()))
        codes = combinations(gaps.T, len(logs))
        members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        self._patterns = [(gaps[rows[0]], rows) for rows in members if gaps[rows[0]].any()]

    def estimate(self, completed: Array, extra: Array | float = 0.0) -> Normal:
        """The moments of completed rows. `extra` is the filled values' summed covariance."""
        ratios = self._ratios
        scatter = np.cov(completed.T) + extra / (len(completed) - 1)
        return Normal(ratios @ completed.mean(0), ratios @ scatter @ ratios.T)

    def complete_case_estimate(self) -> Normal | None:
        """Means of the available ratios and the complete rows' covariance, if there are enough."""
        whole = ~np.isnan(self.logs).any(1)
        if whole.sum() < 2 * self.logs.shape[1]:
            return None
        reference = self.logs[:, np.diag(self._ratios).argmin(), None]
        means = np.nanmean(self.logs - reference * self._is_part, axis=0)
        return Normal(means, self.estimate(self.logs[whole]).covariance)

    def fit(self, start: Normal, tolerance: float, passes: int) -> tuple[Array, bool]:
        """The filled rows, and whether the estimate converged."""
        current = start
        for _ in range(passes):
            completed = self.logs.copy()
            extra = np.zeros(start.covariance.shape)
            for gaps, rows in self._patterns:
                mean, covariance = self._conditional(current, gaps, rows)
                spread = np.sqrt(np.diag(covariance))
                limits = self.limits[np.ix_(rows, gaps)]
                below = np.isfinite(limits)
                t = np.where(below, (limits - mean) / spread, 0)
                drop = below * np.sqrt(2 / np.pi) / special.erfcx(-t / np.sqrt(2))
                completed[np.ix_(rows, gaps)] = mean - spread * drop
                lost = drop * (t + drop) * self._has_common_zeros[gaps]
                narrowing = np.sqrt(np.maximum(1 - lost, 0))
                extra[np.ix_(gaps, gaps)] += narrowing.T @ narrowing * covariance
            previous = current
            current = self.estimate(completed, extra)
            changes = (current.mean - previous.mean, current.covariance - previous.covariance)
            if max(np.abs(change).max() for change in changes) < tolerance:
                return completed, True
        return completed, False

    def _relative_to(self, part: int) -> Array:
        matrix = np.eye(len(self._is_part))
        matrix[:, part] -= self._is_part
        return matrix

    def _conditional(self, normal: Normal, gaps: Array, rows: Array) -> tuple[Array, Array]:
        part = int(gaps.argmin())
        ratios = self._relative_to(part)
        known = ~gaps & (np.arange(len(gaps)) != part)
        covariance = ratios @ normal.covariance @ ratios.T
        expected = ratios @ normal.mean + self.logs[rows, part, None] * self._is_part
        slopes = np.linalg.solve(covariance[np.ix_(known, known)], covariance[np.ix_(known, gaps)])
        mean = expected[:, gaps] + (self.logs[np.ix_(rows, known)] - expected[:, known]) @ slopes
        remaining = covariance[np.ix_(gaps, gaps)] - covariance[np.ix_(gaps, known)] @ slopes
        if not (np.diag(remaining) > 1e-14).all():
            raise np.linalg.LinAlgError
        return mean, remaining
