"""Reading and checking the part columns."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.data.durations import in_minutes
from multilevelcoda_pymc.data.frames import numbers, refuse_rows
from multilevelcoda_pymc.errors import DataError, listing, row_listing
from multilevelcoda_pymc.simplex.partitions import MAX_PARTS

_MOST_LISTED = 12


def read_parts(frame: pd.DataFrame, parts: Sequence[str]) -> Array:
    """The parts as a (rows, parts) array of non-negative numbers, with NaN for gaps."""
    if not 2 <= len(parts) <= MAX_PARTS:
        raise DataError(
            f"A composition needs 2 to {MAX_PARTS} parts, but got {len(parts)}: {listing(parts)}. "
            "Pass a list of the part columns."
        )
    minutes = in_minutes(frame, parts)
    values = np.array([minutes[x] if x in minutes else numbers(frame, x) for x in parts])
    for part, amounts in zip(parts, values, strict=True):
        remedy = "Correct them, or set them to NaN if the value means 'unknown'."
        refuse_rows(frame, amounts < 0, f"Part {part!r} is negative", remedy)
    return values.T


def refuse_empty_rows(frame: pd.DataFrame, values: Array, parts: Sequence[str]) -> None:
    """A row of zeros has no ratios, so nothing can be imputed from it."""
    problem = f"All parts ({listing(parts)}) are zero"
    refuse_rows(frame, (values == 0).all(1), problem, "Remove those rows, or set them to NaN.")


def positive_parts(
    frame: pd.DataFrame, parts: Sequence[str], keep_gaps: bool = False, keep_zeros: bool = False
) -> Array:
    """The parts, refused if log-ratios cannot be taken."""
    values = read_parts(frame, parts)
    refuse_empty_rows(frame, values, parts)
    faults = {"zero": (values == 0) & (not keep_zeros)} | (
        {} if keep_gaps else {"missing": np.isnan(values)}
    )
    found = [
        f"  {part!r}: {bad.sum():,} {fault} ({row_listing(frame.index[bad])})"
        for k, part in enumerate(parts)
        for fault, mask in faults.items()
        if (bad := mask[:, k]).any()
    ]
    if found:
        limit = ", detection_limit=<smallest amount measurable>" if faults["zero"].any() else ""
        shown = "parts" if parts[_MOST_LISTED:] else repr(list(parts))
        true = 'If the zeros are true ones, as in counts, pass zeros="keep" to complr.\n' * bool(
            limit
        )
        raise DataError(
            "Log-ratios need every part above zero, but:\n"
            + "\n".join(found[:_MOST_LISTED])
            + f"\n  and {len(found) - _MOST_LISTED:,} more" * bool(found[_MOST_LISTED:])
            + "\n"
            f"Fill them in first: data = mc.impute(data, parts={shown}{limit})\n{true}"
            "Rows with no part recorded cannot be filled in: drop them with "
            'data.dropna(subset=parts, how="all"), or pass missing="keep" to complr.'
        )
    return values


def shortened(parts: Sequence[str]) -> str:
    """Their names, or the first few and how many more there are."""
    more = f" and {len(parts) - _MOST_LISTED:,} more" * (len(parts) > _MOST_LISTED)
    return ", ".join(parts[:_MOST_LISTED]) + more
