"""Closure, perturbation and powering."""

import numbers

import numpy as np
from numpy.typing import ArrayLike

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.errors import DataError, Error, listing


def closure(x: ArrayLike, total: float = 1.0) -> Array:
    """Rescale parts to sum to `total`: total · x / Σx. Shape (..., D); zeros are allowed.

    Parameters
    ----------
    x
        Amounts, with the parts on the last axis.
    total
        What the parts of the result add up to.

    Returns
    -------
    numpy.ndarray

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> mc.simplex.closure([1, 1, 2], total=24).tolist()
    [6.0, 6.0, 12.0]
    """
    parts = checked_parts(x, allow_zero=True)
    return close(parts, checked_total(total))


def perturb(x: ArrayLike, y: ArrayLike, total: float = 1.0) -> Array:
    """The simplex's addition, x ⊕ y: the closure of the partwise product. Shapes broadcast.

    Parameters
    ----------
    x, y
        Compositions, with the parts on the last axis.
    total
        What the parts of the result add up to.

    Returns
    -------
    numpy.ndarray

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> mc.simplex.perturb([1, 1, 2], [2, 1, 0.5]).round(2).tolist()
    [0.5, 0.25, 0.25]
    """
    first, second = checked_pair(x, y)
    return close_logs(np.log(first) + np.log(second), checked_total(total))


def power(x: ArrayLike, exponent: ArrayLike, total: float = 1.0) -> Array:
    """The simplex's scalar multiplication: the closure of x to a power, one per composition.

    Parameters
    ----------
    x
        Amounts, with the parts on the last axis.
    exponent
        A number, or one for each composition.
    total
        What the parts of the result add up to.

    Returns
    -------
    numpy.ndarray

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> mc.simplex.power([1, 3], 2).round(2).tolist()
    [0.1, 0.9]
    """
    scaled = np.log(checked_parts(x)) * checked_finite(exponent, "exponent")[..., None]
    return close_logs(scaled, checked_total(total))


def close(x: Array, total: float = 1.0, axis: int = -1) -> Array:
    """`closure` without checks."""
    return x * (total / x.sum(axis, keepdims=True))


def close_logs(logs: Array, total: float = 1.0, axis: int = -1) -> Array:
    """The closure of exp(logs), without overflow."""
    return close(np.exp(logs - logs.max(axis, keepdims=True)), total, axis)


def checked_total(total: object) -> float:
    """A positive, finite total."""
    if isinstance(total, bool) or not isinstance(total, numbers.Real) or not 0 < total < np.inf:  # type: ignore[operator]
        raise Error(f"total must be a positive number, such as 1440 minutes, not {total!r}.")
    return float(total)


def checked_finite(x: object, what: str) -> Array:
    """An array of finite floats."""
    try:
        values = np.asarray(x, dtype=float)
    except (TypeError, ValueError) as error:
        raise DataError(f"The {what} must be numbers in a rectangular array: {error}") from None
    _refuse(~np.isfinite(values), f"The {what} must be finite", "Remove or fill them in.")
    return values


def checked_parts(x: ArrayLike, allow_zero: bool = False) -> Array:
    """An array of at least two positive parts on the last axis."""
    parts = checked_finite(x, "parts")
    if parts.ndim == 0 or parts.shape[-1] < 2:
        raise DataError(f"A composition needs two or more parts on the last axis: {parts.shape}.")
    _refuse(parts < 0, "Parts cannot be negative", "Correct or remove them.")
    if allow_zero:
        _refuse(~parts.any(-1, keepdims=True), "Parts cannot all be zero", "Remove those rows.")
    else:
        _refuse(parts == 0, "Log-ratios need parts above zero", "Replace zeros with mc.impute.")
    return parts


def checked_pair(x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
    """Two arrays of compositions whose shapes broadcast."""
    first = checked_parts(x)
    second = checked_parts(y)
    try:
        np.broadcast_shapes(first.shape, second.shape)
    except ValueError:
        raise DataError(
            f"Shapes {first.shape} and {second.shape} do not match. Give both the same parts."
        ) from None
    return first, second


def _refuse(bad: Array, rule: str, remedy: str) -> None:
    if bad.any():
        places = listing(np.argwhere(np.atleast_1d(bad)).tolist(), 5)
        raise DataError(f"{rule}; see the values at {places} ([row, part]). {remedy}")
