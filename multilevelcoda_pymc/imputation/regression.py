"""Posterior draws of a normal linear model with a random intercept for each level of clusters."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from multilevelcoda_pymc.arrays import Array, group_sums

_RIDGE = 0.25  # the precision of a standardised slope's prior, in residual SDs
_CANDIDATES = 7  # ratios of variances around the present one, among which the next is drawn


@dataclass
class Intercepts:
    """One level's state, which is kept from one draw to the next."""

    values: Array
    ratio: float = 0.3  # of their variance to the residuals'


class _Level:
    """For some ratios of variances, the regression with this level's intercepts integrated out."""

    def __init__(
        self,
        x: Array,
        squares: Array,
        ridge: Array,
        codes: Array,
        state: Intercepts,
        rng: np.random.Generator,
    ) -> None:
        self.state = state
        self.codes = codes
        self.sums = group_sums(x, codes, len(state.values))
        sizes, self.kinds = np.unique(
            np.bincount(codes, minlength=len(state.values)), return_inverse=True
        )
        steps = np.arange(_CANDIDATES) - rng.integers(_CANDIDATES)
        self.ratios = np.clip(state.ratio * rng.choice([1.15, 2.5, 10]) ** steps, 1e-6, 1e8)
        self.shrinkage = self.ratios[:, None] / (1 + self.ratios[:, None] * sizes)
        taken = self.sums * self.shrinkage[:, None, self.kinds] @ self.sums.T
        # The slopes' prior is in units of all the residual spread, this level's included.
        widths = 1 + self.ratios
        roots = np.linalg.cholesky(squares - taken + np.diag(ridge) / widths[:, None, None])
        self.whiteners = np.linalg.inv(roots)
        volumes = np.log1p(self.ratios[:, None] * sizes) @ np.bincount(self.kinds) / 2
        volumes += len(ridge) * np.log(widths) / 2
        prior = np.log(np.sqrt(self.ratios) / (1 + self.ratios))  # half-Cauchy, for its root
        self.evidence = prior - volumes - np.log(np.diagonal(roots, 0, 1, 2)).sum(1)


class Regression:
    """On (columns, rows) predictors: a one, then standardised ones. `known` rows have an outcome.

    `clusters` are each level's codes for all the rows.
    """

    def __init__(
        self,
        x: Array,
        known: Array,
        clusters: Sequence[Array],
        states: Sequence[Intercepts],
        rng: np.random.Generator,
    ) -> None:
        self._x = x
        self._fitted = x[:, known]
        self._clusters = clusters
        self._rng = rng
        # With few values to learn from, the prior must leave some residual to draw with.
        self.is_crowded = known.sum() < 10 * len(x) + 30
        ridge = _RIDGE * max(1.0, 10 * len(x) / known.sum() - 1.5) ** 2
        ridges = np.array([1e-4, *[ridge] * (len(x) - 1)])
        squares = self._fitted @ self._fitted.T
        self._whitener = np.linalg.inv(np.linalg.cholesky(squares + np.diag(ridges)))
        self._levels = [
            _Level(self._fitted, squares, ridges, codes[known], state, rng)
            for codes, state in zip(clusters, states, strict=True)
        ]

    def draw(self, y: Array) -> tuple[Array, float]:
        """Every row's mean, and the residual SD."""
        if not self._levels:
            white = self._whitener @ (self._fitted @ y)
            sigma = self._residual_sd(y @ y - white @ white)
            return self._around(white, sigma) @ self._whitener @ self._x, sigma
        for level in self._levels:
            others = (own.state.values[own.codes] for own in self._levels if own is not level)
            slopes, sigma = self._given_others(level, y - sum(others))
        effects = (
            own.state.values[codes] for own, codes in zip(self._levels, self._clusters, strict=True)
        )
        return slopes @ self._x + sum(effects), sigma

    def probit_draw(self, is_one: Array, mean: Array) -> Array:
        """Every row's next mean, from the `known` rows' last. A free scale lengthens the step."""
        signs = 1 - 2 * is_one
        mean, sigma = self.draw(signs * normal_below(signs * mean, 1.0, 0.0, self._rng))
        for level in self._levels:
            level.state.values /= sigma
        return mean / sigma

    def unexplained(self, residuals: Array) -> Array:
        """Without what the draw's own error in the slopes put into them."""
        white = self._whitener @ (self._fitted @ residuals)
        left = residuals - white @ self._whitener @ self._fitted
        return left * np.sqrt((residuals @ residuals) / (left @ left + 1e-300))

    def predictors(self) -> Array:
        """Standardised: all but the one, and each level's intercepts as they were last drawn."""
        levels = zip(self._levels, self._clusters, strict=True)
        effects = [own.state.values[codes] for own, codes in levels]
        return np.vstack([self._x[1:], *(u / (u.std() + 1e-300) for u in effects)])

    def _given_others(self, level: _Level, y: Array) -> tuple[Array, float]:
        """The slopes and the residual SD. The level's own state is drawn too."""
        totals = np.bincount(level.codes, y, len(level.kinds))
        shares = level.shrinkage[:, level.kinds]
        white = np.einsum(
            "rij,rj->ri", level.whiteners, self._fitted @ y - shares * totals @ level.sums.T
        )
        squares = np.maximum(
            y @ y - shares @ totals**2 - (white**2).sum(1), 1e-12 * (y @ y) + 1e-300
        )
        heights = level.evidence - (len(y) - 1) / 2 * np.log(squares)
        chosen = np.argmax(heights + self._rng.gumbel(size=len(heights)))
        sigma = self._residual_sd(squares[chosen])
        slopes = self._around(white[chosen], sigma) @ level.whiteners[chosen]
        share = shares[chosen]
        level.state.values = self._around(
            share * (totals - slopes @ level.sums), sigma * np.sqrt(share)
        )
        level.state.ratio = level.ratios[chosen]
        return slopes, sigma

    def _residual_sd(self, squares: float) -> float:
        degrees = max(self._fitted.shape[1] - 1, 1)
        return float(np.sqrt(max(squares, 1e-300) / self._rng.chisquare(degrees)))

    def _around(self, mean: Array, sd: Array | float) -> Array:
        return mean + sd * self._rng.standard_normal(len(mean))


def normal_below(mean: Array, sd: float, limit: Array | float, rng: np.random.Generator) -> Array:
    """Normal draws that lie below the limit."""
    level = special.log_ndtr((limit - mean) / sd) - rng.exponential(size=len(mean))
    return mean + sd * special.ndtri_exp(level)
