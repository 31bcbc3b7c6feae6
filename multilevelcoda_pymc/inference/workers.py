"""Running many fits: here, in local processes, or on a cluster."""

import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import ExitStack
from itertools import islice
from typing import Any

import loky

from multilevelcoda_pymc.arrays import available_cores
from multilevelcoda_pymc.errors import Error, SamplingError, check_count

_WORTH_PROCESSES = 15.0  # seconds of work; starting a worker takes a few
_IN_FLIGHT = 256  # Tasks hold data, so they are made only shortly before they run.


def distributed[R](
    work: Callable[..., R], tasks: Iterable[tuple[Any, ...]], count: int, executor: Any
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
        window = _IN_FLIGHT
        if isinstance(executor, int):
            check_count("executor", executor, 1, 1024)
            if executor == 1:
                yield from (work(*task, None) for task in tasks)
                return
            # Unlike the standard pool, it needs no `if __name__ == "__main__"`.

            window, executor = 2 * executor, loky.ProcessPoolExecutor(executor, timeout=60)
            stack.push(lambda error, *_: executor.shutdown(kill_workers=error is not None))
        elif hasattr(executor, "get_executor"):
            executor = executor.get_executor(pure=False)
        elif not hasattr(executor, "submit"):
            raise Error("executor must be a number of processes, a Dask client or an Executor.")
        yield from _completed(lambda task: executor.submit(work, *task, 1), tasks, window)


def _completed[R](
    submit: Callable[[Any], Future[R]], tasks: Iterator[Any], window: int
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
