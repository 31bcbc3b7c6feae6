"""`poly` and `bs`: curves whose every column has a coefficient of its own."""

from itertools import combinations_with_replacement
from math import comb, prod
from typing import ClassVar, Self

import numpy as np
from msgspec.structs import replace
from scipy.interpolate import BSpline

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.expressions import Columns, frozen, numeric
from multilevelcoda_pymc.formula.algebra import check_term_count
from multilevelcoda_pymc.formula.syntax import MisplacedError, Node, whole_number
from multilevelcoda_pymc.terms.factors import (
    Factor,
    Matrix,
    SavedFactor,
    Source,
    as_matrix,
    curve_values,
    unstacked,
)
from multilevelcoda_pymc.terms.radial import radial_basis


class Polynomial(SavedFactor, frozen=True, tag="polynomial"):
    """All monomials of the inputs up to a degree, orthonormal in the fitted data."""

    degree: int
    centres: tuple[float, ...]
    spread: float
    weights: Matrix
    calls: ClassVar = ("poly",)

    @classmethod
    def learn(cls, call: Node, source: Source) -> Self:
        columns = source.columns
        given = call.arguments("x", "degree", required=2)
        x = given["x"]
        degree = whole_number(given["degree"], 1, 10)
        inputs = tuple(frozen(node, columns) for node in (x.args if x.kind == "list" else (x,)))
        check_term_count(comb(len(inputs) + degree, degree), call)
        values = np.array([curve_values(node, columns, degree + 1) for node in inputs])
        spread = float(np.sqrt(values.var(1).mean()))
        draft = cls(inputs, (), degree, tuple(values.mean(1).tolist()), spread, ())
        triangle = np.linalg.qr(draft.monomials(columns) / np.sqrt(values.shape[1]), mode="r")
        if np.linalg.matrix_rank(triangle) < triangle.shape[1]:
            raise MisplacedError(call.start, f"The data cannot determine {call}. Lower the degree.")
        weights = (np.linalg.inv(triangle) * np.sign(np.diag(triangle)))[:, 1:]
        name = f"poly({x.text or x if x.kind == 'list' else x}, {degree})"
        labels = tuple(f"{name}[{k + 1}]" for k in range(weights.shape[1]))
        return replace(draft, labels=labels, weights=as_matrix(weights))

    def monomials(self, columns: Columns) -> Array:
        scaled = [
            (numeric(node, columns) - centre) / self.spread
            for node, centre in zip(self.inputs, self.centres, strict=True)
        ]
        products = [
            prod(factors, start=np.ones(()))
            for degree in range(self.degree + 1)
            for factors in combinations_with_replacement(scaled, degree)
        ]
        return np.stack(np.broadcast_arrays(*products), axis=-1)

    def encode(self, columns: Columns) -> list[Array]:
        return unstacked(self.monomials(columns) @ np.array(self.weights))


class Spline(SavedFactor, frozen=True, tag="spline"):
    """Unpenalised B-splines, without the first, which the intercept stands for."""

    degree: int
    knots: tuple[float, ...]
    calls: ClassVar = ("bs",)

    @classmethod
    def learn(cls, call: Node, source: Source) -> Factor:
        given = call.arguments("x", "df", "degree", required=2)
        if given["x"].kind == "list":
            return _surface(call, source.columns, **given)
        degree = whole_number(given["degree"], 1, 5) if "degree" in given else 3
        count = whole_number(given["df"], degree, 100)
        x = frozen(given["x"], source.columns)
        values = curve_values(x, source.columns, count + 1)
        breaks = np.quantile(values, np.linspace(0, 1, count - degree + 2))
        labels = tuple(f"{call}[{k + 1}]" for k in range(count))
        return cls((x,), labels, degree, tuple(np.pad(breaks, degree, mode="edge").tolist()))

    def encode(self, columns: Columns) -> list[Array]:
        weights = np.eye(len(self.labels) + 1)[:, 1:]
        return unstacked(
            BSpline(self.knots, weights, self.degree)(numeric(self.inputs[0], columns))
        )


def _surface(call: Node, columns: Columns, x: Node, df: Node, degree: Node | None = None) -> Factor:
    """`bs` of a whole level: `df` unpenalised columns for each coordinate."""
    if degree and whole_number(degree, 1, 5) != 3:
        raise MisplacedError(degree.start, f"A spline of all of {x.text} is cubic. Drop degree.")
    count = whole_number(df, 2, 100)
    inputs = tuple(frozen(node, columns) for node in x.args)
    points = np.array([curve_values(node, columns, count + 1) for node in inputs])
    return radial_basis(f"{call.text}({x.text or x}, df={count})", inputs, points, count - 1, False)
