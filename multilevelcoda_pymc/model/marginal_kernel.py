"""The Gaussian log-likelihood with one factor's effects integrated out, and its gradient.

Write a group's z matrix as QR. Then c = Qᵀ(residuals) is normal with covariance
M = noise + R ΛΛᵀ Rᵀ, and what Q leaves over is plain noise. Nothing cancels, however large the
group effects are. With D outcomes and q effects, c has Dq entries, ordered outcome by outcome.
"""

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.model.batched import (
    FIRST_TRANSPOSED,
    PLAIN,
    SECOND_TRANSPOSED,
    inlined,
    kernel,
    log_determinant,
    multiply,
    repeated,
    whitener,
)


@inlined
def _stratum(
    coefficients: Array,
    noise: Array,
    loadings: Array,
    rows: Array,
    counts: Array,
    d_coefficients: Array,
    d_noise: Array,
) -> tuple[float, Array]:
    """The log-density of `rows` ([x, y] by group), and its gradient in `loadings` (RΛ)."""
    outcomes, columns = coefficients.shape
    q, _, groups = rows.shape
    residual = np.zeros((outcomes * q, 1, groups))
    covariance = multiply(loadings, loadings, SECOND_TRANSPOSED)
    for d in range(outcomes):
        for k in range(q):
            for j in range(columns + 1):
                at, weight = (j, -coefficients[d, j]) if j < columns else (columns + d, 1.0)
                for g in range(groups):
                    residual[d * q + k, 0, g] += weight * rows[k, at, g]
            for e in range(outcomes):
                shared = 0.0
                for f in range(outcomes):
                    shared += noise[d, f] * noise[e, f]
                for g in range(groups):
                    covariance[d * q + k, e * q + k, g] += shared
    whiten = whitener(covariance)
    solved = multiply(whiten, multiply(whiten, residual, PLAIN), FIRST_TRANSPOSED)
    slope = multiply(whiten, whiten, FIRST_TRANSPOSED)  # becomes twice the gradient in M
    value = 0.0
    for g in range(groups):
        if counts[g] != 0:
            value += counts[g] * (log_determinant(whiten, g) - outcomes * q * np.log(2 * np.pi) / 2)
    for a in range(outcomes * q):
        for g in range(groups):
            value -= residual[a, 0, g] * solved[a, 0, g] / 2
        for b in range(outcomes * q):
            for g in range(groups):
                slope[a, b, g] = solved[a, 0, g] * solved[b, 0, g] - counts[g] * slope[a, b, g]
    for d in range(outcomes):
        for k in range(q):
            for j in range(columns):
                total = 0.0
                for g in range(groups):
                    total += solved[d * q + k, 0, g] * rows[k, j, g]
                d_coefficients[d, j] += total
            for e in range(outcomes):
                total = 0.0
                for g in range(groups):
                    total += slope[d * q + k, e * q + k, g]
                for f in range(outcomes):
                    d_noise[d, f] += total * noise[e, f]
    return value, multiply(slope, loadings, PLAIN)


@kernel
def marginal_likelihood(
    coefficients: Array,
    noise: Array,
    factor: Array,
    within: Array,
    within_counts: Array,
    between: Array,
    between_counts: Array,
    roots: Array,
) -> tuple[Array, Array, Array, Array]:
    """The log-likelihood, then its gradients in the first three arguments.

    `noise` and `factor` (Λ) are square roots of covariances, and `roots` holds each group's Rᵀ.
    A count says how many groups' determinants a pooled row stands for.
    """
    size, groups = factor.shape[0], roots.shape[2]
    d_coefficients, d_noise = np.zeros(coefficients.shape), np.zeros(noise.shape)
    d_factor, value = np.zeros(factor.shape), np.zeros(1)
    loadings = np.zeros((noise.shape[0], 0, within.shape[2]))
    rows, counts, d_loadings = within, within_counts, loadings
    for is_between in range(2):  # A loop, so that the stratum's code is compiled once.
        if is_between:
            loadings = multiply(roots, repeated(factor, groups), FIRST_TRANSPOSED)
            rows, counts = between, between_counts
        own, d_loadings = _stratum(
            coefficients, noise, loadings, rows, counts, d_coefficients, d_noise
        )
        value[0] += own
    for i in range(size):
        for j in range(i + 1):
            total = 0.0
            for k in range(size):
                for g in range(groups):
                    total += roots[i, k, g] * d_loadings[k, j, g]
            d_factor[i, j] = total
    return value, d_coefficients, d_noise, d_factor
