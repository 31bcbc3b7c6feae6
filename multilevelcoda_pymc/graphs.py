"""The conditions under which PyTensor graphs are built and compiled."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pytensor
from numba.core.caching import Cache

_LOCK = threading.RLock()


@contextmanager
def building_graphs() -> Iterator[None]:
    """One thread at a time, since PyTensor is not thread-safe; and in double precision."""
    with (
        _LOCK,
        pytensor.config.change_flags(floatX="float64", warn_float64="ignore"),
        _forgiving_cache(),
    ):
        yield


@contextmanager
def _forgiving_cache() -> Iterator[None]:
    """A damaged entry of Numba's cache is compiled afresh, and one that cannot be saved is not."""
    load, save = Cache.load_overload, Cache.save_overload

    def load_or_forget(cache: Cache, *key: object) -> object:
        try:
            return load(cache, *key)
        except Exception:  # Unpickling a cut-off file can raise anything.
            with suppress(OSError):
                cache.flush()
            return None

    def save_if_possible(cache: Cache, *entry: object) -> None:
        with suppress(Exception):
            save(cache, *entry)

    Cache.load_overload, Cache.save_overload = load_or_forget, save_if_possible
    try:
        yield
    finally:
        Cache.load_overload, Cache.save_overload = load, save
