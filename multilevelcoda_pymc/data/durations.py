"""Durations written as 7:30, 07:30:00 or timedeltas, in minutes."""

import datetime
from collections.abc import Sequence

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.data.frames import column, is_missing, numbers
from multilevelcoda_pymc.errors import DataError, listing

DAY = 1440.0
SPELLINGS = {"h:mm": 1.0, "mm:ss": 1 / 60}  # minutes in the last field of a value such as 7:30
_FIELDS = r"^\s*(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d*)?))?\s*$"
_EXCEL_DAY_ONE = pd.Timestamp(1900, 1, 1)  # how a workbook gives 24:00
_NEAR = 0.15
_EXACT = 0.01


def clock_text(value: object) -> object:
    """A time or a timedelta as h:mm:ss, and anything else as it is."""
    if isinstance(value, datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.date) and pd.Timestamp(value).normalize() == _EXCEL_DAY_ONE:
        value = pd.Timestamp(value) - _EXCEL_DAY_ONE + pd.Timedelta(days=1)
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(value.total_seconds(), 3), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
    return value


def clock_minutes(values: pd.Series) -> tuple[Array, Array] | None:
    """If most values are durations: their minutes as h:mm, and which could be mm:ss instead."""
    if values.dtype.kind == "m":
        minutes = pd.TimedeltaIndex(values).total_seconds().to_numpy() / 60
        return minutes, np.zeros(len(values), bool)
    if values.dtype.kind in "biufMc":
        return None
    codes, distinct = pd.factorize(values.mask(is_missing(values)))
    texts = pd.Series([str(clock_text(x)) for x in distinct], dtype=str)
    fields = texts.replace("0", "0:00").str.extract(_FIELDS).astype(float).to_numpy()
    if not texts.str.contains(":").any() or np.isnan(fields[:, 0]).any():
        return None
    minutes = np.append(np.nan_to_num(fields) @ [60, 1, 1 / 60], np.nan)
    return minutes[codes], np.append(np.isnan(fields[:, 2]), False)[codes]


def is_ambiguous(values: pd.Series) -> bool:
    """Whether it has durations such as 7:30, which could be h:mm or mm:ss."""
    read = clock_minutes(values)
    return read is not None and bool((read[1] & (read[0] > 0)).any())


def in_minutes(
    frame: pd.DataFrame,
    parts: Sequence[str],
    total: float | None = None,
    spelling: str | None = None,
) -> dict[str, Array]:
    """Those of the parts that are durations. The rows' sums tell h:mm from mm:ss."""
    read = {part: own for part in parts if (own := clock_minutes(column(frame, part)))}
    readings = {
        name: {part: np.where(is_short, x * unit, x) for part, (x, is_short) in read.items()}
        for name, unit in SPELLINGS.items()
    }
    doubtful = [part for part in read if is_ambiguous(frame[part])]
    if read:
        _refuse_hours(frame, [x for x in parts if x not in read], readings[spelling or "h:mm"])
    if spelling or not doubtful:
        return readings[spelling or "h:mm"]
    others = sum(numbers(frame, part) for part in parts if part not in read)
    sums = {name: np.asarray(others + sum(own.values())) for name, own in readings.items()}
    totals = np.array([DAY, total if total and total > 100 else DAY])[:, None]
    for tolerance in (_NEAR, _EXACT):
        errors = {name: np.abs(x[~np.isnan(x)] / totals - 1).min(0) for name, x in sums.items()}
        fitting = [name for name, x in errors.items() if (x <= tolerance).sum() > len(x) / 2]
        if len(fitting) == 1:
            return readings[fitting[0]]
    raise DataError(
        f"{listing(doubtful)} holds values such as {frame[doubtful[0]].dropna().iloc[0]!r}, which "
        "could be hours and minutes, or minutes and seconds, and the rows' sums do not tell. Read "
        'the file with durations="h:mm" or durations="mm:ss", or write 7:30:00.'
    )


def _refuse_hours(frame: pd.DataFrame, plain: list[str], minutes: dict[str, Array]) -> None:
    """Beside durations, plain numbers count as minutes. They must not fill the day as hours."""
    sums = sum(minutes.values()) + sum(60 * numbers(frame, part) for part in plain)
    as_minutes = sum(minutes.values()) + sum(numbers(frame, part) for part in plain)
    are_hours = (np.abs(sums / DAY - 1) < _NEAR) & (np.abs(as_minutes / DAY - 1) > _NEAR)
    if np.mean(are_hours) > 0.5:
        raise DataError(
            f"{listing(minutes)} is written as durations, which become minutes, but "
            f"{listing(plain)} seems to be in hours. Multiply that by 60."
        )
