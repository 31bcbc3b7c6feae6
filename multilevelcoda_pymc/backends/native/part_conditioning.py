"""Standardising the effects of many parts, whose covariance is of low rank.

A level's likelihood is taken to be independent over the log parts, apart from a common shift that a
composition cannot see. Its factors are then conditioned with a small matrix, and its parts one by
one. As in `conditioning`, the posterior is exact however poor that is.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.backends.native.conditioning import ordered_blocks
from multilevelcoda_pymc.backends.native.engine.traced import Traced
from multilevelcoda_pymc.backends.native.normals import (
    log_determinant,
    standard_log_density,
    whitener,
)
from multilevelcoda_pymc.backends.native.rows import RowLikelihood
from multilevelcoda_pymc.graphs import Numbers
from multilevelcoda_pymc.model.encoded import Block, EncodedPredictor
from multilevelcoda_pymc.model.sparse import by_group
from multilevelcoda_pymc.priors.low_rank import LowRank
from multilevelcoda_pymc.priors.unknowns import Values

_PROBES = 32
_FAINT = 1e-9  # information, which keeps the common shift defined


class PartConditioner:
    """Its arrays are (parts, levels), and are changed in place."""

    def __init__(self, own: EncodedPredictor, block: Block) -> None:
        assert block.term.low_rank
        self.form: LowRank = block.term.low_rank
        recipe = self.form.composition
        self._to_logs = recipe.to_logs if recipe else None
        self._block = block
        shape = (len(self.form.parts), block.levels)
        self.size = (shape[0] + self.form.rank) * block.levels
        earlier = ordered_blocks(own)[: ordered_blocks(own).index(block)]
        self._x = np.vstack([own.fixed_columns(), *(b.columns for b in earlier if b.ids is None)])
        self._rotation = None
        if block.ids is None:  # A smooth's levels are turned to its principal axes.
            self._rotation = np.linalg.eigh(block.columns @ block.columns.T)[1].T.copy()
            self._z = sparse.csr_array((self._rotation @ block.columns).T)
        else:
            self._z = by_group(block.columns, block.codes, block.levels)
        self._links = [_Link(b, block, shape[0]) for b in earlier if b.ids is not None]
        self._information = np.full(shape, _FAINT)
        self._target = np.zeros(shape)
        self._cross = np.zeros((shape[0], len(self._x), block.levels))

    def clear(self) -> None:
        nothing = np.zeros((len(self.form.parts), self._z.shape[0]))
        self.update(nothing, nothing, 0)

    def update(self, weights: Array, target: Array, variances: Array | float) -> Array:
        """From each row's, (parts, rows). Returns what is left of them beyond these effects."""
        self._information[...] = weights @ self._z.power(2) + _FAINT
        self._target[...] = target @ self._z
        for k, column in enumerate(self._x):
            self._cross[:, k] = weights * column @ self._z
        for link in self._links:
            link.update(weights)
        if self._block.ids is None:
            return np.ones(())
        return 1 / (1 + np.asarray(variances)[..., None] * self._information[:, self._block.codes])

    def __call__(
        self, values: Values, z: Traced, earlier: Sequence[Numbers]
    ) -> tuple[Numbers, Numbers]:
        """The block's effects, (outcomes, levels), and the log-density of z."""
        rank = self.form.rank
        noise = self.form.noise(values)
        own = noise.own[:, None]
        loadings = noise.loadings
        is_relative = self._to_logs is not None
        normals = z.reshape((-1, self._block.levels))
        information = z.changeable(self._information)
        shrunk = 1 / (1 + information * own**2)
        weights = information * shrunk
        pull = self._pull(z, earlier) * shrunk

        pairs = (loadings[:, :, None] * loadings[:, None]).reshape((len(own), rank**2))
        precision = (pairs.T @ weights).reshape((rank, rank, -1)) + np.eye(rank)[..., None]
        drawn = loadings.T @ pull
        if is_relative:
            total = weights.sum(0)
            level = pull.sum(0) / total
            moments = loadings.T @ weights
            precision = precision - moments[:, None] * (moments / total)
            drawn = drawn - moments * level
        whiten = whitener(precision)
        white = np.einsum("ijg,jg->ig", whiten, drawn) + normals[:rank]
        factors = np.einsum("jig,jg->ig", whiten, white)
        shared = loadings @ factors
        volume = log_determinant(whiten).sum() + np.log(shrunk).sum() / 2

        rest = np.sqrt(shrunk) * normals[rank:]
        fitted = shared
        if is_relative:
            whole = information.sum(0)
            kept = np.sqrt(total / whole)
            stretch = np.einsum("kg,kg->g", information * own, rest) / (whole * kept * (1 + kept))
            fitted = shared + (level - (moments * factors).sum(0) / total - stretch)
            volume = volume - np.log(kept).sum()
        standard = own * (pull - weights * fitted) + rest

        effects = shared + own * standard
        if self._rotation is not None:
            effects = effects @ self._rotation
        effects = self.form.contrasts.T @ effects if is_relative else effects
        return effects, standard_log_density(factors) + standard_log_density(standard) + volume

    def _pull(self, z: Traced, earlier: Sequence[Numbers]) -> Numbers:
        def logs(effects: Numbers) -> Numbers:
            return effects if self._to_logs is None else self._to_logs @ effects

        count = len(earlier) - len(self._links)
        known = logs(np.concatenate(earlier[:count], axis=1))
        cross: Numbers = z.changeable(self._cross)
        pull = z.changeable(self._target) - np.einsum("kj,kjg->kg", known, cross)
        for link, effects in zip(self._links, earlier[count:], strict=True):
            pull = pull - link(z, logs(effects))
        return pull


class _Link:
    """The pairs of an earlier grouping's levels and a block's that share rows."""

    def __init__(self, earlier: Block, block: Block, parts: int) -> None:
        keys = block.codes.astype(int) * earlier.levels + earlier.codes
        cells, codes = np.unique(keys, return_inverse=True)
        self._rows = by_group(earlier.columns * block.columns, codes, len(cells))
        places = np.arange(parts)[:, None]
        self._sources = (places * earlier.levels + cells % earlier.levels).ravel()
        self._targets = (places * block.levels + cells // earlier.levels).ravel()
        self._shape = (parts, block.levels)
        self._weights = np.zeros(len(self._sources))

    def update(self, weights: Array) -> None:
        self._weights[...] = (weights @ self._rows).ravel()

    def __call__(self, z: Traced, effects: Numbers) -> Numbers:
        pulls = np.take(effects.ravel(), self._sources) * z.changeable(self._weights)
        return np.bincount(self._targets, pulls, np.prod(self._shape)).reshape(self._shape)


def part_derivatives(
    form: LowRank,
    likelihood: RowLikelihood,
    etas: Sequence[Array],
    parameters: Mapping[str, Array],
    index: int,
) -> tuple[Array, Array]:
    """Each row's slope in each log part, and what it says about that part."""
    size = len(form.parts)
    colours = np.arange(size) % _PROBES == np.arange(min(size, _PROBES))[:, None]
    slopes, bends = likelihood.probed(etas, parameters, index, colours @ form.contrasts)
    diagonal = np.empty((size, slopes.shape[1]))
    for chosen, bend in zip(colours, bends, strict=True):
        diagonal[chosen] = np.maximum(form.contrasts[chosen] @ bend, 0)
    weights = diagonal
    # A composition's information is diag(h) less hhᵀ / Σh, which hides a large part's own.
    for _ in range(5 if form.composition else 0):
        weights = diagonal / np.maximum(1 - weights / (weights.sum(0) + _FAINT), 0.05)
    return form.contrasts @ slopes, weights
