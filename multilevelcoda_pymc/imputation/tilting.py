"""A number's distribution given predictors, as a tilt of its own values.

The chance of a value is in proportion to exp(α(value) + t(value)·Bx), with α free, and t the value
and its normal score. That is exact when the predictors are linear in either, however skewed it is.
"""

import numpy as np
from scipy import linalg, special

from multilevelcoda_pymc.arrays import Array

_BINS = 30
_THIN = 4  # values in the last bin, up to which the distribution is taken to go on
_TAIL_POINTS = 15
_NEWTON_STEPS = 30
_SETTLED = 0.5  # twice the gain in log-density that a further step promises
_PRECISIONS = (0.02, 0.1, 4.0)  # of the priors on α, the value's slopes and its score's


def normal_scores(values: Array) -> Array:
    ordered = np.sort(values)
    ranks = np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")
    return special.ndtri(ranks / (2 * len(values)))


class Tilting:
    """Of these known values, which are put into bins that are narrower in the tails."""

    def __init__(self, values: Array) -> None:
        self._sorted = np.sort(values)
        scores = normal_scores(values)
        standard = (values - values.mean()) / values.std()
        places = standard + scores
        cells = np.floor(_BINS * (places - places.min()) / (np.ptp(places) * (1 + 1e-9)) + 1e-7)
        self._bins = np.unique(cells, return_inverse=True)[1]
        self._counts = np.bincount(self._bins)
        statistics = (standard, scores - standard * (standard @ scores) / len(values))
        self._statistics = np.array([np.bincount(self._bins, t) / self._counts for t in statistics])
        self._point = np.zeros(0)

    def draw(self, x: Array, known: Array, current: Array, rng: np.random.Generator) -> Array:
        """Values for the rows not `known`, from all rows' standardised x and `current` values."""
        size = len(self._counts) + 2 * len(x)
        point = self._point if len(self._point) == size else np.zeros(size)
        self._point, root = self._mode(x[:, known], point)
        drawn = self._point + linalg.solve_triangular(root, rng.standard_normal(size))
        levels, slopes = np.split(drawn, [len(self._counts)])
        # The log of a gamma variable averages this much below its mode.
        levels = levels + np.log(self._counts) - 0.5 / self._counts
        pulls = slopes.reshape(2, -1) @ x
        bend = -pulls[0].var() * (1 - np.corrcoef(pulls[0], current)[0, 1] ** 2) / 2
        tails = np.hstack([self._tail(side, levels, bend) for side in (-1, 1)])
        logs = np.hstack([self._statistics, tails[2:]]).T @ pulls[:, ~known]
        chances = special.softmax(logs + np.append(levels, tails[1])[:, None], axis=0).cumsum(0)
        bins = (chances[:-1] < rng.random(chances.shape[1])).sum(0)
        counts = np.append(self._counts, np.ones(tails.shape[1], int))
        places = np.cumsum(counts)[bins] - 1 - rng.integers(counts[bins])
        return np.append(self._sorted, tails[0])[places]

    def _tail(self, side: int, levels: Array, bend: float) -> Array:
        """Values beyond the known ones, their α and their t: (4, values).

        The most extreme may be just those that are missing. α goes on as a parabola, with at least
        the `bend` that normal predictors imply. It stops at zero, and at a heap of values.
        """
        standard, scores = self._statistics
        values = self._sorted
        end = min(-side, 0)
        near = side * standard > 0
        if self._counts[end] > _THIN or values[end] == values[end - side] or near.sum() < 5:
            return np.zeros((4, 0))
        z = standard[near]
        density = (levels - np.log(np.gradient(standard)))[near]
        weights = np.sqrt(self._counts[near])
        bend = min(np.polyfit(z, density, 2, w=weights)[0], bend)
        curve = [bend, *np.polyfit(z, density - bend * z**2, 1, w=weights)]
        last = (values[end] - values.mean()) / values.std()
        step = abs(last) / 10
        points = last + side * step * np.arange(1, _TAIL_POINTS + 1)
        beyond = values.mean() + values.std() * points
        heights = np.polyval(curve, points) + np.log(step)
        found = np.array([beyond, heights, points, np.full(len(points), scores[end])])
        return found[:, beyond * values[end] > 0] if (values[0] >= 0 or values[-1] <= 0) else found

    def _chances(self, x: Array, point: Array) -> Array:
        """(bins, rows)."""
        levels, slopes = np.split(point, [len(self._counts)])
        logs = self._statistics.T @ (slopes.reshape(2, -1) @ x)
        return special.softmax(logs + (levels + np.log(self._counts))[:, None], axis=0)

    def _mode(self, x: Array, point: Array) -> tuple[Array, Array]:
        """With the upper root of the curvature there."""
        prior = np.repeat(_PRECISIONS, [len(self._counts), len(x), len(x)])
        rows = np.arange(x.shape[1])

        def height(at: Array) -> tuple[float, Array]:
            chances = self._chances(x, at)
            return np.log(chances[self._bins, rows] + 1e-300).sum() - prior @ at**2 / 2, chances

        value, chances = height(point)
        for _ in range(_NEWTON_STEPS):
            gradient, curvature = self._derivatives(x, chances)
            gradient -= prior * point
            root = linalg.cholesky(curvature + np.diag(prior))
            step = linalg.cho_solve((root, False), gradient)
            if step @ gradient < _SETTLED:
                return point + step, root
            while (found := height(point + step))[0] < value - 1e-6:
                step /= 2
            point = point + step
            value, chances = found
        return point, root

    def _derivatives(self, x: Array, chances: Array) -> tuple[Array, Array]:
        """The log-likelihood's gradient, and minus its Hessian."""
        t = self._statistics
        means = t @ chances
        expected = chances.sum(1)
        gradient = np.append(self._counts - expected, (t[:, self._bins] - means) @ x.T)
        plain = chances @ x.T
        across = [
            own[:, None] * plain - chances @ (x * mean).T
            for own, mean in zip(t, means, strict=True)
        ]
        slopes = [
            [x * (t[j] * t[k] @ chances - means[j] * means[k]) @ x.T for k in range(2)]
            for j in range(2)
        ]
        first = [np.diag(expected) - chances @ chances.T, *across]
        return gradient, np.block(
            [first, *([a.T, *own] for a, own in zip(across, slopes, strict=True))]
        )
