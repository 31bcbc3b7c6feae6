"""Linear algebra on one small matrix per group, stored as (rows, columns, groups).

With groups last the inner loops vectorise. They are spelled out because Numba compiles plain loops
several times faster than array expressions.
"""

import hashlib
from collections.abc import Callable
from pathlib import Path

import numba
import numpy as np
import pytensor
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS

from multilevelcoda_pymc.arrays import Array

_FAST = {"arcp", "contract", "reassoc", "nsz"}
_SOURCES = sorted(
    [*Path(__file__).parent.glob("*_kernel.py"), Path(__file__), Path(__file__).with_name("ops.py")]
)
SOURCE_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()


def cached[F: Callable](function: F) -> F:
    """Keep its code in PyTensor's cache. Numba's own key would miss a change in a helper."""
    CACHED_SRC_FUNCTIONS[function] = SOURCE_DIGEST
    return function


def kernel(function: Callable) -> numba.core.dispatcher.Dispatcher:
    options = {"nogil": True, "error_model": "numpy", "fastmath": _FAST, "no_cfunc_wrapper": True}
    return numba.njit(cache=pytensor.config.numba__cache, **options)(cached(function))


helper = numba.njit(
    error_model="numpy", fastmath=_FAST, no_cpython_wrapper=True, no_cfunc_wrapper=True
)

# For large helpers, which LLVM would otherwise optimise once alone and again in their caller.
inlined = numba.njit(inline="always")

# Passed as integers: Numba would compile a function again for each literal True and False.
PLAIN, FIRST_TRANSPOSED, SECOND_TRANSPOSED = np.int64(0), np.int64(1), np.int64(2)


@helper
def multiply(a: Array, b: Array, form: np.int64) -> Array:
    """ab, aᵀb or abᵀ."""
    flip_a, flip_b, groups = form == 1, form == 2, a.shape[2]
    rows, inner = (a.shape[1], a.shape[0]) if flip_a else (a.shape[0], a.shape[1])
    columns = b.shape[0] if flip_b else b.shape[1]
    out = np.zeros((rows, columns, groups))
    for i in range(rows):
        for j in range(columns):
            for k in range(inner):
                ai, ak = (k, i) if flip_a else (i, k)
                bk, bj = (j, k) if flip_b else (k, j)
                for g in range(groups):
                    out[i, j, g] += a[ai, ak, g] * b[bk, bj, g]
    return out


@helper
def repeated(matrix: Array, groups: int) -> Array:
    """One matrix, for every group."""
    out = np.zeros((matrix.shape[0], matrix.shape[1], groups))
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            for g in range(groups):
                out[i, j, g] = matrix[i, j]
    return out


@helper
def add_product(total: Array, a: Array, b: Array) -> None:
    """total += Σ abᵀ, summed over the groups."""
    for i in range(a.shape[0]):
        for j in range(b.shape[0]):
            value = 0.0
            for k in range(a.shape[1]):
                for g in range(a.shape[2]):
                    value += a[i, k, g] * b[j, k, g]
            total[i, j] += value


@helper
def whitener(m: Array) -> Array:
    """L⁻¹, where LLᵀ = m. It overwrites `m`."""
    size, _, groups = m.shape
    out = np.zeros((size, size, groups))
    for j in range(size):
        for g in range(groups):
            out[j, j, g] = 1 / np.sqrt(m[j, j, g])
        for k in range(j):
            for g in range(groups):
                out[j, k, g] *= out[j, j, g]
        for i in range(j + 1, size):
            for g in range(groups):
                m[i, j, g] *= out[j, j, g]
            for k in range(j + 1):
                for g in range(groups):
                    out[i, k, g] -= m[i, j, g] * out[j, k, g]
            for k in range(j + 1, i + 1):
                for g in range(groups):
                    m[i, k, g] -= m[i, j, g] * m[k, j, g]
    return out


@helper
def log_determinant(triangle: Array, g: int) -> float:
    """Of one group's triangular matrix."""
    total, product = 0.0, 1.0
    for i in range(triangle.shape[0]):
        product *= triangle[i, i, g]
        if not 1e-150 < product < 1e150:
            total, product = total + np.log(product), 1.0
    return total + np.log(product)
