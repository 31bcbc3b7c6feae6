"""The compositions that the data support, within the user's bounds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.typed import columns_of
from multilevelcoda_pymc.data.describe import centred_logs, level_units
from multilevelcoda_pymc.effects.movable import Movable
from multilevelcoda_pymc.errors import Error, check_probability
from multilevelcoda_pymc.prediction.grids import Grid
from multilevelcoda_pymc.prediction.surface import Surface
from multilevelcoda_pymc.simplex.operations import close_logs

SUPPORT = 0.95
_ROUNDING = 1e-9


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
        logs = np.log(self.amounts(points))
        scale = np.linalg.norm(self.axes, axis=0)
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
        rays = points[outside] - anchor
        reach = np.zeros((outside.sum(), 1))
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
    bounds: Mapping[str, tuple[float | None, float | None]] | None,
) -> Region:
    """The ellipsoid holding `share` of the level's compositions, cut to the parts' ranges."""
    check_probability("support", share)
    if parts.recipe is None:
        raise Error("The optimum is searched in log-ratios. For shares, see share_effects.")
    if parts.base:
        raise Error("The optimum is a composition, not a change. Fit the later wave's own ilr.")
    region = _observed_region(surface, parts, level, centre, share)
    if len(region.axes) < len(parts.parts) - 1:
        raise Error(f"The {level} level has too few distinct compositions to search among.")
    if not isinstance(bounds, Mapping | None) or not all(
        np.array(pair, dtype=object).shape == (2,) for pair in (bounds or {}).values()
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
    lower = np.maximum(lower, region.lower)
    return Region(region.centre, region.axes, lower, np.clip(upper, 1e-300, region.upper))


def support_test(
    surface: Surface, parts: Movable, level: str, grand_mean: Grid
) -> Callable[[Mapping[str, Array]], Array]:
    """A function that says which of a grid's columns lie within the level's data."""
    if (recipe := parts.recipe) is None:
        term = next(t for t in surface.shares if tuple(n.text for n in t.inputs) == parts.parts)
        seen = term.total * np.array(term.encode(columns_of(surface.data)))
        return lambda columns: _in_range(
            [columns[p] for p in parts.parts], seen.min(1), seen.max(1)
        )
    reference = replace(parts, base=None).amounts(grand_mean)[0]
    region = _observed_region(surface, parts, level, reference, SUPPORT)
    names = recipe.columns(level)
    to_logs = recipe.to_logs
    to_ball = np.linalg.pinv(region.axes).T @ to_logs
    centre = np.array([grand_mean.columns[name][0] for name in names])
    centre += np.log(region.centre / reference) @ recipe.contrasts

    def inside(columns: Mapping[str, Array]) -> Array:
        offsets = np.array([columns[name] - own for name, own in zip(names, centre, strict=True)])
        amounts = np.exp(np.tensordot(to_logs, offsets, 1).T + np.log(region.centre)).T
        amounts *= parts.total / amounts.sum(0)
        in_ball = (np.tensordot(to_ball, offsets, 1) ** 2).sum(0) <= 1 + _ROUNDING
        return in_ball & _in_range(amounts, region.lower, region.upper)

    return inside


def _in_range(amounts: Array | list[Array], lower: Array, upper: Array) -> Array:
    inside = [
        (x >= low * (1 - _ROUNDING)) & (x <= high * (1 + _ROUNDING))
        for x, low, high in zip(amounts, lower, upper, strict=True)
    ]
    return np.all(inside, axis=0)


def _observed_region(
    surface: Surface, parts: Movable, level: str, centre: Array, share: float
) -> Region:
    """With too few compositions for an ellipsoid it has no axes, and only the ranges are left."""
    assert parts.recipe is not None
    logs = centred_logs(surface.data, parts.recipe, level).T
    if level.startswith("between"):
        logs = logs[:, level_units(surface.data, parts.recipe, level)]
    logs = logs.compress(~np.isnan(logs[0]), axis=1)
    is_departure = level not in ("aggregate", *parts.recipe.levels[:1])
    centre = close_logs(logs.mean(1) + is_departure * np.log(centre), parts.total)
    logs -= logs.mean(1, keepdims=True)
    variances, directions = (x[..., 1:] for x in np.linalg.eigh(logs @ logs.T))
    axes = np.zeros((0, len(logs)))
    if variances[0] > 1e-13 * variances[-1]:
        white = (directions / np.sqrt(variances)).T @ logs
        radius = np.quantile(np.sqrt(np.einsum("kn,kn->n", white, white)), share)
        axes = radius * (directions * np.sqrt(variances)).T
    seen = close_logs(np.log(centre)[:, None] + logs, parts.total, axis=0)
    return Region(centre, axes, seen.min(1), seen.max(1))
