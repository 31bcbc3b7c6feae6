"""`read`: a data file as people save it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from multilevelcoda_pymc.arrays import Array
from multilevelcoda_pymc.data.durations import SPELLINGS, clock_minutes, in_minutes, is_ambiguous
from multilevelcoda_pymc.data.frames import (
    Names,
    as_pandas,
    column_names,
    label,
    labelled,
    refuse_rows,
)
from multilevelcoda_pymc.errors import (
    DataError,
    DataWarning,
    Error,
    FileError,
    check_choice,
    listing,
    nearest,
    warn,
)
from multilevelcoda_pymc.io.cells import key, sheet_rows, table_in, text_rows
from multilevelcoda_pymc.io.labelled_files import LABELLED, as_factor, read_labelled, refuse_codes
from multilevelcoda_pymc.io.margins import refuse_totals, without_units
from multilevelcoda_pymc.io.values import Cells, decimal_mark, with_dates
from multilevelcoda_pymc.progress import shown_if_slow

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


@dataclass(frozen=True)
class Spelling:
    """How a file is written, where it does not say."""

    sheet: str | None = None
    table: str | None = None
    decimal: str | None = None
    encoding: str | None = None  # By default UTF-8, or what an SPSS, Stata or SAS file declares.
    durations: str | None = None
    levels: Mapping[str, Sequence[object]] = field(default_factory=dict)


@shown_if_slow("Reading")
def read(
    path: str | PathLike[str],
    parts: Names = None,
    *,
    columns: Names = None,
    text: Names = None,
    levels: Mapping[str, Sequence[object]] | None = None,
    sheet: str | None = None,
    table: str | None = None,
    decimal: str | None = None,
    durations: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read a CSV or other text file, perhaps gzipped; or Excel, Parquet, SPSS, Stata or SAS.

    Separators, title rows, a row of units, blank rows, decimal commas and the usual marks of
    missing values are recognised. Whatever is ambiguous is refused, with the argument that
    settles it.

    Parameters
    ----------
    path
        The file.
    parts
        The part columns. They must be numbers or durations, and they help to find the header.
    columns
        Read only these and the parts. Names are matched whatever their letter case.
    text
        Columns to keep as text. Those with codes such as 007 are kept so anyway.
    levels
        The categories of ordered columns, lowest first: {"health": ["poor", "fair", "good"]}.
    sheet, table
        One of a workbook's sheets; one of the titled tables that are stacked in a file.
    decimal, durations, encoding
        "." or ","; whether 7:30 is "h:mm" or "mm:ss"; and the text's encoding if not UTF-8.

    Returns
    -------
    pandas.DataFrame
        Durations are in minutes, and columns whose values all have labels are categories.

    Examples
    --------
    >>> from pathlib import Path
    >>> import multilevelcoda_pymc as mc
    >>> _ = Path("days.csv").write_text("Wave 1\\n\\nid;sleep;wake\\n007;7:30;16:30\\n")
    >>> mc.read("days.csv")
        id  sleep   wake
    0  007  450.0  990.0
    """
    if not isinstance(levels, Mapping | None):
        raise Error("levels must be a dict, such as {'health': ['poor', 'fair', 'good']}.")
    names = column_names(parts, "parts")
    chosen = column_names(columns, "columns")
    ids = column_names(text, "text")
    spelling = Spelling(sheet, table, decimal, encoding, durations, levels or {})
    source = Source(Path(path).expanduser(), (*names, *chosen), spelling)
    frame = source.frame(names, chosen if chosen else None, ids, ())
    return frame.assign(**{x: with_dates(frame[x]) for x in frame if x not in ids}).reset_index(
        drop=True
    )


class Source:
    """A file's table. `hints` are names that its header should have."""

    def __init__(self, path: Path, hints: Sequence[str], spelling: Spelling) -> None:
        check_choice("decimal", spelling.decimal or ".", (".", ","))
        check_choice("durations", spelling.durations or "h:mm", list(SPELLINGS))
        if not path.is_file():
            raise FileError(f"There is no file {path}. Check the path.")
        self._spelling = spelling
        self._labels: dict[str, Mapping] = {}
        self._separator: str | None = None  # none where the values have their types already
        suffix = path.suffix.lower()
        with _reading(path, spelling.encoding):
            if suffix in (".parquet", ".pq"):
                self._cells = _parquet(path)
            elif suffix in LABELLED:
                self._cells, self._labels = read_labelled(path, spelling.encoding)
            else:
                if suffix in _WORKBOOKS:
                    rows, self._separator = sheet_rows(path, spelling.sheet, hints), ""
                else:
                    rows, self._separator = text_rows(path, spelling.encoding, hints)
                self._cells = without_units(_headed(table_in(rows, spelling.table, hints, path)))
        if self._cells.empty:
            raise DataError(f"{path} has a header but no rows. Check that it is the right file.")

    def names(self, pieces: Sequence[str]) -> list[str]:
        """Pieces of a list, joined again where a column's name has a comma."""
        known = {key(x).replace(", ", ","): str(x).strip() for x in self._cells if "," in str(x)}
        for end in range(len(pieces), 1, -1) if known else ():
            if name := known.get(key(",".join(pieces[:end]))):
                return [name, *self.names(pieces[end:])]
        return [pieces[0], *self.names(pieces[1:])] if pieces and known else list(pieces)

    def frame(
        self,
        parts: Sequence[str],
        others: Sequence[str] | None,
        ids: Collection[str],
        numeric: Collection[str],
    ) -> pd.DataFrame:
        """These columns as the user spelled them, or all; with the file's own row numbers.

        `ids` stay text, so that 007 is not 7. The `numeric` ones stay numbers, whatever labels.
        """
        named = list(dict.fromkeys((*parts, *(others or ()), *ids, *self._spelling.levels)))
        places = {name: self._place(name) for name in named}
        if others is None:
            rest = [k for k in range(self._cells.shape[1]) if k not in places.values()]
            places |= {(x := str(self._cells.columns[k]).strip()): self._place(x) for k in rest}
            places = dict(sorted(places.items(), key=lambda item: item[1]))
        texts = set(ids) - set(others or ())
        frame = self._typed(places, named, texts, {*parts, *numeric}).dropna(how="all")
        frame = frame.assign(**self._minutes(frame, parts, texts))
        refuse_totals(frame)
        for name, levels in self._spelling.levels.items():
            frame[name] = _ordered(frame, name, list(map(label, levels)))
        return frame

    def _place(self, name: str) -> int:
        matches = [k for k, own in enumerate(self._cells.columns) if key(own) == key(name)]
        exact = [k for k in matches if str(self._cells.columns[k]).strip() == name]
        if len(exact or matches) > 1:
            raise DataError(
                f"The file has {len(matches)} columns named {name!r}. Rename all but one."
            )
        if not matches:
            raise DataError(
                f"The file has no column {name!r}. {nearest(name, self._cells.columns)}"
            )
        return (exact or matches)[0]

    def _typed(
        self, places: dict[str, int], named: list[str], texts: set[str], numeric: set[str]
    ) -> pd.DataFrame:
        """A doubt about a column is an error if it was `named`, and otherwise a warning."""
        columns = {name: self._cells.iloc[:, k] for name, k in places.items()}
        if self._separator is not None:
            cells = {name: Cells(name, own) for name, own in columns.items()}
            measured = [own for name, own in cells.items() if name not in texts]
            decimal = self._spelling.decimal or decimal_mark(measured, self._separator)
            for name, own in cells.items():
                doubt = _refuse if name in named else _mention
                columns[name] = (
                    own.as_text() if name in texts else own.values(decimal, name in numeric, doubt)
                )
        for name in (name for name in columns if name not in texts):
            if labels := self._labels.get(self._cells.columns[places[name]]):
                columns[name] = (
                    columns[name] if name in numeric else as_factor(columns[name], labels)
                )
                try:
                    refuse_codes(columns[name].to_frame(name), name, labels)
                except DataError as error:
                    (_refuse if name in named else _mention)(error)
        return pd.DataFrame(columns)

    def _minutes(
        self, frame: pd.DataFrame, parts: Sequence[str], texts: set[str]
    ) -> dict[str, Array]:
        spelling = self._spelling.durations
        found = in_minutes(frame, parts, None, spelling)
        rest = [name for name in frame if name not in (*parts, *texts)]
        # The other columns may be clock times, which stay as they are unless that is clear.
        timed = [name for name in rest if clock_minutes(frame[name])]
        plain = [name for name in timed if spelling or not is_ambiguous(frame[name])]
        for names in (*([name] for name in plain), timed if timed[1:] else []):
            with suppress(DataError):
                found |= in_minutes(frame, names, None, spelling)
        return found


def _refuse(error: DataError) -> None:
    raise error


def _mention(error: DataError) -> None:
    warn(str(error), DataWarning)


@contextmanager
def _reading(path: Path, encoding: str | None) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except UnicodeError:
        raise FileError(
            f"{path} is not {encoding or 'utf-8'} text. Save it as CSV UTF-8, or pass "
            'encoding="cp1252" or encoding="utf-16".'
        ) from None
    except Exception as error:  # Each reader has errors of its own for a damaged file.
        remedy = 'Pass encoding="cp1252"' if "encod" in str(error) else "Check that it is complete"
        raise FileError(f"Cannot read {path}: {error}. {remedy}.") from None


def _parquet(path: Path) -> pd.DataFrame:
    from pyarrow import parquet

    table = parquet.read_table(path)
    # Only pandas means anything by the order of unordered categories.
    frame = table.to_pandas() if table.schema.pandas_metadata else as_pandas(table)
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    return frame.set_axis(range(1, len(frame) + 1))


def _headed(cells: pd.DataFrame) -> pd.DataFrame:
    """Columns with no header are dropped if they are empty or count the rows, and else named."""
    names = [label(name) for name in cells.columns]
    kept = [k for k, name in enumerate(names) if name or _has_data(cells.iloc[:, k].map(label))]
    return cells.iloc[:, kept].set_axis([names[k] or f"column {k + 1}" for k in kept], axis=1)


def _has_data(values: pd.Series) -> bool:
    counts = pd.to_numeric(values, errors="coerce")
    return (values != "").any() and not (counts.notna().all() and (counts.diff()[1:] == 1).all())


def _ordered(frame: pd.DataFrame, name: str, levels: list[str]) -> pd.Categorical:
    values = labelled(frame[name])
    if len(set(map(key, levels))) < max(len(levels), 2):
        raise Error(f"Give two or more different levels for {name!r}, lowest first.")
    places = pd.Index(list(map(key, levels))).get_indexer(values.categories.map(key))
    codes = np.append(places, -1)[values.codes]
    problem = f"{name!r} holds {listing(values.categories[places < 0], 3)}, which is no level,"
    refuse_rows(frame, (codes < 0) & (values.codes >= 0), problem, "Add it, or blank those cells.")
    return pd.Categorical.from_codes(codes, pd.Index(levels), ordered=True)
