"""A list of loop calls over strided memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.backends.native.engine import kernels
from multilevelcoda_pymc.backends.native.engine.loops import Loop, kernel_loop, ufunc_loop

type Shape = tuple[int, ...]


@dataclass(eq=False)
class Buffer:
    """Memory at one of the kernels' bases. Unless it is fixed, `array` only lends it its layout."""

    base: int
    array: Array


class Cells(NamedTuple):
    """A view of a buffer."""

    buffer: Buffer
    view: Array

    def seen(self, change: Callable[[Array], Array]) -> "Cells":
        return Cells(self.buffer, change(self.view))


def cells(array: Array, base: int = kernels.FIXED) -> Cells:
    return Cells(Buffer(base, array), array)


def scratch(shape: Shape) -> Cells:
    return cells(np.empty(shape), kernels.SCRATCH)


ONE = cells(np.ones(()))


class Step(NamedTuple):
    """Calls of one loop, which writes to the last of the buffers."""

    loop: Loop
    lengths: list[int]
    strides: list[int]
    buffers: list[Buffer]
    addresses: list[int] | Array  # (calls, operands), within the buffers' arrays


@dataclass
class Run:
    """Steps that are repeated, each time on the next `width` rows of the data."""

    steps: list[Step] = field(default_factory=list)
    repeats: int = 1
    width: int = 0


class Tape:
    def __init__(self) -> None:
        self.runs = [Run()]
        self.numbers = count()

    def constant(self, values: Array) -> Cells:
        """Within a repeated run, an array as long as all the rows slides along them."""
        shape = self.visible(values.shape)
        if shape == values.shape:
            return cells(values)
        return cells(np.ascontiguousarray(values), kernels.SLIDING).seen(
            lambda x: x[..., : shape[-1]]
        )

    def visible(self, shape: Shape) -> Shape:
        """What one repeat sees of an array of this shape."""
        run = self.runs[-1]
        return (
            (*shape[:-1], run.width)
            if shape[-1:] == (run.repeats * run.width,) and run.width
            else shape
        )

    def call(self, loop: Loop, *operands: Cells, depth: int = 1) -> None:
        """Apply a loop of `depth` axes to every element. The operands broadcast."""
        views = [operand.view for operand in operands]
        shape = np.broadcast_shapes(*(view.shape for view in views))
        if 0 in shape:
            return
        axes = _axes(shape, views)
        axes += [(1, [8] * len(views))] * depth
        addresses: list[int] | Array = [view.ctypes.data for view in views]
        for length, strides in axes[depth:-depth]:
            addresses = np.reshape(addresses, (-1, 1, len(views))) + np.outer(
                range(length), strides
            )
        lengths = [length for length, _ in axes[:depth]]
        flat = [stride for _, strides in axes[:depth] for stride in strides]
        buffers = [operand.buffer for operand in operands]
        self.runs[-1].steps.append(Step(loop, lengths, flat, buffers, addresses))

    def call_once(
        self, loop: Loop, lengths: list[int], strides: list[int], *operands: Cells
    ) -> None:
        """Call a loop that does not work element by element."""
        buffers = [operand.buffer for operand in operands]
        addresses = [operand.view.ctypes.data for operand in operands]
        self.runs[-1].steps.append(Step(loop, lengths, strides, buffers, addresses))

    def copy(self, source: Cells, target: Cells) -> None:
        self.call(ufunc_loop(np.multiply), source, ONE, target)  # np.positive does not vectorise.

    def zeros(self, shape: Shape) -> Cells:
        target = scratch(shape)
        self.copy(cells(np.zeros(shape)), target)
        return target

    def add_product(self, a: Cells, b: Cells, target: Cells) -> None:
        """Axes along which the target does not extend are summed over."""
        self.call(kernel_loop(kernels.add_product), a, b, target, depth=2)


def _axes(shape: Shape, views: Sequence[Array]) -> list[tuple[int, list[int]]]:
    """Lengths and strides, with neighbours merged, and the best for an inner loop first."""
    axes: list[tuple[int, list[int]]] = []
    for axis in range(-1, -len(shape) - 1, -1):
        if shape[axis] == 1:
            continue
        strides = [v.strides[axis] if v.ndim >= -axis and v.shape[axis] > 1 else 0 for v in views]
        if axes and strides == [axes[-1][0] * stride for stride in axes[-1][1]]:
            axes[-1] = axes[-1][0] * shape[axis], axes[-1][1]
        else:
            axes.append((shape[axis], strides))
    axes.sort(key=lambda axis: axis[1][-1] != 0)  # Of equals, one that is summed over comes first.
    return sorted(axes, key=lambda axis: -axis[0] * (4 if set(axis[1]) <= {0, 8} else 1))
