"""Where priors apply: at the covariates' centres, whatever their origin and their outliers.

Each column is fitted less its regression on the lower-order ones: `x` less its centre, `x:w` less
what 1, `x` and `w` explain. The model is the same, but a default prior then describes an average
slope instead of the slope where `w` is zero.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.expressions import Columns, numeric
from multilevelcoda_pymc.formula.syntax import Node
from multilevelcoda_pymc.terms.factors import Factor, Product

_REACH = 2.0  # median distances from the centre, within which a row counts fully
_SAMPLED_ROWS = 10_000  # enough to place a median
_MEDIAN_STEPS = 12


def typical_weights(
    products: Iterable[Product], columns: Columns, words: Mapping[str, str], rows: int
) -> Array:
    """A weight for each row that stops it from adding more than a typical row to a variance."""
    blocks: dict[str, dict[str, Node]] = {}
    for factor in (factor for product in products for factor in product.factors):
        if factor.is_measured:
            for node in factor.inputs:
                blocks.setdefault(_general(node, words), {})[str(node)] = node
    excess = np.ones(rows)
    for nodes in blocks.values():
        values = [numeric(node, columns) for node in nodes.values()]
        np.maximum(excess, _squared_excess(values), out=excess)
    return 1 / excess


def block_codes(products: Sequence[Product], words: Mapping[str, str]) -> Array:
    """A code for each product, which the coordinates of one level share."""

    def key(factor: Factor) -> str:
        return f"{type(factor).__name__} {_general(factor.inputs[0], words)}"

    keys = [str(sorted(map(key, product.factors))) for product in products]
    return np.unique(keys, return_inverse=True)[1]


def centring(
    root: Array,
    products: Sequence[Product],
    words: Mapping[str, str],
    as_written: Collection[int] = (),
) -> Array:
    """The triangular matrix that takes centred coefficients to those of the columns as written.

    `root` has the columns' cross-products, and `products` each column's product. Coefficients at
    the positions `as_written` keep their meaning.
    """
    variables = [{words.get(name, name) for name in product.variables} for product in products]
    if all(
        product.factors for product in products
    ):  # Categories or shares then stand for the intercept.
        variables = [
            set() if len(product.factors) == 1 and product.factors[0].sums_to_one else own
            for product, own in zip(products, variables, strict=True)
        ]
    codes = block_codes(products, words)
    sizes = np.linalg.norm(root, axis=0)
    sizes[sizes == 0] = 1
    unit = root / sizes
    matrix = np.eye(len(products))
    for code in np.unique(codes):
        own = np.flatnonzero(codes == code)
        lower = [
            k for k in range(own[0]) if variables[k] <= variables[own[0]] and k not in as_written
        ]
        slopes = np.linalg.lstsq(unit[:, lower], unit[:, own], rcond=1e-13)[0]
        matrix[np.ix_(lower, own)] = -slopes * sizes[own] / sizes[lower, None]
    return matrix


def pooled(units: Array, products: Sequence[Product], words: Mapping[str, str]) -> Array:
    """The root mean square over each product, taking a level's coordinates as one."""
    codes = block_codes(products, words)
    return np.sqrt(np.bincount(codes, units**2) / np.bincount(codes))[codes]


def _general(node: Node, words: Mapping[str, str]) -> str:
    """The node's text, with `bilr` for `bilr2`. Numbers are left out: `center` froze its own."""

    def generalised(piece: Node) -> Node:
        return piece.with_text(words.get(piece.text, piece.text))

    def without_numbers(piece: Node) -> Node:
        return piece if any(piece.names()) else Node("number", "0")

    if not any(name.text in words for name in node.names()):
        return str(node)
    return str(node.rewritten(generalised).rewritten(without_numbers))


def _squared_excess(values: list[Array]) -> Array | float:
    """Each row's squared distance from the median, in units of the reach."""
    sample = np.array([column[:: max(1, len(column) // _SAMPLED_ROWS)] for column in values])
    centre = _spatial_median(sample)
    distances = np.linalg.norm(sample - centre[:, None], axis=0)
    # Where most rows share one value, the others set the scale.
    apart = distances[distances > 1e-12 * distances.max()]
    if not len(apart):
        return 0.0
    squares = sum((column - middle) ** 2 for column, middle in zip(values, centre, strict=True))
    return squares / (_REACH * np.median(apart)) ** 2


def _spatial_median(points: Array) -> Array:
    """Unlike a median of each coordinate, it does not depend on the partition."""
    if len(points) == 1:
        return np.median(points, axis=1)
    centre = points.mean(1)
    for _ in range(_MEDIAN_STEPS):
        distances = np.linalg.norm(points - centre[:, None], axis=0)
        pulls = 1 / (distances + 1e-6 * distances.mean() + 1e-300)
        centre = points @ (pulls / pulls.sum())
    # The steps only approach a point that most rows share, as those of one large cluster do.
    nearest = points[:, distances.argmin()]
    return nearest if np.mean(distances == distances.min()) > 1 / 3 else centre
