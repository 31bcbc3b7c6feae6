"""Averaging over standard normal variables."""

from functools import cache

import numpy as np
from scipy import linalg, special

from multilevelcoda_pymc.arrays import Array

_QUASI_RANDOM_NODES = 128


@cache
def normal_nodes(size: int, per_axis: int | None = None, least: int = 0) -> tuple[Array, Array]:
    """Points, (count, size), and weights: Gauss–Hermite up to two dimensions, then quasi-random."""
    if size <= 2:
        points, weights = np.polynomial.hermite_e.hermegauss(per_axis or (31 if size == 1 else 11))
        index = np.indices((len(points),) * size).reshape(size, -1).T
        return points[index], weights[index].prod(1) / weights.sum() ** size
    from scipy.stats import qmc

    # Antithetic pairs must outnumber the dimensions to span them.
    pairs = 1 << int(np.log2(max(_QUASI_RANDOM_NODES // 2, least // 2, 2 * size)))
    half = special.ndtri(qmc.Sobol(size, rng=0).random(pairs))
    points = np.vstack([half, -half])
    # Matching the first three moments exactly removes most of the error.
    points = points @ np.linalg.inv(linalg.sqrtm(points.T @ points / len(points)))
    return points, np.full(len(points), 1 / len(points))
