"""The normal approximation that each sampled block of effects is standardised by.

Blocks are ordered from the smallest to the largest. Each is conditioned on the fixed effects and on
earlier blocks, with later ones integrated out, so together they are close to independent. This is a
change of variables: the posterior is exact however poor the approximation.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields

import numpy as np
from scipy import sparse

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.backends.native.engine.traced import Traced
from multilevelcoda_pymc.backends.native.normals import (
    conditional_effects,
    log_determinant,
    standard_log_density,
)
from multilevelcoda_pymc.graphs import Numbers
from multilevelcoda_pymc.model.encoded import Block, EncodedPredictor
from multilevelcoda_pymc.model.sparse import by_level, effects_design, level_blocks

# Up to this many levels, a block whose levels are coupled is turned to its principal axes.
_MAX_ROTATED = 400
_DENSE = 0.2  # the share of a matrix's cells from which it is quicker to multiply them all


@dataclass(frozen=True)
class Conditioner:
    """Given the earlier effects e, a block's log-likelihood is about (target − Ce)ᵀu − uᵀSu / 2."""

    information: Array  # S: (size, size, levels)
    target: Array  # (size, levels)
    cross: Array  # Cᵀ; or else the values of its `cells`
    cells: Array
    rotation: Array  # of the levels; empty for none

    @classmethod
    def uninformed(cls, block: Block) -> "Conditioner":
        """The plain non-centred form."""
        size = block.term.size
        nothing = np.zeros(0), np.zeros((2, 0), int), np.zeros(0)
        return cls(np.zeros((size, size, block.levels)), np.zeros((size, block.levels)), *nothing)

    @property
    def size(self) -> int:
        return self.target.size

    def take_over(self, other: "Conditioner") -> bool:
        """Copy the other's values in place, if a recording of this one would then hold for it."""
        pairs = [(getattr(self, field.name), getattr(other, field.name)) for field in fields(self)]
        if any(a.shape != b.shape for a, b in pairs) or (self.cells != other.cells).any():
            return False
        for own, new in pairs:
            own[...] = new
        return True

    def clear(self) -> None:
        for values in (self.information, self.target, self.cross):
            values[...] = 0

    def __call__(
        self, mean: Numbers | None, factor: Numbers, z: Traced, earlier: list[Numbers]
    ) -> tuple[Numbers, Numbers]:
        """The block's effects, (size, levels), and the log-density of z."""
        pull = z.changeable(self.target).ravel()
        if self.cross.size:
            known = np.concatenate([effects.ravel() for effects in earlier])
            cross = z.changeable(self.cross)
            if self.cross.ndim == 2:
                pull = pull - known @ cross
            else:
                pull = pull - np.bincount(self.cells[1], cross * known[self.cells[0]], len(pull))
        shape = self.target.shape
        information: Numbers = z.changeable(self.information)
        pull = pull.reshape(shape)
        if mean is not None:
            turned = mean @ z.changeable(self.rotation).T if self.rotation.size else mean
            pull = pull - np.einsum("ijg,jg->ig", information, turned)
        standard, whiten = conditional_effects(factor, information, pull, z.reshape(shape))
        effects = factor @ standard
        if self.rotation.size:
            effects = effects @ z.changeable(self.rotation)
        effects = effects if mean is None else effects + mean
        return effects, standard_log_density(standard) + log_determinant(whiten).sum()


def ordered_blocks(own: EncodedPredictor) -> list[Block]:
    """A predictor's smooths, then its groupings by size."""
    return [*own.smooths, *sorted(own.indexed, key=lambda block: block.levels)]


def conditioners(
    own: EncodedPredictor, weights: sparse.csr_array, target: Array, factors: Mapping[str, Array]
) -> dict[str, Conditioner]:
    """Each block's, if the log-likelihood is about target·η − η·weights·η / 2.

    η runs over (outcomes, rows), and `factors` holds the current root of each block's covariance.
    """
    blocks = ordered_blocks(own)
    design = effects_design(own, blocks)
    precision = (design.T @ (weights @ design)).tocsr()
    pull = design.T @ target.ravel()
    found = {}
    for block in reversed(blocks):
        size = block.term.size
        levels = block.levels
        cut = len(pull) - size * levels
        square = precision[cut:, cut:]
        cross = precision[cut:, :cut]
        own_pull = pull[cut:]
        rotation = np.zeros(0)
        # The last grouping's levels are independent given the rest; other blocks' are not.
        if block.ids is None or (levels <= _MAX_ROTATED and block is not blocks[-1]):
            by_effect = square.toarray().reshape(size, levels, size, levels)
            rotation = np.linalg.eigh(np.einsum("ajak->jk", by_effect))[1].T.copy()
            turn = sparse.kron(sparse.eye_array(size), rotation, format="csr")
            square = turn @ square @ turn.T
            cross = turn @ cross
            own_pull = turn @ own_pull
        information = np.ascontiguousarray(level_blocks(square, size, levels))
        found[block.term.variable] = Conditioner(
            information, own_pull.reshape(size, levels), *_stored(cross.T), rotation
        )
        factor = factors[block.term.variable]
        inner = np.eye(size) + factor.T @ information.transpose(2, 0, 1) @ factor
        covariance = by_level((factor @ np.linalg.solve(inner, factor.T[None])).transpose(1, 2, 0))
        precision = (precision[:cut, :cut] - cross.T @ (covariance @ cross)).tocsr()
        pull = pull[:cut] - cross.T @ (covariance @ own_pull)
    return found


def _stored(matrix: sparse.csc_array) -> tuple[Array, Array]:
    if matrix.nnz > _DENSE * np.prod(matrix.shape):
        return matrix.toarray(order="C"), np.zeros((2, 0), int)
    cells = matrix.tocsr().sorted_indices().tocoo()
    return cells.data, np.array(cells.coords, dtype=int)
