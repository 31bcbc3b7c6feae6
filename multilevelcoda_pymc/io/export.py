"""`export`: a table for Word, Excel or LaTeX, or as CSV."""

import io
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path

import pandas as pd

from multilevelcoda_pymc.data.describe import Description
from multilevelcoda_pymc.errors import Error, check_choice
from multilevelcoda_pymc.files import write_file
from multilevelcoda_pymc.io.flat import ESTIMATE, flat_table, with_minus
from multilevelcoda_pymc.io.latex import typeset
from multilevelcoda_pymc.io.rounding import NOTES, TITLE, rounded
from multilevelcoda_pymc.io.word import word_tables
from multilevelcoda_pymc.labels import GivenLabels, Labels

type _Tables = dict[str, pd.DataFrame]  # by title; a lone table has none


def export(table: object, path: str | PathLike[str], labels: GivenLabels = None) -> None:
    """Write a table to a .docx, .xlsx, .tex or .csv file.

    Text stays text: it never becomes a spreadsheet formula, a LaTeX command or a Word field.

    Parameters
    ----------
    table
        A frame, a result, a fit or `comp.summary()`; or a dict of them by their titles. A result
        is written as its summary, or for Word as its `.table()`.
    path
        The file. Word and LaTeX tables are rounded, and carry their notes.
    labels
        New names for parts, levels and columns.

    Returns
    -------
    None

    Examples
    --------
    >>> import multilevelcoda_pymc as mc
    >>> mc.export(mc.substitution(mc.datasets.example_fit(), 10).table(), "moves.docx")
    """
    suffix = Path(path).suffix.lower()
    check_choice("The file's extension", suffix, SUFFIXES)
    protect, encode = _FORMATS[suffix]
    given = table if isinstance(table, Mapping) else {"": table}
    flat = {}
    for name, own in given.items():
        for title, frame in _tables(own, suffix == ".docx").items():
            shown = rounded(frame) if suffix in (".docx", ".tex") else frame
            heading = ": ".join(filter(None, [Labels(labels)(name), title]))
            flat[heading] = flat_table(shown, labels, protect)
    if not flat:
        raise Error("There is no table to write. Pass at least one.")
    write_file(path, encode(flat))


def _tables(given: object, is_for_paper: bool) -> _Tables:
    if not isinstance(given, pd.DataFrame | pd.Series):
        with suppress(Error):  # Moves of several amounts have no one table.
            given = given.table() if is_for_paper and hasattr(given, "table") else given
    if not isinstance(given, pd.DataFrame | pd.Series) and hasattr(given, "summary"):
        given = given.summary()
    if isinstance(given, Description):
        return given.tables()
    if not isinstance(given, pd.DataFrame | pd.Series):
        raise Error("Pass a table, such as sub.table(delta=10), or a result with .summary().")
    return {"": pd.DataFrame(given) if isinstance(given, pd.Series) else given}


def _inert(text: str) -> str:
    if ESTIMATE.fullmatch(text):
        return text.replace("-", "−")  # A spreadsheet reads a leading hyphen as a formula.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _typeset(text: str) -> str:
    return typeset(with_minus(text))


def _csv(tables: _Tables) -> bytes:
    pieces = [
        (
            pd.Series([_inert(title)]).to_csv(index=False, header=False, lineterminator="\n")
            if title
            else ""
        )
        + frame.to_csv(index=False, lineterminator="\n")
        for title, frame in tables.items()
    ]
    return "\n".join(pieces).encode("utf-8-sig")  # The mark is for Excel.


def _tex(tables: _Tables) -> bytes:
    pieces = []
    for title, frame in tables.items():
        style = frame.style.hide().format(
            lambda x: f"{x:z.4g}" if isinstance(x, float) else str(x), na_rep=""
        )
        notes = "".join(f"\n{typeset(note)}\n" for note in frame.attrs[NOTES])
        caption = ": ".join(filter(None, [title, frame.attrs[TITLE]]))
        heading = f"{typeset(caption)}\n\n" if caption else ""
        pieces.append(heading + style.to_latex(hrules=True) + notes)
    return "\n".join(pieces).encode()


def _xlsx(tables: _Tables) -> bytes:
    content = io.BytesIO()
    options = {"strings_to_formulas": False, "strings_to_urls": False, "in_memory": True}
    with pd.ExcelWriter(content, "xlsxwriter", engine_kwargs={"options": options}) as book:
        for k, (title, frame) in enumerate(tables.items(), 1):
            name = re.sub(r"[^\w ]", " ", title.partition(":")[0])[:26].strip() or "Table"
            name += f" {k}" * (name.lower() in ["history", *map(str.lower, book.sheets)])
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
    ".docx": (with_minus, word_tables),
}
SUFFIXES = tuple(_FORMATS)
