"""`export`: a table as CSV, LaTeX or Excel."""

import io
import re
from collections.abc import Callable, Mapping
from datetime import datetime
from os import PathLike
from pathlib import Path

import pandas as pd

from multilevelcoda_pymc.data.describe import Description
from multilevelcoda_pymc.errors import Error, check_choice
from multilevelcoda_pymc.files import write_file
from multilevelcoda_pymc.io.latex import typeset

_ESTIMATE = re.compile(r"-?[\d.]+ \[-?[\d.]+, -?[\d.]+\]\*?†?( \(\d+% feasible\))?")

type _Tables = dict[str, pd.DataFrame]  # by title; a lone table has none


def export(
    table: pd.DataFrame | pd.Series | Description,
    path: str | PathLike[str],
    labels: Mapping[str, str] | None = None,
) -> None:
    """Write a frame, a result's summary or a composition's, to a .csv, .tex or .xlsx file.

    `labels` renames parts, levels and columns. Text stays text: it never becomes a spreadsheet
    formula or a LaTeX command.
    """
    suffix = Path(path).suffix.lower()
    check_choice("The file's extension", suffix, tuple(_FORMATS))
    protect, encode = _FORMATS[suffix]
    if hasattr(table, "summary") and not isinstance(table, pd.DataFrame | pd.Series):
        table = table.summary()
    if isinstance(table, pd.Series):
        table = table.to_frame()
    if not isinstance(table, pd.DataFrame | Description):
        raise Error("Pass a table, such as sub.table(delta=10), or a result with .summary().")
    tables = table.tables() if isinstance(table, Description) else {"": table}
    flat = {title: _flat(frame, labels or {}, protect) for title, frame in tables.items()}
    write_file(path, encode(flat))


def _flat(
    frame: pd.DataFrame, labels: Mapping[str, str], protect: Callable[[str], str]
) -> pd.DataFrame:
    """With the index as columns, one header row, and only text, numbers and plain dates."""

    def named(value: object) -> object:
        if isinstance(value, tuple):
            return " ".join(str(named(piece)) for piece in value if piece != "")
        if isinstance(value, datetime) and value.tzinfo:  # Spreadsheets have no time zones.
            return value.isoformat(sep=" ")
        return labels.get(value, value) if isinstance(value, str) else value

    def shown(value: object) -> object:
        value = named(value)
        is_plain = pd.api.types.is_number(value) or isinstance(value, datetime)
        if is_plain or (pd.api.types.is_scalar(value) and pd.isna(value)):
            return value
        return protect(str(value))

    has_index = frame.index.names != [None] or frame.index.dtype.kind != "i"
    flat = frame.reset_index(drop=not has_index, allow_duplicates=True)
    cells = [[shown(value) for value in row] for row in flat.astype(object).to_numpy()]
    header = pd.Index([shown(name) for name in flat.columns], dtype=object)
    return pd.DataFrame(cells, columns=header, dtype=object)


def _inert(text: str) -> str:
    if _ESTIMATE.fullmatch(text):
        return text.replace("-", "−")  # A spreadsheet reads a leading hyphen as a formula.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _typeset(text: str) -> str:
    return typeset(text.replace("-", "−") if _ESTIMATE.fullmatch(text) else text)


def _csv(tables: _Tables) -> bytes:
    pieces = [
        (f"{title}\n" if title else "") + frame.to_csv(index=False, lineterminator="\n")
        for title, frame in tables.items()
    ]
    return "\n".join(pieces).encode("utf-8-sig")  # The mark is for Excel.


def _tex(tables: _Tables) -> bytes:
    pieces = []
    for title, frame in tables.items():
        style = frame.style.hide().format(
            lambda x: f"{x:.4g}" if isinstance(x, float) else str(x), na_rep=""
        )
        pieces.append((f"{typeset(title)}\n\n" if title else "") + style.to_latex(hrules=True))
    return "\n".join(pieces).encode()


def _xlsx(tables: _Tables) -> bytes:
    content = io.BytesIO()
    options = {"strings_to_formulas": False, "strings_to_urls": False, "in_memory": True}
    with pd.ExcelWriter(content, "xlsxwriter", engine_kwargs={"options": options}) as book:
        for title, frame in tables.items():
            name = title.partition(":")[0] or "Table"
            sheet = book.book.add_worksheet(name)
            # Even with those options, XlsxWriter would take "{=…}" for an array formula.
            sheet.add_write_handler(
                str, lambda own, *cell: own.write_string(*cell) if cell[2] else None
            )
            frame.to_excel(book, sheet_name=name, index=False)
            sheet.autofit()
    return content.getvalue()


_FORMATS: dict[str, tuple[Callable[[str], str], Callable[[_Tables], bytes]]] = {
    ".csv": (_inert, _csv),
    ".tex": (_typeset, _tex),
    ".xlsx": (str, _xlsx),
}
