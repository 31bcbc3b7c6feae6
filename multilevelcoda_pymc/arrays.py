"""The array type, and the ways large jobs are cut into pieces."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from itertools import chain, islice
from operator import length_hint
from typing import Any

import loky
import numpy as np
import scipy.linalg  # noqa: F401  Loads SciPy's BLAS, so that the controller below finds it.
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from multilevelcoda_pymc.errors import check_count
from multilevelcoda_pymc.progress import counted

type Array = NDArray[Any]
type Seed = int | np.random.Generator | None

BLOCK_VALUES = 2**21  # 16 MB of doubles


def blocks(count: int, values_each: int, budget: int = BLOCK_VALUES) -> list[slice]:
    """Slices of `range(count)` that each cover about `budget` values."""
    size = max(1, budget // max(1, values_each))
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def available_cores() -> int:
    """The cores that this process may use, within any container's quota."""
    return loky.cpu_count()


def shared_by_threads(
    change: Callable[[], AbstractContextManager[object]],
) -> Callable[[], AbstractContextManager[None]]:
    """A change to the whole process, made by the first thread in and undone by the last one out."""
    lock = threading.Lock()
    undo = ExitStack()
    users = 0

    @contextmanager
    def shared() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                undo.enter_context(change())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    undo.close()

    return shared


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()


@shared_by_threads
def single_threaded_blas() -> AbstractContextManager[object]:
    """Keep BLAS threads from competing with ours, and results independent of the core count."""
    return _blas().limit(limits=1, user_api="blas")


def threaded[T, R](work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Map over items on all cores, in order, holding only a few results at a time."""
    return counted(_mapped(work, items), length_hint(items))


def _mapped[T, R](work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    pieces = iter(items)
    first = list(islice(pieces, 2))
    if len(first) < 2:
        yield from map(work, first)
        return
    cores = available_cores()
    waiting: deque[Future[R]] = deque()
    with single_threaded_blas(), ThreadPoolExecutor(cores) as pool:
        try:
            for piece in chain(first, pieces):
                waiting.append(pool.submit(work, piece))
                if len(waiting) > 2 * cores:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        finally:  # So that Ctrl-C waits only for what has begun.
            pool.shutdown(cancel_futures=True)


def generator(random_seed: Seed) -> np.random.Generator:
    """The random generator for a user's `random_seed`."""
    if random_seed is not None and not isinstance(random_seed, np.random.Generator):
        check_count("random_seed", random_seed, 0, 2**64 - 1)
    return np.random.default_rng(random_seed)


def new_seed(random_seed: Seed) -> int:
    """A number to seed further generators with."""
    return int(generator(random_seed).integers(2**62))


def group_sums(values: Array, codes: Array, count: int) -> Array:
    """Sum the last axis of `values` within groups: (..., rows) to (..., count)."""
    flat = values.reshape(int(np.prod(values.shape[:-1])), values.shape[-1])
    sums = np.array([np.bincount(codes, row, count) for row in flat], dtype=float)
    return sums.reshape(*values.shape[:-1], count)


def first_rows(codes: Array) -> Array:
    """The first row of each group, for codes 0, 1, … that all occur."""
    first = np.empty(int(codes.max()) + 1, dtype=np.int64)
    first[codes[::-1]] = np.arange(len(codes))[::-1]
    return first


def is_constant_within(values: Array, codes: Array) -> bool:
    """Whether each group has one value. For codes of other groups: whether those contain them."""
    return bool((values[first_rows(codes)][codes] == values).all())


def matrix_function(matrix: Array, function: Callable[[Array], Array]) -> Array:
    """A function of a symmetric matrix, through its eigenvalues."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * function(values) @ vectors.T


def triangular_factor(x: Array, weights: Array) -> Array:
    """R such that RᵀR = x diag(weights) xᵀ, without the cross-products' loss of digits."""
    factor = np.zeros((0, len(x)))
    for rows in blocks(x.shape[1], len(x), max(2**16, 8 * len(x) ** 2)):
        piece = (x[:, rows] * np.sqrt(weights[rows])).T
        factor = np.linalg.qr(np.vstack([factor, piece]), mode="r")
    return factor


def mean_reliability(values: Array, codes: Array) -> Array:
    """Of each group's mean of (columns, rows) values, by analysis of variance."""
    sizes = np.bincount(codes)
    means = group_sums(values, codes, len(sizes)) / sizes
    within = ((values - means[:, codes]) ** 2).sum() / max(len(codes) - len(sizes), 1)
    if within <= 1e-20 * (means**2).mean() or np.ptp(values) < 1e-12:
        return np.ones(len(sizes))
    between = max(means.var(1).sum() - within * np.mean(1 / sizes), 0)
    return between / (between + within / sizes)
