"""The shapes that a log hazard may take over time, for the priors of baselines, strata and tv."""

from dataclasses import dataclass

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.graphs import Numbers, namespace
from multilevelcoda_pymc.priors.batches import Batch
from multilevelcoda_pymc.priors.specs import PriorSpec
from multilevelcoda_pymc.priors.unknowns import Priors, Simplex, Unknown, Values

TREND = 2.0  # the prior SD of a log hazard's change over one SD of the events' times
BEND = 0.4  # and of its second differences, from one spline to the next


@dataclass(frozen=True)
class Shapes:
    """Each has a value per spline, and averages zero over the events."""

    trend: Array  # the log of time
    spread: float  # its SD
    bends: (
        Array  # (splines, bends): with standard normal weights, they have unit second differences
    )
    sizes: Array  # each bend's mean square

    @classmethod
    def of(cls, times: Array, shares: Array) -> "Shapes":
        """For splines around these times, with these shares of the events."""
        trend = np.log(times) - shares @ np.log(times)
        spread = float(np.sqrt(shares @ trend**2))
        lines = np.column_stack([np.ones(len(times)), trend / spread])
        walks = np.linalg.pinv(np.diff(np.eye(len(times)), 2, axis=0))
        walks -= lines @ (lines.T * shares @ walks)
        sizes, axes = np.linalg.eigh(walks.T * shares @ walks)
        bends = walks @ axes
        return cls(trend, spread, bends * np.sign(bends[-1]), sizes)


@dataclass(frozen=True, eq=False)
class Curve(Unknown):
    """Weights that sum to one, whose logs are `flat` plus a mixture of smooth shapes."""

    flat: Array
    shapes: Array  # (weights, weights − 1)

    def under(self, priors: Priors) -> Unknown:
        is_rough = priors[self.slots[0].name].name == "Dirichlet"
        return Simplex(self.name, self.variable, self.labels, self.slots) if is_rough else self

    def specs(self, priors: Priors) -> list[PriorSpec]:
        return super().specs(priors) * self.shapes.shape[1]

    @property
    def typical(self) -> Array:
        return np.zeros(self.shapes.shape[1])

    def start(self, batch: Batch) -> tuple[Array, Array]:
        return self.typical, np.ones(len(self.typical))

    def parameter(self, values: Values) -> Numbers:
        logs = values[self.name] @ self.shapes.T + self.flat
        amounts = namespace(logs).exp(logs)
        return amounts / amounts.sum(-1)[..., None]

    def restored(self, reported: Numbers, values: Values) -> Numbers:
        logs = namespace(reported).log(reported) - self.flat
        return (logs[..., 1:] - logs[..., :1]) @ np.linalg.inv(self._ratios).T

    def log_jacobian(self, values: Values) -> Numbers:
        weights = self.parameter(values)
        return namespace(weights).log(weights).sum(-1) + np.linalg.slogdet(self._ratios)[1]

    @property
    def _ratios(self) -> Array:
        return self.shapes[1:] - self.shapes[:1]
