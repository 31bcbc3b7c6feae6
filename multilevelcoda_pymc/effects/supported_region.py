"""The compositions that the data support, within the user's bounds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.expressions import Columns
from multilevelcoda_pymc.columns.typed import columns_of
from multilevelcoda_pymc.data.describe import centred_logs, level_units
from multilevelcoda_pymc.data.frames import column_names
from multilevelcoda_pymc.effects.movable import Movable
from multilevelcoda_pymc.errors import Error, check_probability
from multilevelcoda_pymc.prediction.grids import Grid
from multilevelcoda_pymc.prediction.surface import Surface
from multilevelcoda_pymc.simplex.operations import checked_finite, close_logs

SUPPORT = 0.95
_ROUNDING = 1e-9

# For a part, or a tuple of parts that are added up: the lowest and highest amount.
type Bounds = Mapping[str | tuple[str, ...], tuple[float | None, float | None]]


@dataclass(frozen=True)
class Region:
    """Points are whitened log-ratios around the mean; the data's ellipsoid is the unit ball."""

    centre: Array
    axes: Array  # (dimensions, parts): a point's shift of the log parts
    lower: Array
    upper: Array
    sums: Array  # (limited sums, parts): which parts each has. `lower` and `upper` end with theirs.
    names: tuple[str, ...] = ()  # of the parts and those sums

    def amounts(self, points: Array) -> Array:
        return close_logs(np.log(self.centre) + points @ self.axes, self.centre.sum())

    def points(self, amounts: Array) -> Array:
        return np.log(amounts / self.centre) @ np.linalg.pinv(self.axes)

    def margins(self, points: Array) -> Array:
        """How far inside the ellipsoid, each lower and each upper bound a point is."""
        amounts = self.amounts(points)
        logs = np.log(np.concatenate([amounts, amounts @ self.sums.T], axis=-1))
        scale = np.linalg.norm(self.axes, axis=0)
        scale = np.append(scale, self.sums @ (scale * self.centre) / (self.sums @ self.centre))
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
    bounds: Bounds | None,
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
    given = {_members(key, parts): pair for key, pair in (bounds or {}).items()}
    sums = [members for members in given if members[1:]]
    limited = [*((part,) for part in parts.parts), *sums]
    lower, upper = (
        checked_finite(
            [_limit(given.get(own, (None, None))[side], free) for own in limited], "bounds"
        )
        for side, free in ((0, 0.0), (1, parts.total))
    )
    matrix = np.array([parts.vector(dict.fromkeys(own, 1), "bounds", 0) for own in sums])
    matrix = matrix.reshape(len(sums), len(parts.parts))
    return replace(
        region,
        lower=np.maximum(lower, np.append(region.lower, matrix @ region.lower)),
        upper=np.clip(upper, 1e-300, np.append(region.upper, matrix @ region.upper)),
        sums=matrix,
        names=tuple(" + ".join(own) for own in limited),
    )


def _members(key: str | tuple[str, ...], parts: Movable) -> tuple[str, ...]:
    if isinstance(key, str):
        key = (key,) if key in parts.parts else tuple(name.strip() for name in key.split("+"))
    members = column_names(key, "bounds")
    if parts.vector(dict.fromkeys(members, 1), "bounds", 0).all():
        raise Error(f"All the parts add up to {parts.total:g}. Bound some of them.")
    return members


def _limit(value: float | None, free: float) -> float:
    return free if value is None or value in (np.inf, -np.inf) else value


def support_test(
    surface: Surface, parts: Movable, level: str, grand_mean: Grid
) -> Callable[[Columns], Array]:
    """A function that says which of a grid's columns lie within the level's data."""
    if (recipe := parts.recipe) is None:
        assert parts.terms is not None
        encode = parts.terms.at(level).encode
        seen = np.array(encode(columns_of(surface.data)))
        margin = _ROUNDING * np.ptp(seen, axis=1)
        ends = seen.min(1) - margin, seen.max(1) + margin
        return lambda columns: _in_range(encode(columns), *ends)
    reference = replace(parts, base=None).amounts(grand_mean)[0]
    region = _observed_region(surface, parts, level, reference, SUPPORT)
    names = recipe.columns(level)
    to_logs = recipe.to_logs
    to_ball = np.linalg.pinv(region.axes).T @ to_logs
    centre = np.array([grand_mean.columns[name][0] for name in names])
    centre += np.log(region.centre / reference) @ recipe.contrasts

    def inside(columns: Columns) -> Array:
        offsets = np.array([columns[name] - own for name, own in zip(names, centre, strict=True)])
        amounts = np.exp(np.tensordot(to_logs, offsets, 1).T + np.log(region.centre)).T
        amounts *= parts.total / amounts.sum(0)
        in_ball = (np.tensordot(to_ball, offsets, 1) ** 2).sum(0) <= 1 + _ROUNDING
        return in_ball & _in_range(amounts, region.lower, region.upper)

    return inside


def _in_range(amounts: Array | list[Array], lower: Array, upper: Array) -> Array:
    inside = [
        (x >= low - _ROUNDING * abs(low)) & (x <= high + _ROUNDING * abs(high))
        for x, low, high in zip(amounts, lower, upper, strict=True)
    ]
    return np.all(np.broadcast_arrays(*inside), axis=0)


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
    axes = np.zeros((0, len(logs)))
    variances = np.zeros(1)
    if logs.shape[1] >= len(logs):
        variances, directions = (x[..., 1:] for x in np.linalg.eigh(logs @ logs.T))
    if variances[0] > 1e-13 * variances[-1]:
        white = (directions / np.sqrt(variances)).T @ logs
        radius = np.quantile(np.sqrt(np.einsum("kn,kn->n", white, white)), share)
        axes = radius * (directions * np.sqrt(variances)).T
    seen = close_logs(np.log(centre)[:, None] + logs, parts.total, axis=0)
    return Region(centre, axes, seen.min(1), seen.max(1), np.zeros((0, len(logs))))
