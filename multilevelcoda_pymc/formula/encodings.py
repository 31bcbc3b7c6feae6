"""Frozen recipes that turn one factor of a term into columns."""

from functools import reduce
from itertools import combinations_with_replacement
from math import prod

import msgspec
import numpy as np
from scipy.interpolate import BSpline, CubicSpline
from scipy.spatial.distance import cdist

from multilevelcoda_pymc.arrays import Array, blocks
from multilevelcoda_pymc.data.frames import labelled
from multilevelcoda_pymc.errors import DataError, listing
from multilevelcoda_pymc.formula.expressions import Columns, evaluate, numeric
from multilevelcoda_pymc.formula.syntax import Node

type Matrix = tuple[tuple[float, ...], ...]


class _Encoding(msgspec.Struct, frozen=True, tag=True):
    inputs: tuple[Node, ...]
    labels: tuple[str, ...]

    def values(self, columns: Columns) -> list[Array]:
        return [numeric(node, columns) for node in self.inputs]


class Numeric(_Encoding, frozen=True):
    """A number as it is."""

    def encode(self, columns: Columns) -> list[Array]:
        return self.values(columns)


class Indicators(_Encoding, frozen=True):
    """A 0/1 column for each of the `coded` levels."""

    levels: tuple[str, ...]
    coded: tuple[int, ...]

    def encode(self, columns: Columns) -> list[Array]:
        codes = level_codes(self.inputs[0], columns, self.levels)
        return [(codes == k).astype(float) for k in self.coded]


class Polynomial(_Encoding, frozen=True):
    """All monomials of the inputs up to a degree, orthonormal in the fitted data."""

    degree: int
    centres: tuple[float, ...]
    spread: float
    weights: Matrix

    def monomials(self, columns: Columns) -> Array:
        scaled = [
            (x - centre) / self.spread
            for x, centre in zip(self.values(columns), self.centres, strict=True)
        ]
        products = [
            prod(factors, start=np.ones(()))
            for degree in range(self.degree + 1)
            for factors in combinations_with_replacement(scaled, degree)
        ]
        return np.stack(np.broadcast_arrays(*products), axis=-1)

    def encode(self, columns: Columns) -> list[Array]:
        return _unstacked(self.monomials(columns) @ np.array(self.weights))


class Spline(_Encoding, frozen=True):
    """Unpenalised B-splines, without the first, which the intercept stands for."""

    degree: int
    knots: tuple[float, ...]

    def encode(self, columns: Columns) -> list[Array]:
        weights = np.eye(len(self.labels) + 1)[:, 1:]
        return _unstacked(BSpline(self.knots, weights, self.degree)(self.values(columns)[0]))


class Wiggles(_Encoding, frozen=True):
    """The penalised part of a smooth: natural cubic splines, straight beyond the data."""

    knots: tuple[float, ...]
    heights: Matrix  # (knots, columns)

    def encode(self, columns: Columns) -> list[Array]:
        x = self.values(columns)[0]
        spline = CubicSpline(self.knots, np.array(self.heights), bc_type="natural")
        inside = np.clip(x, self.knots[0], self.knots[-1])
        values, beyond = spline(inside), x != inside
        values[beyond] += spline(inside[beyond], 1) * (x - inside)[beyond][:, None]
        return _unstacked(values)


class Radial(_Encoding, frozen=True):
    """Curves of several coordinates, from cubed distances to knots, with no favoured direction."""

    centre: tuple[float, ...]
    whitener: Matrix  # (inputs, dimensions): to coordinates in which the data are a sphere
    knots: Matrix  # (knots, dimensions)
    heights: Matrix  # (knots, columns)
    planes: Matrix  # (1 + dimensions, columns)

    def encode(self, columns: Columns) -> list[Array]:
        inputs = np.stack(np.broadcast_arrays(*self.values(columns)), axis=-1)
        points = (inputs.reshape(-1, len(self.centre)) - self.centre) @ np.array(self.whitener)
        knots, heights, planes = map(np.array, (self.knots, self.heights, self.planes))
        values = planes[0] + points @ planes[1:]
        for rows in blocks(len(points), len(knots), 2**16):
            distances = cdist(points[rows], knots)
            values[rows] += (distances * distances * distances) @ heights
        return _unstacked(values.reshape(*inputs.shape[:-1], -1))


class Shares(_Encoding, frozen=True):
    """Covariates closed to sum to one. Their coefficients sum to zero."""

    total: float

    def encode(self, columns: Columns) -> list[Array]:
        amounts = self.values(columns)
        whole = reduce(np.add, amounts)
        # Rows with a negative amount or no amounts become NaN, which the design refuses by row.
        valid = (whole > 0) & (reduce(np.minimum, amounts) >= 0)
        return [amount / np.where(valid, whole, np.nan) for amount in amounts]


type Encoding = Numeric | Indicators | Polynomial | Spline | Wiggles | Radial | Shares


def level_codes(node: Node, columns: Columns, levels: tuple[str, ...]) -> Array:
    """Each value's position among the levels."""
    values = evaluate(node, columns)
    seen = labelled(values.ravel())
    position = {level: k for k, level in enumerate(levels)}
    if unknown := [level for level in seen.categories if level not in position]:
        raise DataError(
            f"{node} has the level {listing(unknown)}, which the model does not know. "
            f"Use one of {listing(levels, 20)}."
        )
    codes = np.array([position[level] for level in seen.categories])
    return codes[seen.codes].reshape(values.shape)


def as_matrix(values: Array) -> Matrix:
    return tuple(map(tuple, values.tolist()))


def _unstacked(values: Array) -> list[Array]:
    return list(np.moveaxis(values, -1, 0))
