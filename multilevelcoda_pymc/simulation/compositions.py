"""Multilevel compositions from a logistic normal at each level."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from multilevelcoda_pymc.arrays import Array, group_sums
from multilevelcoda_pymc.data.composition import Composition
from multilevelcoda_pymc.data.describe import complete_rows
from multilevelcoda_pymc.data.frames import clusters, column_names
from multilevelcoda_pymc.errors import Error
from multilevelcoda_pymc.simplex import ilr, ilr_inverse
from multilevelcoda_pymc.simplex.operations import checked_finite


@dataclass(frozen=True)
class Population:
    """The mean, and the covariances of the pivot coordinates between and within clusters."""

    parts: tuple[str, ...]
    total: float
    mean: Array
    between: Array
    within: Array

    def draw(
        self, sizes: Array, autocorrelation: float, rng: np.random.Generator
    ) -> tuple[pd.DataFrame, Array]:
        """`ID`, `Time` and the parts, with stationary AR(1) deviations; and the clusters' means."""
        cluster = np.repeat(np.arange(len(sizes)), sizes)
        time = np.arange(len(cluster)) - (np.cumsum(sizes) - sizes)[cluster]
        deviations = rng.multivariate_normal(0 * self.mean, self.within, len(cluster))
        if autocorrelation:
            for rows in np.split(
                np.argsort(time, kind="stable"), np.cumsum(np.bincount(time))[:-1]
            )[1:]:
                fresh = np.sqrt(1 - autocorrelation**2) * deviations[rows]
                deviations[rows] = autocorrelation * deviations[rows - 1] + fresh
        centres = rng.multivariate_normal(self.mean, self.between, len(sizes))
        amounts = ilr_inverse(centres[cluster] + deviations, total=self.total)
        frame = pd.DataFrame(
            {"ID": cluster + 1, "Time": time + 1} | dict(zip(self.parts, amounts.T, strict=True))
        )
        return frame, centres


def population(
    mean: Mapping[str, float] | None,
    between: ArrayLike | None,
    within: ArrayLike | None,
    pilot: Composition | None,
) -> Population:
    """What the user gave, with the rest taken from the pilot."""
    if pilot is not None:
        estimated = _estimated(pilot)
        if mean is not None and (
            not hasattr(mean, "keys") or tuple(mean.keys()) != estimated.parts
        ):
            raise Error("mean must list the pilot's parts, in the same order.")
        own = dict(
            zip(estimated.parts, ilr_inverse(estimated.mean, total=estimated.total), strict=True)
        )
        mean = own if mean is None else mean
        between = estimated.between if between is None else between
        within = estimated.within if within is None else within
    if mean is None or not hasattr(mean, "keys") or between is None or within is None:
        raise Error("Give a pilot Composition, or else mean={part: amount}, between and within.")
    amounts: Mapping[str, float] = dict(mean)
    parts = column_names(list(amounts), "mean")
    centre = ilr(list(amounts.values()))
    if {"ID", "Time"} & set(parts):
        raise Error("ID and Time are the names of simulated columns. Rename your part.")
    matrices = (
        _covariance(name, value, len(centre))
        for name, value in (("between", between), ("within", within))
    )
    return Population(parts, float(f"{sum(amounts.values()):.12g}"), centre, *matrices)


def _covariance(name: str, value: ArrayLike, size: int) -> Array:
    matrix = checked_finite(value, f"{name} covariance")
    if matrix.shape in ((), (size,)):
        matrix = matrix * np.eye(size)
    if (
        matrix.shape != (size, size)
        or not np.allclose(matrix, matrix.T)
        or np.linalg.eigvalsh(matrix)[0] < -1e-10
    ):
        raise Error(
            f"{name} must be a variance, {size} variances, or a valid {size} × {size} covariance "
            "of the pivot coordinates."
        )
    return matrix


def _estimated(pilot: Composition) -> Population:
    if not isinstance(pilot, Composition) or len(pilot.recipe().idvars) != 1:
        raise Error("pilot must be the result of mc.complr with one idvar.")
    recipe = pilot.recipe()
    rows = complete_rows(pilot.data, recipe)
    z = ilr(recipe.inverse(recipe.read(rows, "aggregate"))).T
    codes = clusters(rows, recipe.idvars).codes
    sizes = np.bincount(codes)
    if not 1 < len(sizes) < len(codes):
        raise Error("The pilot needs two or more clusters, and some with several rows.")
    means = group_sums(z, codes, len(sizes)) / sizes
    within = (z - means[:, codes]) @ (z - means[:, codes]).T / (len(codes) - len(sizes))
    # Observed cluster means vary more than true ones, by their own sampling error.
    values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(means)) - within * np.mean(1 / sizes))
    return Population(
        recipe.parts,
        recipe.total,
        means.mean(1),
        (vectors * np.maximum(values, 0)) @ vectors.T,
        within,
    )
