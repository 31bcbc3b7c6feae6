"""A recorded function of one vector, ready to be replayed from any thread."""

import ctypes
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.backends.native.engine import kernels
from multilevelcoda_pymc.backends.native.engine.gradients import gradient
from multilevelcoda_pymc.backends.native.engine.loops import kernel_loop, relying_on
from multilevelcoda_pymc.backends.native.engine.tape import Buffer, Run, Step, Tape, cells
from multilevelcoda_pymc.backends.native.engine.traced import Operand, Traced, source

Callback = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 6)


class Program:
    """`function` takes a vector of this `size` to a number and a vector."""

    def __init__(self, function: Callable[[Traced], tuple[Operand, Operand]], size: int) -> None:
        tape = Tape()
        argument = source(tape, size)
        with np.errstate(all="ignore"), relying_on("model"):
            value, result = map(argument.lifted, function(argument))
        tape.copy(value.cells, cells(np.empty(()), kernels.VALUE))
        tape.copy(result.cells, cells(np.empty(result.shape), kernels.RESULT))
        self.size = size
        self.result_size = result.size
        self._runs = _needed(tape.runs)  # Their buffers hold the constants.
        offsets, words = _scratch_offsets(self._runs)
        steps = [step for run in self._runs for step in run.steps]
        self._layouts = np.array([n for s in steps for n in (*s.lengths, *s.strides)], np.int64)
        self._calls = _calls(self._runs, offsets, self._layouts.ctypes.data)
        heads = [
            (calls.ctypes.data, len(calls), run.repeats, 8 * run.width)
            for run, calls in zip(self._runs, self._calls, strict=True)
        ]
        self.table = np.array([words, result.size, len(heads), *np.ravel(heads)], np.int64)
        self._replay = Callback(kernel_loop(kernels.replay).address)

    @classmethod
    def with_gradient(cls, function: Callable[[Traced], Operand], size: int) -> "Program":
        """The function's value and its gradient."""

        def both(argument: Traced) -> tuple[Traced, Traced]:
            value = argument.lifted(function(argument))
            return value, gradient(value, argument)

        return cls(both, size)

    def __call__(self, point: Array) -> tuple[float, Array]:
        values, results = self.over(point[None])
        return values[0], results[0]

    def over(self, points: Array) -> tuple[Array, Array]:
        """At each row of `points`. The number is -inf wherever anything is not finite."""
        points = np.ascontiguousarray(points, dtype=float)
        assert points.shape[1:] == (self.size,)
        values = np.empty(len(points))
        results = np.empty((len(points), self.result_size))
        start, value, result, table = (x.ctypes.data for x in (points, values, results, self.table))
        for row in range(len(points)):
            at = start + 8 * row * self.size
            if self._replay(
                self.size, at, result + 8 * row * self.result_size, value + 8 * row, table
            ):
                values[row] = -np.inf
        return values, results


def _needed(runs: list[Run]) -> list[Run]:
    """Without the steps whose results nothing reads."""
    read: set[Buffer] = set()
    kept = []
    for run in reversed(runs):
        steps = []
        for step in reversed(run.steps):
            if step.buffers[-1].base != kernels.SCRATCH or step.buffers[-1] in read:
                steps.append(step)
                read.update(step.buffers)
        kept.append(Run(steps[::-1], run.repeats, run.width))
    return [run for run in reversed(kept) if run.steps]


def _scratch_offsets(runs: list[Run]) -> tuple[dict[Buffer, int], int]:
    """Each buffer's place in the scratch memory, and its size, in words. Places are used again."""
    uses: list[list[Buffer]] = []
    seen: set[Buffer] = set()
    for run in runs:
        own = [[b for b in step.buffers if b.base == kernels.SCRATCH] for step in run.steps]
        used = dict.fromkeys(buffer for buffers in own for buffer in buffers)
        # What a repeated run inherits must outlast all of it.
        uses += [*own, [buffer for buffer in used if buffer in seen and run.repeats > 1]]
        seen.update(used)
    last = {buffer: time for time, buffers in enumerate(uses) for buffer in buffers}
    offsets: dict[Buffer, int] = {}
    vacant: dict[int, list[int]] = defaultdict(list)
    end = kernels.RESERVED_WORDS
    for time, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer not in offsets:
                size = buffer.array.size
                if not vacant[size]:
                    vacant[size].append(end)
                    end += size + 8 - size % 4  # NumPy takes buffers that touch for overlapping.
                offsets[buffer] = vacant[size].pop()
        for buffer in dict.fromkeys(buffers):
            if last[buffer] == time:
                vacant[buffer.array.size].append(offsets[buffer])
    return offsets, end


def _calls(runs: list[Run], offsets: dict[Buffer, int], layout: int) -> list[Array]:
    """Each run's table of calls. The steps' lengths and strides lie end to end at `layout`."""

    def shift(buffer: Buffer) -> int:
        if buffer.base in (kernels.FIXED, kernels.SLIDING):
            return 0
        return 8 * offsets.get(buffer, 0) - buffer.array.ctypes.data

    def rows(step: Step, layout: int) -> Array:
        count = len(step.buffers)
        unused = [0] * (kernels.OPERANDS - count)
        loop = step.loop
        head = [loop.address, loop.context, layout, layout + 8 * len(step.lengths), loop.extra]
        row = [*head, *(b.base for b in step.buffers), *unused, *map(shift, step.buffers), *unused]
        addresses = np.reshape(step.addresses, (-1, count))
        table = np.full((len(addresses), kernels.CALL_WORDS), row, np.int64)
        table[:, 5 + kernels.OPERANDS :][:, :count] += addresses
        return table

    tables = []
    for run in runs:
        own = []
        for step in run.steps:
            own.append(rows(step, layout))
            layout += 8 * (len(step.lengths) + len(step.strides))
        tables.append(np.concatenate(own))
    return tables
