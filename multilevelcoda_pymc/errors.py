"""The package's errors and warnings, and the phrases they share."""

import difflib
import numbers
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import cast


class Error(ValueError):
    """Base class of every error that the package raises."""


class DataError(Error):
    """The data cannot be used as they are."""


class FormulaError(Error):
    """The formula is malformed, or does not suit the data."""


class SamplingError(Error):
    """The sampler could not produce a complete posterior."""


class FileError(Error):
    """A file cannot be read or written."""


class DataWarning(UserWarning):
    """Rows were dropped, or something in the data deserves a look."""


class ConvergenceWarning(UserWarning):
    """The draws may not represent the posterior."""


class BackendWarning(UserWarning):
    """The fast backend cannot run, so the plain one does."""


class FeasibilityWarning(UserWarning):
    """Some of the requested moves are impossible."""


_SILENCED: ContextVar[type[Warning] | None] = ContextVar("silenced", default=None)


@contextmanager
def silenced(category: type[Warning]) -> Iterator[None]:
    """Drop our own warnings in this thread. Python's filters would drop them in all."""
    token = _SILENCED.set(category)
    try:
        yield
    finally:
        _SILENCED.reset(token)


def warn(message: str, category: type[Warning]) -> None:
    """Warn, pointing at the user's line rather than ours."""
    if issubclass(category, _SILENCED.get() or ()):
        return
    warnings.warn(message, category, skip_file_prefixes=(str(Path(__file__).parent),), stacklevel=2)


def listing(items: Iterable[object], limit: int = 8) -> str:
    """The first few items as text, and how many more there are."""
    values = list(items)
    shown = ", ".join(repr(str(v)) if isinstance(v, str) else str(v) for v in values[:limit])
    return shown if len(values) <= limit else f"{shown} and {len(values) - limit:,} more"


def counted(count: int, noun: str = "row") -> str:
    """'1 row', or '1,200 rows'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def row_listing(labels: Iterable[object]) -> str:
    """'row 3', or 'rows 3, 7, …'."""
    rows = list(labels)
    return f"row{'s' if len(rows) > 1 else ''} {listing(rows, 5)}"


def nearest(name: object, candidates: Iterable[object]) -> str:
    """A sentence offering the closest candidate, or listing them if none is close."""
    folded = {str(c).strip().casefold(): str(c) for c in candidates}
    match = difflib.get_close_matches(str(name).strip().casefold(), folded, n=1)
    if match:
        return f"Did you mean {folded[match[0]]!r}?"
    return f"Choose from {listing(folded.values(), 20)}." if folded else "There are none."


def check_choice(argument: str, value: object, choices: Sequence[object]) -> None:
    """Refuse a value that is not among the choices."""
    if not isinstance(value, str) or value not in choices:
        raise Error(f"{argument}={value!r} is not available. Choose from {listing(choices, 30)}.")


def check_count(argument: str, value: object, minimum: int = 1, maximum: int = 10**9) -> None:
    """Refuse anything but a whole number within the bounds."""
    is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not (is_whole and minimum <= cast(int, value) <= maximum):
        raise Error(
            f"{argument} must be a whole number from {minimum:,} to {maximum:,}, not {value!r}."
        )


def check_probability(argument: str, value: object) -> None:
    """Refuse anything outside the open unit interval."""
    if not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
        raise Error(f"{argument} must lie between 0 and 1, such as 0.95, not {value!r}.")
