"""Sequential binary partitions and the orthonormal bases that they define."""

from collections.abc import Hashable, Sequence
from typing import cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.errors import Error, check_count, listing, nearest
from multilevelcoda_pymc.simplex.operations import checked_finite

MAX_PARTS = 2000
_MAX_DEPTH = 200

type Tree = Hashable | Sequence[Tree]  # nested pairs of parts
type Partition = ArrayLike | Tree


def pivot_partition(parts: int) -> Array:
    """The (D − 1, D) partition that sets each part against all later ones.

    Parameters
    ----------
    parts
        The number of parts, D.

    Returns
    -------
    numpy.ndarray

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> mc.simplex.pivot_partition(3).tolist()
    [[1, -1, -1], [0, 1, -1]]
    """
    check_count("The number of parts", parts, 2, MAX_PARTS)
    return (np.eye(parts, dtype=int) - np.triu(np.ones((parts, parts), dtype=int), 1))[:-1]


def partition(sbp: Partition, parts: Sequence[Hashable]) -> Array:
    """A checked (D − 1, D) matrix of +1 (numerator), −1 (denominator) and 0, in `parts` order.

    Parameters
    ----------
    sbp
        None for the pivot partition, a matrix, a frame whose columns are the parts, or nested pairs
        of part names. A list of more than two is split into its first item and the rest.
    parts
        The parts' names.

    Returns
    -------
    numpy.ndarray

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> parts = ["sleep", "wake", "sit", "move"]
    >>> mc.simplex.partition([parts[:2], parts[2:]], parts).tolist()
    [[1, 1, -1, -1], [1, -1, 0, 0], [0, 0, 1, -1]]
    """
    names = list(parts)
    pivots = pivot_partition(len(names))
    if sbp is None:
        return pivots
    if hasattr(sbp, "columns"):
        table = cast(pd.DataFrame, sbp)  # or another library's frame
        # Arrays have no names to match, so there a frame's own column order holds.
        if names != list(range(len(names))):
            _check_names(list(table.columns), names)
            table = table[names]
        sbp = table.to_numpy()
    elif isinstance(sbp, list | tuple) and any(isinstance(leaf, str) for leaf in _leaves(sbp)):
        _check_names(_leaves(sbp), names)
        sbp = _splits(sbp, names)
    return _checked(sbp, names)


def own_contrasts(matrix: ArrayLike, parts: Sequence[Hashable]) -> Array:
    """A checked (D, D − 1) matrix of log contrasts, from either way round or a labelled frame."""
    names = list(parts)
    if hasattr(matrix, "columns"):
        table = cast(pd.DataFrame, matrix)
        table = table.T if set(getattr(table, "index", ())) == set(names) else table
        _check_names(list(table.columns), names)
        matrix = table[names].to_numpy()
    weights = np.atleast_2d(checked_finite(matrix, "contrasts"))
    weights = weights if len(weights) == len(names) else weights.T
    if weights.shape != (len(names), len(names) - 1):
        raise Error(
            f"transform has shape {np.shape(matrix)}, but {len(names)} parts need "
            f"{len(names) - 1} contrasts, each with a weight per part."
        )
    if (np.abs(weights.sum(0)) > 1e-3 * np.abs(weights).sum(0)).any():
        raise Error("The weights of each contrast must add up to zero, or it is no log-ratio.")
    weights = weights - weights.mean(0)
    if np.linalg.matrix_rank(weights, rtol=1e-8) < len(names) - 1:
        raise Error("Some of the contrasts are combinations of the others. Replace them.")
    return weights


def basis(sbp: Partition) -> Array:
    """The (D, D − 1) orthonormal contrasts of a partition matrix: ilr(x) = log(x) @ basis.

    Parameters
    ----------
    sbp
        A (D − 1, D) matrix of +1, −1 and 0.

    Returns
    -------
    numpy.ndarray

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> mc.simplex.basis([[1, -1]]).round(3).tolist()
    [[0.707], [-0.707]]
    """
    signs = np.asarray(sbp).T
    above = (signs > 0).sum(0)
    below = (signs < 0).sum(0)
    return ((signs > 0) / above - (signs < 0) / below) * np.sqrt(above * below / (above + below))


def _leaves(tree: Tree, depth: int = 0) -> list[Hashable]:
    if depth > _MAX_DEPTH:
        raise Error(f"sbp is nested more than {_MAX_DEPTH} deep. Give it as a matrix.")
    if isinstance(tree, list | tuple):
        return [leaf for branch in tree for leaf in _leaves(branch, depth + 1)]
    return [tree]


def _splits(tree: Tree, names: list[Hashable]) -> list[list[int]]:
    if not isinstance(tree, list | tuple) or not tree:
        return []
    rows = []
    below = set(_leaves(tree))
    for branch in tree:
        above = set(_leaves(branch))
        below -= above
        rows += [[(name in above) - (name in below) for name in names]] if below else []
        rows += _splits(branch, names)
    return rows


def _check_names(given: list[Hashable], names: list[Hashable]) -> None:
    for name in given:
        if name not in names:
            raise Error(f"sbp names {name!r}, which is not a part. {nearest(name, names)}")
    if wrong := [name for name in names if given.count(name) != 1]:
        raise Error(f"sbp must name every part exactly once. Check {listing(wrong)}.")


def _checked(sbp: Partition, names: list[Hashable]) -> Array:
    size = len(names)
    try:
        signs = np.atleast_2d(np.asarray(sbp, dtype=float))
    except (TypeError, ValueError):
        raise Error("sbp must be a matrix, a frame or nested lists of part names.") from None
    if signs.shape != (size - 1, size):
        raise Error(
            f"sbp has shape {signs.shape}, but {size} parts need {size - 1} rows (one per "
            f"coordinate) and {size} columns (one per part)."
        )
    if not np.isin(signs, (-1, 0, 1)).all():
        raise Error("sbp may hold only +1 (numerator), -1 (denominator) and 0 (not involved).")
    unsplit = {frozenset(range(size))}
    for row in np.argsort(-np.abs(signs).sum(1), kind="stable"):
        above, below = (frozenset(np.flatnonzero(signs[row] == s).tolist()) for s in (1, -1))
        if not above or not below or above | below not in unsplit:
            raise Error(
                f"sbp is not a sequential binary partition: row {row + 1} (counting from 1), on "
                f"{listing(names[k] for k in sorted(above | below))}, must split all the parts, "
                "or exactly one side of another row, into a +1 side and a -1 side."
            )
        unsplit = (unsplit - {above | below}) | {above, below}
    return signs.astype(int)
