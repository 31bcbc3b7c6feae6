"""`s(x)`: a penalised smooth. Its straight part belongs to the linear term."""

from collections.abc import Iterator, Sequence
from typing import ClassVar, Self

import numpy as np
from scipy.interpolate import CubicSpline

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.expressions import Columns, frozen, numeric
from multilevelcoda_pymc.formula.algebra import Factors, Side
from multilevelcoda_pymc.formula.syntax import MisplacedError, Node, whole_number
from multilevelcoda_pymc.graphs import Numbers
from multilevelcoda_pymc.priors.specs import Slot
from multilevelcoda_pymc.terms.effects import NormalEffects, sd_slot
from multilevelcoda_pymc.terms.factors import (
    Factor,
    Indicators,
    Matrix,
    Product,
    SavedFactor,
    Source,
    as_matrix,
    curve_values,
    unstacked,
)
from multilevelcoda_pymc.terms.learning import Learner, Named
from multilevelcoda_pymc.terms.radial import radial_basis
from multilevelcoda_pymc.terms.term import Reader, Sample, Target, qualified

_KNOTS = 10


class Wiggles(SavedFactor, frozen=True, tag="wiggles"):
    """The penalised part of a smooth: natural cubic splines, straight beyond the data."""

    knots: tuple[float, ...]
    heights: Matrix  # (knots, columns)
    calls: ClassVar = ("s",)

    @classmethod
    def learn(cls, call: Node, source: Source) -> Factor:
        message = f"{call} must stand alone. For a curve per level, write s(x, by=group)."
        raise MisplacedError(call.start, message)

    def encode(self, columns: Columns) -> list[Array]:
        x = numeric(self.inputs[0], columns)
        spline = CubicSpline(self.knots, np.array(self.heights), bc_type="natural")
        inside = np.clip(x, self.knots[0], self.knots[-1])
        values = spline(inside)
        beyond = x != inside
        values[beyond] += spline(inside[beyond], 1) * (x - inside)[beyond][:, None]
        return unstacked(values)


class Smooth(NormalEffects, frozen=True, tag="smooth"):
    factor_kinds: ClassVar = (Wiggles,)

    @classmethod
    def straight_part(cls, name: str, factors: Factors, learner: Learner) -> Named | None:
        if (given := _arguments(factors)) is None:
            return None
        x = given["x"]
        # With its straight part centred, the whole smooth averages zero.
        inputs = x.args if x.kind == "list" else (x,)
        lines = [Node("call", "center", (node,), x.start) for node in inputs]
        if (by := given.get("by")) is None:
            return [(name, (line,)) for line in lines]
        return [(str(by), (by,)), *((name, (line, by)) for line in lines)]

    @classmethod
    def learn(cls, side: Side, target: Target, learner: Learner) -> Sequence[Self]:
        products = []
        for name, factors in learner.expanded(side):
            if given := _arguments(factors):
                basis = _basis(given["x"], given.get("k"), learner.source.columns)
                products += [Product(name, (basis, *by)) for by in _multipliers(given, learner)]
        return [
            cls(target.for_levels(len(own.labels)), (own,), learner.numbered("smooth_effect"))
            for own in products
        ]

    @property
    def name(self) -> str:
        return self.products[0].labels[0].replace(")[1]", ")", 1)

    def sd_slots(self, sample: Sample) -> Iterator[Slot]:
        unit = 1 / np.sqrt(sample.columns.var(1).sum())
        aliases = [f"sd({self.name})"] if self.target.is_main else []
        for outcome, scale in zip(self.target.outcomes, sample.scales, strict=True):
            yield sd_slot(qualified(outcome, self.name), aliases, scale.spread * unit)

    def coefficients(self, read: Reader) -> Numbers:
        return read(self.variable)


def _arguments(factors: Factors) -> dict[str, Node] | None:
    is_smooth = len(factors) == 1 and factors[0].calls("s")
    return factors[0].arguments("x", "by", "k") if is_smooth else None


def _multipliers(given: dict[str, Node], learner: Learner) -> list[tuple[Factor, ...]]:
    if "by" not in given:
        return [()]
    by = learner.factor(given["by"])
    if isinstance(by, Indicators):
        return [(by.only(slice(k, k + 1)),) for k in by.coded]
    if len(by.labels) > 1 or not by.may_vary:
        raise MisplacedError(given["by"].start, "by= takes one numeric or categorical column.")
    return [(by,)]


def _basis(x: Node, knot_count: Node | None, columns: Columns) -> Factor:
    """Scaled so that its coefficients share one normal prior."""
    size = whole_number(knot_count, 3, 100) if knot_count else _KNOTS
    if x.kind == "list":
        inputs = tuple(frozen(node, columns) for node in x.args)
        level = np.array([curve_values(node, columns, distinct=3) for node in inputs])
        return radial_basis(f"s({x.text or x})", inputs, level, size - 2, penalised=True)
    fixed = frozen(x, columns)
    values = curve_values(fixed, columns, distinct=3)
    distinct = np.unique(values)
    count = min(size, len(distinct))
    knots = np.quantile(distinct, np.linspace(0, 1, count))
    spline = CubicSpline(knots, np.eye(count), bc_type="natural")
    # The second derivative is linear between knots, so Simpson's rule gives ∫f″² exactly.
    widths = np.diff(knots)[:, None]
    ends = spline(knots, 2)
    points = [(ends[:-1], 1), ((ends[:-1] + ends[1:]) / 2, 4), (ends[1:], 1)]
    roots = np.vstack([curvature * np.sqrt(widths * weight) for curvature, weight in points])
    _, roughness, directions = np.linalg.svd(roots, full_matrices=False)
    heights = directions[:-2].T / roughness[:-2]
    # Taking out the best straight line leaves the intercept and the slope to mean what they say.
    basis = spline(values) @ heights
    standard = (values - values.mean()) / values.std()
    level = basis.mean(0)
    slope = standard @ basis / len(values)
    heights -= level + np.outer((knots - values.mean()) / values.std(), slope)
    heights /= np.sqrt((basis - level - np.outer(standard, slope)).var(0).sum())
    labels = tuple(f"s({x})[{k + 1}]" for k in range(count - 2))
    return Wiggles((fixed,), labels, tuple(knots.tolist()), as_matrix(heights))
