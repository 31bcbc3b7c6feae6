"""Arithmetic on columns: the inside of `log(x)` or `I(x**2)`."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.data.frames import label, labelled, level_label
from multilevelcoda_pymc.errors import listing, nearest
from multilevelcoda_pymc.formula.syntax import MisplacedError, Node

# Float arrays whose shapes broadcast, with rows last, or categoricals with a value per row.
type Columns = Mapping[str, Any]

_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    name: getattr(np, name)
    for name in ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos", "tanh")
} | {"I": np.asarray}
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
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
_WHOLE_TERMS = ("C", "factor", "poly", "bs", "s", "shares", "offset")


def evaluate(node: Node, columns: Columns) -> Any:
    """The node's value: a float array, or a categorical for a bare text column."""
    match node.kind:
        case "name":
            return columns[node.text]
        case "number":
            return np.asarray(float(node.text))
        case "paren":
            return evaluate(node.args[0], columns)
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
        centred = Node("sum", "", (inner, Node("number", repr(-float(values.mean())))))
        spread = 1.0 if call.text == "center" else float(values.std()) or 1.0
        return Node("operator", "/", (centred, Node("number", repr(spread))), call.start)

    return node.rewritten(freeze)


def whole_number(node: Node, minimum: int, maximum: int) -> int:
    """A literal argument such as a degree."""
    if node.kind != "number" or not node.text.isdigit() or not minimum <= int(node.text) <= maximum:
        raise MisplacedError(node.start, f"Give a whole number from {minimum} to {maximum} here.")
    return int(node.text)


def level_text(node: Node) -> str:
    """A literal factor level."""
    if node.kind in ("number", "negate") and not any(node.names()):
        return label(float(numeric(node, {})))
    if node.kind != "string":
        raise MisplacedError(node.start, "Give a number or a quoted level here, such as 'male'.")
    return node.text


def _operation(node: Node) -> Callable[..., Any]:
    if node.kind == "sum":
        return lambda *values: reduce(np.add, values)
    if node.kind == "negate":
        return np.negative
    if node.kind == "operator" and node.text in _OPERATORS:
        return _OPERATORS[node.text]
    if node.calls(*_FUNCTIONS):
        node.arguments("x")
        return _FUNCTIONS[node.text]
    if node.kind == "call" and node.text not in _WHOLE_TERMS:
        hint = nearest(node.text, [*_FUNCTIONS, *_STANDARDISERS, *_WHOLE_TERMS])
        raise MisplacedError(node.start, f"Formulas cannot call {node.text!r}. {hint}")
    raise MisplacedError(node.start, f"{node} cannot be used here. Compute it as a column first.")


def _compares_labels(node: Node, columns: Columns) -> bool:
    left, right = node.args
    is_text = left.kind == "name" and isinstance(columns[left.text], pd.Categorical)
    return is_text or right.kind == "string"


def _matches(node: Node, columns: Columns) -> Array:
    value, level = evaluate(node.args[0], columns), level_text(node.args[1])
    labels = value if isinstance(value, pd.Categorical) else labelled(np.ravel(value))
    return np.asarray(labels.isin([level_label(level, labels.categories)]))
