"""Normal distributions with one small matrix per group: (…, rows, columns, groups).

With groups last, every step is a long vector operation. It all runs on arrays and on the tape.
"""

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.backends.native.engine.traced import with_gradient
from multilevelcoda_pymc.graphs import Numbers

_HALF_LOG_TAU = np.log(2 * np.pi) / 2


def times(matrix: Numbers, stack: Numbers) -> Numbers:
    """One matrix times each group's."""
    product = matrix @ stack.reshape((*stack.shape[:-2], stack.shape[-2] * stack.shape[-1]))
    return product.reshape((*product.shape[:-1], *stack.shape[-2:]))


def whitener(matrices: Numbers) -> Numbers:
    """L⁻¹, where LLᵀ is each group's matrix."""
    *lead, size, _, groups = matrices.shape
    rest = matrices
    inverse = np.zeros((*lead, size, 0, groups))
    rows = []
    for done in range(size):
        unit = np.broadcast_to(np.eye(size - done, 1)[..., None], (*lead, size - done, 1, groups))
        inverse = np.concatenate([inverse, unit], axis=-2)
        pivot = 1 / np.sqrt(rest[..., :1, :1, :])
        row = inverse[..., :1, :, :] * pivot
        column = rest[..., 1:, :1, :] * pivot
        rest = rest[..., 1:, 1:, :] - column * column.swapaxes(-3, -2)
        inverse = inverse[..., 1:, :, :] - column * row
        rows.append(np.concatenate([row, np.zeros((*lead, 1, size - done - 1, groups))], axis=-2))
    whiten = np.concatenate(rows, axis=-3)

    def back(g: Numbers) -> Numbers:
        lower = (np.eye(size) / 2 - np.tri(size))[..., None]
        inner = lower * np.einsum("ikg,jkg->ijg", g, whiten)
        return np.einsum("kig,kjg->ijg", whiten, np.einsum("ikg,kjg->ijg", inner, whiten))

    return with_gradient(whiten, (matrices, back))


def log_determinant(triangles: Numbers) -> Numbers:
    """Of each group's triangular matrix."""
    size, _, groups = triangles.shape
    return np.log(triangles.reshape((size * size, groups))[:: size + 1]).sum(0)


def normal_log_density(covariance: Numbers, residuals: Numbers, counts: Numbers) -> Numbers:
    """Summed over the groups' (size, groups) residuals. There may be one covariance for all.

    `counts` says how many determinants each covariance stands for.
    """
    whiten = whitener(covariance)
    white = np.einsum("ijg,jg->ig", whiten, residuals)
    determinants = log_determinant(whiten) - len(whiten) * _HALF_LOG_TAU
    value = determinants @ counts - white.ravel() @ white.ravel() / 2
    solved = np.einsum("jig,jg->ig", whiten, white)

    def in_covariance(g: Numbers) -> Numbers:
        axes = "ijg" if covariance.shape[-1] == solved.shape[-1] else "ij"
        squares = np.einsum(f"ig,jg->{axes}", g / 2 * solved, solved).reshape(covariance.shape)
        return squares - np.einsum("kig,kjg->ijg", whiten * (g / 2 * counts), whiten)

    return with_gradient(value, (covariance, in_covariance), (residuals, lambda g: -g * solved))


def conditional_normal(
    factor: Numbers, information: Numbers, pull: Numbers, kinds: Array | None = None
) -> tuple[Numbers, Numbers]:
    """L⁻¹Λᵀr, (…, size, groups), and L⁻¹. Groups of one of the `kinds` share their information.

    If the log-likelihood of a group's effects u = Λv is rᵀu − uᵀSu/2 and v ~ N(0, I), then v is
    normal with precision I + ΛᵀSΛ = LLᵀ, so v = L⁻ᵀ(L⁻¹Λᵀr + z). S is `information`, r is `pull`.
    """
    half = times(factor.mT, information).swapaxes(-3, -2)
    whiten = whitener(times(factor.mT, half) + np.eye(pull.shape[-2])[..., None])
    whiten = whiten if kinds is None else whiten.take(kinds, -1)
    return np.einsum("...ijg,...jg->...ig", whiten, factor.mT @ pull), whiten


def conditional_effects(
    factor: Numbers, information: Numbers, pull: Numbers, z: Numbers, kinds: Array | None = None
) -> tuple[Numbers, Numbers]:
    """The standardised effects v as the image of the standard normals z; and L⁻¹."""
    centre, whiten = conditional_normal(factor, information, pull, kinds)
    return np.einsum("...jig,...jg->...ig", whiten, centre + z), whiten


def standard_log_density(values: Numbers) -> Numbers:
    return -(values**2).sum() / 2 - values.size * _HALF_LOG_TAU
