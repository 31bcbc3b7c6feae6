"""Recording NumPy's functions that sum, join or pick elements, with their derivatives."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.backends.native.engine import kernels
from multilevelcoda_pymc.backends.native.engine.elementwise import COMPOSED, elementwise
from multilevelcoda_pymc.backends.native.engine.loops import kernel_loop, ufunc_loop
from multilevelcoda_pymc.backends.native.engine.tape import Cells, Shape, scratch
from multilevelcoda_pymc.backends.native.engine.traced import (
    Operand,
    Product,
    Share,
    Traced,
    lifted,
)

_WORTH_BLAS = 400  # multiplications


def broadcast_to(x: Traced, shape: Shape) -> Traced:
    if x.shape == tuple(shape):
        return x
    return x.viewed(lambda view: np.broadcast_to(view, shape), Product)


def contracted(a: Traced, b: Traced, shape: Shape) -> Traced:
    """a · b, summed over the axes where `shape` has a one."""
    whole = np.broadcast_shapes(a.shape, b.shape)
    if whole == shape:
        return a * b
    target = a.tape.zeros(shape)
    a.tape.add_product(a.cells, b.cells, target)
    # A gradient must span the axes that the other operand may lack.
    parents = [
        (a, lambda g: Product(broadcast_to(g, whole), b)),
        (b, lambda g: Product(broadcast_to(g, whole), a)),
    ]
    return Traced(a.tape, target, parents)


def _sum(x: Traced, axis: int | Shape | None = None) -> Traced:
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    kept = tuple(1 if k in axes else length for k, length in enumerate(x.shape))
    a, b = x.factors or (x, x.lifted(1.0))  # The product itself is then rarely needed.
    total = contracted(a, b, kept)
    return total.reshape(tuple(length for k, length in enumerate(x.shape) if k not in axes))


def _einsum(subscripts: str, *operands: Operand) -> Traced:
    """Of two operands, each of whose axes has its own letter. '...' stands for none."""
    given, kept = subscripts.replace("...", "").split("->")
    summed = [letter for letter in dict.fromkeys(given.replace(",", "")) if letter not in kept]
    # An operand's gradient is laid out in this order, and its last axis should stay last.
    order = [*kept, *summed] if given[-1] in summed else [*summed, *kept]

    def aligned(x: Traced, letters: str) -> Traced:
        turned = x.transpose(*(letters.index(letter) for letter in order if letter in letters))
        return turned[tuple(slice(None) if letter in letters else None for letter in order)]

    a, b = map(aligned, lifted(*operands), given.split(","))
    lengths = dict(zip(order, np.broadcast_shapes(a.shape, b.shape), strict=True))
    total = contracted(a, b, tuple(lengths[letter] if letter in kept else 1 for letter in order))
    return total.reshape(tuple(lengths[letter] for letter in kept))


def _matmul(a: Traced, b: Traced) -> Traced:
    """Of vectors or matrices. The first may have further leading axes."""
    if b.ndim == 1:
        return (a @ b[:, None])[..., 0]
    if a.ndim != 2:
        rows = int(np.prod(a.shape[:-1]))
        return (a.reshape((rows, len(b))) @ b).reshape((*a.shape[:-1], b.shape[1]))
    if a.size * b.shape[1] < _WORTH_BLAS or len(b) == 1:
        return _einsum("ik,kj->ij", a, b)
    target = scratch((len(a), b.shape[1]))
    matrices = [x.contiguous().cells if 0 in x.cells.view.strides else x.cells for x in (a, b)]
    strides = [stride for x in (*matrices, target) for stride in x.view.strides]
    lengths = [1, *a.shape, b.shape[1]]
    a.tape.call_once(ufunc_loop(np.matmul), lengths, [0, 0, 0, *strides], *matrices, target)
    parents = [(a, lambda g: Product(g @ b.T)), (b, lambda g: Product(a.T @ g))]
    return Traced(a.tape, target, parents)


def _cumsum(x: Traced, axis: int) -> Traced:
    """Along the last axis."""
    return x @ np.triu(np.ones((x.shape[axis],) * 2))


def _concatenate(operands: Sequence[Operand], axis: int = 0) -> Traced:
    pieces = lifted(*operands)
    pieces = [x for x in pieces if x.shape[axis]] or pieces[:1]
    if len(pieces) == 1:
        return pieces[0]
    axis %= pieces[0].ndim
    ends = np.cumsum([0, *(x.shape[axis] for x in pieces)]).tolist()
    shape = pieces[0].shape
    target = scratch((*shape[:axis], ends[-1], *shape[axis + 1 :]))
    parents = []
    for x, start, stop in zip(pieces, ends, ends[1:], strict=False):
        key = (*[slice(None)] * axis, slice(start, stop))
        x.tape.copy(x.cells, Cells(target.buffer, target.view[key]))
        parents.append((x, lambda g, key=key: Product(g[key])))
    return Traced(pieces[0].tape, target, parents)


def _take(x: Traced, positions: Array) -> Traced:
    """From the flattened array."""
    tape = x.tape
    index = tape.constant(np.ascontiguousarray(positions, dtype=np.int64))
    target = scratch(index.view.shape)
    lines = (
        list(np.ndindex(index.view.shape[:-1])) if index.buffer.base == kernels.SLIDING else [()]
    )

    def line(place: Cells, key: Shape) -> Cells:
        return place.seen(lambda view: view[key][...])

    values = x.contiguous().cells
    size = [index.view.size // len(lines)]
    for key in lines:
        tape.call_once(
            kernel_loop(kernels.gather), size, [], values, line(index, key), line(target, key)
        )

    def back(g: Traced) -> Share:
        slopes = g.contiguous().cells

        def add(total: Cells) -> None:
            for key in lines:
                tape.call_once(
                    kernel_loop(kernels.scatter),
                    size,
                    [],
                    line(slopes, key),
                    line(index, key),
                    total,
                )

        return add

    return Traced(tape, target, [(x, back)])


def _bincount(positions: Array, weights: Traced, minlength: int) -> Traced:
    tape = weights.tape
    target = tape.zeros((minlength,))
    index = tape.constant(np.ascontiguousarray(positions, dtype=np.int64))
    values = weights.contiguous().cells
    tape.call_once(kernel_loop(kernels.scatter), [weights.size], [], values, index, target)
    return Traced(tape, target, [(weights, lambda g: Product(_take(g, positions)))])


Traced.functions |= COMPOSED | {
    np.ufunc: elementwise,
    np.broadcast_to: broadcast_to,
    np.sum: _sum,
    np.einsum: _einsum,
    np.matmul: _matmul,
    np.cumsum: _cumsum,
    np.concatenate: _concatenate,
    np.take: _take,
    np.bincount: _bincount,
    np.zeros_like: lambda x: x.filled(0.0, x.shape),
}
