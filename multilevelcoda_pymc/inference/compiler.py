"""Compiling a graph to a C function that is cached across processes and data sets.

The function reads its arrays through a table of addresses and shapes, so one copy serves any data.
It is found by a fingerprint of the graph, before any gradient is taken or rewrite is run.
"""

import gc
import hashlib
import inspect
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numba
import numpy as np
import pymc as pm
import pytensor
from numba.core import cgutils
from numba.extending import intrinsic
from pytensor.graph import rewrite_graph
from pytensor.graph.basic import Constant
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import toposort
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import numba_funcify_and_cache_key

from multilevelcoda_pymc.arrays import Array, shared_by_threads
from multilevelcoda_pymc.inference import linking
from multilevelcoda_pymc.model.batched import SOURCE_DIGEST, helper
from multilevelcoda_pymc.model.ops import KernelOp

MAX_INLINED_ARGUMENTS = 30  # Python passes more as a tuple, which Numba cannot inline.

_compiled: dict[str, Any] = {}


@intrinsic
def pointer(typingctx: Any, address: Any) -> Any:
    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], cgutils.voidptr_t)

    return numba.types.voidptr(address), codegen


@helper
def store(values: Array, address: int) -> int:
    """Copy values to an address, unless it is null. Returns the address after them."""
    if address == 0:
        return address
    target = numba.carray(pointer(address), values.size, np.float64)
    for k, value in enumerate(values.flat):
        target[k] = value
    return address + 8 * values.size


@shared_by_threads
@contextmanager
def collector_paused() -> Iterator[None]:
    """Compiling makes millions of objects, and Python's cycle collector keeps rescanning them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def table_of(arrays: Sequence[Array | None]) -> Array:
    """Each array's address, then its shape. None takes one null word."""
    words = [w for a in arrays for w in ((0,) if a is None else (a.ctypes.data, *a.shape))]
    return np.array(words, dtype=np.int64)


def table_readers(variables: Sequence[Any], start: int) -> tuple[list[str], int]:
    """Source that views each variable's array in `table`, and the position after them."""
    readers = []
    for variable in variables:
        shape = "".join(f"table[{start + 1 + axis}], " for axis in range(variable.ndim))
        readers.append(f"carray(pointer(table[{start}]), ({shape}), np.{variable.dtype})")
        start += 1 + variable.ndim
    return readers, start


def fingerprint(inputs: Sequence[Any], outputs: Sequence[Any]) -> str:
    """A digest of a graph's operations, types and constants, the same in every process."""
    position = {variable: f"in{k}" for k, variable in enumerate(inputs)}
    lines = [repr(variable.type) for variable in inputs]

    def reference(variable: Any) -> str:
        if not isinstance(variable, Constant):
            return position[variable]
        return f"{variable.type!r}{np.asarray(variable.data).tolist()}"

    for number, node in enumerate(toposort(outputs, blockers=inputs)):
        arguments = [reference(variable) for variable in node.inputs]
        lines.append(f"{_describe(node.op)}{arguments}{[out.type for out in node.outputs]}")
        position |= {out: f"{number}.{k}" for k, out in enumerate(node.outputs)}
    lines += map(reference, outputs)
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def compile_callback(
    source: str,
    signature: Any,
    variables: tuple[Sequence[Any], Sequence[Any]],
    build: Callable[[], tuple[list[Any], list[Any]]],
    scope: dict[str, Any],
) -> Any:
    """The C function `callback` of `source`. Its global `graph` computes what `build` returns.

    `build` gives the graph's inputs and outputs, and runs only if nothing is cached for the
    inputs and outputs in `variables`, which must determine them.
    """
    versions = (pytensor.__version__, pm.__version__, pytensor.config.numba__fastmath)
    modules = (linking, sys.modules[__name__], sys.modules[build.__module__])
    ours = [SOURCE_DIGEST, *(inspect.getsource(module) for module in modules)]
    key = hashlib.sha256(
        repr((source, fingerprint(*variables), versions, ours)).encode()
    ).hexdigest()

    class LazyGlobals(dict[str, Any]):
        # Numba looks a global up only when it has to compile.
        def __missing__(self, name: str) -> Any:
            if name != "graph":
                raise KeyError(name)
            return self.setdefault(name, _numba_function(*build()))

    if key not in _compiled:
        for node in toposort(variables[1]):
            if isinstance(node.op, KernelOp):
                node.op.link(node)
        names = LazyGlobals(scope, np=np, carray=numba.carray, pointer=pointer, store=store)
        names["__name__"] = __name__
        function = compile_numba_function_src(source, "callback", names, cache_key=key)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", numba.NumbaPerformanceWarning)
            cache = pytensor.config.numba__cache
            compiled = numba.cfunc(
                signature, cache=cache, error_model="numpy", pipeline_class=linking.SelfContained
            )
            _compiled[key] = compiled(function)
    return _compiled[key]


def native_function(
    inputs: list[Any], output: Any
) -> Callable[[list[Array], tuple[int, ...]], Array]:
    """A cached function of float arrays that releases the interpreter lock while it runs.

    It is called with the arguments and the output's shape. Invalid parameters give NaN.
    """
    readers, end = table_readers(inputs, 1)
    source = f"""
def callback(words):
    table = carray(pointer(words), {end}, np.int64)
    return store(graph({", ".join(readers)})[0], table[0])
"""

    def build() -> tuple[list[Any], list[Any]]:
        # PyMC's checks would fail all values for one. Without them, only that one is NaN.
        rewrites = ["canonicalize", "local_remove_check_parameter"]
        return inputs, [rewrite_graph(output, include=rewrites, clone=True)]

    callback = compile_callback(source, numba.int64(numba.int64), (inputs, [output]), build, {})

    def call(arguments: list[Array], shape: tuple[int, ...]) -> Array:
        arrays, result = [np.ascontiguousarray(x, dtype=float) for x in arguments], np.empty(shape)
        table = np.append(result.ctypes.data, table_of(arrays))
        if callback.ctypes(table.ctypes.data) != result.ctypes.data + result.nbytes:
            raise RuntimeError(f"A compiled graph did not return an array of shape {shape}")
        return result

    return call


def _numba_function(inputs: list[Any], outputs: list[Any]) -> Any:
    plain = [variable.type() for variable in inputs]
    replaced = graph_replace(outputs, dict(zip(inputs, plain, strict=True)), strict=False)
    borrowed = [pytensor.Out(output, borrow=True) for output in replaced]
    function = pytensor.function(plain, borrowed, mode="NUMBA", on_unused_input="ignore")
    jitted, key = numba_funcify_and_cache_key(function.maker.fgraph)
    # Every level of calls makes LLVM optimise the whole graph again, so inline it if Numba can.
    # It cannot when an operation falls back on Python, which shows as a missing key.
    inlines = key and len(inputs) <= MAX_INLINED_ARGUMENTS
    return numba.njit(inline="always")(jitted.py_func) if inlines else jitted


def _describe(op: Any) -> str:
    properties = [getattr(op, name) for name in getattr(op, "__props__", ())]
    text = f"{type(op).__module__}.{type(op).__qualname__}"
    if hasattr(op, "inner_inputs"):
        return text + fingerprint(op.inner_inputs, op.inner_outputs)
    nested = [_describe(p) if isinstance(p, pytensor.graph.Op) else repr(p) for p in properties]
    return f"{text}{op}{nested}"
