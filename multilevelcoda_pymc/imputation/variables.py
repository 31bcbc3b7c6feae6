"""The kinds of variable in chained equations. Each draws its gaps given the others' features."""

from typing import Protocol

import numpy as np
from scipy import special

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.imputation.gaps import Gaps
from multilevelcoda_pymc.imputation.regression import Regression, normal_below
from multilevelcoda_pymc.imputation.tilting import Tilting, normal_scores

_NEARLY_KNOWN = 0.25  # a residual SD over the whole, below which a tilt's bins are too coarse
_LATENT_ROUNDS = 4  # of a probit model's latent values, in each cycle


class Regress(Protocol):
    """A variable's regression number `key`, on the other variables and any `further` features."""

    def __call__(self, key: int, known: Array, further: Array | None = None) -> Regression: ...


class Variable:
    """It has a value per unit: a row or, if `depth` is given, a cluster of that level."""

    depth: int | None = None
    has_gaps = False

    def features(self) -> Array:
        """What the other variables are regressed on: (features, units)."""
        raise NotImplementedError

    def update(self, regress: Regress, rng: np.random.Generator) -> None:
        """Draw the gaps again."""


class Numeric(Variable):
    """Skewed, bounded and whole numbers keep their form."""

    def __init__(self, values: Array, depth: int | None, rng: np.random.Generator) -> None:
        self.depth = depth
        self._known = ~np.isnan(values)
        self._seen = np.unique(values[self._known])
        self.has_gaps = not self._known.all() and len(self._seen) > 1
        self.values = np.where(self._known, values, rng.choice(values[self._known], len(values)))
        self._tilting = Tilting(values[self._known]) if self.has_gaps else None

    def features(self) -> Array:
        return self.values[None]

    def curves(self) -> Array:
        """Its normal scores and their squares, which stand in for a log or a bend."""
        scores = normal_scores(self.values)
        return np.array([scores, scores**2])

    def update(self, regress: Regress, rng: np.random.Generator) -> None:
        known = self._known
        y = self.values[known]
        model = regress(0, known)
        # An age that follows the wave exactly would leave no residual to scale the others by.
        mean, sigma = model.draw(y - y.mean() + rng.normal(0, 1e-3 * y.std(), len(y)))
        x = model.predictors()
        if self._tilting and len(x) and sigma > _NEARLY_KNOWN * y.std() and not model.is_crowded:
            drawn = self._tilting.draw(x, known, self.values, rng)
            self.values[~known] = drawn if (self._seen % 1).any() else drawn.round()
            return
        mean += y.mean()
        drawn = mean[~known] + rng.choice(model.unexplained(y - mean[known]), (~known).sum())
        self.values[~known] = self._seen[
            np.searchsorted((self._seen[1:] + self._seen[:-1]) / 2, drawn)
        ]


class Categorical(Variable):
    """A chain of probit models: is it the first level? If not, is it the second? And so on."""

    def __init__(
        self, codes: Array, depth: int | None, is_ordered: bool, rng: np.random.Generator
    ) -> None:
        self.depth = depth
        self._known = codes >= 0
        self.has_gaps = not self._known.all()
        levels, counts = np.unique(codes[self._known], return_counts=True)
        self._levels = levels if is_ordered else levels[np.argsort(-counts, kind="stable")]
        self.values = np.where(self._known, codes, rng.choice(codes[self._known], len(codes)))
        self._means: dict[int, Array] = {}

    def features(self) -> Array:
        return 1.0 * (self.values == self._levels[1:, None])

    def update(self, regress: Regress, rng: np.random.Generator) -> None:
        asked = self._known.copy()
        waiting = ~self._known
        for level in self._levels[:-1].tolist():
            is_level = self.values[asked] == level
            mean = self._means.get(level, np.full(len(asked), special.ndtri(is_level.mean())))
            model = regress(level, asked)
            for _ in range(_LATENT_ROUNDS):
                mean = model.probit_draw(is_level, mean[asked])
            self._means[level] = mean
            chosen = waiting & (mean + rng.standard_normal(len(mean)) > 0)
            self.values[chosen] = level
            waiting &= ~chosen
            asked &= self.values != level
        self.values[waiting] = self._levels[-1]


class Parts(Variable):
    """Each part's log-ratio to the others is normal given theirs. A zero lies below its limit."""

    def __init__(self, gaps: Gaps, usable: Array, start: Array, depth: int | None) -> None:
        """`gaps` and the logs to `start` from are of the `usable` units. Others have no parts."""
        self.depth = depth
        self._gaps = gaps
        self._usable = usable
        self.logs = np.tile(start.mean(0), (len(usable), 1))
        self.logs[usable] = start
        self._limits = np.full(self.logs.shape, np.inf)
        self._limits[usable] = np.log(np.where(gaps.values == 0, gaps.limits, np.inf))
        self._unknown = np.ones(self.logs.shape, bool)
        self._unknown[usable] = gaps.unobserved
        self.has_gaps = bool(self._unknown.any())

    def features(self) -> Array:
        logs = self.logs.copy()
        logs[self._usable] = np.log(self._gaps.finished(np.exp(logs[self._usable])))
        return _centred(logs)

    def update(self, regress: Regress, rng: np.random.Generator) -> None:
        for part in np.flatnonzero(self._unknown.any(0)).tolist():
            others = np.delete(self.logs, part, axis=1)
            level = others.mean(1)
            y = self.logs[:, part] - level
            limits = self._limits[:, part]
            unknown = self._unknown[:, part]
            known = ~unknown | np.isfinite(limits)
            centre = y[known].mean()
            mean, sigma = regress(part, known, _centred(others)).draw(y[known] - centre)
            drawn = normal_below((level + centre + mean)[unknown], sigma, limits[unknown], rng)
            self.logs[unknown, part] = np.maximum(drawn, -700)


def _centred(logs: Array) -> Array:
    """Centred log-ratios, which treat all parts alike: (parts, rows)."""
    return (logs - logs.mean(1, keepdims=True)).T
