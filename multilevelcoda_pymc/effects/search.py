"""Searching a region for the best point, on average and for every draw."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from multilevelcoda_pymc.arrays import Array, blocks
from multilevelcoda_pymc.effects.supported_region import Region

_CANDIDATES = 1200
_JITTERS = (1.0, 0.6, 0.35, 0.2, 0.1)  # of the spread of the draws' optima so far


def search(
    region: Region, gains: Callable[[Array], Array], draws: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The point with the best average gain, and each draw's own best point."""
    anchor = region.interior_point()
    size = len(region.axes)
    directions = rng.standard_normal((_CANDIDATES, size))
    radii = np.append(rng.random(_CANDIDATES // 2) ** (1 / size), np.full(_CANDIDATES // 2, 2.0))
    points = directions * (radii / np.linalg.norm(directions, axis=1))[:, None]
    own_best = np.zeros((draws, size))
    own_gain = np.full(draws, -np.inf)
    tried = []
    averages = []
    for jitter in (*_JITTERS, 0.0):
        points = region.pulled_in(points, anchor)
        for span in blocks(len(points), draws):
            values = gains(points[span])
            better = values.max(0) > own_gain
            own_best[better] = points[span][values.argmax(0)[better]]
            own_gain[better] = values.max(0)[better]
            averages.append(values.mean(1))
        tried.append(points)
        # Every draw is offered every candidate, so neighbours refine each other's optimum.
        spread = np.cov(own_best.T).reshape(size, size) + (0.25 * jitter) ** 2 * np.eye(size)
        points = own_best[rng.integers(draws, size=_CANDIDATES)]
        points = points + jitter * rng.multivariate_normal(np.zeros(size), spread, _CANDIDATES)
        points[::3] = anchor + (points[::3] - anchor) * (
            1 + 2 * jitter
        )  # Keeps the boundary in play.
    average = np.concatenate(averages)
    start = np.vstack(tried)[average.argmax()]
    scale = np.ptp(average) or 1.0
    steps = 1e-5 * np.eye(size)

    def loss(point: Array) -> tuple[float, Array]:
        values = -gains(point + np.vstack([np.zeros(size), steps, -steps])).mean(1) / scale
        return values[0], (values[1 : size + 1] - values[size + 1 :]) / 2e-5

    polished = minimize(
        loss,
        start,
        jac=True,
        constraints={"type": "ineq", "fun": region.margins},
        method="SLSQP",
        tol=1e-10,
    ).x
    polished = region.pulled_in(polished[None], anchor)[0]
    return (polished if loss(polished)[0] <= loss(start)[0] else start), own_best
