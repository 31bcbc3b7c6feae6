"""The normal approximation that each sampled block of effects is standardised by.

Blocks are ordered from the smallest to the largest. Each is conditioned on the fixed effects and on
earlier blocks, with later ones integrated out, so together they are close to independent.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import sparse

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.model.layout import Block
from multilevelcoda_pymc.model.problem import Problem

# Up to this many levels, a block whose levels are coupled is turned to its principal axes.
_MAX_ROTATED = 400


def ordered_blocks(problem: Problem, index: int) -> list[Block]:
    """A predictor's smooths, then its groupings by size."""
    data = problem.predictors[index]
    own = [block for block in problem.layout.blocks if block.predictor == index]
    return sorted(own, key=lambda block: 0 if block.columns else data.level_count(block))


def is_rotated(problem: Problem, block: Block) -> bool:
    """The last grouping's levels are independent given the rest; other blocks' are not."""
    is_last = block is ordered_blocks(problem, block.predictor)[-1]
    is_small = problem.predictors[block.predictor].level_count(block) <= _MAX_ROTATED
    return bool(block.columns) or (is_small and not is_last)


def uninformed(problem: Problem, block: Block) -> dict[str, Array]:
    """A block's data when nothing is known: the plain non-centred form."""
    size, levels = block.size, problem.predictors[block.predictor].level_count(block)
    values: dict[str, Array] = {
        "information": np.zeros((size, size, levels)),
        "target": np.zeros(size * levels),
        "cells": np.zeros((2, 0), dtype=np.int32),
        "values": np.zeros(0),
    }
    return values | ({"rotation": np.eye(levels)} if is_rotated(problem, block) else {})


def conditioning(
    problem: Problem, index: int, weights: Array, target: Array, factors: Mapping[str, Array]
) -> dict[str, dict[str, Array]]:
    """Each block's data, if the log-likelihood is about target·η − η·weights·η / 2.

    `weights` is (outcomes, outcomes, rows), `target` (outcomes, rows), and `factors` holds the
    current root of each block's covariance.
    """
    blocks = ordered_blocks(problem, index)
    design = effects_design(problem, index, blocks)
    precision = (design.T @ (by_level(weights) @ design)).tocsr()
    pull = design.T @ target.ravel()
    found = {}
    for block in reversed(blocks):
        size, levels = block.size, problem.predictors[index].level_count(block)
        cut = len(pull) - size * levels
        own, cross, own_pull, values = precision[cut:, cut:], precision[cut:, :cut], pull[cut:], {}
        if is_rotated(problem, block):
            square = own.toarray().reshape(size, levels, size, levels)
            values["rotation"] = np.linalg.eigh(np.einsum("ajak->jk", square))[1].T
            turn = sparse.kron(sparse.eye_array(size), values["rotation"], format="csr")
            own, cross, own_pull = turn @ own @ turn.T, turn @ cross, turn @ own_pull
        information, cells = level_blocks(own, size, levels), cross.tocoo()
        found[block.variable] = values | {
            "information": information,
            "target": own_pull,
            "cells": np.array(cells.coords, dtype=np.int32),
            "values": cells.data,
        }
        factor = factors[block.variable]
        inner = np.eye(size) + factor.T @ information.transpose(2, 0, 1) @ factor
        covariance = by_level((factor @ np.linalg.solve(inner, factor.T[None])).transpose(1, 2, 0))
        precision = (precision[:cut, :cut] - cross.T @ (covariance @ cross)).tocsr()
        pull = pull[:cut] - cross.T @ (covariance @ own_pull)
    return found


def positive_part(matrices: Array) -> Array:
    """The nearest positive semi-definite matrices to these, (size, size, count)."""
    if len(matrices) == 1:
        return np.maximum(matrices, 0)
    values, vectors = np.linalg.eigh((matrices.T + matrices.transpose(2, 0, 1)) / 2)
    return np.einsum("gik,gk,gjk->ijg", vectors, np.maximum(values, 0), vectors)


def effects_design(problem: Problem, index: int, blocks: list[Block]) -> sparse.csr_array:
    """From a predictor's coefficients, then these blocks' standardised effects, to its η."""
    data = problem.predictors[index]
    pieces = [sparse.csr_array(data.fitted_columns()[: len(data.free.labels)].T)]
    for block in blocks:
        if block.grouping is None:
            pieces.append(sparse.csr_array(data.matrices.x[block.columns].T))
        else:
            pieces.append(by_group(data.fitted_z(block.grouping), data.clusters[block.grouping]))
    each_outcome = sparse.eye_array(len(data.scales))
    return sparse.hstack([sparse.kron(each_outcome, p, format="csr") for p in pieces], format="csr")


def by_group(z: Array, ids: pd.Categorical) -> sparse.csr_array:
    """A column for each effect of each group: (rows, effects · groups)."""
    cells = np.arange(len(ids)), ids.codes
    return sparse.hstack([sparse.csr_array((column, cells)) for column in z], format="csr")


def by_level(matrices: Array) -> sparse.csr_array:
    """(size, size, levels) as one matrix whose index runs over the levels fastest."""
    return sparse.block_array(
        [[sparse.diags_array(cell) for cell in row] for row in matrices], format="csr"
    )


def level_blocks(matrix: sparse.csr_array, size: int, levels: int) -> Array:
    """The reverse of `by_level`, for the leading rows and columns."""
    cells = np.arange(size * levels).reshape(size, levels)
    rows, columns = np.broadcast_arrays(cells[:, None], cells[None])
    return positive_part(np.asarray(matrix[rows.ravel(), columns.ravel()]).reshape(rows.shape))
