"""Repeated measures: `lag` by calendar time, and `center` within clusters."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.data.complr import with_coordinates
from multilevelcoda_pymc.data.composition import Composition
from multilevelcoda_pymc.data.coordinates import Coordinates
from multilevelcoda_pymc.data.frames import (
    Frame,
    Names,
    as_pandas,
    clusters,
    column,
    column_names,
    numbers,
)
from multilevelcoda_pymc.data.occasions import (
    occasions,
    refuse_no_pairs,
    refuse_repeats,
    series_codes,
    shifted_rows,
)
from multilevelcoda_pymc.errors import DataError, Error, check_count, listing


def lag(
    data: Composition | Frame,
    columns: str | Sequence[str],
    time: str | None = None,
    idvar: str | Sequence[str] | None = None,
    periods: int | Sequence[int] = 1,
) -> Composition | pd.DataFrame:
    """Add each column's value `periods` earlier in the same cluster, as `x_lag1`.

    For an outcome's own previous value, write `lag(y)` in the formula instead.

    Parameters
    ----------
    data
        A frame or a `Composition`. It is not changed.
    columns
        Those to lag. "ilr" or "wilr" adds the earlier day as a composition named "lag1", with
        `lag1_wilr`.
    time, idvar
        By default a `Composition`'s own. `time` holds dates, where a period is a calendar day, or
        whole numbers. A skipped day gives a missing value.
    periods
        Negative ones look ahead, as `x_lead1`.

    Returns
    -------
    pandas.DataFrame or Composition
        Whichever was given.

    Examples
    --------
    >>> import pandas as pd
    >>> import multilevelcoda_pymc as mc
    >>> days = pd.DataFrame({"id": 1, "day": [1, 2, 4], "x": [5, 6, 7]})
    >>> mc.lag(days, "x", "day", "id")["x_lag1"].tolist()
    [nan, 5.0, nan]
    """
    frame, recipes, ids = _unpacked(data, idvar)
    names = column_names(columns, "columns")
    time = time or (recipes[0].time if recipes else "")
    if not time:
        raise Error("lag needs the column of times. Pass time=, here or to complr.")
    times = occasions(frame, time, whole=True)
    refuse_repeats(frame, ids, time, times)
    codes = series_codes(frame, ids)
    wanted = [recipe for recipe in recipes if set(names) & set(recipe.keywords())]
    plain = [name for name in names if not any(name in recipe.keywords() for recipe in wanted)]
    for period in periods if np.iterable(periods) else [periods]:
        check_count("periods", period, -(10**6), 10**6)
        if period == 0:
            raise Error("periods cannot be 0. Use 1 for the day before, or -1 for the day after.")
        source = shifted_rows(codes, times, period)
        refuse_no_pairs(source, time, period)
        suffix = f"lag{period}" if period > 0 else f"lead{-period}"
        moved = dict.fromkeys([*plain, *(part for recipe in wanted for part in recipe.parts)])
        frame = _extended(
            frame, {f"{name}_{suffix}": _taken(column(frame, name), source) for name in moved}
        )
        for recipe in wanted:
            earlier = recipe.shifted(suffix)
            aggregate = np.where(
                source[:, None] >= 0, recipe.read(frame, "aggregate")[source], np.nan
            )
            added = earlier.split(aggregate, recipe.read_means(frame))
            frame = with_coordinates(frame, earlier, added)
            recipes = (*recipes, earlier)
    return Composition(frame, recipes) if recipes else frame


def center(
    data: Composition | Frame,
    columns: str | Sequence[str],
    idvar: str | Sequence[str] | None = None,
) -> Composition | pd.DataFrame:
    """Add each column's cluster mean, `x_between`, and the deviation from it, `x_within`.

    With nested ids there is an `x_between_<id>` for each, the inner ones as deviations from the
    level above.

    Parameters
    ----------
    data
        A frame or a `Composition`. It is not changed.
    columns
        The numeric columns to split.
    idvar
        The cluster column, or nested ones. By default a `Composition`'s own.

    Returns
    -------
    pandas.DataFrame or Composition
        Whichever was given.

    Examples
    --------
    >>> import pandas as pd
    >>> import multilevelcoda_pymc as mc
    >>> mc.center(pd.DataFrame({"id": [1, 1], "x": [2, 4]}), "x", "id")
       id  x  x_between  x_within
    0   1  2        3.0      -1.0
    1   1  4        3.0       1.0
    """
    frame, recipes, ids = _unpacked(data, idvar)
    if not ids:
        raise Error("center needs the clusters to centre within. Pass idvar.")
    levels = [clusters(frame, ids[: k + 1]).codes for k in range(len(ids))]
    added = {}
    for name in column_names(columns, "columns"):
        values = pd.Series(numbers(frame, name))
        above = 0.0
        for own, codes in zip(ids, levels, strict=True):
            means = values.groupby(codes).transform("mean").to_numpy()
            added[f"{name}_between_{own}" if ids[1:] else f"{name}_between"] = means - above
            above = means
        added[f"{name}_within"] = values.to_numpy() - above
    frame = _extended(frame, added)
    return Composition(frame, recipes) if recipes else frame


def _unpacked(
    data: Composition | Frame, idvar: Names
) -> tuple[pd.DataFrame, tuple[Coordinates, ...], tuple[str, ...]]:
    ids = column_names(idvar, "idvar")
    if isinstance(data, Composition):
        return as_pandas(data.data), data.coordinates, ids or data.coordinates[0].idvars
    return as_pandas(data), (), ids


def _extended(frame: pd.DataFrame, added: Mapping[str, object]) -> pd.DataFrame:
    if taken := [name for name in added if name in frame.columns]:
        raise DataError(f"The data already have {listing(taken)}. Rename or drop them first.")
    return frame.assign(**added)


def _taken(values: pd.Series, source: Array) -> pd.api.extensions.ExtensionArray:
    return values.reset_index(drop=True).reindex(source).array
