"""Arithmetic on columns: the inside of `log(x)` or `I(x**2)`."""

from collections.abc import Callable, Mapping
from functools import reduce

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.data.frames import label, labelled, level_label
from multilevelcoda_pymc.errors import DataError, listing, nearest
from multilevelcoda_pymc.formula.syntax import MisplacedError, Node

# Float arrays whose shapes broadcast, with rows last, or categoricals with a value per row.
type Column = Array | pd.Categorical
type Columns = Mapping[str, Column]

_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    name: getattr(np, name)
    for name in ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos", "tanh")
} | {"I": np.asarray}
_OPERATORS: dict[str, np.ufunc] = {
    "*": np.multiply,
    "/": np.divide,
    "**": np.power,
    "^": np.power,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "&": np.logical_and,
    "and": np.logical_and,
    "|": np.logical_or,
    "or": np.logical_or,
}
_STANDARDISERS = ("center", "scale", "standardize")
FUNCTIONS = (*_FUNCTIONS, *_STANDARDISERS)


def evaluate(node: Node, columns: Columns) -> Column:
    """The node's value: a float array, or a categorical for a bare text column."""
    match node.kind:
        case "name":
            return columns[node.text]
        case "number":
            return np.asarray(float(node.text))
        case "paren":
            return evaluate(node.args[0], columns)
        case "call" if node.text == "strata":
            return _crossed([labelled(evaluate(arg, columns), sort=True) for arg in node.args])
        case "operator" if node.text in ("==", "!=") and _compares_labels(node, columns):
            return (_matches(node, columns) == (node.text == "==")).astype(float)
    with np.errstate(all="ignore"):
        return np.asarray(_operation(node)(*(numeric(a, columns) for a in node.args)), dtype=float)


def numeric(node: Node, columns: Columns) -> Array:
    """The node's value, which must be numbers."""
    value = evaluate(node, columns)
    if not isinstance(value, pd.Categorical):
        return value
    if set(value.categories) <= {"False", "True"}:
        return np.asarray(value.isin(["True"]), dtype=float)
    raise MisplacedError(
        node.start,
        f"{node} holds categories ({listing(value.categories, 3)}), but numbers are needed here. "
        "Convert the column with pandas.to_numeric.",
    )


def frozen(node: Node, columns: Columns) -> Node:
    """The node with `center` and `scale` fixed at these data's mean and SD."""

    def freeze(call: Node) -> Node:
        is_test = call.kind == "operator" and call.text in ("==", "!=")
        if is_test and _compares_labels(call, columns) and not _matches(call, columns).any():
            raise MisplacedError(
                call.start, f"{call.args[0]} is never {call.args[1]}. Check the spelling."
            )
        if not call.calls(*_STANDARDISERS):
            return call
        inner = call.arguments("x")["x"]
        values = numeric(inner, columns)
        values = values[np.isfinite(values)]  # The design's own check names the other rows.
        if values.size == 0:
            return inner
        spread = 1.0 if call.text == "center" else float(values.std()) or 1.0
        return standardised(inner, -float(values.mean()), spread)

    return node.rewritten(freeze)


def standardised(node: Node, shift: float, spread: float) -> Node:
    """(node + shift) / spread."""
    centred = Node("sum", "", (_bracketed(node), Node("number", repr(shift))), node.start)
    parts = (_bracketed(centred), Node("number", repr(spread)))
    return _bracketed(Node("operator", "/", parts, node.start))


def unstandardised(node: Node, values: Array) -> tuple[Node, Array]:
    """What a frozen `scale` or `center` was applied to, and its values."""
    match node:
        case Node("paren", _, (Node("operator", "/", (Node("paren", _, (centred,)), spread)),)):
            if centred.kind == "sum" and len(centred.args) == 2 and spread.kind == "number":
                inner, shift = centred.args
                if not any(shift.names()):
                    return inner, values * float(spread.text) - numeric(shift, {})
    return node, values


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


def observed_levels(node: Node, columns: Columns) -> tuple[str, ...]:
    """The levels that occur: in a categorical's own order, otherwise sorted."""
    return tuple(labelled(evaluate(node, columns), sort=True).categories)


def level_text(node: Node) -> str:
    """A literal factor level."""
    if node.kind in ("number", "negate") and not any(node.names()):
        return label(float(numeric(node, {})))
    if node.kind != "string":
        raise MisplacedError(node.start, "Give a number or a quoted level here, such as 'male'.")
    return node.text


def _crossed(factors: list[pd.Categorical]) -> pd.Categorical:
    """The combinations of levels that occur, labelled 'female, north'."""
    cells, codes = np.unique([own.codes for own in factors], axis=1, return_inverse=True)
    levels = zip(*(own.categories[k] for own, k in zip(factors, cells, strict=True)), strict=True)
    return labelled(np.array([", ".join(names) for names in levels], object)).take(codes)


def _bracketed(node: Node) -> Node:
    return (
        node if node.kind in ("name", "call", "paren") else Node("paren", "", (node,), node.start)
    )


def _operation(node: Node) -> Callable[..., Array]:
    if node.kind == "sum":
        return lambda *values: reduce(np.add, values)
    if node.kind == "negate":
        return np.negative
    if node.kind == "operator" and node.text in _OPERATORS:
        return _OPERATORS[node.text]
    if node.calls(*_FUNCTIONS):
        node.arguments("x")
        return _FUNCTIONS[node.text]
    if node.kind == "call":
        hint = nearest(node.text, FUNCTIONS)
        raise MisplacedError(node.start, f"Formulas cannot call {node.text!r} here. {hint}")
    raise MisplacedError(node.start, f"{node} cannot be used here. Compute it as a column first.")


def _compares_labels(node: Node, columns: Columns) -> bool:
    left, right = node.args
    is_text = left.kind == "name" and isinstance(columns[left.text], pd.Categorical)
    return is_text or right.kind == "string"


def _matches(node: Node, columns: Columns) -> Array:
    value = evaluate(node.args[0], columns)
    level = level_text(node.args[1])
    labels = value if isinstance(value, pd.Categorical) else labelled(np.ravel(value))
    return np.asarray(labels.isin([level_label(level, labels.categories)]))
