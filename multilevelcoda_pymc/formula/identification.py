"""Whether the data can tell the fixed terms apart, and in which directions they are free."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from multilevelcoda_pymc.arrays import Array, blocks
from multilevelcoda_pymc.errors import FormulaError, listing
from multilevelcoda_pymc.formula.design import Predictor, Term, labels_of
from multilevelcoda_pymc.formula.encodings import Numeric, Shares
from multilevelcoda_pymc.simplex.partitions import basis, pivot_partition

_DEPENDENT = 1e-7  # a column's part that the others cannot explain, relative to its spread
_STRAYING = 0.005  # how far a sum may miss its total, relative to it, beyond rounding
_EXCEPTIONS = 0.02  # the share of rows that may miss it by more
_SUM_NOISE = 0.4  # and the largest spread of the sum, beside each column's own


@dataclass(frozen=True)
class FreeColumns:
    """The fixed columns as they are fitted: centred, and with shares constrained."""

    to_reported: Array  # (reported, free): reported coefficients = this @ free ones
    spreads: Array  # each free column's SD given all the others
    terms: list[Term]  # the term of each free column
    labels: list[str]


def free_columns(predictor: Predictor, x: Array, weights: Array) -> FreeColumns:
    """Check the fixed columns `x`, (columns, rows), and describe how to fit them."""
    terms = predictor.terms
    constraints = [_constraint(term, predictor) for term in terms]
    to_reported = block_diag(*constraints) if terms else np.zeros((0, 0))
    owners = [t for t, c in zip(terms, constraints, strict=True) for _ in range(c.shape[1])]
    labels = [
        label if c.shape[0] == c.shape[1] else term.name
        for term, c in zip(terms, constraints, strict=True)
        for label in term.labels[: c.shape[1]]
    ]
    means = x @ weights / weights.sum()
    if predictor.has_intercept:
        _refuse_constant_sums(terms, x)
        to_reported[0, 1:] = -means @ to_reported[:, 1:]
    root = triangular_factor(x, weights / weights.sum()) @ to_reported
    triangle = np.linalg.qr(np.vstack([root, np.zeros((len(owners),) * 2)]), mode="r")
    sizes = np.abs(means) @ np.abs(to_reported)
    _refuse_dependence(triangle, np.linalg.norm(root, axis=0) + 1e-5 * sizes, labels)
    spreads = 1 / np.linalg.norm(solve_triangular(triangle, np.eye(len(owners))), axis=1)
    return FreeColumns(to_reported, spreads, owners, labels)


def triangular_factor(x: Array, weights: Array) -> Array:
    """R such that RᵀR = x diag(weights) xᵀ, without the cross-products' loss of digits."""
    factor = np.zeros((0, len(x)))
    for rows in blocks(x.shape[1], len(x), max(2**16, 8 * len(x) ** 2)):
        piece = (x[:, rows] * np.sqrt(weights[rows])).T
        factor = np.linalg.qr(np.vstack([factor, piece]), mode="r")
    return factor


def _constraint(term: Term, predictor: Predictor) -> Array:
    # Shares add up to the intercept. Without one, their plain term takes its place.
    carries_level = not predictor.has_intercept and len(term.factors) == 1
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
    plain = {
        t.labels[0] for t in terms if len(t.factors) == 1 and isinstance(t.factors[0], Numeric)
    }
    labels = labels_of(terms)
    chosen = [
        k
        for k, name in enumerate(labels)
        if name in plain and x[k].min() >= 0 and not np.isin(x[k], (0, 1)).all()
    ]
    if len(chosen) < 2 or x.shape[1] < len(chosen) + 10:
        return
    values = x[chosen][:, :: max(1, x.shape[1] // 5000)]  # A sample of rows is enough.
    gaps = [np.diff(np.unique(own.round(12))) for own in values]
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
                names = [labels[chosen[k]] for k in members]
                raise FormulaError(
                    f"{listing(names, 20)} sum to {total:.4g} in (nearly) every row, so their "
                    "effects cannot be told apart from the intercept. Write "
                    f"shares({', '.join(names)}) instead, or use log-ratios with mc.complr."
                )
