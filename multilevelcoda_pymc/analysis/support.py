"""The compositions that the data support, within the user's bounds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize

from multilevelcoda_pymc.analysis.movable import Movable
from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.data.describe import centred_logs, level_units
from multilevelcoda_pymc.errors import Error, check_probability
from multilevelcoda_pymc.prediction.surface import Surface
from multilevelcoda_pymc.simplex.operations import close_logs


@dataclass(frozen=True)
class Region:
    """Points are whitened log-ratios around the mean; the data's ellipsoid is the unit ball."""

    centre: Array
    axes: Array  # (dimensions, parts): a point's shift of the log parts
    lower: Array
    upper: Array

    def amounts(self, points: Array) -> Array:
        return close_logs(np.log(self.centre) + points @ self.axes, self.centre.sum())

    def points(self, amounts: Array) -> Array:
        return np.log(amounts / self.centre) @ np.linalg.pinv(self.axes)

    def margins(self, points: Array) -> Array:
        """How far inside the ellipsoid, each lower and each upper bound a point is."""
        logs, scale = np.log(self.amounts(points)), np.linalg.norm(self.axes, axis=0)
        ball = (1 - (points**2).sum(-1, keepdims=True)) / 2
        return np.concatenate(
            [ball, (logs - np.log(self.lower)) / scale, (np.log(self.upper) - logs) / scale],
            axis=-1,
        )

    def interior_point(self) -> Array:
        """The point furthest inside."""
        constraint = {"type": "ineq", "fun": lambda x: self.margins(x[1:]) - x[0]}
        start = np.append(self.margins(np.zeros(len(self.axes))).min(), np.zeros(len(self.axes)))
        point = minimize(lambda x: -x[0], start, constraints=constraint, method="SLSQP").x[1:]
        if not self.margins(point).min() > 0:
            raise Error(
                "No composition within the data's support meets these bounds. Widen them (a part "
                "cannot be fixed exactly), check their units, or raise support=."
            )
        return point

    def pulled_in(self, points: Array, anchor: Array) -> Array:
        """Points outside are moved towards the anchor until they reach the boundary."""
        outside = self.margins(points).min(-1) < 0
        rays, reach = points[outside] - anchor, np.zeros((outside.sum(), 1))
        for step in 0.5 ** np.arange(1, 22):
            reach += step * (
                self.margins(anchor + (reach + step) * rays).min(-1, keepdims=True) >= 0
            )
        moved = points.copy()
        moved[outside] = anchor + reach * rays
        return moved


def supported_region(
    surface: Surface,
    parts: Movable,
    level: str,
    centre: Array,
    share: float,
    bounds: Mapping[str, Any] | None,
) -> Region:
    """The ellipsoid holding `share` of the level's compositions, cut to the parts' ranges."""
    check_probability("support", share)
    if parts.recipe is None:
        raise Error("The optimum is searched in log-ratios. For shares, see share_effects.")
    logs = centred_logs(surface.data, parts.recipe, level)[
        level_units(surface.data, parts.recipe, level)
    ]
    logs = logs[~np.isnan(logs).any(1)]
    logs = logs - logs.mean(0)
    _, spreads, directions = np.linalg.svd(logs, full_matrices=False)
    size = len(parts.parts) - 1
    if len(logs) <= size or spreads[size - 1] < 1e-8 * spreads[0]:
        raise Error(f"The {level} level has too few distinct compositions to search among.")
    axes = spreads[:size, None] * directions[:size]
    axes *= np.quantile(np.linalg.norm(logs @ np.linalg.pinv(axes), axis=1), share)
    seen = close_logs(np.log(centre) + logs, parts.total)
    if not isinstance(bounds, Mapping | None) or not all(
        np.shape(pair) == (2,) for pair in (bounds or {}).values()
    ):
        raise Error(
            "Give each bound as (lowest, highest), with None for no limit: {'TST': (420, None)}."
        )
    lower, upper = (
        parts.vector(
            {
                part: pair[side]
                for part, pair in (bounds or {}).items()
                if pair[side] not in (None, np.inf, -np.inf)
            },
            "bounds",
            default,
        )
        for side, default in ((0, 0.0), (1, parts.total))
    )
    return Region(centre, axes, np.maximum(lower, seen.min(0)), np.clip(upper, 1e-300, seen.max(0)))
