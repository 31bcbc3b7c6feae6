"""Averaging over standard normal variables."""

from functools import cache

import numpy as np
from scipy import linalg, special

from multilevelcoda_pymc.arrays import Array

_QUASI_RANDOM_NODES = 128


@cache
def normal_nodes(size: int, per_axis: int | None = None) -> tuple[Array, Array]:
    """Points, (count, size), and weights: Gauss–Hermite up to two dimensions, then quasi-random."""
    if size > 2:
        return quasi_random_nodes(size)
    points, weights = np.polynomial.hermite_e.hermegauss(per_axis or (31 if size == 1 else 11))
    index = np.indices((len(points),) * size).reshape(size, -1).T
    return points[index], weights[index].prod(1) / weights.sum() ** size


def quasi_random_nodes(size: int, least: int = 0, reach: float = 1.0) -> tuple[Array, Array]:
    """Along the first two axes they `reach` that many times as far, for heavy tails."""
    from scipy.stats import qmc

    # Antithetic pairs must outnumber the dimensions to span them.
    pairs = 1 << int(np.log2(max(_QUASI_RANDOM_NODES // 2, least // 2, 2 * size)))
    half = special.ndtri(qmc.Sobol(size, rng=0).random(pairs))
    points = np.vstack([half, -half])
    weights = special.softmax((1 - reach**2) * (points[:, :2] ** 2).sum(1) / 2)
    points[:, :2] *= reach
    # Matching the first three moments exactly removes most of the error.
    return points @ np.linalg.inv(linalg.sqrtm(points.T * weights @ points)), weights


def stratified_nodes(sets: int, size: int, count: int) -> Array:
    """(sets, size, count) of equal weight. Along each axis, a set has one in each equal stratum."""
    rng = np.random.default_rng(0)
    strata = rng.permuted(np.broadcast_to(np.arange(count), (sets, size, count)), axis=2)
    return special.ndtri((strata + rng.random(strata.shape)) / count)


@cache
def early_nodes() -> tuple[Array, Array]:
    """Nodes and weights on (0, 1), crowded near zero, where survival falls at high risk."""
    nodes, weights = np.polynomial.legendre.leggauss(24)
    roots = (nodes + 1) / 2
    return roots**2, roots * weights
