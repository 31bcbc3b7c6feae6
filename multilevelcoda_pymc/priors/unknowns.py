"""A model's unknowns: vectors with independent priors, and the parameters made from them.

This is the one statement of each prior. The PyMC model, the native backend, prior draws and the
survey adjustment all read it. Arrays may have leading axes, such as draws.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import lgamma

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.graphs import Numbers, namespace
from multilevelcoda_pymc.priors.batches import Batch, batches
from multilevelcoda_pymc.priors.intervals import log_gaps, unbounded
from multilevelcoda_pymc.priors.specs import PriorSpec, Slot, prior

type Priors = Mapping[str, PriorSpec]
# Each unknown's vector by its name, and each block's effects by its variable.
type Values = Mapping[str, Numbers]


@dataclass(frozen=True, eq=False)
class Unknown:
    """Here the vector is itself what the posterior reports. Subclasses map it to something else."""

    name: str
    variable: str  # in the posterior, where several unknowns may lie end to end
    labels: tuple[str, ...]  # of the reported values; none for a scalar
    slots: tuple[Slot, ...]

    def under(self, priors: Priors) -> "Unknown":
        """The form that these priors are on."""
        return self

    def specs(self, priors: Priors) -> list[PriorSpec]:
        """The prior of each value of the vector."""
        return [priors[slot.name] for slot in self.slots]

    def batches(self, priors: Priors) -> list[Batch]:
        return batches(self.specs(priors))

    def needs(self, priors: Priors) -> list[str]:
        """The unknowns that its prior or its reported values depend on."""
        return list(dict.fromkeys(spec.scaled_by for spec in self.specs(priors) if spec.scaled_by))

    @property
    def typical(self) -> Array:
        return np.array([slot.typical for slot in self.slots], float)

    def slot(self, position: int) -> Slot:
        """The last serves any further values."""
        return self.slots[min(position, len(self.slots) - 1)]

    def start(self, batch: Batch) -> tuple[Array, Array]:
        """A batch's typical values on the unbounded scale, and how far from them they may lie."""
        lower, upper = batch.spec.bounds
        typical = self.typical[batch.positions]
        if np.isinf([lower, upper]).all():
            return typical, np.array([self.slot(k).scale for k in batch.positions])
        is_inside = (lower < typical) & (typical < upper)
        return np.where(is_inside, unbounded(typical, lower, upper), 0), np.ones(len(typical))

    def multiplier(self, batch: Batch, values: Values) -> Numbers | float:
        """The learned scale of a batch's priors, or one."""
        return values[batch.spec.scaled_by][..., 0, None] if batch.spec.scaled_by else 1.0

    def precision(self, positions: list[int]) -> Array:
        """Roughly, what the data give these values."""
        return np.array([self.slot(k).precision for k in positions], float)

    def parameter(self, values: Values) -> Numbers:
        """What the likelihood takes."""
        return values[self.name]

    def reported(self, values: Values) -> Numbers:
        return self.parameter(values)

    def restored(self, reported: Numbers, values: Values) -> Numbers:
        """The vector, from what is reported of it."""
        return reported

    def log_prior(self, priors: Priors, values: Values) -> Numbers:
        """The vector's log-density."""
        total: Numbers = np.zeros(())
        for batch in self.batches(priors):
            own = batch.of(values[self.name])
            if batch.spec.scaled_by:
                scale = self.multiplier(batch, values)
                total = total + (batch.log_density(own / scale) - namespace(scale).log(scale)).sum(
                    -1
                )
            elif not batch.is_constant:
                total = total + batch.log_density(own).sum(-1)
        return total

    def log_jacobian(self, values: Values) -> Numbers | float:
        """Of the map from the vector to what is reported."""
        return 0.0


class Alike(Unknown):
    """Many values with one prior."""

    def specs(self, priors: Priors) -> list[PriorSpec]:
        return super().specs(priors) * len(self.labels)

    @property
    def typical(self) -> Array:
        return np.full(len(self.labels), self.slots[0].typical)


class Spreads(Unknown):
    """SDs of effects, whose posterior may touch zero."""


@dataclass(frozen=True, eq=False)
class Coefficients(Unknown):
    """Coefficients of centred columns, outcome by outcome, reported for the columns as written."""

    to_reported: Array  # (columns, free columns)
    to_free: Array
    hides_intercept: bool  # thresholds take its place, and the vector lacks it

    def parameter(self, values: Values) -> Numbers:
        """(outcomes, free columns)."""
        vector = values[self.name]
        if self.hides_intercept:
            return (vector @ np.eye(len(self.to_free))[1:])[..., None, :]
        return _by_outcome(vector, len(self.slots), len(self.to_free))

    def reported(self, values: Values) -> Numbers:
        shown = self.parameter(values) @ self.to_reported[int(self.hides_intercept) :].T
        return _flat(shown, len(self.labels))

    def restored(self, reported: Numbers, values: Values) -> Numbers:
        skipped = int(self.hides_intercept)
        matrix = self.to_free[skipped:, skipped:]
        by_outcome = _by_outcome(reported, len(self.labels), matrix.shape[1])
        return _flat(by_outcome @ matrix.T, len(self.slots))


@dataclass(frozen=True, eq=False)
class Ordered(Unknown):
    """Sorted values of one prior. They are reported less the intercept that they stand for."""

    quantiles: Array  # typical values
    slopes: Coefficients | None

    def specs(self, priors: Priors) -> list[PriorSpec]:
        return super().specs(priors) * len(self.labels)

    def needs(self, priors: Priors) -> list[str]:
        return [self.slopes.name] if self.slopes else []

    def start(self, batch: Batch) -> tuple[Array, Array]:
        return log_gaps(self.quantiles), np.ones(len(self.labels))

    def reported(self, values: Values) -> Numbers:
        return values[self.name] - self._intercept(values)

    def restored(self, reported: Numbers, values: Values) -> Numbers:
        return reported + self._intercept(values)

    def log_prior(self, priors: Priors, values: Values) -> Numbers:
        return super().log_prior(priors, values) + lgamma(len(self.labels) + 1)

    def _intercept(self, values: Values) -> Numbers | float:
        return self.slopes.parameter(values) @ self.slopes.to_reported[0] if self.slopes else 0.0


class Simplex(Unknown):
    """Dirichlet weights. The vector has the shares broken off a stick, from the last weight."""

    @property
    def _remaining(self) -> Array:
        return np.arange(len(self.labels) - 1.0, 0, -1)

    def specs(self, priors: Priors) -> list[PriorSpec]:
        shape = priors[self.slots[0].name].args["a"]
        return [prior("Beta", alpha=shape, beta=shape * count) for count in self._remaining]

    @property
    def typical(self) -> Array:
        return 1 / (1 + self._remaining)

    def parameter(self, values: Values) -> Numbers:
        cuts = values[self.name]
        xp = namespace(cuts)
        size = len(self.labels)
        # Matrices place the shares and sum the logs of what earlier ones left, in reverse order.
        left = xp.exp(xp.log1p(-cuts) @ np.triu(np.ones((size - 1, size)), 1)[:, ::-1].copy())
        return left * (cuts @ np.eye(size)[:0:-1].copy() + np.eye(size)[0])

    def restored(self, reported: Numbers, values: Values) -> Numbers:
        return (reported / namespace(reported).cumsum(reported, axis=-1))[..., :0:-1]

    def log_jacobian(self, values: Values) -> Numbers:
        cuts = values[self.name]
        return namespace(cuts).log1p(-cuts) @ (self._remaining - 1)


def _by_outcome(vector: Numbers, size: int, columns: int) -> Numbers:
    return vector.reshape((*vector.shape[:-1], size // columns, columns))


def _flat(matrix: Numbers, size: int) -> Numbers:
    return matrix.reshape((*matrix.shape[:-2], size))
