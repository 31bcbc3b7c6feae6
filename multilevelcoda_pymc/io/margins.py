"""Rows at a table's edge that are not data: units below the header, and totals."""

import numpy as np
import pandas as pd

from multilevelcoda_pymc.data.frames import refuse_rows
from multilevelcoda_pymc.errors import DataWarning, warn
from multilevelcoda_pymc.io.values import MISSING

_AVERAGES = ("mean", "average", "avg")
_LOOKED_AT = 200  # rows
_NUMBER = r"[-+]?\d[\d.,: ]*"


def without_units(cells: pd.DataFrame) -> pd.DataFrame:
    """A first row of words, two or more of them above columns of numbers, is part of the header."""
    text = cells[:_LOOKED_AT].map(lambda cell: str(cell).strip()).astype(str)
    is_blank = text.apply(lambda own: own.str.lower().isin(MISSING)).to_numpy(bool)
    is_number = text.apply(lambda own: own.str.fullmatch(_NUMBER)).to_numpy(bool)
    if len(text) < 3 or is_number[0].any():
        return cells
    is_measured = (is_number | is_blank)[1:].all(0) & is_number.any(0)
    units = text.iloc[0][is_measured & ~is_blank[0]]
    if len(units) < 2:
        return cells
    shown = ", ".join(units[:3])
    warn(f"Row {cells.index[0]} holds no data but words ({shown}), so it is left out.", DataWarning)
    return cells[1:]


def refuse_totals(frame: pd.DataFrame) -> None:
    """In a total row, most numbers are the sums of their columns' others."""
    values = frame.select_dtypes("number").to_numpy(float)
    is_known = np.isfinite(values)
    values = np.where(is_known, values, 0)
    # Two equal values, or signed ones, add up that way by chance.
    can_tell = ((values != 0).sum(0) > 2) & (values >= 0).all(0)
    sums = (np.isclose(2 * values, values.sum(0), rtol=1e-3, atol=0) & can_tell).sum(1)
    is_total = (sums > 1) & (2 * sums > (is_known & can_tell).sum(1))
    refuse_rows(
        frame, is_total, "The numbers are the sums of all other rows", "Delete that total row."
    )
    is_named = frame[-1:].map(lambda cell: str(cell).casefold() in _AVERAGES).any(axis=None)
    means = values.sum(0) / np.maximum(is_known.sum(0), 1)
    is_mean = is_named & np.isclose(values[-1:], means, rtol=0.01)[:, can_tell].any(1)
    refuse_rows(frame[-1:], is_mean, "The numbers are the means of the others", "Delete that row.")
