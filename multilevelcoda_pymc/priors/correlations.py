"""Correlation matrices under LKJ priors, whose partial correlations are independent Betas."""

from dataclasses import dataclass

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.graphs import Numbers, namespace
from multilevelcoda_pymc.priors.specs import PriorSpec, prior
from multilevelcoda_pymc.priors.unknowns import Priors, Unknown, Values

UNCORRELATED = -1
# A number for each effect. Those of one number are correlated, unless it is UNCORRELATED.
type Sets = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Correlations(Unknown):
    """The vector has the partial correlations, moved to the unit interval."""

    sets: Sets

    def specs(self, priors: Priors) -> list[PriorSpec]:
        shapes = priors[self.slots[0].name].args["eta"] + self._excess
        return [prior("Beta", alpha=shape, beta=shape) for shape in shapes]

    @property
    def _excess(self) -> Array:
        later = [self.sets[j + 1 :].count(self.sets[j]) for _, j in correlated_pairs(self.sets)]
        return (np.array(later) - 1) / 2

    @property
    def typical(self) -> Array:
        return np.full(len(self.labels), 0.5)

    def parameter(self, values: Values) -> Numbers:
        return correlation_factor(values[self.name], self.sets)

    def reported(self, values: Values) -> Numbers:
        return correlations(self.parameter(values), self.sets)

    def restored(self, reported: Numbers, values: Values) -> Numbers:
        factor = cholesky(reported, self.sets)
        remaining = factor**2 @ np.tril(np.ones((len(self.sets),) * 2))
        cells = ..., *_cells(self.sets)
        return (factor[cells] / namespace(factor).sqrt(remaining[cells]) + 1) / 2

    def log_jacobian(self, values: Values) -> Numbers:
        unit = values[self.name]
        return namespace(unit).log(4 * unit * (1 - unit)) @ self._excess + len(
            self.labels
        ) * np.log(2)


def correlated_pairs(sets: Sets) -> list[tuple[int, int]]:
    """The (row, column) of each free correlation, below the diagonal."""
    return [
        (i, j) for i in range(len(sets)) for j in range(i) if sets[i] == sets[j] != UNCORRELATED
    ]


def correlation_factor(unit: Numbers, sets: Sets) -> Numbers:
    """The Cholesky factor that has these partial correlations on the unit interval."""
    xp = namespace(unit)
    size = len(sets)
    partials = _below_diagonal(2 * unit - 1, sets)
    used = _below_diagonal(xp.log(4 * unit * (1 - unit)) / 2, sets)
    return (partials + np.eye(size)) * xp.exp(used @ np.triu(np.ones((size, size)), 1))


def correlations(factor: Numbers, sets: Sets) -> Numbers:
    """The free correlations of a covariance with this root."""
    unit = factor / namespace(factor).sqrt((factor**2).sum(-1))[..., None]
    return (unit @ unit.mT)[..., *_cells(sets)]


def correlation_matrix(pairs: Numbers, sets: Sets) -> Numbers:
    lower = _below_diagonal(pairs, sets)
    return lower + lower.mT + np.eye(len(sets))


def cholesky(pairs: Numbers, sets: Sets) -> Numbers:
    """The root of the matrix with these correlations. Rounding must not make it singular."""
    return namespace(pairs).linalg.cholesky(correlation_matrix(pairs * (1 - 1e-14), sets))


def _cells(sets: Sets) -> Array:
    return np.array(correlated_pairs(sets), dtype=int).reshape(-1, 2).T


def _below_diagonal(pairs: Numbers, sets: Sets) -> Numbers:
    xp = namespace(pairs)
    rows, columns = _cells(sets)
    positions = np.full((len(sets), len(sets)), len(rows))
    positions[rows, columns] = np.arange(len(rows))
    zero = xp.zeros((*pairs.shape[:-1], 1))
    return xp.concatenate([pairs, zero], axis=-1)[..., positions]
