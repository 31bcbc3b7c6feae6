"""A frame as plain rows and columns, for any file or page."""

import re
from collections.abc import Callable
from datetime import datetime

import pandas as pd

from multilevelcoda_pymc.data.frames import label
from multilevelcoda_pymc.io.rounding import NOTES, TITLE
from multilevelcoda_pymc.labels import GivenLabels, Labels

STUBS = "stubs"  # the attribute with how many of a table's first columns name its rows
ESTIMATE = re.compile(r"-?[\d.]+( \[-?[\d.]+, -?[\d.]+\]\*?†?( \(\d+% feasible\))?| \([\d.]+\))?")

_HEADINGS = {
    "from_part": "From",
    "to_part": "To",
    "left_out": "Left out",
    "sd": "SD",
    "r_hat": "R-hat",
}
_HEADINGS |= {
    "ess_bulk": "Bulk ESS",
    "ess_tail": "Tail ESS",
    "chi_square": "χ²",
    "delta": "Amount",
    "probability": "Probability",
    "index": "",
}
_OUR_WORDS = (
    "level part to parameter contrast characteristic step rows clusters term outcome move mean "
    "lower upper prior"
)
_HEADINGS |= {word: word.capitalize() for word in _OUR_WORDS.split()}


def flat_table(
    frame: pd.DataFrame, labels: GivenLabels, protect: Callable[[str], str]
) -> pd.DataFrame:
    """With the index as columns, one header row, and only text, numbers and plain dates."""
    names = Labels(labels)

    def named(value: object) -> object:
        if isinstance(value, tuple):
            return " ".join(str(named(piece)) for piece in value if piece != "")
        if isinstance(value, datetime) and value.tzinfo:  # Spreadsheets have no time zones.
            return value.isoformat(sep=" ")
        return names(value) if isinstance(value, str) and not ESTIMATE.fullmatch(value) else value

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
    table = pd.DataFrame(cells, columns=header, dtype=object)
    table.attrs = {
        TITLE: names.sentence(frame.attrs.get(TITLE, "")),
        NOTES: [names.sentence(note) for note in frame.attrs.get(NOTES, ())],
        STUBS: frame.index.nlevels * has_index,
    }
    return table


def with_minus(text: str) -> str:
    return text.replace("-", "−") if ESTIMATE.fullmatch(text) else text


def printed(table: pd.DataFrame) -> list[list[str]]:
    """A flat table's header and rows. A row's outer names are left blank where they repeat."""
    rows = [list(map(_cell, row)) for row in table.to_numpy()]
    headings = {table.attrs[TITLE]: "Estimate"} | _HEADINGS | {"": ""}
    shown = [[headings.get(label(name), label(name)) for name in table.columns]]
    for above, row in zip([[], *rows], rows, strict=False):
        same = sum(row[: k + 1] == above[: k + 1] for k in range(table.attrs[STUBS] - 1))
        shown.append([""] * same + row[same:])
    return shown


def _cell(value: object) -> str:
    if isinstance(value, float) and not value.is_integer():
        return "" if pd.isna(value) else f"{value:.{max(4, len(f'{value:.0f}') + 1)}g}"
    return "" if value is None or value is pd.NA or value is pd.NaT else label(value)
