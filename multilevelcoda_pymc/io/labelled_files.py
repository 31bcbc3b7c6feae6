"""SPSS, Stata and SAS files, whose values may carry labels."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from multilevelcoda_pymc.data.frames import label, refuse_rows

LABELLED = {".sav": "sav", ".zsav": "sav", ".dta": "dta", ".xpt": "xport", ".sas7bdat": "sas7bdat"}
_DURATION = re.compile(r"[DM]?TIME\d*|HHMM")


def read_labelled(path: Path, encoding: str | None) -> tuple[pd.DataFrame, dict[str, Mapping]]:
    """The values, with declared missing codes as NaN and rows numbered from 1; and their labels."""
    import pyreadstat

    reader: Callable = getattr(pyreadstat, f"read_{LABELLED[path.suffix.lower()]}")
    frame, meta = reader(str(path), encoding=encoding)
    formats = meta.original_variable_types
    if timed := [name for name in frame if _DURATION.match(formats.get(name) or "")]:
        # As times of day, 24 hours or more would wrap around.
        seconds, _ = reader(
            str(path), encoding=encoding, usecols=timed, disable_datetime_conversion=True
        )
        frame[timed] = seconds[timed].apply(pd.to_timedelta, unit="s")
    texts = frame.select_dtypes("str")
    frame[texts.columns] = texts.mask(texts == "")  # These formats have no missing text.
    return frame.set_axis(range(1, len(frame) + 1)), meta.variable_value_labels


def as_factor(values: pd.Series, labels: Mapping) -> pd.Series:
    """A factor in the codes' order, if every value has a label.

    A scale may label only its ends, and stays numeric."""
    if not values.dropna().isin(list(labels)).all():
        return values
    levels = dict.fromkeys(
        labels[code] for code in sorted(labels, key=lambda x: (isinstance(x, str), x))
    )
    return values.map(labels).astype(pd.CategoricalDtype(list(levels), ordered=True))


def refuse_codes(frame: pd.DataFrame, name: str, labels: Mapping) -> None:
    """Refuse a labelled code, such as −99 for 'refused', that lies apart from the measurements."""
    if frame[name].dtype.kind not in "iuf":
        return
    distinct = np.unique(frame[name].dropna())
    for code in _codes(distinct, labels):
        refuse_rows(
            frame,
            (frame[name] == code).to_numpy(),
            f"Column {name!r} holds {label(code)}, labelled {labels[code]!r},",
            "It lies far from the other values, so it would be fitted as an extreme one. Declare "
            "it missing, or blank those cells.",
        )


def _codes(distinct: np.ndarray, labels: Mapping) -> list[float]:
    """The labelled values beyond a gap that is wider than the range of all the rest."""
    is_labelled = np.isin(distinct, list(labels))
    for count in range(1, len(distinct) - 1):
        for outer, rest in (
            (slice(count), distinct[count:]),
            (slice(-count, None), distinct[:-count]),
        ):
            if is_labelled[outer].all() and len(rest) >= min(count + 1, 3):
                gap = np.abs(distinct[outer][:, None] - rest[[0, -1]]).min()
                # Unless the scale is symmetric, negative codes stand beside amounts of any range.
                is_negative = distinct[outer].max() < 0 <= rest[0] and -distinct[0] not in labels
                if gap > 0.75 * np.ptp(rest) + 1 or (is_negative and not is_labelled.all()):
                    return distinct[outer].tolist()
        if not (is_labelled[:count].all() or is_labelled[-count:].all()):
            break
    return []
