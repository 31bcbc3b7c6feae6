"""Running many fits: here, in local processes, or on a cluster."""

import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import ExitStack
from itertools import islice
from typing import Protocol

import loky

from multilevelcoda_pymc.arrays import available_cores
from multilevelcoda_pymc.errors import Error, SamplingError, check_count

_WORTH_PROCESSES = 15.0  # seconds of work; starting a worker takes a few
_IN_FLIGHT = 256  # Tasks hold data, so they are made only shortly before they run.


class DaskClient(Protocol):
    def get_executor(self, *, pure: bool) -> futures.Executor: ...


type Executor = int | futures.Executor | DaskClient | None


def distributed[R](
    work: Callable[..., R], tasks: Iterable[tuple[object, ...]], count: int, executor: Executor
) -> Iterator[R]:
    """`work(*task, cores)` for each of `count` tasks, in order of completion.

    `executor` is a number of local processes, a Dask client, a `concurrent.futures.Executor`, or
    None for a process per core unless the job is over sooner than they would start.
    """
    tasks = iter(tasks)
    if executor is None:
        executor = available_cores()
        # The first task fills the compile cache for the workers, and the second is timed.
        for task in islice(tasks, 2):
            start = time.perf_counter()
            yield work(*task, None)
            executor = (
                available_cores()
                if (time.perf_counter() - start) * (count - 2) > _WORTH_PROCESSES
                else 1
            )
    with ExitStack() as stack:
        # Libraries change the warning filters for a moment, which threads can make permanent.
        stack.enter_context(warnings.catch_warnings())
        if isinstance(executor, int):
            check_count("executor", executor, 1, 1024)
            if executor == 1:
                yield from (work(*task, None) for task in tasks)
                return
            # Unlike the standard pool, it needs no `if __name__ == "__main__"`.
            pool = loky.ProcessPoolExecutor(executor, timeout=60)
            stack.push(lambda error, *_: pool.shutdown(kill_workers=error is not None))
        elif hasattr(executor, "get_executor"):
            pool = executor.get_executor(pure=False)
        elif hasattr(executor, "submit"):
            pool = executor
        else:
            raise Error("executor must be a number of processes, a Dask client or an Executor.")
        window = 2 * executor if isinstance(executor, int) else _IN_FLIGHT
        yield from _completed(lambda task: pool.submit(work, *task, 1), tasks, window)


def _completed[T, R](
    submit: Callable[[T], Future[R]], tasks: Iterator[T], window: int
) -> Iterator[R]:
    running: set[Future[R]] = set()
    try:
        while running := running | set(map(submit, islice(tasks, window - len(running)))):
            done, running = wait(running, return_when=FIRST_COMPLETED)
            yield from (future.result() for future in done)
    except BrokenExecutor as error:
        raise SamplingError(
            "A worker process died, perhaps for lack of memory. Pass executor=1."
        ) from error
    finally:
        for future in running:
            future.cancel()
