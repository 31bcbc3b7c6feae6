"""Outliers by robust Mahalanobis distance, from the minimum covariance determinant."""

import warnings

import numpy as np
import pandas as pd
from scipy import special

from multilevelcoda_pymc.arrays import Array, single_threaded_blas
from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.data.describe import centred_logs, level_units
from multilevelcoda_pymc.data.frames import clusters
from multilevelcoda_pymc.errors import DataWarning, check_probability, warn
from multilevelcoda_pymc.simplex.partitions import basis, pivot_partition

_SEARCHED_POINTS = 500  # The random search runs on this many; its result is refined on all.
_CORE = 0.75  # The share of points taken to be clean. Half would flag too many in small samples.
_EFFICIENCY = 0.5  # How much of a sample the robust estimate is worth, found by simulation.
_REWEIGHTING = 0.975


def find_outliers(rows: pd.DataFrame, recipe: Coordinates, quantile: float) -> pd.DataFrame:
    """A line per cluster for each between level, and per row for the lowest level."""
    check_probability("quantile", quantile)
    size = len(recipe.parts) - 1
    tables = []
    for level in recipe.levels or ("aggregate",):
        units = level_units(rows, recipe, level)
        points = centred_logs(rows, recipe, level)[units] @ basis(pivot_partition(size + 1))
        depth = recipe.levels.index(level) if recipe.levels else 0
        # The only member of a cluster cannot deviate from it.
        parent = (
            clusters(rows, recipe.idvars[:depth]).codes[units]
            if depth
            else np.zeros(len(units), int)
        )
        informative = np.bincount(parent)[parent] > 1
        distance = np.full(len(units), np.nan)
        members = np.bincount(parent)[parent]
        points *= np.sqrt(members / np.maximum(members - 1, 1))[
            :, None
        ]  # Small clusters hug their mean.
        try:
            distance[informative] = np.sqrt(_robust_squares(points[informative]))
        except np.linalg.LinAlgError:
            warn(
                f"The {level} level has too few distinct values to judge outliers by, so its "
                "distances are NaN.",
                DataWarning,
            )
        ids = (
            rows[list(recipe.idvars[: depth + 1])].iloc[units].reset_index(drop=True).astype(object)
        )
        is_row = not level.startswith("between")
        labels = pd.Series(
            rows.index.to_flat_index()[units] if is_row else [None] * len(units), dtype=object
        )
        cutoff = _cutoff(size, int(informative.sum()), quantile)
        found = pd.DataFrame(
            {"row": labels, "distance": distance, "cutoff": cutoff, "outlier": distance > cutoff}
        )
        tables.append(found.assign(level=level).join(ids.add_prefix("id_")))
    table = pd.concat(tables, ignore_index=True)
    table = table[
        ["level", *(f"id_{name}" for name in recipe.idvars), "row", "distance", "cutoff", "outlier"]
    ]
    return table.rename(columns={f"id_{name}": name for name in recipe.idvars if name not in table})


def _cutoff(size: int, count: int, quantile: float) -> float:
    """Hotelling's limit for a new point, which tends to the χ² one as the sample grows."""
    effective = max(_EFFICIENCY * count, size + 2)
    inflation = size * (effective**2 - 1) / (effective * (effective - size))
    return float(np.sqrt(inflation * special.fdtri(size, effective - size, quantile)))


def _robust_squares(points: Array) -> Array:
    from sklearn.covariance import MinCovDet

    count, size = points.shape
    if count < 2 * size + 3:
        raise np.linalg.LinAlgError
    # Ordered by the data themselves, so that the result does not depend on the order of rows.
    order = np.argsort(_squares(points, np.ones(count, bool)), kind="stable")
    searched = order[
        np.linspace(0, count - 1, min(count, max(_SEARCHED_POINTS, 10 * size))).astype(int)
    ]
    with warnings.catch_warnings(), single_threaded_blas():
        warnings.simplefilter("ignore")  # A singular core is caught by `_squares`.
        try:
            core = searched[
                MinCovDet(support_fraction=_CORE, random_state=0).fit(points[searched]).raw_support_
            ]
        except ValueError:
            raise np.linalg.LinAlgError from None
    for _ in range(100):  # Each step lowers the core's determinant.
        squares = _squares(points, core)
        previous = core
        core = np.flatnonzero(squares <= np.quantile(squares, _CORE))
        if np.array_equal(previous, core):
            break
    squares *= special.chdtri(size, 0.5) / np.median(squares)
    limit = special.chdtri(size, 1 - _REWEIGHTING)
    return _squares(points, squares <= limit) * special.chdtr(size + 2, limit) / _REWEIGHTING


def _squares(points: Array, core: Array) -> Array:
    values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(points[core].T)))
    if values[0] <= 1e-12 * values[-1] or values[-1] < 1e-20:
        raise np.linalg.LinAlgError
    return (((points - points[core].mean(0)) @ vectors) ** 2) @ (1 / values)
