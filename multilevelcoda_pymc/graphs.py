"""Building PyTensor graphs, and evaluating them with NumPy, so that nothing is compiled."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, reduce, singledispatch
from types import ModuleType

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply, Constant, Variable, rewrite_graph
from pytensor.tensor.elemwise import Elemwise
from scipy import special

from multilevelcoda_pymc.arrays import Array

type Tensor = pt.TensorVariable
# For mathematics that is written once, and run on arrays or built into a graph.
type Numbers = Array | Tensor

_LOCK = threading.RLock()


@contextmanager
def building_graphs() -> Iterator[None]:
    """One thread at a time, since PyTensor is not thread-safe; and in double precision."""
    with _LOCK, pytensor.config.change_flags(floatX="float64", warn_float64="ignore"):
        yield


def namespace(*values: object) -> ModuleType:
    """PyTensor if any value is a tensor, and otherwise NumPy."""
    return pt if any(isinstance(x, pt.TensorVariable) for x in values) else np


def special_functions(x: Numbers) -> ModuleType:
    """The module that has `erfc`, `expit` and `gammaln` for `x`."""
    return pt if namespace(x) is pt else special


def softplus(x: Numbers) -> Numbers:
    """log(1 + exp(x))."""
    if not isinstance(x, np.ndarray) or not x.ndim:
        return pt.softplus(x) if namespace(x) is pt else np.logaddexp(0, x)
    rest = np.copysign(x, -1.0)  # Unlike logaddexp, these steps vectorise.
    np.log1p(np.exp(rest, out=rest), out=rest)
    return np.add(rest, np.maximum(x, 0), out=rest)


def stabilised(output: Tensor) -> Tensor:
    """With PyTensor's rewrites for accuracy, which its own distributions count on."""
    return rewrite_graph(output, include=["canonicalize", "stabilize"], clone=True)


class Graph:
    """A graph as a function of arrays, which any number of threads may call.

    Invalid parameters give NaN. Unless `is_checked`, that is left to the arithmetic: PyMC's own
    checks fail all values for one.
    """

    def __init__(self, inputs: Sequence[Tensor], output: Tensor, is_checked: bool = False) -> None:
        self._inputs = inputs
        self._output = output
        self._is_checked = is_checked

    def __call__(self, *values: Array) -> Array:
        with np.errstate(all="ignore"):
            return self._value(self._output, dict(zip(self._inputs, values, strict=True)))

    def _value(self, variable: Variable, known: dict[Variable, Array]) -> Array:
        if variable in known:
            return known[variable]
        if (node := variable.owner) is None:
            return variable.data if isinstance(variable, Constant) else variable.get_value()
        if isinstance(node.op, CheckParameterValue):
            value = self._value(node.inputs[0], known)
            for condition in node.inputs[1:] if self._is_checked else ():
                value = np.where(self._value(condition, known), value, np.nan)
            return value
        arguments = [self._value(argument, known) for argument in node.inputs]
        kind = next((x for x in arguments if type(x) in applied.registry), None)
        known.update(zip(node.outputs, applied(kind, node, arguments), strict=True))
        return known[variable]


@singledispatch
def applied(kind: object, node: Apply, arguments: list[Array]) -> list[Array]:
    """A node's outputs. Array-like classes register what NumPy's functions cannot do for them."""
    if isinstance(node.op, OpFromGraph):
        return [Graph(node.op.inner_inputs, out)(*arguments) for out in node.op.inner_outputs]
    if isinstance(node.op, Elemwise) and (function := elementwise_function(node.op.scalar_op)):
        if node.outputs[0].dtype.startswith("float"):  # NumPy takes the log of an int8 in float16.
            arguments = [x.astype(float, copy=False) for x in arguments]
        return [function(*arguments)]
    outputs: list[list] = [[None] for _ in node.outputs]
    node.op.perform(node, [np.asarray(x) if np.isscalar(x) else x for x in arguments], outputs)
    return [cell[0] for cell in outputs]


def _folded(ufunc: np.ufunc) -> Callable[..., Array]:
    return lambda *values: reduce(ufunc, values)


def _spread_like(like: Array, value: Array) -> Array:
    return np.broadcast_to(value, np.broadcast_shapes(like.shape, value.shape))


_FUNCTIONS: dict[str, Callable[..., Numbers]] = {
    "Add": _folded(np.add),
    "Mul": _folded(np.multiply),
    "Clip": lambda x, lower, upper: np.minimum(np.maximum(x, lower), upper),
    "Second": _spread_like,
    "Softplus": softplus,
    "Log1mexp": lambda x: np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
}


@cache
def elementwise_function(scalar_op: object) -> Callable[..., Array] | None:
    """NumPy's or SciPy's function for one of PyTensor's, if there is one."""
    name = type(scalar_op).__name__
    if name in _FUNCTIONS:
        return _FUNCTIONS[name]
    path = getattr(scalar_op, "nfunc_spec", [f"special.{name.lower()}"])[0]
    return getattr(special if "." in path else np, path.rpartition(".")[2], None)
