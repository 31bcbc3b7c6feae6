"""One progress line for the stages of a job, in a terminal or a notebook."""

from collections.abc import Iterator
from contextlib import contextmanager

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
            "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}" if total else "{desc}…"
        )
        self._bar.total = total
        self._bar.set_description_str(name, refresh=False)
        if not self._is_delayed:  # Resetting would draw it at once.
            self._bar.reset()

    def reached(self, done: int) -> None:
        self._bar.update(done - self._bar.n)


@contextmanager
def progress(shown: bool, delay: float = 0) -> Iterator[Progress]:
    """The line goes to standard error, after `delay` seconds, and is cleared at the end."""
    with tqdm(disable=not shown, leave=False, bar_format="{desc}", miniters=0, delay=delay) as bar:
        yield Progress(bar, delay > 0)
