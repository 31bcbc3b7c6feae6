"""`valid_days`: the days on which a device was worn, of people with enough of them."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.data.durations import in_minutes
from multilevelcoda_pymc.data.flow import Flow
from multilevelcoda_pymc.data.frames import Frame, Names, as_pandas, clusters, column_names, numbers
from multilevelcoda_pymc.data.parts import read_parts
from multilevelcoda_pymc.errors import DataError, Error, check_choice, check_count
from multilevelcoda_pymc.imputation.absences import never_small
from multilevelcoda_pymc.simplex.operations import checked_finite

_SLEEP = re.compile(r"sleep|\btst\b", re.IGNORECASE)
_NIGHT = 0.15  # of the day; naps and sleep onset are less


def valid_days(
    data: Frame,
    parts: Sequence[str],
    min_wear: float | None = None,
    min_days: int = 1,
    idvar: Names = None,
    *,
    wear: Names = None,
    max_wear: float | None = None,
    required: Names = None,
    missing: str = "drop",
) -> pd.DataFrame:
    """Leave out the days that were not properly recorded, and count them for `mc.flow`.

    A day on which all but one part is zero was not worn. A night of zero sleep was not recorded,
    and neither was a zero in any other part that is never small. Other zeros stay.

    Parameters
    ----------
    data, parts
        A frame with a row per day, which is not changed; and its part columns.
    min_wear, max_wear
        The limits of a valid day's wear time, in the parts' units.
    min_days, idvar
        How many valid days a person needs, and the column or nested columns that name them.
    wear
        The columns that add up to wear time, such as the waking parts. By default all the parts.
    required
        The parts that must be above zero. By default sleep, and those that are never small.
    missing
        "drop" days with a missing part, or "keep" them for `impute`.

    Returns
    -------
    pandas.DataFrame
        The valid rows, with their index. Durations are in minutes.

    Examples
    --------
    >>> import pandas as pd
    >>> import multilevelcoda_pymc as mc
    >>> days = pd.DataFrame({"sleep": [450, 0, 0, 480], "sit": [600, 900, 1440, 300]})
    >>> days["move"] = [390, 400, 0, 200]
    >>> mc.valid_days(days, ["sleep", "sit", "move"], min_wear=1200).index.tolist()
    [0]
    """
    check_choice("missing", missing, ("drop", "keep"))
    check_count("min_days", min_days)
    names = column_names(parts, "parts")
    ids = column_names(idvar, "idvar")
    if min_days > 1 and not ids:
        raise Error("min_days counts each person's days. Pass idvar.")
    frame = as_pandas(data)
    frame = frame.assign(**in_minutes(frame, names))
    values = read_parts(frame, names)
    worn_in = column_names(wear, "wear") or names
    times = frame.assign(**in_minutes(frame, worn_in))
    worn = np.nansum([numbers(times, x) for x in worn_in], axis=0)
    is_gap = np.isnan(values)
    is_unworn = ((values > 0).sum(1) < min(2, len(names) - 1)) & ~is_gap.any(1)
    faults = {
        "No part recorded": is_gap.all(1),
        "A missing part": is_gap.any(1) & (missing == "drop"),
        "Not worn: all time in one part, or none": is_unworn,
    }
    for name in _required(required, names, values[~is_unworn & ~is_gap.all(1)]):
        faults[f"No {name} recorded"] = values[:, names.index(name)] == 0
    for limit, word, sign in ((min_wear, "under", 1), (max_wear, "over", -1)):
        if limit is not None:
            bound = float(checked_finite(limit, "limits of wear time"))
            faults[f"Wear time {word} {bound:,g}"] = sign * (bound - worn) > 1e-9 * bound

    flow = Flow.of(frame, ids)
    kept = np.ones(len(frame), bool)
    for reason, is_faulty in faults.items():
        kept &= ~is_faulty
        flow = flow.without(reason, frame.loc[kept, [x for x in flow.ids if x in frame]])
    if ids:
        codes = clusters(frame, ids).codes
        kept &= np.bincount(codes, kept)[codes] >= min_days
        flow = flow.without(f"Fewer than {min_days} valid days", frame[kept])
    if not kept.any():
        raise DataError(
            f"No day is valid. Wear time is usually {np.median(worn):.4g}; check the limits and "
            f"their units.\n{flow.table()}"
        )
    return flow.onto(frame[kept])


def _required(given: Names, parts: tuple[str, ...], values: Array) -> tuple[str, ...]:
    if given is not None:
        for name in (chosen := column_names(given, "required")):
            check_choice("required", name, parts)
        return chosen
    if not (values > 0).any():
        return ()
    smallest = np.where(values > 0, values, np.inf).min(0)
    is_large = never_small(values, smallest, np.zeros(len(parts), bool))
    # Where zeros are common, only its name tells unrecorded sleep from a day without work.
    usual = values.sum(0, where=values > 0) / np.maximum((values > 0).sum(0), 1)
    is_sleep = np.array([bool(_SLEEP.search(part)) for part in parts])
    is_large |= is_sleep & (usual > _NIGHT * usual.sum())
    return tuple(np.array(parts)[is_large].tolist())
