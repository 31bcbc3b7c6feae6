"""Reading columns of a user's frame: numbers, labels and cluster codes."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, time
from decimal import Decimal

import narwhals as nw
import numpy as np
import pandas as pd
from narwhals.typing import IntoFrame

from multilevelcoda_pymc.arrays import Array, first_rows, is_constant_within
from multilevelcoda_pymc.errors import DataError, listing, nearest, row_listing

type Frame = pd.DataFrame | IntoFrame
type Names = str | Iterable[str] | None


def as_pandas(data: Frame) -> pd.DataFrame:
    """A pandas frame that can be changed without touching the user's."""
    if isinstance(data, pd.DataFrame):
        frame = data.copy(deep=False)  # pandas copies on write
    else:
        try:
            wrapped = nw.from_native(data)
        except TypeError:
            raise DataError(
                f"Expected a pandas or Polars data frame, not {type(data).__name__}. "
                "Build one with pandas.DataFrame(...) or pandas.read_csv(...)."
            ) from None
        frame = _converted(wrapped.collect() if isinstance(wrapped, nw.LazyFrame) else wrapped)
    if len(frame) == 0:
        raise DataError("The data have no rows. Check the filters that produced them.")
    return frame


def _converted(frame: nw.DataFrame) -> pd.DataFrame:
    """With the types that pandas itself would give. Only an Enum's categories have an order."""
    schema = frame.schema
    wide = [name for name, kind in schema.items() if kind in (nw.Int128, nw.UInt128, nw.Decimal)]
    texts = [*wide, *(name for name, kind in schema.items() if kind == nw.Categorical)]
    converted = frame.with_columns(nw.col(name).cast(nw.String) for name in texts).to_pandas()
    for name in wide:
        converted[name] = converted[name].map(Decimal, na_action="ignore").astype(object)
    for name in (name for name, kind in schema.items() if kind == nw.Enum):
        converted[name] = converted[name].cat.as_ordered()
    return converted


def column_names(names: Names, argument: str) -> tuple[str, ...]:
    """None, one name or several, as a tuple without repeats."""
    if names is None:
        return ()
    several = isinstance(names, Iterable) and not isinstance(names, str)
    listed = tuple(names) if several else (names,)
    if isinstance(names, set | frozenset) or not all(isinstance(name, str) for name in listed):
        raise DataError(f"{argument} must be a column name or a list of names, not {names!r}.")
    if repeated := sorted({str(name) for name in listed if listed.count(name) > 1}):
        raise DataError(f"{argument} names {listing(repeated)} more than once. List each once.")
    return tuple(str(name) for name in listed)


def column(frame: pd.DataFrame, name: str) -> pd.Series:
    """One column, or an error offering the nearest name."""
    if not isinstance(name, str):
        raise DataError(
            f"Give the name of one column, not {name!r}. Combine several into one first."
        )
    if name not in frame.columns:
        hint = nearest(name, frame.columns)
        if name in frame.index.names:
            hint = "It is in the index: call .reset_index() first."
        raise DataError(f"The data have no column {name!r}. {hint}")
    values = frame[name]
    if isinstance(values, pd.DataFrame):
        raise DataError(f"Several columns are named {name!r}. Rename or drop all but one.")
    return values


def numbers(frame: pd.DataFrame, name: str) -> Array:
    """A column as floats, with NaN for gaps."""
    values = column(frame, name)
    if values.dtype.kind in "mMc":
        series = f"data[{name!r}]"
        remedy = f"{series}.dt.total_seconds() / 60 gives minutes"
        if values.dtype.kind == "M":
            dates = f"pandas.to_datetime({series})"
            remedy = f"({dates} - {dates}.min()).dt.days gives days"
        raise DataError(
            f"Column {name!r} holds {values.dtype} values, not plain numbers. Convert it first: "
            f"{remedy}."
        )
    if values.dtype.kind not in "biuf":
        parsed = pd.to_numeric(values.astype(object), errors="coerce").astype(float)
        text = parsed.isna().to_numpy() & ~is_missing(values)
        if text.any():
            raise DataError(
                f"Column {name!r} holds text ({listing(values[text].unique(), 3)}) in "
                f"{row_listing(frame.index[text])}. Replace it with numbers, or NaN if unknown."
            )
        values = parsed
    result = values.to_numpy(dtype=float, na_value=np.nan)
    refuse_rows(frame, np.isinf(result), f"Column {name!r} is infinite", "Correct or remove them.")
    return result


def refuse_rows(frame: pd.DataFrame, bad: Array, problem: str, remedy: str) -> None:
    """Raise if any row is bad, naming the first few by their index labels."""
    if bad.any():
        raise DataError(f"{problem} in {row_listing(frame.index[bad])}. {remedy}")


def is_missing(values: pd.Series) -> Array:
    """True for gaps, and for text that is blank."""
    if values.dtype.kind in "biufmM":
        return values.isna().to_numpy()
    return np.asarray(labelled(values).codes < 0)


def label(value: object) -> str:
    """A level's text, the same for 185, 185.0 and '185'."""
    if type(value) in (str, int):  # First, since a study may have 100,000 such ids.
        return str(value).strip()
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if isinstance(value, Decimal):
        return str(int(value)) if value == value.to_integral() else str(float(value))
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return str(value).strip()


def level_label(value: object, levels: Collection[str]) -> str:
    """`label`, except that 0 and 1 also name the levels False and True."""
    text = label(value)
    return {"0": "False", "1": "True"}.get(text, text) if set(levels) <= {"False", "True"} else text


def labelled(values: pd.Series | pd.Categorical | Array, sort: bool = False) -> pd.Categorical:
    """Values as a categorical of text labels: by first appearance, or in their natural order."""
    codes, uniques = pd.factorize(values, sort=sort)
    merged, labels = pd.factorize(np.array([label(u) or None for u in uniques.tolist()], object))
    return pd.Categorical.from_codes(np.append(merged, -1)[codes], pd.Index(labels, dtype=object))


def clusters(frame: pd.DataFrame, names: Sequence[str]) -> pd.Categorical:
    """Each row's combination of the id columns, labelled 'school:child', by first appearance."""
    ids = [labelled(column(frame, name)) for name in names]
    for name, values in zip(names, ids, strict=True):
        remedy = "Fill in the id, or remove those rows."
        refuse_rows(frame, values.codes < 0, f"The id column {name!r} is missing", remedy)
    if len(ids) == 1:
        return ids[0]
    codes = combinations([values.codes for values in ids], len(frame))
    first = first_rows(codes)
    # Escaping keeps ('a:b', 'c') and ('a', 'b:c') apart.
    pieces = [[text.replace("\\", "\\\\").replace(":", "\\:") for text in v[first]] for v in ids]
    labels = [":".join(texts) for texts in zip(*pieces, strict=True)]
    return pd.Categorical.from_codes(codes, pd.Index(labels, dtype=object))


def combinations(columns: Iterable[pd.Series | pd.Categorical | Array], rows: int) -> Array:
    """Codes 0, 1, … of the distinct combinations of the columns' values, by first appearance."""
    codes = np.zeros(rows, dtype=np.int64)
    for values in columns:
        own, uniques = pd.factorize(values, use_na_sentinel=False)
        codes = pd.factorize(codes * len(uniques) + own)[0]
    return codes


def cluster_ids(
    frame: pd.DataFrame, idvars: tuple[str, ...], groupings: Sequence[tuple[str, ...]]
) -> tuple[str, ...]:
    """What a model's clusters are: the `idvars`, or else a grouping that lies within all others."""
    if idvars:
        return idvars
    codes = {ids: clusters(frame, ids).codes for ids in groupings}
    for ids, own in codes.items():
        if all(is_constant_within(other, own) for other in codes.values()):
            return ids
    return ()


def stacked_frames(first: pd.DataFrame, second: pd.DataFrame, ids: Sequence[str]) -> pd.DataFrame:
    """Two typed frames as one. If the second lacks an id, each of its rows gets its own."""
    alone = pd.Categorical([f"(row {k})" for k in range(len(second))])
    second = second.assign(**{name: alone for name in ids if name not in second})
    whole = pd.concat([first, second], ignore_index=True)
    mixed = [name for name, values in whole.items() if values.dtype not in ("float64", "category")]
    return whole.assign(**{name: labelled(whole[name]) for name in mixed})


def with_columns(frame: pd.DataFrame, added: Mapping[str, Array]) -> pd.DataFrame:
    """With new columns, however many, and its own attributes."""
    whole = pd.concat([frame, pd.DataFrame(added, frame.index)], axis=1)
    whole.attrs = frame.attrs
    return whole
