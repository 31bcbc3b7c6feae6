"""Reading a data file as people save it: CSV, Excel, Parquet, SPSS or Stata."""

import csv
import io
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pandas as pd

from multilevelcoda_pymc.data.frames import as_pandas, label, refuse_rows
from multilevelcoda_pymc.errors import (
    DataError,
    DataWarning,
    Error,
    FileError,
    listing,
    nearest,
    row_listing,
    warn,
)
from multilevelcoda_pymc.io.labelled_files import as_factor, read_labelled, refuse_codes

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_HEADER_WITHIN = 50  # rows
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", ".")
_SPREADSHEET_ERROR = r"#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|CALC!|ERROR!|GETTING_DATA)"
_WIDE_DIGITS = str.maketrans("０１２３４５６７８９．－＋−", "0123456789.-+-")


@dataclass(frozen=True)
class Request:
    """The columns wanted, spelled as the user typed them, and how the file is written."""

    parts: Sequence[str]
    others: Sequence[str]
    ids: Collection[str]  # Kept as text, so that 007 is not 7.
    numeric: Collection[str]  # Kept as numbers, even if every value has a label.
    sheet: str | None = None
    decimal: str | None = None
    encoding: str | None = None  # By default UTF-8, or what an SPSS or Stata file declares.


def read_table(path: Path, request: Request) -> pd.DataFrame:
    """The wanted columns that the file has, indexed by the file's own row numbers."""
    suffix = path.suffix.lower()
    try:
        if suffix in (".parquet", ".pq"):
            return _selected(_parquet(path), request)
        if suffix in (".sav", ".zsav", ".dta"):
            return _labelled_file(path, request)
        cells, separator = (
            (_workbook(path, request), "") if suffix in _WORKBOOKS else _text(path, request)
        )
    except Error:
        raise
    except UnicodeError:
        raise FileError(
            f"{path} is not {request.encoding or 'utf-8'} text. Save it as CSV UTF-8, "
            "or pass --encoding (cp1252, utf-16)."
        ) from None
    except Exception as error:  # Each reader has errors of its own for a damaged file.
        remedy = (
            "Pass --encoding (cp1252)" if "encod" in str(error) else "Check that it is complete"
        )
        raise FileError(f"Cannot read {path}: {error}. {remedy}.") from None
    return _numbers(_selected(cells, request), request, separator)


def _key(name: object) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(name)).split()).casefold().rstrip(".")


def _header(rows: Sequence[Sequence[object]], parts: Sequence[str]) -> tuple[int, int]:
    """How many parts the best of the first rows names, and its position."""
    found = [
        len({_key(cell) for cell in row} & set(map(_key, parts))) for row in rows[:_HEADER_WITHIN]
    ]
    return max(found, default=0), found.index(max(found)) if found else 0


def _framed(rows: Sequence[Sequence[object]], parts: Sequence[str], source: object) -> pd.DataFrame:
    count, position = _header(rows, parts)
    if count == 0:
        raise DataError(
            f"None of the first {_HEADER_WITHIN} rows of {source} names any of {listing(parts)}. "
            "Check --parts."
        )
    header = rows[position]
    body = {}
    for number, row in enumerate(rows[position + 1 :], position + 2):
        filled = [k for k, cell in enumerate(row) if str(cell).strip()]
        if filled and row != header:
            if filled[-1] >= len(header) or len(row) < len(header) - (not str(header[-1]).strip()):
                raise DataError(
                    f"Row {number} has {len(row)} fields, but the header has {len(header)}. Mend "
                    "or delete it."
                )
            body[number] = [*row, ""][: len(header)]
    return pd.DataFrame(list(body.values()), list(body), header, dtype=object)


def _text(path: Path, request: Request) -> tuple[pd.DataFrame, str]:
    text = path.read_text(encoding=request.encoding or "utf-8-sig")

    def rows(separator: str, limit: int | None = None) -> list[list[str]]:
        return list(
            islice(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), limit)
        )

    separator = max(",;\t|", key=lambda own: _header(rows(own, _HEADER_WITHIN), request.parts)[0])
    return _framed(rows(separator), request.parts, path), separator


def _workbook(path: Path, request: Request) -> pd.DataFrame:
    from python_calamine import CalamineWorkbook, CellError

    with CalamineWorkbook.from_path(path) as book:
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False, preserve_errors=True
            )
            for name in book.sheet_names
        }
    if request.sheet and request.sheet not in sheets:
        raise DataError(f"{path} has no sheet {request.sheet!r}. {nearest(request.sheet, sheets)}")
    names = (
        [request.sheet]
        if request.sheet
        else [n for n in sheets if _header(sheets[n], request.parts)[0] == len(request.parts)]
    )
    if len(names) > 1:
        raise DataError(f"The sheets {listing(names)} all have the parts. Pick one with --sheet.")
    rows = [
        [cell.value if isinstance(cell, CellError) else cell for cell in row]
        for row in sheets[(names or list(sheets))[0]]
    ]
    return _framed(rows, request.parts, path)


def _parquet(path: Path) -> pd.DataFrame:
    from pyarrow import parquet

    table = parquet.read_table(path)
    # Only pandas means anything by the order of unordered categories.
    frame = table.to_pandas() if table.schema.pandas_metadata else as_pandas(table)
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    return frame.set_axis(range(1, len(frame) + 1))


def _labelled_file(path: Path, request: Request) -> pd.DataFrame:
    whole, labels = read_labelled(path, request.encoding)
    frame = _selected(whole, request)
    by_key = {_key(name): own for name, own in labels.items()}
    for name in frame:
        if (own := labels.get(name) or by_key.get(_key(name))) and name not in request.ids:
            if name not in (*request.parts, *request.numeric):
                frame[name] = as_factor(frame[name], own)
            refuse_codes(frame, name, own)
    return frame


def _selected(frame: pd.DataFrame, request: Request) -> pd.DataFrame:
    columns = {}
    for name in dict.fromkeys((*request.parts, *request.others, *request.ids)):
        matches = [k for k, own in enumerate(frame.columns) if _key(own) == _key(name)]
        exact = [k for k in matches if str(frame.columns[k]).strip() == name]
        if len(exact or matches) > 1:
            raise DataError(
                f"The file has {len(matches)} columns named {name!r}. Rename all but one."
            )
        if not matches:
            raise DataError(f"The file has no column {name!r}. {nearest(name, frame.columns)}")
        columns[name] = frame.iloc[:, (exact or matches)[0]]
    return pd.DataFrame(columns).dropna(how="all")


def _numbers(cells: pd.DataFrame, request: Request, separator: str) -> pd.DataFrame:
    """Text cells as numbers where a column holds nothing else."""
    is_text = cells.map(lambda cell: isinstance(cell, str))
    text = cells.map(
        lambda cell: unicodedata.normalize("NFC", label(cell)).translate(_WIDE_DIGITS)
    ).astype(str)
    for name, own in text.items():
        if (failed := own.str.fullmatch(_SPREADSHEET_ERROR)).any():
            warn(
                f"Column {name!r} has {failed.sum():,} spreadsheet errors "
                f"({listing(own[failed].unique(), 3)}), in {row_listing(text.index[failed])}. They "
                "count as missing.",
                DataWarning,
            )
            text[name] = own.mask(failed)
    text = text.mask(text.apply(lambda own: own.str.lower().isin(_MISSING)))
    measured = [name for name in text if name not in request.ids or name in request.others]
    typed = text[measured].where(is_text[measured]).stack().dropna().astype(str)
    decimal = request.decimal or _decimal_mark(typed, separator)
    for name in measured:
        thousands = "." if decimal == "," else ","
        own = text[name]
        grouped = own.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(\{thousands}\d{{3}})+(\{decimal}\d*)?")
        plain = (
            own.mask(grouped, own.str.replace(thousands, ""))
            .str.replace(decimal, ".")
            .where(is_text[name], own)
        )
        values = pd.to_numeric(plain, errors="coerce")
        if values.count() == own.count():
            text[name] = values
        elif values.count() > own.count() / 2 and name in (*request.parts, *request.numeric):
            words = (values.isna() & own.notna()).to_numpy()
            refuse_rows(
                text,
                words,
                f"Column {name!r} holds text ({listing(own[words].unique(), 3)})",
                "Replace it with numbers, or leave it blank.",
            )
        elif len(spellings := own.dropna().drop_duplicates()) > spellings.map(_key).nunique():
            twins = spellings[spellings.map(_key).duplicated(keep=False)]
            raise DataError(
                f"Column {name!r} spells a category in several ways ({listing(twins)}). Use one."
            )
    return text.dropna(how="all")


def _decimal_mark(cells: pd.Series, separator: str) -> str:
    """The mark that some value shows to be decimal. 1,234 and 1.234 alone show nothing."""
    marked = {
        mark: cells[cells.str.fullmatch(rf"[-+]?[\d.,]*\{mark}\d+([eE][-+]?\d+)?")] for mark in ".,"
    }
    sure = {
        mark: own[~own.str.fullmatch(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+")]
        for mark, own in marked.items()
    }
    decided = [mark for mark in ".," if len(sure[mark])]
    doubtful = pd.concat([marked[","], marked["."] if separator == ";" else cells[:0]])
    if len(decided) > 1 or (not decided and len(doubtful)):
        example = (sure[","] if decided else doubtful)[:1]
        (row, name) = example.index[0]
        value = example.iloc[0]
        raise DataError(
            f"{value!r} in column {name!r}, row {row}, leaves the decimal mark unclear. Pass "
            "--decimal , or --decimal ."
        )
    return decided[0] if decided else "."
