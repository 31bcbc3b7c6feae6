"""Whether the data can tell the fixed terms apart, and in which directions they are free."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from multilevelcoda_pymc.arrays import Array, blocks
from multilevelcoda_pymc.errors import FormulaError, listing
from multilevelcoda_pymc.formula.design import Predictor, Term
from multilevelcoda_pymc.formula.encodings import Numeric, Shares
from multilevelcoda_pymc.formula.syntax import Node
from multilevelcoda_pymc.simplex.partitions import basis, pivot_partition

_DEPENDENT = 1e-7  # a column's part that the others cannot explain, relative to its spread
_STRAYING = 0.005  # how far a sum may miss its total, relative to it, beyond rounding
_EXCEPTIONS = 0.02  # the share of rows that may miss it by more
_SUM_NOISE = 0.4  # and the largest spread of the sum, beside each column's own


@dataclass(frozen=True)
class FreeColumns:
    """The fixed columns as they are fitted: centred, and with shares constrained."""

    constraint: Array  # (reported, free)
    centring: Array  # (free, free), triangular
    terms: list[Term]  # the term of each free column
    labels: list[str]
    means: Array  # of the constrained columns, before centring
    root: Array  # of their cross-products
    typical_root: Array  # the same, with outlying rows weighted down

    @cached_property
    def to_reported(self) -> Array:
        """Reported coefficients = this @ free ones."""
        return self.constraint @ self.centring

    @cached_property
    def spreads(self) -> Array:
        """Each free column's SD given all the others: over all rows, then over typical ones."""
        roots = (self.root, self.typical_root)
        return np.array([_partial_spreads(root @ self.centring) for root in roots])


def free_columns(predictor: Predictor, x: Array, weights: Array, typical: Array) -> FreeColumns:
    """Check the fixed columns `x`, (columns, rows), and describe how to fit them."""
    constraint, owners, labels = constrained(predictor.terms, predictor.has_intercept)
    means = x @ weights / weights.sum()
    centring = np.eye(len(owners))
    if predictor.has_intercept:
        _refuse_constant_sums(predictor.terms, x)
        centring[0, 1:] = -means @ constraint[:, 1:]
    root = triangular_factor(x, weights / weights.sum()) @ constraint
    centred = root @ centring
    sizes = np.abs(means) @ np.abs(constraint @ centring)
    _refuse_dependence(_triangle(centred), np.linalg.norm(centred, axis=0) + 1e-5 * sizes, labels)
    if predictor.origins is not None:
        centring = origin_matrix(predictor, len(owners))
    typical_root = triangular_factor(x, typical / typical.sum()) @ constraint
    return FreeColumns(constraint, centring, owners, labels, means @ constraint, root, typical_root)


def origin_matrix(predictor: Predictor, size: int) -> Array:
    """A predictor's frozen centring."""
    matrix = np.eye(size)
    for row, column, value in predictor.origins or ():
        matrix[row, column] = value
    return matrix


def constrained(terms: Sequence[Term], has_intercept: bool) -> tuple[Array, list[Term], list[str]]:
    """The (reported, free) matrix that makes shares sum to zero; free columns' terms and labels."""
    pieces = [_constraint(term, has_intercept) for term in terms]
    owners = [t for t, c in zip(terms, pieces, strict=True) for _ in range(c.shape[1])]
    labels = [
        label if c.shape[0] == c.shape[1] else term.name
        for term, c in zip(terms, pieces, strict=True)
        for label in term.labels[: c.shape[1]]
    ]
    return block_diag(*pieces), owners, labels


def triangular_factor(x: Array, weights: Array) -> Array:
    """R such that RᵀR = x diag(weights) xᵀ, without the cross-products' loss of digits."""
    factor = np.zeros((0, len(x)))
    for rows in blocks(x.shape[1], len(x), max(2**16, 8 * len(x) ** 2)):
        piece = (x[:, rows] * np.sqrt(weights[rows])).T
        factor = np.linalg.qr(np.vstack([factor, piece]), mode="r")
    return factor


def _triangle(root: Array) -> Array:
    return np.linalg.qr(np.vstack([root, np.zeros((root.shape[1],) * 2)]), mode="r")


def _partial_spreads(root: Array) -> Array:
    return 1 / np.linalg.norm(solve_triangular(_triangle(root), np.eye(root.shape[1])), axis=1)


def _constraint(term: Term, has_intercept: bool) -> Array:
    # Shares add up to the intercept. Without one, their plain term takes its place.
    carries_level = not has_intercept and len(term.factors) == 1
    pieces = [
        basis(pivot_partition(len(factor.labels)))
        if isinstance(factor, Shares) and not carries_level
        else np.eye(len(factor.labels))
        for factor in term.factors
    ]
    constraint: Array = np.ones((1, 1))
    for piece in pieces:
        constraint = np.kron(constraint, piece)
    return constraint


def _refuse_dependence(triangle: Array, sizes: Array, labels: Sequence[str]) -> None:
    for k in np.flatnonzero(np.abs(np.diag(triangle)) <= _DEPENDENT * sizes)[:1].tolist():
        weights = np.abs(solve_triangular(triangle[:k, :k], triangle[:k, k])) * sizes[:k]
        involved = [labels[j] for j in np.flatnonzero(weights > 1e-4 * sizes[k]).tolist()]
        if not set(involved) - {"Intercept"}:
            raise FormulaError(
                f"The column {labels[k]!r} does not vary in the rows used, so its effect cannot "
                "be estimated. Remove the term, or merge its empty categories."
            )
        raise FormulaError(
            f"The design is rank-deficient: {labels[k]!r} is a combination of "
            f"{listing(involved, 12)}, so their effects cannot be told apart. Remove one of them. "
            "(ilr = bilr + wilr; clr coordinates sum to zero; and columns that are constant within "
            "clusters must be fewer than the clusters.)"
        )


def _refuse_constant_sums(terms: Sequence[Term], x: Array) -> None:
    """Find non-negative columns with a common total, even where rounding blurs it."""
    starts = np.cumsum([0, *(len(term.labels) for term in terms)])
    sample = x[:, :: max(1, x.shape[1] // 5000)]  # A sample of rows is enough.
    amounts: dict[str, Array] = {}
    for term, k in zip(terms, starts, strict=False):
        if len(term.factors) == 1 and isinstance(term.factors[0], Numeric):
            node, column = _unstandardised(term.factors[0].inputs[0], sample[k])
            if column.min() >= -1e-9 * column.max() and not np.isin(column.round(9), (0, 1)).all():
                amounts[str(node)] = column
    if len(amounts) < 2 or x.shape[1] < len(amounts) + 10:
        return
    labels = list(amounts)
    values = np.array(list(amounts.values()))
    gaps = [np.diff(np.unique(own.round(10))) for own in values]
    if min(map(len, gaps)) == 0:
        return
    steps = np.array([own.min() for own in gaps])  # What each column was rounded to.
    spreads, directions = values.std(1), np.linalg.eigh(np.corrcoef(values))[1]
    for direction in directions.T[:3]:
        order = np.argsort(-np.abs(direction))
        for count in range(2, len(order) + 1):
            members = np.sort(order[:count])
            sums = values[members].sum(0)
            total = np.median(sums)
            tolerance = _STRAYING * total + min(steps[members].max(), total / 10) * count / 2
            close = np.abs(sums - total) <= tolerance
            steady = close.mean() >= 1 - _EXCEPTIONS and total > 0
            if steady and sums[close].std() <= _SUM_NOISE * np.median(spreads[members]):
                names = [labels[k] for k in members]
                raise FormulaError(
                    f"{listing(names, 20)} sum to {total:.4g} in (nearly) every row, so their "
                    "effects cannot be told apart from the intercept. Write "
                    f"shares({', '.join(names)}) instead, or use log-ratios with mc.complr."
                )


def _unstandardised(node: Node, values: Array) -> tuple[Node, Array]:
    """What a frozen `scale` or `center` was applied to, and its values."""
    match node:
        case Node("operator", "/", (Node("sum", _, (inner, Node("number", shift))), spread)) if (
            spread.kind == "number"
        ):
            return inner, values * float(spread.text) - float(shift)
    return node, values
