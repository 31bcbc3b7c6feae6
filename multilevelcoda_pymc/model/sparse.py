"""Effects as sparse matrices. An index over (effects, levels) runs over the levels fastest."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.model.encoded import Block, EncodedPredictor


def effects_design(own: EncodedPredictor, blocks: Sequence[Block]) -> sparse.csr_array:
    """From a predictor's fixed coefficients, then these blocks' effects, to its η."""
    pieces = [sparse.csr_array(own.fixed_columns().T)]
    for block in blocks:
        columns = block.shared_columns
        pieces.append(
            sparse.csr_array(columns.T)
            if block.ids is None
            else by_group(columns, block.codes, block.levels)
        )
    each_outcome = sparse.eye_array(len(own.scales))
    return sparse.hstack([sparse.kron(each_outcome, p, format="csr") for p in pieces], format="csr")


def by_group(z: Array, codes: Array, groups: int) -> sparse.csr_array:
    """A column for each effect of each group: (rows, effects · groups)."""
    cells = np.arange(len(codes)), codes
    return sparse.hstack(
        [sparse.csr_array((column, cells), (len(codes), groups)) for column in z], format="csr"
    )


def by_level(matrices: Array) -> sparse.csr_array:
    """(size, size, levels) as one matrix."""
    return sparse.block_array(
        [[sparse.diags_array(cell) for cell in row] for row in matrices], format="csr"
    )


def level_blocks(matrix: sparse.csr_array, size: int, levels: int) -> Array:
    """The reverse of `by_level`, for the leading rows and columns."""
    cells = np.arange(size * levels).reshape(size, levels)
    rows, columns = np.broadcast_arrays(cells[:, None], cells[None])
    return positive_part(np.asarray(matrix[rows.ravel(), columns.ravel()]).reshape(rows.shape))


def positive_part(matrices: Array) -> Array:
    """The nearest positive semi-definite matrices to these, (size, size, count)."""
    if len(matrices) == 1:
        return np.maximum(matrices, 0)
    values, vectors = np.linalg.eigh((matrices.T + matrices.transpose(2, 0, 1)) / 2)
    return np.einsum("gik,gk,gjk->ijg", vectors, np.maximum(values, 0), vectors)


def whitening(carried: Array, before: Array) -> sparse.csr_array:
    """From a series with these correlations with the rows before, to its independent shocks."""
    rows = np.arange(len(before))
    previous = sparse.csr_array((carried, (rows, before)), (len(rows), len(rows)))
    spreads = sparse.diags_array(1 / np.sqrt(1 - carried**2))
    return (spreads @ (sparse.eye_array(len(rows)) - previous)).tocsr()
