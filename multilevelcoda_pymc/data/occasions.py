"""When each row was observed, and which rows are its neighbours in time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.data.frames import clusters, column, label, refuse_rows
from multilevelcoda_pymc.errors import DataError, listing

_DAY = np.timedelta64(1, "D")
_DATE_AND_CLOCK = r"^(?P<date>.*?)(?:[T ]+(?P<clock>\d\d?:[\d:.]+(?: ?[AaPp][Mm])?).*)?$"
_FORMATS = (
    *("%Y %m %d", "%Y%m%d", "%d %m %Y", "%m %d %Y", "%y %m %d", "%d %m %y", "%m %d %y"),
    *("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y"),
)


def occasions(frame: pd.DataFrame, time: str, whole: bool = False) -> Array:
    """A time column as numbers, with dates in days. If `whole`, they count calendar days."""
    values = column(frame, time)
    refuse_rows(frame, values.isna().to_numpy(), f"{time!r} is missing", "Remove those rows.")
    if values.dtype == "category":
        values = values.astype(values.cat.categories.dtype)
    if isinstance(values.dtype, pd.PeriodDtype):
        return values.astype("int64").to_numpy(float)
    if is_numbered(values):
        counts = values.to_numpy(dtype=float)
        remedy = "Give a day or wave number, or a date."
        refuse_rows(frame, np.isinf(counts), f"{time!r} is infinite", remedy)
        if whole:
            refuse_rows(frame, counts % 1 != 0, f"{time!r} is not a whole number", remedy)
        return counts
    if values.dtype.kind == "m":
        days = pd.TimedeltaIndex(values).to_numpy() / _DAY
    else:
        dates = values if values.dtype.kind == "M" else parsed_dates(frame, time, values)
        days = (pd.DatetimeIndex(dates).tz_localize(None).to_numpy() - np.datetime64(0, "D")) / _DAY
    return np.floor(days) if whole else days


def is_numbered(values: pd.Series) -> bool:
    """Whether times are plain numbers, and no dates such as 20240131."""
    return values.dtype.kind in "iuf" and not values.between(19000101, 21001231).all()


def parsed_dates(frame: pd.DataFrame, time: str, values: pd.Series) -> pd.Series:
    """Dates in the one order of day, month and year that suits them all, with any local time."""
    pieces = values.map(label).astype(str).str.extract(_DATE_AND_CLOCK)
    texts = pieces["date"].str.replace(r"[-./, ]+", " ", regex=True)
    readings = [pd.to_datetime(texts, format=own, errors="coerce") for own in _FORMATS]
    dates = max(readings, key=lambda own: own.count())
    remedy = "Write the dates as year-month-day, such as 2024-01-31, or use numbers."
    refuse_rows(frame, dates.isna().to_numpy(), f"{time!r} is not a year-month-day date", remedy)
    if any(own.notna().all() and (own != dates).any() for own in readings):
        raise DataError(
            f"The dates in {time!r}, such as {values.iloc[0]}, could have their day, month and "
            f"year in more than one order. {remedy}"
        )
    clocks = pd.to_datetime(
        "2000-01-01 " + pieces["clock"].fillna("0:00"), format="mixed", errors="coerce"
    )
    refuse_rows(frame, clocks.isna().to_numpy(), f"{time!r} has no valid time of day", remedy)
    return dates + (clocks - clocks.dt.normalize())


def series_codes(frame: pd.DataFrame, ids: Sequence[str]) -> Array:
    """Each row's series. Without ids, all rows are one."""
    return clusters(frame, ids).codes.astype(int) if ids else np.zeros(len(frame), int)


def refuse_repeats(frame: pd.DataFrame, ids: Sequence[str], time: str, times: Array) -> None:
    repeated = pd.MultiIndex.from_arrays([series_codes(frame, ids), times]).duplicated(keep=False)
    problem = f"{time!r} repeats" + (f" within {listing(ids)}" if ids else "")
    remedy = "Keep one row per time, and name the id if there are several people."
    refuse_rows(frame, repeated, problem, remedy)


def shifted_rows(codes: Array, times: Array, periods: int, known: Array | None = None) -> Array:
    """The last of the `known` rows that is this many periods before each row; or else -1."""
    rows = np.arange(len(codes)) if known is None else np.flatnonzero(known)
    index = pd.MultiIndex.from_arrays([codes[rows], times[rows]])
    is_last = ~index.duplicated(keep="last")
    found = index[is_last].get_indexer(pd.MultiIndex.from_arrays([codes, times - periods]))
    return np.append(rows[is_last], -1)[found]


def refuse_no_pairs(sources: Array, time: str, periods: int) -> None:
    if (sources < 0).all():
        raise DataError(
            f"No two rows are {periods} apart in {time!r}. A period is one day or one unit, so "
            "weekly dates need a column of week numbers, or mc.lag with periods=7."
        )


@dataclass(frozen=True)
class Neighbours:
    """Each row's nearest known rows in its series. With none, it is itself, at an infinite gap."""

    before: Array
    since: Array
    after: Array
    until: Array
    same: Array  # the known row at the same time, or -1

    @classmethod
    def of(cls, codes: Array, times: Array, known: Array | None = None) -> "Neighbours":
        own = np.arange(len(codes))
        rows = own if known is None else np.flatnonzero(known)
        keys = codes * len(codes) + np.unique(times, return_inverse=True)[1]
        rows = rows[np.argsort(keys[rows], kind="stable")]
        left, right = (np.searchsorted(keys[rows], keys, side) for side in ("left", "right"))
        padded = np.append(rows, -1)

        def within_series(found: Array) -> tuple[Array, Array]:
            exists = (found >= 0) & (codes[found] == codes)
            gaps = np.where(exists, np.abs(times - times[found]), np.inf)
            return np.where(exists, found, own), gaps

        same = np.where(right > left, padded[left], -1)
        return cls(*within_series(padded[left - 1]), *within_series(padded[right]), same)
