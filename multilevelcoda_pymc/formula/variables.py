"""The columns that a model reads, as floats and categoricals of text labels."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd

from multilevelcoda_pymc.data.frames import column, labelled, numbers
from multilevelcoda_pymc.errors import DataError, listing, row_listing

# Text with more distinct numbers than this is a numeric column gone wrong, not a factor.
_NUMBERS_IN_A_FACTOR = 10


def typed_frame(
    frame: pd.DataFrame, variables: Iterable[str], ids: Iterable[str], factors: Collection[str]
) -> pd.DataFrame:
    """The named columns. `factors` are those that the user declared to be categories."""
    typed: dict[str, Any] = {
        name: _typed(frame, name, name in factors) for name in dict.fromkeys(variables)
    }
    typed |= {name: labelled(column(frame, name)) for name in ids if name not in typed}
    return pd.DataFrame(typed, index=frame.index, copy=False)


def columns_of(frame: pd.DataFrame) -> dict[str, Any]:
    """A typed frame's columns, as expressions take them."""
    return {
        str(name): values.array if values.dtype == "category" else values.to_numpy()
        for name, values in frame.items()
    }


def _typed(frame: pd.DataFrame, name: str, is_factor: bool) -> Any:
    values = column(frame, name)
    if values.dtype == object:
        inferred = pd.api.types.infer_dtype(values)
        if inferred in ("integer", "floating", "mixed-integer-float", "decimal"):
            return numbers(frame, name)
    if values.dtype.kind in "iuf" or (values.dtype.kind in "mMc" and not is_factor):
        return numbers(frame, name)
    labels = labelled(values, sort=True)
    if not is_factor and values.dtype != "category":
        is_number = pd.to_numeric(labels.categories.str.replace(",", "."), errors="coerce").notna()
        if is_number.sum() > max(_NUMBERS_IN_A_FACTOR, len(is_number) / 2):
            words = labels.categories[~is_number]
            rows = row_listing(frame.index[np.asarray(labels.isin(words))])
            cause = f"because of {listing(words, 3)} in {rows}" if len(words) else "throughout"
            raise DataError(
                f"Column {name!r} holds numbers stored as text, {cause}. Convert it with "
                f"pandas.to_numeric, or write C({name}) if they are categories."
            )
    return labels
