"""`export`: a table as CSV, LaTeX or Excel."""

import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from multilevelcoda_pymc.errors import Error, check_choice
from multilevelcoda_pymc.files import replacing

_ESTIMATE = re.compile(r"-?[\d.]+ \[-?[\d.]+, -?[\d.]+\]\*?( \(\d+% feasible\))?")


def export(table: Any, path: str | PathLike[str], labels: Mapping[str, str] | None = None) -> None:
    """Write a frame, or a result's summary, to a .csv, .tex or .xlsx file.

    `labels` renames parts, levels and columns. Text stays text: it never becomes a spreadsheet
    formula or a LaTeX command.
    """
    suffix = Path(path).suffix.lower()
    check_choice("The file's extension", suffix, (".csv", ".tex", ".xlsx"))
    frame = (
        table.summary()
        if hasattr(table, "summary") and not isinstance(table, pd.DataFrame)
        else table
    )
    if not isinstance(frame, pd.DataFrame):
        raise Error("Pass a table, such as sub.table(delta=10), or a result with .summary().")
    has_index = frame.index.names != [None] or frame.index.dtype.kind != "i"
    flat = frame.reset_index(drop=not has_index, allow_duplicates=True).rename_axis(columns=None)
    protect = {".csv": _inert, ".tex": _typeset}.get(suffix, str)

    def shown(value: Any) -> Any:
        return protect((labels or {}).get(value, value)) if isinstance(value, str) else value

    flat = flat.astype(object).map(shown).rename(columns=shown)
    with replacing(path) as temporary:
        if suffix == ".csv":
            flat.to_csv(temporary, index=False, encoding="utf-8-sig")  # The mark is for Excel.
        elif suffix == ".tex":
            style = flat.style.hide().format(
                lambda x: f"{x:.4g}" if isinstance(x, float) else str(x), na_rep=""
            )
            style.to_latex(temporary, hrules=True, encoding="utf-8")
        else:
            options = {"strings_to_formulas": False, "strings_to_urls": False}
            with pd.ExcelWriter(
                temporary, "xlsxwriter", engine_kwargs={"options": options}
            ) as book:
                sheet = book.book.add_worksheet("Table")
                # Even with those options, XlsxWriter would take "{=…}" for an array formula.
                sheet.add_write_handler(
                    str, lambda own, *cell: own.write_string(*cell) if cell[2] else None
                )
                flat.to_excel(book, sheet_name="Table", index=False)
                sheet.autofit()


def _inert(text: str) -> str:
    if _ESTIMATE.fullmatch(text):
        return text.replace("-", "−")  # A spreadsheet reads a leading hyphen as a formula.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _typeset(text: str) -> str:
    if _ESTIMATE.fullmatch(text):
        return text.replace("-", "$-$").replace("%", r"\%")
    words = {
        "\\": "backslash",
        "~": "asciitilde",
        "^": "asciicircum",
        "|": "bar",
        "<": "less",
        ">": "greater",
    }
    escaped = re.sub(
        r"[\\~^|<>&%$#_{}]",
        lambda c: rf"\text{words[c[0]]}{{}}" if c[0] in words else f"\\{c[0]}",
        text,
    )
    return f"{{}}{escaped}" if escaped.startswith(("[", "*")) else escaped  # \\ would read them.
