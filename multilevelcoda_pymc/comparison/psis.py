"""Pareto-smoothed importance sampling (Vehtari et al. 2024), for many units at once.

It gives ArviZ's numbers. ArviZ takes a unit at a time and sorts all its draws, which is many times
slower.
"""

import numpy as np
from scipy.special import softmax

from multilevelcoda_pymc.arrays import Array

_PRIOR_DRAWS = 10  # the weight of the prior on k, at 0.5


def leave_out(values: Array, efficiency: float) -> Array:
    """elpd, Pareto k and the effective parameters of each row of (units, draws) log-likelihoods."""
    draws = values.shape[1]
    size = int(3 * np.sqrt(draws / efficiency)) if draws * efficiency > 225 else draws // 5
    values = np.array(values, order="C")
    if np.isneginf(values.min()):  # Every node of an integral left the link's range.
        missed = np.isneginf(values)
        lowest = values.min(1, keepdims=True, where=~missed, initial=values.max())
        values = np.where(missed, lowest, values)
    values.partition(size)
    values[:, :size].sort()
    lowest = values[:, 0].copy()
    highest = values.max(1)
    # The ratios are the inverse likelihoods, over the largest of them.
    tail = np.exp(lowest[:, None] - values[:, size::-1])
    smoothed, k = _smoothed(tail[:, 1:], tail[:, :1])
    with np.errstate(divide="ignore"):
        gains = np.log(smoothed) + values[:, size - 1 :: -1] - lowest[:, None]
    most = np.maximum(gains.max(1), 0)
    weighted = np.exp(gains - most[:, None]).sum(1) + (draws - size) * np.exp(-most)
    work = np.subtract(lowest[:, None], values)
    total = np.exp(work, out=work)[:, size:].sum(1) + smoothed.sum(1)
    elpd = lowest + most + np.log(weighted / total)
    values -= highest[:, None]
    in_sample = highest + np.log(np.exp(values, out=values).mean(1))
    is_certain = highest - lowest <= 1e-12  # There is then no tail.
    return np.array([elpd, np.where(is_certain, 0, k), in_sample - elpd])


def _smoothed(tail: Array, cutoff: Array) -> tuple[Array, Array]:
    """Rising ratios as the quantiles of a generalised Pareto (Zhang and Stephens 2009); and k."""
    size = tail.shape[1]
    excess = tail - cutoff
    quartile = excess[:, int(size / 4 - 0.5), None]
    count = 30 + int(np.sqrt(size))
    with np.errstate(all="ignore"):
        grid = (1 - np.sqrt(count / np.arange(0.5, count))) / (3 * quartile) + 1 / excess[:, -1:]
        shapes = _mean_log(grid, excess)
        weights = softmax(size * (np.log(-grid / shapes) - shapes - 1), axis=1)
        slope = (grid * weights).sum(1, keepdims=True)
        shape = np.log1p(-slope * excess).mean(1, keepdims=True)
        k = (size * shape + _PRIOR_DRAWS / 2) / (size + _PRIOR_DRAWS)
        depths = -np.log1p(-np.arange(0.5, size) / size)
        quantiles = cutoff - shape / slope * np.expm1(k * depths) / k
    # Ties leave k unknown. Ratios that vanish beside the largest are as heavy a tail as can be.
    is_tied = (quartile <= excess[:, :1]) & (cutoff > 0)
    k = np.where(is_tied, np.nan, np.where(np.isnan(k), np.inf, k))
    return np.where(np.isfinite(k), np.minimum(quantiles, 1), tail), k[:, 0]


def _mean_log(grid: Array, excess: Array) -> Array:
    """Of 1 − grid · excess, over the excesses."""
    terms = excess.T[:, :, None] * -grid
    return np.log1p(terms, out=terms).mean(0)
