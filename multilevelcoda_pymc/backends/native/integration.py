"""Which of a normal model's effects are integrated out, and which are left to the sampler."""

from dataclasses import dataclass

import numpy as np

from multilevelcoda_pymc.arrays import Array, is_constant_within
from multilevelcoda_pymc.backends.native.conditioning import ordered_blocks
from multilevelcoda_pymc.backends.native.serial import gap_slots
from multilevelcoda_pymc.model.design import Design
from multilevelcoda_pymc.model.encoded import Block, EncodedEquation

_MOST_PADDING = 8  # slots of gaps, per row
_PRODUCTS_PER_ROW = 100  # beyond which sampled groups are quicker row by row than as columns
_MOST_CELLS = 50_000_000  # of those columns


@dataclass(frozen=True)
class Integration:
    """`inner` is the largest grouping, and `outer` the next if it contains that one's groups."""

    sampled: list[Block]  # the other groupings
    outer: Block | None
    inner: Block | None

    def sampled_columns(self) -> list[Array]:
        """(levels, rows) for each of their effects."""
        return [
            z * (block.codes == np.arange(block.levels)[:, None])
            for block in self.sampled
            for z in block.columns
        ]


def integration(design: Design, encoded: EncodedEquation) -> Integration | None:
    """None unless the likelihood is normal and stands alone."""
    if not encoded.is_quadratic or design.is_tied(encoded.equation):
        return None
    if not encoded.main.groups:
        return Integration([], None, None)
    *others, inner = ordered_blocks(encoded.main)[len(encoded.main.smooths) :]
    rows = len(inner.codes)
    has_series = bool(encoded.equation.residual_series)
    if has_series and not _holds_series(inner, encoded):
        return None
    if not others:
        return Integration([], None, inner)
    if design.survey or any(own.term.low_rank for own in (*others, inner)):
        return None
    is_nested = not has_series and is_constant_within(others[-1].codes, inner.codes)
    outer = others.pop() if is_nested else None
    width = sum(len(block.columns) * block.levels for block in others)
    products = width * (width + len(inner.columns) * inner.levels)
    if products > _PRODUCTS_PER_ROW * rows or width * rows > _MOST_CELLS:
        return None
    return Integration(others, outer, inner)


def _holds_series(block: Block, encoded: EncodedEquation) -> bool:
    codes = block.codes
    slots = (gap_slots(codes, encoded.near).max() + 1) * block.levels
    return (codes[encoded.near.before] == codes).all() and slots <= _MOST_PADDING * len(codes)
