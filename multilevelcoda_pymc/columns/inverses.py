"""Undoing the transform of an outcome such as `log(y)`."""

from collections.abc import Callable

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.columns.expressions import numeric
from multilevelcoda_pymc.formula.syntax import Node

type Inverse = Callable[[Array], Array]

_INVERSES: dict[str, Inverse] = {
    "log": np.exp,
    "log2": np.exp2,
    "log10": lambda y: 10**y,
    "log1p": np.expm1,
    "exp": np.log,
    "sqrt": np.square,
    "I": np.asarray,
}


def untransformed(node: Node) -> tuple[Node, Inverse]:
    """What lies under the node's invertible steps, and the function that takes its values there."""
    if (step := _outer_step(node)) is None:
        return node, np.asarray
    inner, undo = step
    innermost, rest = untransformed(inner)
    return innermost, lambda y: rest(undo(y))


def _outer_step(node: Node) -> tuple[Node, Inverse] | None:
    varying = [arg for arg in node.args if any(arg.names())]
    if len(varying) != 1:
        return None
    inner = varying[0]
    if node.kind == "paren" or node.calls(*_INVERSES):
        return inner, _INVERSES.get(node.text, np.asarray)
    if node.kind == "negate":
        return inner, np.negative
    if node.kind != "sum" and node.text not in ("*", "/", "**", "^"):
        return None
    constant = sum(float(numeric(arg, {})) for arg in node.args if arg is not inner)
    is_first = node.args[0] is inner
    if node.kind == "sum":
        return inner, lambda y: y - constant
    if node.text == "*":
        return inner, lambda y: y / constant
    if node.text == "/":
        return inner, lambda y: y * constant if is_first else constant / y
    return inner, lambda y: y ** (1 / constant) if is_first else np.log(y) / np.log(constant)
