"""The compiled loops that a program calls: NumPy's, SciPy's and our kernels."""

import ctypes
import hashlib
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import NamedTuple

import numba
import numpy as np
import pytensor

from multilevelcoda_pymc.backends.native.engine import kernels
from multilevelcoda_pymc.backends.protocol import UnavailableError
from multilevelcoda_pymc.errors import Error
from multilevelcoda_pymc.graphs import building_graphs

_CAPSULE = b"numpy_1.24_ufunc_call_info"  # NumPy renames it when its layout changes.
_capsule_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Loop(NamedTuple):
    address: int
    context: int
    extra: int
    owner: object  # keeps the addresses valid


class _CallInfo(ctypes.Structure):
    _fields_ = (
        ("loop", ctypes.c_int64),
        ("context", ctypes.c_int64),
        ("extra", ctypes.c_int64),
        ("needs_interpreter", ctypes.c_bool),
    )


@cache
def ufunc_loop(ufunc: np.ufunc) -> Loop:
    """A ufunc's own inner loop for doubles."""
    with relying_on("NumPy"):
        double = np.dtype(float)
        kinds, capsule = ufunc._resolve_dtypes_and_context((*[double] * ufunc.nin, None))  # type: ignore[attr-defined]
        ufunc._get_strided_loop(capsule)  # type: ignore[attr-defined]
        info = _CallInfo.from_address(_capsule_contents(capsule, _CAPSULE))
    if info.needs_interpreter or set(kinds) != {double}:
        raise UnavailableError(f"it cannot compute {ufunc.__name__}")
    return Loop(info.loop, info.context, info.extra, capsule)


@cache
def kernel_loop(kernel: Callable[..., int]) -> Loop:
    """A kernel, compiled once per machine and kept in PyTensor's cache folder."""
    with relying_on("Numba"), building_graphs(), _forgiving_cache():
        from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS

        source = inspect.getsource(kernels) + inspect.getsource(kernel_loop)
        CACHED_SRC_FUNCTIONS[kernel] = hashlib.sha256(source.encode()).hexdigest()
        # Sums may be reordered. The series of exp and log depend on their order.
        liberties = {"contract", "reassoc"} if kernel is kernels.add_product else {"contract"}
        compiled = numba.cfunc(
            numba.int64(*[numba.int64] * 5),
            cache=pytensor.config.numba__cache,
            error_model="numpy",
            fastmath=liberties,
        )(kernel)
        return Loop(compiled.address, 0, 0, compiled)


@contextmanager
def relying_on(library: str) -> Iterator[None]:
    """A library's internals can fail in any way once they have changed."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        reason = f"{type(error).__name__}: {error}".splitlines()[0]
        raise UnavailableError(f"it does not work with this {library} ({reason})") from error


@contextmanager
def _forgiving_cache() -> Iterator[None]:
    """A damaged entry of Numba's cache is compiled afresh, and one that cannot be saved is not."""
    from numba.core.caching import Cache

    load = Cache.load_overload
    save = Cache.save_overload

    def load_or_forget(store: Cache, *key: object) -> object:
        try:
            return load(store, *key)
        except Exception:  # Unpickling a cut-off file can raise anything.
            with suppress(OSError):
                store.flush()
            return None

    def save_if_possible(store: Cache, *entry: object) -> None:
        with suppress(Exception):
            save(store, *entry)

    Cache.load_overload = load_or_forget
    Cache.save_overload = save_if_possible
    try:
        yield
    finally:
        Cache.load_overload = load
        Cache.save_overload = save
