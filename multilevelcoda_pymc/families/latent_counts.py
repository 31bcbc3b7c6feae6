"""The chance of a row of counts whose log chances have normal residuals.

A multinomial is independent Poisson counts with a common level integrated out. Given that level and
the factors, the parts are independent. So Laplace's approximation takes a small matrix for each
row. What it misses is mostly in each part's own margin, which quadrature puts back.
"""

import numpy as np
from scipy import special

from multilevelcoda_pymc.arrays import Array, blocks
from multilevelcoda_pymc.families.family import Given
from multilevelcoda_pymc.families.many_parts import part_noise
from multilevelcoda_pymc.families.multivariate import centred_logs
from multilevelcoda_pymc.priors.low_rank import PartNoise
from multilevelcoda_pymc.quadrature import normal_nodes

_NODES = 9
_MOST_STEPS = 60
_SETTLED = 0.003  # in any log part


def log_marginal(y: Array, p: Given) -> Array:
    """Of (parts, 1, rows) counts: (draws, rows)."""
    means = centred_logs(p.mu, p).transpose(1, 2, 0)
    counts = y[:, 0].T
    noise = part_noise(p)
    found = np.empty(means.shape[:2])
    logs = np.log(counts + 0.5)
    for draws in blocks(len(means), counts.size * (1 + noise.loadings.shape[-1]), 2**16):
        found[draws], logs = _integrated(counts, means[draws], noise[draws], logs)
    return found + np.log(counts.sum(1)) - special.gammaln(counts + 1).sum(1)


def _integrated(y: Array, mean: Array, noise: PartNoise, logs: Array) -> tuple[Array, Array]:
    """Parts are last. With the first draw's mode, which is a start for further ones."""
    variance = noise.own[:, None] ** 2
    axes = np.insert(noise.loadings, 0, 1, axis=2)
    size = axes.shape[2]
    pairs = (axes[..., None] * axes[..., None, :]).reshape(*axes.shape[:2], -1)
    prior = np.diag(np.arange(size) > 0)
    for _ in range(_MOST_STEPS):
        rates = np.exp(logs)
        shrunk = 1 / (1 + rates * variance)
        pull = shrunk * (y - rates + rates * (logs - mean))
        precision = (rates * shrunk @ pairs).reshape(*mean.shape[:2], size, size) + prior
        factors = np.linalg.solve(precision, (pull @ axes)[..., None])[..., 0]
        shared = factors @ axes.mT
        own = pull - rates * shrunk * shared
        step = mean + shared + variance * own - logs
        logs = logs + np.minimum(step, 1)
        if not np.abs(step).max() > _SETTLED:
            break
    rates = np.exp(logs)
    each = y * logs - rates - variance * own**2 / 2 + np.log(shrunk) / 2
    root = np.linalg.cholesky(np.linalg.inv(precision))
    loadings = shrunk[..., None] * (axes[:, None] @ root)
    spread = np.sqrt(variance * shrunk + np.einsum("...k,...k", loadings, loadings))
    missed = np.zeros(())
    for (node,), weight in zip(*normal_nodes(1, _NODES), strict=True):
        shift = node * spread
        missed = missed + weight * np.exp(rates * (shift + shift**2 / 2 - np.expm1(shift)))
    volume = np.log(2 * np.pi) - np.linalg.slogdet(precision)[1]
    total = (each + np.log(missed)).sum(2) + (volume - (factors[..., 1:] ** 2).sum(2)) / 2
    return total + _between_parts(rates, spread**2, loadings), logs[0]


def _between_parts(rates: Array, variances: Array, loadings: Array) -> Array:
    """The next terms of Laplace's series, for pairs of parts whose logs have shared `loadings`."""
    shared = np.einsum("...k,...k", loadings, loadings)
    pull = (rates * variances)[..., None, :] @ loadings
    linear = (pull**2).sum((-2, -1)) - ((rates * variances) ** 2 * shared).sum(-1)
    parts, size = loadings.shape[-2:]
    if parts < size**2:  # The same sum, in the cheaper order.
        products = loadings @ loadings.mT
        cubes = np.einsum("...i,...ij,...j", rates, products * products * products, rates)
    else:
        pairs = (loadings[..., None] * loadings[..., None, :]).reshape(*rates.shape, -1)
        cubes = (((rates[..., None] * loadings).mT @ pairs) ** 2).sum((-2, -1))
    return linear / 8 + (cubes - (rates**2 * shared**3).sum(-1)) / 12
