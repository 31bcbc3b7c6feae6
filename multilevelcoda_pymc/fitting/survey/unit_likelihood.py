"""Each sampling unit's weighted log-likelihood, with the groups inside it integrated out.

A group's marginal log-likelihood carries its weight. The integral is Laplace's approximation,
which is exact for normal outcomes. The smallest groups, where it is poorest, are corrected by
quadrature if they have one or two effects.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse, special
from scipy.sparse.linalg import SuperLU, splu

from multilevelcoda_pymc.arrays import Array, first_rows
from multilevelcoda_pymc.model.encoded import Block
from multilevelcoda_pymc.model.likelihood import Likelihood
from multilevelcoda_pymc.model.model import Model
from multilevelcoda_pymc.model.residuals import normal_values
from multilevelcoda_pymc.model.sparse import (
    by_group,
    by_level,
    level_blocks,
    positive_part,
    whitening,
)
from multilevelcoda_pymc.model.variables import family_parameters, reported_reader
from multilevelcoda_pymc.quadrature import normal_nodes
from multilevelcoda_pymc.terms.series import correlations

_STEP = 1e-4  # of η's spread
_SETTLED = 1e-13  # the squared Newton step per effect, in conditional SDs
_NODES = {1: 11, 2: 5}  # per axis

# η, (channels, rows), and shifts of it, (shifts, channels), to weighted values, (shifts, rows).
type _Rows = Callable[[Array, Array], Array]


@dataclass(frozen=True)
class Evaluation:
    """A channel is one outcome of one formula."""

    totals: Array  # (units,)
    slopes: Array  # (channels, rows): the derivatives of their sum in each η
    effects: Array  # the groups' conditional means, block after block
    noise: Callable[[Array], Array] | None = None  # standard normals to deviations from those


class UnitLikelihood:
    """`units` has each row's unit, and `blocks` the group effects that lie within units."""

    def __init__(self, model: Model, units: Array, blocks: Sequence[Block]) -> None:
        (encoded,) = model.encoded
        self._model = model
        self._encoded = encoded
        self._units = units
        self._likelihood = Likelihood(encoded.equation, encoded.outcome)
        self._steps = _STEP * np.array([s.spread for p in encoded.predictors for s in p.scales])
        self._cuts = np.cumsum([0, *(len(own.scales) for own in encoded.predictors)])
        # Eliminating the smallest groups first leaves each pivot to one group.
        self.blocks = sorted(blocks, key=lambda block: (-block.levels, block.term.name))
        if not blocks:
            return
        self._inner = self.blocks[0].codes
        self._inner_size = sum(
            b.term.size for b in blocks if b.term.name == self.blocks[0].term.name
        )
        designs = []
        for block in self.blocks:
            index = next(k for k, own in enumerate(encoded.predictors) if block in own.groups)
            outcomes = len(encoded.predictors[index].scales)
            channels = sparse.eye_array(len(self._steps), outcomes, k=-self._cuts[index])
            designs.append(
                sparse.kron(channels, by_group(block.columns, block.codes, block.levels))
            )
        weights = [np.tile(block.weights, block.term.size) for block in self.blocks]
        owners = [np.tile(units[first_rows(block.codes)], block.term.size) for block in self.blocks]
        self._design = sparse.hstack(designs, format="csr")
        self._weights = np.concatenate(weights)
        self._owners = np.concatenate(owners)
        self._start = np.zeros(len(self._weights))

    def __call__(self, eta: Array, values: Mapping[str, Array]) -> Evaluation:
        """At one draw of the parameters, whose η without the groups is (channels, rows)."""
        encoded = self._encoded
        if (term := encoded.equation.residual_series) is None:
            return self._independent(eta, values, sparse.eye_array(eta.size))
        # Whitened, a series is independent rows, whose η is the outcome less its shock.
        persistence = term.persistence(reported_reader(self._model, values))
        carried = correlations(persistence, encoded.near.since)[0]
        one = whitening(carried, encoded.near.before)
        y = normal_values(encoded.equation, encoded.outcome.y)
        every = sparse.kron(sparse.eye_array(len(eta)), one)
        found = self._independent(y - (y - eta) @ one.T, values, every)
        volumes = np.bincount(self._units, len(eta) * encoded.weights * np.log1p(-(carried**2)) / 2)
        return replace(found, totals=found.totals - volumes, slopes=found.slopes @ one)

    def _independent(
        self, eta: Array, values: Mapping[str, Array], whiten: sparse.sparray
    ) -> Evaluation:
        rows = self._rows(values)
        if not self.blocks:
            logs, slopes, _ = self._derivatives(rows, eta)
            return Evaluation(np.bincount(self._units, logs), slopes, np.zeros(0))
        factors = [
            sparse.kron(b.term.factor(values)[0], sparse.eye_array(b.levels)) for b in self.blocks
        ]
        roots = sparse.block_diag(factors, format="csr")
        return self._integrated(rows, eta, whiten @ self._design @ roots, roots)

    def _rows(self, values: Mapping[str, Array]) -> _Rows:
        given = family_parameters(self._model, self._encoded, values)
        parameters = {name: x[0] for name, x in given.items()}
        weights = self._encoded.weights
        everyone = np.arange(len(weights))

        def rows(eta: Array, shifts: Array) -> Array:
            repeated = {
                k: x[..., None, None] * np.ones((len(shifts), 1)) for k, x in parameters.items()
            }
            etas = np.split(eta[:, None] + shifts.T[..., None], self._cuts[1:-1])
            return self._likelihood(etas, repeated, everyone) * weights

        return rows

    def _derivatives(
        self, rows: _Rows, eta: Array, with_curvature: bool = False
    ) -> tuple[Array, Array, Array]:
        """Each row's log-likelihood, its slopes in η, and minus its second derivatives."""
        size = len(eta)
        axes = np.diag(self._steps)
        first, second = np.tril_indices(size if with_curvature else 0, -1)
        diagonals = axes[first] + axes[second]
        found = rows(eta, np.vstack([np.zeros(size), axes, -axes, diagonals, -diagonals]))
        with np.errstate(invalid="ignore"):
            up, down, across, back = np.split(
                found[1:] - found[0], [size, 2 * size, 2 * size + len(first)]
            )
            slopes = np.nan_to_num((up - down) / (2 * self._steps[:, None]), posinf=0, neginf=0)
            if not with_curvature:
                return found[0], slopes, np.zeros(0)
            bends = np.zeros((size, size, eta.shape[1]))
            bends[np.diag_indices(size)] = own = up + down
            bends[first, second] = bends[second, first] = (
                across + back - own[first] - own[second]
            ) / 2
        bends = (
            np.nan_to_num(bends, posinf=0, neginf=0) / np.outer(self._steps, self._steps)[..., None]
        )
        return found[0], slopes, positive_part(-bends)

    def _integrated(
        self, rows: _Rows, eta: Array, loadings: sparse.csr_array, roots: sparse.csr_array
    ) -> Evaluation:
        weights = self._weights

        def at(standard: Array) -> Array:
            return eta + (loadings @ standard).reshape(eta.shape)

        def height(standard: Array) -> float:
            return rows(at(standard), np.zeros((1, len(eta)))).sum() - weights @ standard**2 / 2

        mode = self._start
        for _ in range(200):
            logs, slopes, bends = self._derivatives(rows, at(mode), with_curvature=True)
            pulls = by_level(bends) @ loadings
            precision = (loadings.T @ pulls + sparse.diags_array(weights)).tocsc()
            factors = splu(precision, "NATURAL", 0, options={"SymmetricMode": True})
            gradient = loadings.T @ slopes.ravel() - weights * mode
            step = factors.solve(gradient)
            if not step @ gradient > _SETTLED * len(step):
                break
            floor = logs.sum() - weights @ mode**2 / 2 - 1e-6
            while step @ gradient > 1e-3 and not height(mode + step) >= floor:
                step /= 2
            mode = mode + step
        if not np.isfinite(logs).all():
            return Evaluation(np.bincount(self._units, logs), slopes, roots @ mode)
        self._start = mode
        pivots = factors.U.diagonal()[factors.perm_c]
        own = -weights * (mode**2 + np.log(pivots / weights)) / 2
        mean = mode
        if not self._encoded.is_quadratic:
            corrections, slopes, mean = self._averaged(rows, at, mode, precision, logs)
            own[: len(corrections)] += corrections
            # The exact conditional mean leaves no gradient, which takes out most of the error.
            gradient = loadings.T @ slopes.ravel() - weights * mean
            step = factors.solve(gradient)
            slopes = slopes - (pulls @ step).reshape(eta.shape)
            mean = mean + step
            own += gradient * step / 2 * (self._inner_size in _NODES)
        totals = np.bincount(self._units, logs) + np.bincount(self._owners, own)
        return Evaluation(totals, slopes, roots @ mean, lambda z: roots @ self._noise(factors, z))

    def _averaged(
        self,
        rows: _Rows,
        at: Callable[[Array], Array],
        mode: Array,
        precision: sparse.csc_array,
        logs: Array,
    ) -> tuple[Array, Array, Array]:
        """Over the smallest groups' effects: their integrals' corrections, the slopes, the mean."""
        size = self._inner_size
        levels = self.blocks[0].levels
        weights = self._weights[:levels]
        conditional = level_blocks(precision.tocsr(), size, levels) / weights
        spreads = np.linalg.inv(np.linalg.cholesky(conditional.transpose(2, 0, 1)))
        if size in _NODES:
            nodes, chances = normal_nodes(size, _NODES[size])
        else:  # Enough for the slopes of Laplace's approximation.
            nodes = np.sqrt(size) * np.vstack([np.eye(size), -np.eye(size)])
            chances = np.full(len(nodes), 1 / len(nodes))
        points = np.tile(mode, (len(nodes), 1))
        points[:, : size * levels] += np.einsum("gji,kj->kig", spreads, nodes).reshape(
            len(nodes), -1
        )
        found = [self._derivatives(rows, at(point))[:2] for point in points]
        terms = np.log(chances)[:, None] + np.zeros(levels)
        if size in _NODES:
            gains = np.array([np.bincount(self._inner, own - logs) for own, _ in found]) / weights
            growth = (points**2 - mode**2)[:, : size * levels].reshape(-1, size, levels).sum(1)
            terms += gains + ((nodes**2).sum(1)[:, None] - growth) / 2
        shares = special.softmax(terms, axis=0)
        slopes = np.sum(
            [s[self._inner] * own for s, (_, own) in zip(shares, found, strict=True)], 0
        )
        mean = mode.copy()
        mean[: size * levels] = (np.tile(shares, size) * points[:, : size * levels]).sum(0)
        return weights * special.logsumexp(terms, axis=0), slopes, mean

    def _noise(self, factors: SuperLU, z: Array) -> Array:
        """Each pivot is a conditional precision times its group's weight, which is taken out."""
        weights = np.empty(len(self._weights))
        weights[factors.perm_c] = self._weights
        scaled = factors.L @ (np.sqrt(factors.U.diagonal() * weights)[:, None] * z)
        return factors.solve(scaled[factors.perm_r])
