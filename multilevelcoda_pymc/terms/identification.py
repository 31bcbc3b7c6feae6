"""Whether the data can tell the fixed terms apart, and in which directions they are free."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from multilevelcoda_pymc.arrays import Array, triangular_factor
from multilevelcoda_pymc.columns.expressions import unstandardised
from multilevelcoda_pymc.errors import FormulaError, listing
from multilevelcoda_pymc.formula.algebra import MANY_PARTS
from multilevelcoda_pymc.terms.factors import Number, Product

_DEPENDENT = 1e-7  # a column's part that the others cannot explain, relative to its spread
_STRAYING = 0.005  # how far a sum may miss its total, relative to it, beyond rounding
_EXCEPTIONS = 0.02  # the share of rows that may miss it by more
_SUM_NOISE = 0.4  # and the largest spread of the sum, beside each column's own


@dataclass(frozen=True)
class FreeColumns:
    """Columns with any constraint on their coefficients built in: those of shares sum to zero."""

    constraint: Array  # (columns, free columns)
    products: list[Product]  # of each free column
    labels: list[str]


@dataclass(frozen=True)
class Moments:
    """Of free columns in the fitted rows."""

    means: Array
    root: Array  # of their cross-products
    typical_root: Array  # the same, with outlying rows weighted down


def free_columns(products: Sequence[Product], has_intercept: bool) -> FreeColumns:
    pieces = [_constraint(product, has_intercept) for product in products]
    owners = [p for p, c in zip(products, pieces, strict=True) for _ in range(c.shape[1])]
    labels = [
        label if c.shape[0] == c.shape[1] else product.name
        for product, c in zip(products, pieces, strict=True)
        for label in product.labels[: c.shape[1]]
    ]
    return FreeColumns(block_diag(*pieces), owners, labels)


def checked_moments(
    products: Sequence[Product], free: FreeColumns, x: Array, weights: Array, typical: Array
) -> Moments:
    """Refuse columns `x`, (columns, rows), whose effects the data cannot tell apart."""
    means = x @ weights / weights.sum()
    centring = np.eye(len(free.labels))
    if not products[0].factors:
        centring[0, 1:] = -means @ free.constraint[:, 1:]
    root = triangular_factor(x, weights / weights.sum()) @ free.constraint
    centred = root @ centring
    sizes = np.linalg.norm(centred, axis=0) + 1e-5 * np.abs(means) @ np.abs(
        free.constraint @ centring
    )
    _refuse_dependence(_triangle(centred), sizes, free.labels)
    typical_root = triangular_factor(x, typical / typical.sum()) @ free.constraint
    return Moments(means @ free.constraint, root, typical_root)


def partial_spreads(root: Array) -> Array:
    """Each column's SD given all the others, from the root of their cross-products."""
    return 1 / np.linalg.norm(solve_triangular(_triangle(root), np.eye(root.shape[1])), axis=1)


def _triangle(root: Array) -> Array:
    return np.linalg.qr(np.vstack([root, np.zeros((root.shape[1],) * 2)]), mode="r")


def _constraint(product: Product, has_intercept: bool) -> Array:
    # Shares add up to the intercept. Without one, their plain product takes its place.
    if not has_intercept and len(product.factors) == 1 and product.factors[0].sums_to_one:
        return np.eye(len(product.labels))
    return reduce(np.kron, (factor.constraint for factor in product.factors), np.ones((1, 1)))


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
            + MANY_PARTS
            * (len(involved) > 12 and "ilr" in labels[k])
        )


def refuse_constant_sums(products: Sequence[Product], x: Array) -> None:
    """Find non-negative columns with a common total, even where rounding blurs it."""
    starts = np.cumsum([0, *(len(product.labels) for product in products)])
    sample = x[:, :: max(1, x.shape[1] // 5000)]  # A sample of rows is enough.
    amounts: dict[str, Array] = {}
    for product, k in zip(products, starts, strict=False):
        if len(product.factors) == 1 and isinstance(product.factors[0], Number):
            node, column = unstandardised(product.factors[0].inputs[0], sample[k])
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
    spreads = values.std(1)
    directions = np.linalg.eigh(np.corrcoef(values))[1]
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
