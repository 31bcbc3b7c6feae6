"""The columns that a model reads, as floats and categoricals of text labels."""

from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from multilevelcoda_pymc.columns.expressions import Column
from multilevelcoda_pymc.data.frames import column, labelled, numbers
from multilevelcoda_pymc.errors import DataError, listing, row_listing
from multilevelcoda_pymc.formula.syntax import quoted

_NUMBERS_IN_A_FACTOR = 10  # Text with more distinct numbers is a numeric column gone wrong.
_NUMBERS_IN_A_SCALE = 5
_MANY_COLUMNS = 50
_STRAY = 0.05  # of the rows


def typed_frame(
    frame: pd.DataFrame, variables: Iterable[str], ids: Iterable[str], factors: Collection[str]
) -> pd.DataFrame:
    """The named columns. `factors` are those that the user declared to be categories."""
    typed: dict[str, Column] = {
        name: _typed(frame, name, name in factors) for name in dict.fromkeys(variables)
    }
    typed |= {name: labelled(column(frame, name)) for name in ids if name not in typed}
    # pandas warns whenever a column is added to a frame of very many separate arrays.
    return pd.DataFrame(typed, index=frame.index, copy=len(typed) > _MANY_COLUMNS)


def columns_of(frame: pd.DataFrame) -> dict[str, Column]:
    """A typed frame's columns, as expressions take them."""
    return {
        str(name): values.array if values.dtype == "category" else values.to_numpy()
        for name, values in frame.items()
    }


def _typed(frame: pd.DataFrame, name: str, is_factor: bool) -> Column:
    values = column(frame, name)
    if values.dtype.kind == "O" and values.dtype != "category" and values.dtype != "str":
        inferred = pd.api.types.infer_dtype(values.dropna().astype(object))
        if inferred in ("integer", "floating", "mixed-integer-float", "decimal"):
            return numbers(frame, name)
        if inferred == "date" and not is_factor:  # Refused as any other date is.
            return numbers(frame[[name]].astype(object).astype("datetime64[s]"), name)
    if values.dtype.kind in "iuf" or (values.dtype.kind in "mMc" and not is_factor):
        return numbers(frame, name)
    labels = labelled(values, sort=True)
    if not is_factor and values.dtype != "category":
        _refuse_numbers_as_text(frame, name, labels)
    return labels


def _refuse_numbers_as_text(frame: pd.DataFrame, name: str, labels: pd.Categorical) -> None:
    texts = labels.categories.str.normalize("NFKC").str.replace(",", ".")
    is_number = np.asarray(pd.to_numeric(texts, errors="coerce").notna())
    count = is_number.sum()
    words = labels.categories[~is_number]
    is_word = np.asarray(labels.isin(words))
    # '4+' beside 1, 2 and 3 is a category. 'refused' is not, and nor is a rare '1O'.
    is_band = (
        len(words) and words.str.fullmatch(r"[<>≤≥=]*\s*[\d.]+\s*(\+|[-–]\s*[\d.]+|or .*)?").all()
    )
    is_stray = (count >= _NUMBERS_IN_A_SCALE and count > len(words)) or (
        count >= 2 and is_word.mean() <= _STRAY
    )
    if count > max(_NUMBERS_IN_A_FACTOR, len(is_number) / 2) or (
        len(words) and is_stray and not is_band
    ):
        rows = row_listing(frame.index[is_word])
        cause = f"because of {listing(words, 3)} in {rows}" if len(words) else "throughout"
        remedy = (
            "Correct or blank those cells" if len(words) else "Convert it with pandas.to_numeric"
        )
        raise DataError(
            f"Column {name!r} holds numbers stored as text, {cause}. {remedy}, or write "
            f"C({quoted(name)}) if they are categories."
        )


def refuse_unordered(values: pd.Series) -> None:
    """Alphabetical order, or that of appearance, would put 'high' before 'low'."""
    is_categorical = values.dtype == "category"
    levels = values.cat.categories if is_categorical else pd.Index(values.dropna().unique())
    if is_categorical and values.cat.ordered:
        return
    is_shuffled = is_categorical and not levels.is_monotonic_increasing
    if is_shuffled or any(isinstance(level, str) for level in levels):
        raise DataError(
            f"The categories of {values.name!r} ({listing(levels)}) have no order. Code them as "
            "numbers, or use pandas.Categorical(values, categories=[lowest, …], ordered=True)."
        )
