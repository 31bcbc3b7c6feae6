"""Log-ratio transforms and their inverses. Each is log(x) times a matrix of contrasts."""

import numpy as np
from numpy.typing import ArrayLike

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.errors import check_choice
from multilevelcoda_pymc.simplex.operations import (
    checked_finite,
    checked_pair,
    checked_parts,
    checked_total,
    close_logs,
)
from multilevelcoda_pymc.simplex.partitions import Partition, basis, partition

TRANSFORMS = ("ilr", "alr", "clr")


def contrasts(transform: str, parts: int, sbp: Partition = None) -> Array:
    """The (parts, coordinates) matrix that takes log parts to coordinates."""
    check_choice("transform", transform, TRANSFORMS)
    if transform == "ilr":
        return basis(partition(sbp, list(range(parts))))
    if transform == "alr":
        return np.vstack([np.eye(parts - 1), -np.ones(parts - 1)])
    return np.eye(parts) - 1 / parts


def from_coordinates(z: Array, matrix: Array, total: float) -> Array:
    """The composition whose log parts times `matrix` are `z`."""
    return close_logs(z @ np.linalg.pinv(matrix, rcond=1e-10), total)


def ilr(x: ArrayLike, sbp: Partition = None) -> Array:
    """Isometric log-ratios, (..., D) to (..., D − 1); pivot coordinates unless `sbp` is given.

    A row of the partition with r parts marked +1 and s marked −1 gives
    √(rs / (r + s)) · log(geometric mean of the r / geometric mean of the s).

    Parameters
    ----------
    x
        Amounts, with the parts on the last axis.
    sbp
        A (D − 1, D) matrix of +1, −1 and 0.

    Returns
    -------
    numpy.ndarray

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> mc.simplex.ilr([4, 1, 1]).round(3).tolist()
    [1.132, 0.0]
    """
    return _forward("ilr", x, sbp)


def alr(x: ArrayLike) -> Array:
    """Additive log-ratios, log(x_k / x_D): (..., D) to (..., D − 1).

    Parameters
    ----------
    x
        Amounts, with the parts on the last axis.

    Returns
    -------
    numpy.ndarray

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> mc.simplex.alr([2, 1, 1]).round(3).tolist()
    [0.693, 0.0]
    """
    return _forward("alr", x)


def clr(x: ArrayLike) -> Array:
    """Centred log-ratios, log(x_k / geometric mean of x): (..., D) to (..., D).

    Parameters
    ----------
    x
        Amounts, with the parts on the last axis.

    Returns
    -------
    numpy.ndarray

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> mc.simplex.clr([4, 1]).round(3).tolist()
    [0.693, -0.693]
    """
    return _forward("clr", x)


def ilr_inverse(z: ArrayLike, sbp: Partition = None, total: float = 1.0) -> Array:
    """The composition with these ilr coordinates: (..., D − 1) to (..., D).

    Parameters
    ----------
    z
        Coordinates, on the last axis.
    sbp
        The partition that the coordinates are of; by default the pivot one.
    total
        What the parts of the result add up to.

    Returns
    -------
    numpy.ndarray

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> mc.simplex.ilr_inverse([0, 0], total=24).tolist()
    [8.0, 8.0, 8.0]
    """
    return _inverse("ilr", z, total, sbp)


def alr_inverse(z: ArrayLike, total: float = 1.0) -> Array:
    """The composition with these alr coordinates: (..., D − 1) to (..., D).

    Parameters
    ----------
    z
        Coordinates, on the last axis.
    total
        What the parts of the result add up to.

    Returns
    -------
    numpy.ndarray

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> mc.simplex.alr_inverse([0, 0], total=24).round(6).tolist()
    [8.0, 8.0, 8.0]
    """
    return _inverse("alr", z, total)


def clr_inverse(z: ArrayLike, total: float = 1.0) -> Array:
    """The composition with these clr coordinates: (..., D) to (..., D).

    Parameters
    ----------
    z
        Coordinates, on the last axis.
    total
        What the parts of the result add up to.

    Returns
    -------
    numpy.ndarray

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> mc.simplex.clr_inverse([0, 0], total=24).tolist()
    [12.0, 12.0]
    """
    return _inverse("clr", z, total)


def aitchison_distance(x: ArrayLike, y: ArrayLike) -> Array:
    """The Euclidean distance between clr(x) and clr(y): (..., D) to (...). Shapes broadcast.

    Parameters
    ----------
    x, y
        Compositions, with the parts on the last axis.

    Returns
    -------
    numpy.ndarray

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> float(mc.simplex.aitchison_distance([1, 2, 3], [10, 20, 30]).round(12))
    0.0
    """
    first, second = checked_pair(x, y)
    return np.linalg.norm(clr(first) - clr(second), axis=-1)


def _forward(transform: str, x: ArrayLike, sbp: Partition = None) -> Array:
    parts = checked_parts(x)
    names = list(getattr(x, "columns", range(parts.shape[-1])))
    signs = None if sbp is None else partition(sbp, names)
    return np.log(parts) @ contrasts(transform, len(names), signs)


def _inverse(transform: str, z: ArrayLike, total: float, sbp: Partition = None) -> Array:
    values = np.atleast_1d(checked_finite(z, "coordinates"))
    parts = values.shape[-1] + (transform != "clr")
    return from_coordinates(values, contrasts(transform, parts, sbp), checked_total(total))
