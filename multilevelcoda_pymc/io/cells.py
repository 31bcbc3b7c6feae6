"""Finding the table among the cells of a text file or a workbook."""

import csv
import gzip
import io
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import islice, pairwise
from pathlib import Path

import pandas as pd

from multilevelcoda_pymc.errors import DataError, FileError, listing, nearest

type Rows = Sequence[Sequence[object]]

_HEADER_WITHIN = 50  # rows
_MAX_CHARACTERS = 2 * 10**9


def key(name: object) -> str:
    """A header without its letter case and stray spaces."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).split()).casefold().rstrip(".")


def text_rows(path: Path, encoding: str | None, hints: Sequence[str]) -> tuple[Rows, str]:
    """With the separator. `hints` are names that the header should have."""
    opened = gzip.open if path.suffix.lower() == ".gz" else open
    with opened(path, "rt", encoding=encoding or "utf-8-sig") as file:
        text = file.read(_MAX_CHARACTERS + 1)
    if len(text) > _MAX_CHARACTERS:
        raise FileError(f"{path} holds over 2 GB of text. Save it as Parquet.")

    def rows(separator: str, limit: int | None = None) -> list[list[str]]:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        return list(islice(reader, limit))

    def merit(separator: str) -> tuple[int, bool, int]:
        first = rows(separator, _HEADER_WITHIN)
        position = _header(first, hints)
        width = len(first[position]) if first else 0
        agreeing = sum(len(row) - width in (0, separator in " \t") for row in first[position:])
        is_table = width > 1 and agreeing > 1
        return _named(first, hints), is_table and separator != " ", agreeing * width * is_table

    separator = max(",;\t| ", key=merit)
    found = rows(separator)
    if '"' in text and len(found) < text.count("\n"):
        _refuse_swallowed_rows(found, separator)
    return found, separator


def _refuse_swallowed_rows(rows: list[list[str]], separator: str) -> None:
    """A quote that is not closed takes the next rows into one cell."""
    for number, row in enumerate(rows, 1):
        lines = (line for cell in row for line in cell.split("\n")[1:])
        if len(row) > 2 and any(line.count(separator) == len(row) - 1 for line in lines):
            raise DataError(f"A quote in row {number} is not closed, and hides rows. Close it.")


def sheet_rows(path: Path, sheet: str | None, hints: Sequence[str]) -> Rows:
    from python_calamine import CalamineWorkbook, CellError

    with CalamineWorkbook.from_path(path) as book:
        if sheet and sheet not in book.sheet_names:
            raise DataError(f"{path} has no sheet {sheet!r}. {nearest(sheet, book.sheet_names)}")
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                skip_empty_area=False, preserve_errors=True
            )
            for name in ([sheet] if sheet else book.sheet_names)
        }
    merits = {
        name: (_named(rows, hints), sum(len(_filled(row)) > 1 for row in rows) > 1)
        for name, rows in sheets.items()
    }
    names = [name for name, merit in merits.items() if merit == max(merits.values())]
    if names[1:]:
        raise DataError(f'The sheets {listing(names)} all hold tables. Pick one with sheet="…".')
    return [[x.value if isinstance(x, CellError) else x for x in row] for row in sheets[names[0]]]


def table_in(rows: Rows, table: str | None, hints: Sequence[str], source: Path) -> pd.DataFrame:
    """Its cells as they are, indexed by the file's own row numbers."""
    span = _chosen(rows, table, source)
    own = rows[span]
    if not any(map(_filled, own)) or (hints and not _named(own, hints)):
        what = f"names any of {listing(hints)}" if hints else "is a header"
        raise DataError(f"None of the first {_HEADER_WITHIN} rows of {source} {what}. Check it.")
    position = _header(own, hints)
    header = own[position]
    numbered = enumerate(own[position + 1 :], span.start + position + 2)
    body = {number: row for number, row in numbered if row != header and _has_text(row)}
    firsts = {row[0] for row in body.values()}
    # R's write.table gives rows a name, and the header no cell for it.
    if len(firsts) == len(body) > 1 and all(_is_one_longer(row, header) for row in body.values()):
        header = ["", *header]
    least = len(header) - (not str(header[-1]).strip())
    for number, row in body.items():
        if len(row) < least or _has_text(row[len(header) :]):
            raise DataError(
                f"Row {number} has {len(row)} fields, but the header has {len(header)}. Mend or "
                "delete it."
            )
    cells = [[*row, ""][: len(header)] for row in body.values()]
    return pd.DataFrame(cells, list(body), header, dtype=object)


def _is_one_longer(row: Sequence[object], header: Sequence[object]) -> bool:
    return len(row) == len(header) + 1 and _has_text(row[-1:])


def _has_text(row: Sequence[object]) -> bool:
    return any(str(cell).strip() for cell in row)


def _filled(row: Sequence[object]) -> list[str]:
    return [text for cell in row if (text := str(cell).strip())]


def _is_words(row: Sequence[object]) -> bool:
    """Whether it could be a header."""
    filled = _filled(row)
    return len(filled) > 1 and sum(any(map(str.isalpha, x)) for x in filled) > 0.8 * len(filled)


def _named(rows: Rows, hints: Sequence[str]) -> int:
    """How many of the hints the best of the first rows has."""
    wanted = set(map(key, hints))
    return max((len(wanted & set(map(key, row))) for row in rows[:_HEADER_WITHIN]), default=0)


def _header(rows: Rows, hints: Sequence[str]) -> int:
    """The row that has most of the hints; or else the first that is about as wide as the data."""
    first = rows[:_HEADER_WITHIN]
    if count := _named(first, hints):
        return next(k for k, row in enumerate(first) if _named([row], hints) == count)
    widths = [len(_filled(row)) for row in first]
    usual = max(Counter(filter(None, widths)).items(), key=lambda x: x[0] * x[1], default=(0, 0))[0]
    wide = [k for k, width in enumerate(widths) if width >= max(usual - 1, min(usual, 2))]
    # Notes above a narrow table can be as wide as it, but are followed by a blank row or by it.
    start = next((k for k in wide if widths[k] >= usual or k + 1 in wide), 0)
    is_above = widths[start : start + 1] < widths[start + 1 : start + 2]
    return start + (is_above and _is_words(first[start + 1])) if first else 0


def _chosen(rows: Rows, table: str | None, source: Path) -> slice:
    """Several tables may be stacked, each under a title of one cell."""
    marks = [k for k, row in enumerate(rows[:-1]) if not _has_text(row[1:]) and _has_text(row)]
    titles = [k for k in marks if k == 0 or not _has_text(rows[k - 1]) or _is_words(rows[k + 1])]
    titles = [k for k in titles if _is_words(rows[k + 1]) and str(rows[k][0]).strip()[0].isalpha()]
    spans = {
        str(rows[first][0]).strip(): slice(first + 1, last)
        for first, last in pairwise([*titles, len(rows)])
    }
    if table is not None:
        found = [span for title, span in spans.items() if key(title) == key(table)]
        if not found:
            raise DataError(f"{source} has no table {table!r}. {nearest(table, spans)}")
        return found[0]
    if len(spans) > 1 and _follow_gaps(rows, titles):
        raise DataError(f'{source} holds the tables {listing(spans)}. Pick one with table="…".')
    return slice(0, len(rows))


def _follow_gaps(rows: Rows, titles: list[int]) -> bool:
    """A row with only an id, among rows of words, is no title."""
    return any(not _has_text(rows[k - 1]) or not _is_words(rows[k - 1]) for k in titles[1:])
