"""Where priors apply: at the covariates' centres, whatever their origin and their outliers.

Each column is fitted less its regression on the lower-order ones: `x` less its centre, `x:w` less
what 1, `x` and `w` explain. The model is the same, but a default prior then describes an average
slope instead of the slope where `w` is zero.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.formula.design import Design, Term
from multilevelcoda_pymc.formula.encodings import Encoding, Indicators, Shares
from multilevelcoda_pymc.formula.expressions import Columns, numeric
from multilevelcoda_pymc.formula.syntax import Node

_REACH = 2.0  # median distances from the centre, within which a row counts fully
_SAMPLED_ROWS = 10_000  # enough to place a median
_MEDIAN_STEPS = 12


def typical_weights(terms: Iterable[Term], columns: Columns, design: Design, rows: int) -> Array:
    """A weight for each row that stops it from adding more than a typical row to a variance."""
    words = design.coordinate_words
    blocks: dict[str, dict[str, Node]] = {}
    for factor in (factor for term in terms for factor in term.factors):
        if not isinstance(factor, Indicators | Shares):
            for node in factor.inputs:
                blocks.setdefault(_general(node, words), {})[str(node)] = node
    excess = np.ones(rows)
    for nodes in blocks.values():
        values = [numeric(node, columns) for node in nodes.values()]
        np.maximum(excess, _squared_excess(values), out=excess)
    return 1 / excess


def block_codes(terms: Sequence[Term], design: Design) -> Array:
    """A code for each term, which the coordinates of one level share."""
    words = design.coordinate_words

    def key(factor: Encoding) -> str:
        return f"{type(factor).__name__} {_general(factor.inputs[0], words)}"

    keys = [str(sorted(map(key, term.factors))) for term in terms]
    return np.unique(keys, return_inverse=True)[1]


def centring(
    root: Array, terms: Sequence[Term], design: Design, as_written: Collection[int] = ()
) -> Array:
    """The triangular matrix that takes centred coefficients to those of the columns as written.

    `root` has the columns' cross-products, and `terms` each column's term. Coefficients at the
    positions `as_written` keep their meaning.
    """
    words = design.coordinate_words
    variables = [{words.get(name, name) for name in term.variables} for term in terms]
    if all(term.factors for term in terms):  # Categories or shares then stand for the intercept.
        variables = [
            set() if len(term.factors) == 1 and _sums_to_one(term.factors[0]) else own
            for term, own in zip(terms, variables, strict=True)
        ]
    codes = block_codes(terms, design)
    sizes = np.linalg.norm(root, axis=0)
    sizes[sizes == 0] = 1
    unit = root / sizes
    matrix = np.eye(len(terms))
    for code in np.unique(codes):
        own = np.flatnonzero(codes == code)
        lower = [
            k for k in range(own[0]) if variables[k] <= variables[own[0]] and k not in as_written
        ]
        slopes = np.linalg.lstsq(unit[:, lower], unit[:, own], rcond=1e-13)[0]
        matrix[np.ix_(lower, own)] = -slopes * sizes[own] / sizes[lower, None]
    return matrix


def _sums_to_one(factor: Encoding) -> bool:
    if isinstance(factor, Indicators):
        return len(factor.coded) == len(factor.levels)
    return isinstance(factor, Shares)


def _general(node: Node, words: Mapping[str, str]) -> str:
    """The node's text, with `bilr` for `bilr2`. Numbers are left out: `center` froze its own."""

    def generalised(piece: Node) -> Node:
        return replace(piece, text=words.get(piece.text, piece.text))

    def without_numbers(piece: Node) -> Node:
        return replace(piece, text="0") if piece.kind == "number" else piece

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
    return centre
