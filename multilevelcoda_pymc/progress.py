"""One progress line for the stages of a job, in a terminal or a notebook."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from multiprocessing import parent_process

from tqdm import tqdm


class Progress:
    """A stage's name, with a bar if its size is known."""

    def __init__(self, bar: tqdm, is_delayed: bool) -> None:
        self._bar = bar
        self._is_delayed = is_delayed

    @property
    def is_shown(self) -> bool:
        return not self._bar.disable

    def stage(self, name: str, total: int | None = None) -> None:
        self._bar.bar_format = (
            "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
            if total
            else "{desc}… {elapsed}{postfix}"
        )
        self._bar.total = total
        self._bar.set_description_str(name, refresh=False)
        if not self._is_delayed:  # Resetting would draw it at once.
            self._bar.reset()

    def reached(self, done: int) -> None:
        self._bar.update(done - self._bar.n)

    def passed(self, done: int, total: int) -> None:
        """Of one of the stage's passes, for the next `tick` to show."""
        self._bar.set_postfix_str(
            f"{done / total:.0%} of this pass" * (done < total), refresh=False
        )

    def tick(self) -> None:
        self._bar.update(0)


_PATIENCE = 2.0  # seconds before a job that was not asked for progress shows it
_TICK = 0.25
_is_claimed = ContextVar("is_claimed", default=False)  # whether an outer job decides what is shown
_unasked: ContextVar[Progress | None] = ContextVar("unasked", default=None)


@contextmanager
def progress(shown: bool, delay: float = 0) -> Iterator[Progress]:
    """The line goes to standard error, after `delay` seconds, and is cleared at the end."""
    hidden = {} if shown else {"disable": True}  # Otherwise TQDM_DISABLE decides.
    claim = _is_claimed.set(True)
    try:
        with tqdm(**hidden, leave=False, bar_format="{desc}", miniters=0, delay=delay) as bar:
            yield Progress(bar, delay > 0)
    finally:
        _is_claimed.reset(claim)


@contextmanager
def shown_if_slow(name: str) -> Iterator[None]:
    """Also a decorator. Workers, and the parts of a larger job, show nothing."""
    is_main = threading.current_thread() is threading.main_thread() and not parent_process()
    if _is_claimed.get() or not is_main:
        yield
        return
    is_over = threading.Event()
    with progress(True, _PATIENCE) as line:
        line.stage(name)

        def tick() -> None:
            while not is_over.wait(_TICK):
                line.tick()

        clock = threading.Thread(target=tick, daemon=True)
        clock.start()
        token = _unasked.set(line)
        try:
            yield
        finally:
            _unasked.reset(token)
            is_over.set()
            clock.join()


def counted[T](results: Iterable[T], total: int) -> Iterator[T]:
    """The results of a slow job's current pass over the data, with a bar for it."""
    line = _unasked.get() if total > 1 else None
    for done, result in enumerate(results, 1):
        if line:
            line.passed(done, total)
        yield result
