"""Group effects written as a standard normal's image under their conditional posterior.

If the log-likelihood of a group's effects u is about rᵀu − uᵀSu/2 and u = Λv with v ~ N(0, I),
then v is about normal with precision M = I + ΛᵀSΛ = LLᵀ and mean M⁻¹Λᵀr. So we sample z and set
v = L⁻ᵀ(L⁻¹Λᵀr + z). This is a change of variables: the posterior is exact for any S and r.
"""

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.model.batched import (
    FIRST_TRANSPOSED,
    PLAIN,
    add_product,
    inlined,
    kernel,
    log_determinant,
    multiply,
    repeated,
    whitener,
)


@inlined
def _transform(factors: Array, information: Array, pull: Array, z: Array) -> tuple[Array, ...]:
    """L⁻¹, L⁻¹Λᵀr and v."""
    size, _, groups = factors.shape
    precision = multiply(factors, multiply(information, factors, PLAIN), FIRST_TRANSPOSED)
    for i in range(size):
        for g in range(groups):
            precision[i, i, g] += 1
    whiten = whitener(precision)
    centre = multiply(whiten, multiply(factors, pull, FIRST_TRANSPOSED), PLAIN)
    shifted = np.zeros((size, 1, groups))
    for i in range(size):
        for g in range(groups):
            shifted[i, 0, g] = centre[i, 0, g] + z[i * groups + g]
    return whiten, centre, multiply(whiten, shifted, FIRST_TRANSPOSED)


@kernel
def conditional_effects(
    factor: Array,
    z: Array,
    earlier: Array,
    information: Array,
    target: Array,
    cells: Array,
    values: Array,
) -> tuple[Array, ...]:
    """The effects (flat), the log-density of z, and four intermediates for the gradient.

    r = target − C·earlier, where the sparse matrix C holds `values` at `cells`.
    """
    size, _, groups = information.shape
    flat = target.copy()
    for k in range(len(values)):
        flat[cells[0, k]] -= values[k] * earlier[cells[1, k]]
    pull, factors = flat.reshape(size, 1, groups), repeated(factor, groups)
    whiten, centre, v = _transform(factors, information, pull, z)
    density = np.zeros(1)
    for g in range(groups):
        density[0] += log_determinant(whiten, g) - size * np.log(2 * np.pi) / 2
        for i in range(size):
            density[0] -= v[i, 0, g] ** 2 / 2
    return multiply(factors, v, PLAIN).reshape(size * groups), density, pull, whiten, centre, v


@kernel
def conditional_gradient(
    factor: Array,
    z: Array,
    earlier: Array,
    information: Array,
    target: Array,
    cells: Array,
    values: Array,
    pull: Array,
    whiten: Array,
    centre: Array,
    v: Array,
    d_effects: Array,
    d_density: Array,
) -> tuple[Array, Array, Array]:
    """The pullback of `conditional_effects` to its first three arguments."""
    size, _, groups = information.shape
    factors, d_u = repeated(factor, groups), d_effects.reshape(size, 1, groups)
    d_v = multiply(factors, d_u, FIRST_TRANSPOSED)
    for i in range(size):
        for g in range(groups):
            d_v[i, 0, g] -= d_density[0] * v[i, 0, g]
    d_z = multiply(whiten, d_v, PLAIN)
    d_centre = multiply(whiten, d_z, FIRST_TRANSPOSED)
    # The Cholesky factor's pullback, symmetrised: L⁻ᵀ inner L⁻¹ is twice the gradient in M.
    inner = np.zeros((size, size, groups))
    for i in range(size):
        for j in range(i + 1):
            diagonal = d_density[0] if i == j else 0.0
            for g in range(groups):
                shifted = centre[i, 0, g] + z[i * groups + g]
                inner[i, j, g] = -shifted * d_z[j, 0, g] - d_z[i, 0, g] * centre[j, 0, g] - diagonal
            for g in range(groups):
                inner[j, i, g] = inner[i, j, g]
    d_precision = multiply(whiten, multiply(inner, whiten, PLAIN), FIRST_TRANSPOSED)
    d_factor = np.zeros(factor.shape)
    add_product(d_factor, d_u, v)
    add_product(d_factor, pull, d_centre)
    add_product(d_factor, multiply(information, factors, PLAIN), d_precision)
    d_pull, d_earlier = (
        multiply(factors, d_centre, PLAIN).reshape(size * groups),
        np.zeros(len(earlier)),
    )
    for k in range(len(values)):
        d_earlier[cells[1, k]] -= values[k] * d_pull[cells[0, k]]
    return d_factor, d_z.reshape(size * groups), d_earlier


@kernel
def draw_effects(
    weights: Array, precision: Array, factor: Array, zz: Array, zxy: Array, z: Array
) -> None:
    """Turn standard normal `z`, (draws, effects · groups), into exact Gaussian group effects.

    Per draw, `weights` takes [x, y] to the residuals times their `precision`.
    """
    draws, outcomes, columns = weights.shape
    q, _, groups = zz.shape
    information = np.zeros((outcomes * q, outcomes * q, groups))
    for s in range(draws):
        pull = np.zeros((outcomes * q, 1, groups))
        for a in range(outcomes * q):
            d, k = a // q, a % q
            for j in range(columns):
                for g in range(groups):
                    pull[a, 0, g] += weights[s, d, j] * zxy[k, j, g]
            for b in range(outcomes * q):
                e, m = b // q, b % q
                for g in range(groups):
                    information[a, b, g] = precision[s, d, e] * zz[k, m, g]
        factors = repeated(factor[s], groups)
        effects = multiply(factors, _transform(factors, information, pull, z[s])[2], PLAIN)
        for a in range(outcomes * q):
            for g in range(groups):
                z[s, a * groups + g] = effects[a, 0, g]
