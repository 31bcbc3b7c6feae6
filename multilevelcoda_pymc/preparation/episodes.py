"""`from_episodes`: a diary of episodes as a row per day."""

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.data.durations import DAY, clock_minutes
from multilevelcoda_pymc.data.flow import Flow
from multilevelcoda_pymc.data.frames import (
    Frame,
    Names,
    as_pandas,
    clusters,
    column,
    column_names,
    combinations,
    labelled,
    refuse_rows,
)
from multilevelcoda_pymc.data.occasions import is_numbered, occasions
from multilevelcoda_pymc.errors import DataError, DataWarning, Error, listing, warn
from multilevelcoda_pymc.preparation.per_cluster import constant_columns

_LONGEST = 7 * DAY
_CONTIGUOUS = 60  # minutes between an episode and the one before it
_MAX_ACTIVITIES = 2000


def from_episodes(
    data: Frame,
    activity: str,
    start: str,
    end: str,
    idvar: Names = None,
    *,
    date: str | None = None,
    day_start: str = "00:00",
) -> pd.DataFrame:
    """Add up each day's minutes in each activity.

    An episode that runs past midnight is split there. Episodes that overlap share those minutes
    equally, so no day exceeds 1,440. A warning counts gaps and overlaps.

    Parameters
    ----------
    data
        A frame with a row per episode. It is not changed.
    activity
        The column of activities. An episode with none counts as a gap.
    start, end
        Columns of dates with times; or of clock times such as "23:10", or minutes after midnight.
    idvar
        The column, or nested columns, of people.
    date
        For clock times, the column of the day on which an episode starts; by default any named
        "date" or "day". A date's episodes may also run on past midnight, or begin the night before,
        if they are in order. Without one, each person's episodes must be in order.
    day_start
        When a diary's day begins, such as "04:00".

    Returns
    -------
    pandas.DataFrame
        The ids, the date or `day` number, a column per activity, and the minutes of `gap` and
        `overlap`. Columns that never differ within a person are kept.

    Examples
    --------
    >>> import pandas as pd
    >>> import multilevelcoda_pymc as mc
    >>> diary = pd.DataFrame({"what": ["awake", "sleep"], "from": ["0:00", "23:10"]})
    >>> diary["to"] = ["23:10", "06:40"]
    >>> mc.from_episodes(diary, "what", "from", "to")["sleep"].tolist()
    [50.0, 400.0]
    """
    frame = as_pandas(data)
    ids = column_names(idvar, "idvar")
    people = clusters(frame, ids).codes.astype(int) if ids else np.zeros(len(frame), int)
    kinds = labelled(column(frame, activity))
    if not 0 < len(kinds.categories) <= _MAX_ACTIVITIES:
        raise DataError(f"{activity!r} must hold 1 to {_MAX_ACTIVITIES:,} activities. Merge some.")
    if not (origin := clock_minutes(pd.Series([day_start], dtype=object))):
        raise Error(f'day_start must be a clock time such as "04:00", not {day_start!r}.')
    date = date or next((x for x in frame if str(x).casefold() in ("date", "day")), None)
    begins, ends, has_dates = _times(frame, start, end, date, people, origin[0].item())
    problem = f"{end!r} is before {start!r}, or over a week after it,"
    refuse_rows(frame, (ends < begins) | (ends - begins > _LONGEST), problem, "Correct it.")

    rows, days, begins, ends = _split_by_day(begins, ends, kinds.codes >= 0)
    if not len(rows):
        raise DataError(f"No episode has a length. Check {start!r} and {end!r}.")
    keys, cells = np.unique(np.array([people[rows], days]), axis=1, return_inverse=True)
    minutes, overlaps = _shared_minutes(cells * DAY + begins, cells * DAY + ends)
    amounts = np.zeros((keys.shape[1], len(kinds.categories)))
    np.add.at(amounts, (cells, kinds.codes[rows]), minutes)
    when = pd.to_datetime(keys[1], unit="D") if has_dates else keys[1]
    counts = {"gap": DAY - amounts.sum(1), "overlap": np.bincount(cells, overlaps)}
    added = pd.DataFrame(dict(zip(kinds.categories, amounts.T, strict=True))).round(6)
    own = frame.drop(columns=list({activity, start, end, date} - {None, *ids}))
    pieces = [
        constant_columns(own, people).iloc[keys[0]].reset_index(drop=True) if own.size else None,
        pd.DataFrame({date or ("date" if has_dates else "day"): when}),
        added,
        pd.DataFrame(counts).round(6) + 0.0,
    ]
    result = pd.concat(pieces, axis=1)
    if len(taken := result.columns[result.columns.duplicated()]):
        raise DataError(f"The result would have two columns {listing(taken)}. Rename yours.")
    _count_flaws(result)
    return Flow.of(frame, ids, "Episodes").made("Added up for each day", result).onto(result)


def _times(
    frame: pd.DataFrame, start: str, end: str, date: str | None, people: Array, origin: float
) -> tuple[Array, Array, bool]:
    """In minutes from when day zero began; and whether days are dates."""
    first, last = (_clock(frame, name) for name in (start, end))
    if first is None and last is None:
        begins, ends = ((DAY * occasions(frame, name) - origin).round(5) for name in (start, end))
        return begins, ends, True
    if first is None or last is None:
        raise DataError(f"Give both {start!r} and {end!r} with their dates, or both without.")
    lengths = np.where(last >= first, last - first, (last - first) % DAY)
    days = (
        occasions(frame, date, whole=True) if date else 1 + (first - origin) // DAY * (first >= DAY)
    )
    blocks = combinations([people, days], len(frame))
    is_whole_day = (first == last) & (first == origin) & (np.bincount(blocks) == 1)[blocks]
    lengths = np.where(is_whole_day, DAY, lengths)
    clocks = first - origin if date else (first - origin) % DAY
    is_back = (pd.Series(clocks).groupby(blocks).diff() < 0).to_numpy()
    since = (clocks - pd.Series(clocks + lengths).groupby(blocks).shift().to_numpy()) % DAY
    follows = np.minimum(since, DAY - since) <= _CONTIGUOUS
    if date:  # A diary's date runs on past midnight.
        is_back = is_back & (follows | (clocks < 0)) & (np.bincount(blocks, is_back) == 1)[blocks]
    elif (
        follows[~np.isnan(since)].sum() < np.isfinite(since).sum() / 2
        and is_back.sum() > len(frame) / 3
    ):
        raise DataError(
            "The episodes have no dates, and do not follow each other. Put each person's in "
            "order, or pass date=."
        )
    clocks = clocks + DAY * pd.Series(is_back).groupby(blocks).cumsum().to_numpy()
    if date:  # One that begins with the night before is mostly of the day after.
        late = np.bincount(blocks, lengths * (clocks + lengths / 2 - DAY)) > 0
        clocks -= DAY * (late & (np.bincount(blocks, is_back) > 0))[blocks]
    begins = DAY * days + clocks
    return begins, begins + lengths, bool(date) and not is_numbered(frame[date])


def _clock(frame: pd.DataFrame, name: str) -> Array | None:
    """Minutes after midnight; none for a column with dates."""
    values = column(frame, name)
    refuse_rows(frame, values.isna().to_numpy(), f"{name!r} is missing", "Fill in or remove those.")
    if values.dtype.kind in "iuf":
        minutes = values.to_numpy(float)
        # 7.5 hours, 0.31 of a day and 730 are also common ways to write half past seven.
        if minutes.max() <= 24 or (minutes.max() > DAY and (minutes % 100 < 60).all()):
            raise DataError(f"The numbers in {name!r} are no minutes after midnight. Write 7:30.")
        return minutes
    if values.dtype.kind == "O":
        twelve = pd.to_datetime(
            values.astype(str).str.replace(" ", ""), format="%I:%M%p", errors="coerce"
        )
        if twelve.notna().all():
            return (60.0 * twelve.dt.hour + twelve.dt.minute).to_numpy()
    read = clock_minutes(values)
    return read[0] if read else None


def _split_by_day(begins: Array, ends: Array, is_used: Array) -> tuple[Array, Array, Array, Array]:
    """Each piece's row, its day, and its start and end within that day."""
    first = (begins // DAY).astype(int)
    counts = (np.ceil(ends / DAY).astype(int) - first) * (is_used & (ends > begins))
    rows = np.repeat(np.arange(len(begins)), counts)
    days = first[rows] + np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
    return rows, days, (begins[rows] - DAY * days).clip(0), (ends[rows] - DAY * days).clip(max=DAY)


def _shared_minutes(begins: Array, ends: Array) -> tuple[Array, Array]:
    """What each piece gets of its time, and how much of that it had to share."""
    points, places = np.unique([begins, ends], return_inverse=True)
    running = np.cumsum(np.bincount(places.ravel(), np.repeat([1, -1], len(begins))))[:-1]
    each = np.diff(points) / np.maximum(running, 1) * (running > 0)
    sums = np.pad(np.cumsum([each, each * (running > 1)], axis=1), ((0, 0), (1, 0)))
    minutes, overlaps = sums[:, places[1]] - sums[:, places[0]]
    return minutes, overlaps


def _count_flaws(days: pd.DataFrame) -> None:
    found = [
        f"{(days[name] > 0).sum():,} of {len(days):,} days have {words} ({days[name].sum():,.0f} "
        f"minutes, in the column {name!r})."
        for name, words in (("gap", "gaps"), ("overlap", "overlaps, which episodes share"))
        if days[name].any()
    ]
    if found:
        warn(" ".join(found) + " mc.valid_days can leave out incomplete days.", DataWarning)
