"""Recording PyTensor's operations, so that priors and families are stated once, as graphs."""

from collections.abc import Callable, Sequence
from functools import cache, reduce

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.backends.native.engine.elementwise import COMPOSED, RULES
from multilevelcoda_pymc.backends.native.engine.traced import Traced, lifted, with_gradient
from multilevelcoda_pymc.backends.protocol import UnavailableError
from multilevelcoda_pymc.graphs import (
    Graph,
    Numbers,
    applied,
    building_graphs,
    elementwise_function,
)

_on_arrays = applied.dispatch(object)
_UNCHANGED = ("Cast", "Identity", "ScalarFromTensor", "TensorFromScalar", "SpecifyShape")
# These only pick elements of their first argument.
_PICKING = ("Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1", "ExtractDiag")


@applied.register
def _recorded(kind: Traced, node: Apply, arguments: list[Array]) -> list[Array]:
    op = node.op
    name = type(getattr(op, "core_op", op)).__name__
    x = arguments[0]
    if name == "Elemwise":
        name = type(op.scalar_op).__name__
        if name not in _UNCHANGED:
            return [_elementwise(node, lifted(*arguments))]
    if name in _UNCHANGED:
        return [x]
    if name in ("Shape", "Shape_i"):
        return _on_arrays(None, node, [np.broadcast_to(0.0, x.shape)])
    if name in _PICKING and x is kind:
        positions = np.arange(x.size).reshape(x.shape)
        return [_picked(kind, _on_arrays(None, node, [positions, *arguments[1:]])[0])]  # type: ignore[list-item]
    if name in _RECORDERS:
        return [_RECORDERS[name](op, *arguments)]
    if hasattr(op, "inner_outputs"):
        return _on_arrays(None, node, arguments)
    raise UnavailableError(f"it cannot compute {op}")


def _elementwise(node: Apply, arguments: Sequence[Numbers]) -> Numbers:
    function = elementwise_function(node.op.scalar_op)
    if function is None:
        raise UnavailableError(f"it cannot compute {node.op}")
    value = function(*arguments)
    if not isinstance(function, np.ufunc) or function in RULES or function in COMPOSED:
        return value
    rules = [
        (x, lambda g, k=k: g * _derivative(node.op, len(arguments), k)(*arguments))
        for k, x in enumerate(arguments)
    ]
    return with_gradient(value, *rules)


@cache
def _derivative(op: Callable, count: int, position: int) -> Graph:
    """PyTensor's own."""
    with building_graphs():
        inputs = [pt.dscalar() for _ in range(count)]
        return Graph(inputs, pt.grad(op(*inputs), inputs[position], disconnected_inputs="ignore"))


def _picked(x: Traced, positions: Array) -> Traced:
    flat = np.ravel(positions)
    if len(flat) and (np.diff(flat) == 1).all():
        return x.ravel()[flat[0] : flat[-1] + 1].reshape(np.shape(positions))
    return np.take(x, positions)  # type: ignore[call-overload]


def _along(axis: int, key: int | None) -> tuple[slice | int | None, ...]:
    return (*[slice(None)] * axis, key)


def _maximum(x: Numbers, axes: tuple[int, ...] | None) -> Numbers:
    for axis in sorted(range(x.ndim) if axes is None else axes, reverse=True):
        x = reduce(np.maximum, (x[_along(axis, k)] for k in range(x.shape[axis])))
    return x


def _log_softmax(x: Traced, axis: int) -> Traced:
    shifted = x - _maximum(x.detached(), (axis,))[_along(axis, None)]
    return shifted - np.log(np.exp(shifted).sum(axis))[_along(axis, None)]


def _inverse(x: Traced) -> Numbers:
    """Of one matrix, by Gauss–Jordan elimination without pivoting, as suits a Cholesky factor."""
    size = x.shape[-1]
    both = np.concatenate([x.detached().reshape((size, size)), np.eye(size)], axis=1)
    for k, unit in enumerate(np.eye(size)):
        both = both - (both[:, k, None] - unit[:, None]) * (both[k] / both[k, k])
    inverse = both[:, size:]

    def back(g: Traced) -> Traced:
        return -(inverse.T @ g.reshape((size, size)) @ inverse.T).reshape(x.shape)

    return with_gradient(inverse.reshape(x.shape), (x, back))


def _shuffled(op: pt.elemwise.DimShuffle, x: Array) -> Array:
    shape = tuple(1 if axis == "x" else x.shape[axis] for axis in op.new_order)
    return x.transpose(*op.shuffle, *op.drop).reshape(shape)


_RECORDERS: dict[str, Callable[..., Numbers]] = {
    "DimShuffle": _shuffled,
    "Reshape": lambda _, x, shape: x.reshape(tuple(shape.tolist())),
    "Alloc": lambda _, x, *shape: np.broadcast_to(x, x.tape.visible(tuple(map(int, shape)))),
    "Sum": lambda op, x: x.sum(op.axis),
    "All": lambda op, x: (1 - x).sum(op.axis) < 0.5,
    "Max": lambda op, x: _maximum(x, op.axis),
    "Dot": lambda _, a, b: a @ b,
    "Join": lambda op, *pieces: np.concatenate(pieces, axis=op.axis),
    "MakeVector": lambda _, *values: np.concatenate([x[None] for x in lifted(*values)]),
    "LogSoftmax": lambda op, x: _log_softmax(x, *np.atleast_1d(op.axis).tolist()),
    "MatrixInverse": lambda _, x: _inverse(x),
    "ZeroGrad": lambda _, x: x.detached(),
    "DisconnectedGrad": lambda _, x: x.detached(),
}
