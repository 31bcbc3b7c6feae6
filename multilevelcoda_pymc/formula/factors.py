"""Learning each factor's encoding from the data: levels, knots, polynomials."""

from math import comb

import numpy as np
import pandas as pd
from msgspec.structs import replace
from scipy.interpolate import CubicSpline

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.data.frames import labelled
from multilevelcoda_pymc.data.totals import usual_total
from multilevelcoda_pymc.errors import listing, nearest
from multilevelcoda_pymc.formula.encodings import (
    Encoding,
    Indicators,
    Numeric,
    Polynomial,
    Shares,
    Spline,
    Wiggles,
    as_matrix,
)
from multilevelcoda_pymc.formula.expressions import (
    Columns,
    evaluate,
    frozen,
    level_text,
    numeric,
    whole_number,
)
from multilevelcoda_pymc.formula.radial import radial_basis
from multilevelcoda_pymc.formula.syntax import MisplacedError, Node
from multilevelcoda_pymc.formula.terms import check_term_count

_SMOOTH_KNOTS = 10


def learn(node: Node, columns: Columns) -> Encoding:
    """The encoding of one factor. Categories come with every level coded."""
    if node.calls("C", "factor"):
        return _indicators(node, columns, **node.arguments("x", "ref", "levels"))
    if node.calls("poly"):
        return _polynomial(node, columns, **node.arguments("x", "degree", required=2))
    if node.calls("bs"):
        bound = node.arguments("x", "df", "degree", required=2)
        if bound["x"].kind == "list":
            return _surface(node, columns, **bound)
        return _spline(node, columns, **bound)
    if node.calls("shares"):
        return _shares(node, columns)
    fixed = frozen(node, columns)
    value = evaluate(fixed, columns)
    if isinstance(value, pd.Categorical):
        return _indicators(node, columns, node)
    if value.ndim == 0:
        raise MisplacedError(node.start, f"{node} uses no column. Remove it.")
    return Numeric((fixed,), (str(node),))


def wiggles(call: Node, x: Node, knot_count: Node | None, columns: Columns) -> Encoding:
    """A smooth's penalised basis, scaled so that its coefficients share one normal prior."""
    size = whole_number(knot_count, 3, 100) if knot_count else _SMOOTH_KNOTS
    if x.kind == "list":
        inputs = tuple(frozen(node, columns) for node in x.args)
        level = np.array([_finite(node, columns, distinct=3) for node in inputs])
        return radial_basis(f"s({x.text or x})", inputs, level, size - 2, penalised=True)
    x = frozen(x, columns)
    values = _finite(x, columns, distinct=3)
    distinct = np.unique(values)
    count = min(size, len(distinct))
    knots = np.quantile(distinct, np.linspace(0, 1, count))
    spline = CubicSpline(knots, np.eye(count), bc_type="natural")
    # The second derivative is linear between knots, so Simpson's rule gives ∫f″² exactly.
    widths, ends = np.diff(knots)[:, None], spline(knots, 2)
    points = [(ends[:-1], 1), ((ends[:-1] + ends[1:]) / 2, 4), (ends[1:], 1)]
    roots = np.vstack([curvature * np.sqrt(widths * weight) for curvature, weight in points])
    _, roughness, directions = np.linalg.svd(roots, full_matrices=False)
    heights = directions[:-2].T / roughness[:-2]
    # Taking out the best straight line leaves the intercept and the slope to mean what they say.
    basis, middle, spread = spline(values) @ heights, values.mean(), values.std()
    standard = (values - middle) / spread
    level, slope = basis.mean(0), standard @ basis / len(values)
    heights -= level + np.outer((knots - middle) / spread, slope)
    heights /= np.sqrt((basis - level - np.outer(standard, slope)).var(0).sum())
    labels = tuple(f"{call}[{k + 1}]" for k in range(count - 2))
    return Wiggles((x,), labels, tuple(knots.tolist()), as_matrix(heights))


def observed_levels(node: Node, columns: Columns) -> tuple[str, ...]:
    """The levels that occur: in a categorical's own order, otherwise sorted."""
    return tuple(labelled(evaluate(node, columns), sort=True).categories)


def _indicators(
    call: Node, columns: Columns, x: Node, ref: Node | None = None, levels: Node | None = None
) -> Indicators:
    x = frozen(x, columns)
    found = observed_levels(x, columns)
    check_term_count(len(found), call)
    first = [*([ref] if ref else []), *((levels.args or [levels]) if levels else [])]
    for level in first:
        if level_text(level) not in found:
            hint = nearest(level_text(level), found)
            raise MisplacedError(level.start, f"{x} has no level {level}. {hint}")
    if len(found) < 2:
        message = f"{x} has the one level {listing(found)} in the rows used. Remove it."
        raise MisplacedError(call.start, message)
    ordered = tuple(dict.fromkeys([*map(level_text, first), *found]))
    name = f"{call.text}({x})" if call.kind == "call" else str(call)
    labels = tuple(f"{name}[{level}]" for level in ordered)
    return Indicators((x,), labels, ordered, tuple(range(len(ordered))))


def _polynomial(call: Node, columns: Columns, x: Node, degree: Node) -> Polynomial:
    order = whole_number(degree, 1, 10)
    inputs = tuple(frozen(node, columns) for node in (x.args if x.kind == "list" else (x,)))
    check_term_count(comb(len(inputs) + order, order), call)
    values = np.array([_finite(node, columns, distinct=order + 1) for node in inputs])
    centres, spread = tuple(values.mean(1).tolist()), float(np.sqrt(values.var(1).mean()))
    draft = Polynomial(inputs, (), order, centres, spread, ())
    triangle = np.linalg.qr(draft.monomials(columns) / np.sqrt(values.shape[1]), mode="r")
    if np.linalg.matrix_rank(triangle) < triangle.shape[1]:
        raise MisplacedError(call.start, f"The data cannot determine {call}. Lower the degree.")
    weights = (np.linalg.inv(triangle) * np.sign(np.diag(triangle)))[:, 1:]
    name = f"poly({x.text or x if x.kind == 'list' else x}, {order})"
    labels = tuple(f"{name}[{k + 1}]" for k in range(weights.shape[1]))
    return replace(draft, labels=labels, weights=as_matrix(weights))


def _spline(call: Node, columns: Columns, x: Node, df: Node, degree: Node | None = None) -> Spline:
    order = whole_number(degree, 1, 5) if degree else 3
    count, x = whole_number(df, order, 100), frozen(x, columns)
    breaks = np.quantile(_finite(x, columns, count + 1), np.linspace(0, 1, count - order + 2))
    labels = tuple(f"{call}[{k + 1}]" for k in range(count))
    return Spline((x,), labels, order, tuple(np.pad(breaks, order, mode="edge").tolist()))


def _surface(
    call: Node, columns: Columns, x: Node, df: Node, degree: Node | None = None
) -> Encoding:
    """`bs` of a whole level: `df` unpenalised columns for each coordinate."""
    if degree and whole_number(degree, 1, 5) != 3:
        raise MisplacedError(degree.start, f"A spline of all of {x.text} is cubic. Drop degree.")
    count = whole_number(df, 2, 100)
    inputs = tuple(frozen(node, columns) for node in x.args)
    points = np.array([_finite(node, columns, distinct=count + 1) for node in inputs])
    return radial_basis(f"{call.text}({x.text or x}, df={count})", inputs, points, count - 1, False)


def _shares(call: Node, columns: Columns) -> Shares:
    names = {arg.text for arg in call.args if arg.kind == "name"}
    if not 2 <= len(names) == len(call.args):
        raise MisplacedError(call.start, "List two or more different columns: shares(a, b, c).")
    total = usual_total(np.array([numeric(arg, columns) for arg in call.args]).T) or 1.0
    return Shares(call.args, tuple(f"shares[{arg.text}]" for arg in call.args), total)


def _finite(node: Node, columns: Columns, distinct: int) -> Array:
    values = numeric(node, columns)
    if not np.isfinite(values).all():
        raise MisplacedError(node.start, f"{node} is undefined in some rows. Remove those rows.")
    if len(pd.unique(values.ravel())) < distinct:
        message = f"This curve needs {distinct} different values of {node}. Use a simpler term."
        raise MisplacedError(node.start, message)
    return values
