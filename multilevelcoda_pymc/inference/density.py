"""A graph's log-density as native code, in coordinates that can be shifted and whitened."""

import ctypes
from collections.abc import Callable, Collection
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph import rewrite_graph
from pytensor.graph.traversal import graph_inputs

from multilevelcoda_pymc.arrays import Array, blocks, threaded
from multilevelcoda_pymc.graphs import building_graphs
from multilevelcoda_pymc.inference.compiler import (
    MAX_INLINED_ARGUMENTS,
    compile_callback,
    table_of,
    table_readers,
)
from multilevelcoda_pymc.model.batched import helper
from multilevelcoda_pymc.model.graph import Graph

# nutpie's callback: size, position, gradient, log-density, table. A positive result is a point of
# zero density.
_SIGNATURE = numba.int64(*[numba.int64] * 5)
_SOURCE = """
def callback(size, position, gradient, logp, words):
    table = carray(pointer(words), {length}, np.int64)
    shift = carray(pointer(table[0]), table[1], np.float64)
    matrix = carray(pointer(table[2]), (table[3], table[4]), np.float64)
    cuts = carray(pointer(table[5]), table[6], np.int64)
    x = unwhiten(carray(pointer(position), size, np.float64), shift, matrix)
    {views}
    arguments = ({names},)
    try:
        out = graph({arguments})
        at = gradient
        {stores}
    except Exception:
        return 1
    carray(pointer(logp), 1, np.float64)[0] = out[0].item()
    return whiten_gradient(carray(pointer(gradient), size, np.float64), matrix, out[0].item())
"""
_FIRST_DATA_WORD = 7


@helper
def _unwhiten(position: Array, shift: Array, matrix: Array) -> Array:
    x = np.zeros(len(position))
    for i in range(len(x)):
        x[i] = shift[i] if i < len(shift) else position[i]
    for i in range(len(shift)):
        for j in range(i + 1):
            x[i] += matrix[i, j] * position[j]
    return x


@helper
def _whiten_gradient(gradient: Array, matrix: Array, logp: float) -> int:
    for j in range(len(matrix)):
        total = 0.0
        for i in range(j, len(matrix)):
            total += matrix[i, j] * gradient[i]
        gradient[j] = total
    for value in gradient:
        logp += value
    return 0 if np.isfinite(logp) else 1


class Density:
    """The sampler's view of a model. The first unknowns are `shift + matrix @ position`."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        dense = [unknown for unknown in graph.unknowns if not unknown.is_latent]
        self.cuts = np.cumsum([0, *(len(unknown.start) for unknown in graph.unknowns)])
        self.size = int(self.cuts[-1])
        self.shift = np.concatenate([unknown.start for unknown in dense])
        self.matrix = np.diag(np.concatenate([unknown.scale for unknown in dense]))  # triangular
        self.shapes = {name: shape for name, (_, shape) in graph.outputs.items()}
        for index, offset in graph.offsets.items():
            shape = offset.get_value(borrow=True).shape
            self.shapes |= {f"eta{index}": shape, f"score{index}": shape}
        with building_graphs():
            self.callback, self._data = self._compile()
        self._call = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 6)(self.callback.address)

    def arrays(self) -> list[Array]:
        """What the callback reads, as it is now. Keep the list while its table is in use."""
        values = [
            self.shift,
            self.matrix,
            self.cuts,
            *(v.get_value(borrow=True) for v in self._data),
        ]
        return [np.ascontiguousarray(array) for array in values]

    def checkpoint(self) -> Callable[[], None]:
        """A function that brings back the present coordinates."""
        shift, matrix = self.shift.copy(), self.matrix.copy()
        values = [variable.get_value(borrow=True) for variable in self._data]

        def restore() -> None:
            self.shift, self.matrix = shift.copy(), matrix.copy()
            for variable, value in zip(self._data, values, strict=True):
                variable.set_value(value, borrow=True)

        return restore

    def table(self, arrays: list[Array]) -> Array:
        """A table that asks for no outputs."""
        return table_of([*arrays, *[None] * len(self.shapes)])

    def function(self) -> Callable[[Array], tuple[float, Array]]:
        """Position to log-density and gradient; -inf outside the support."""
        arrays = self.arrays()
        table, logp = self.table(arrays), np.zeros(1)

        def evaluate(position: Array, _alive: list[Array] = arrays) -> tuple[float, Array]:
            position, gradient = np.ascontiguousarray(position), np.zeros(self.size)
            addresses = (a.ctypes.data for a in (position, gradient, logp, table))
            return (
                (-np.inf, np.zeros(self.size))
                if self._call(self.size, *addresses)
                else (logp[0], gradient)
            )

        return evaluate

    def outputs(self, positions: Array, names: Collection[str]) -> dict[str, Array]:
        """The named outputs and `logp`, at each of the (count, size) positions."""
        positions, arrays = np.ascontiguousarray(positions), self.arrays()
        found = {name: np.full((len(positions), *self.shapes[name]), np.nan) for name in names}
        logp = np.zeros(len(positions))
        addresses = np.zeros((len(positions), len(self.shapes)), dtype=np.int64)
        for k, name in enumerate(self.shapes):
            if name in found:
                addresses[:, k] = (
                    found[name].ctypes.data + np.arange(len(positions)) * found[name].strides[0]
                )

        def work(span: slice) -> None:
            table, gradient = self.table(arrays), np.zeros(self.size)
            start, slope, value, words = (a.ctypes.data for a in (positions, gradient, logp, table))
            for row in range(span.start, span.stop):
                table[-len(self.shapes) :] = addresses[row]
                if self._call(
                    self.size, start + 8 * self.size * row, slope, value + 8 * row, words
                ):
                    logp[row] = -np.inf

        # Threads pay only when a call outlasts the hand-over of the interpreter lock.
        list(threaded(work, blocks(len(positions), sum(a.size for a in arrays), 2**25)))
        return found | {"logp": logp}

    def _compile(self) -> tuple[Any, list[Any]]:
        graph, model = self.graph, self.graph.model
        values = [unknown.value for unknown in graph.unknowns]
        reported = [value for value, _ in graph.outputs.values()]
        logp = model.logp()
        wanted = model.replace_rvs_by_values([*reported, *graph.predictors.values()])
        data = [v for v in graph_inputs([logp, *wanted]) if isinstance(v, SharedVariable)]
        offsets = list(graph.offsets.values())

        def build() -> tuple[list[Any], list[Any]]:
            checks = (
                "local_check_parameter_to_ninf_switch"
                if model.check_bounds
                else "local_remove_check_parameter"
            )
            stable = rewrite_graph(logp, include=["canonicalize", "stabilize", checks], clone=True)
            slopes = pt.grad(stable, [*values, *offsets], disconnected_inputs="ignore")
            pairs = zip(wanted[len(reported) :], slopes[len(values) :], strict=True)
            extras = [*wanted[: len(reported)], *(value for pair in pairs for value in pair)]
            return [*values, *data], [stable, *slopes[: len(values)], *extras]

        readers, end = table_readers(data, _FIRST_DATA_WORD)
        slices = [f"x[cuts[{k}]:cuts[{k + 1}]]" for k in range(len(values))]
        stores = [f"at = store(out[{1 + k}], at)" for k in range(len(values))]
        stores += [
            f"store(out[{1 + len(values) + k}], table[{end + k}])" for k in range(len(self.shapes))
        ]
        views = {f"a{k}": view for k, view in enumerate(slices + readers)}
        source = _SOURCE.format(
            length=end + len(self.shapes),
            views="; ".join(f"{name} = {view}" for name, view in views.items()),
            names=", ".join(views),
            arguments=", ".join(views) if len(views) <= MAX_INLINED_ARGUMENTS else "*arguments",
            stores="; ".join(stores),
        )
        key = [*values, *data], [logp, *wanted, *offsets, pt.constant(model.check_bounds)]
        scope = {"unwhiten": _unwhiten, "whiten_gradient": _whiten_gradient}
        return compile_callback(source, _SIGNATURE, key, build, scope), data
