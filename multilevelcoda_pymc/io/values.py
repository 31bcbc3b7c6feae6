"""From a table's cells to numbers, durations, dates and text."""

import unicodedata
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

import numpy as np
import pandas as pd

from multilevelcoda_pymc.data.durations import clock_text
from multilevelcoda_pymc.data.frames import label
from multilevelcoda_pymc.data.occasions import parsed_dates
from multilevelcoda_pymc.errors import DataError, DataWarning, listing, row_listing, warn
from multilevelcoda_pymc.io.cells import key

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", ".")
_SPREADSHEET_ERROR = r"#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|SPILL!|CALC!|ERROR!|GETTING_DATA)"
_WIDE_DIGITS = str.maketrans("０１２３４５６７８９．－＋−：", "0123456789.-+-:")
_GROUPED = r"[-+]?[1-9]\d{0,2}([.,]\d{3})+"
_CODE = r"0\d+|\d{16,}"  # which would not survive as a number


class Cells:
    """One column. Its work is done once for each distinct value."""

    def __init__(self, name: str, cells: pd.Series) -> None:
        self.name = name
        self._index = cells.index
        self._codes, distinct = pd.factorize(cells, use_na_sentinel=False)
        self._is_typed = np.array([isinstance(cell, str) for cell in distinct], bool)
        texts = (unicodedata.normalize("NFC", label(clock_text(cell))) for cell in distinct)
        text = pd.Series([own.translate(_WIDE_DIGITS) for own in texts], dtype=str)
        if (failed := text.str.fullmatch(_SPREADSHEET_ERROR)).any():
            rows = self._rows(failed)
            warn(
                f"Column {name!r} has {len(rows):,} spreadsheet errors "
                f"({listing(text[failed], 3)}), in {row_listing(rows)}. They count as missing.",
                DataWarning,
            )
        self._text = text.mask(failed | text.str.lower().isin(MISSING))

    @property
    def typed(self) -> pd.Series:
        """The distinct values that were stored as text, by the first row of each."""
        first = self._index[np.unique(self._codes, return_index=True)[1]]
        return self._text.set_axis(first)[self._is_typed].dropna()

    def as_text(self) -> pd.Series:
        return self._spread(self._text)

    def values(
        self, decimal: str, is_number: bool, doubt: Callable[[DataError], None]
    ) -> pd.Series:
        """Numbers if it holds nothing else. One that `is_number` has no codes such as 007."""
        text = self._text
        thousands = "." if decimal == "," else ","
        grouped = text.str.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(\{thousands}\d{{3}})+(\{decimal}\d*)?")
        plain = text.mask(grouped, text.str.replace(thousands, "")).str.replace(decimal, ".")
        values = pd.to_numeric(plain.where(self._is_typed, text), errors="coerce")
        if values.count() == text.count():
            is_code = not is_number and text.str.fullmatch(_CODE).any()
            if not (is_number or is_code):
                self._mention_merged(values)
            return self._spread(text if is_code else values)
        if text.dropna().str.lower().isin(["true", "false"]).all():
            return self._spread(text.str.capitalize())
        words = values.isna() & text.notna()
        if is_number and self._spread(values).count() > len(self._rows(words)):
            raise DataError(
                f"Column {self.name!r} holds text ({listing(text[words], 3)}) in "
                f"{row_listing(self._rows(words))}. Replace it with numbers, or leave it blank."
            )
        spellings = text.dropna().drop_duplicates()
        if len(twins := spellings[spellings.map(key).duplicated(keep=False)]):
            problem = f"Column {self.name!r} spells a category in several ways ({listing(twins)})."
            doubt(DataError(f"{problem} Use one."))
        return self.as_text()

    def _mention_merged(self, values: pd.Series) -> None:
        """1.1 and 1.10 are one number, but may be two people."""
        text = self._text[self._is_typed & values.notna()].drop_duplicates()
        text = text[text.str.fullmatch(r"\d+\.\d*[1-9]0*|\d+[eE]\d+")]
        if len(twins := text[values[text.index].duplicated(keep=False)]):
            warn(
                f"Column {self.name!r} holds {listing(twins, 4)}, of which some are the same "
                f"number. If they are ids, pass text={self.name!r}.",
                DataWarning,
            )

    def _spread(self, distinct: pd.Series) -> pd.Series:
        return distinct.take(self._codes).set_axis(self._index)

    def _rows(self, marked: pd.Series) -> pd.Index:
        return self._index[marked.to_numpy()[self._codes]]


def decimal_mark(columns: Collection[Cells], separator: str) -> str:
    """The mark that some value shows to be decimal. 1,234 and 1.234 alone show nothing."""
    typed = {own.name: own.typed for own in columns}
    cells = pd.concat(typed) if typed else pd.Series(dtype=str)
    marked = {
        mark: cells[cells.str.fullmatch(rf"[-+]?[\d.,]*\{mark}\d+([eE][-+]?\d+)?")] for mark in ".,"
    }
    sure = {mark: own[~own.str.fullmatch(_GROUPED)] for mark, own in marked.items()}
    # A date such as 31.01.2024 has no decimal mark.
    sure = {mark: own[own.str.count(rf"\{mark}") == 1] for mark, own in sure.items()}
    decided = [mark for mark in ".," if len(sure[mark])]
    if not decided and separator == "," and _has_thousands(typed):
        return "."
    doubtful = pd.concat([marked[","], marked["."] if separator == ";" else cells[:0]])
    doubtful = doubtful[doubtful.str.fullmatch(_GROUPED)]
    if len(decided) > 1 or (not decided and len(doubtful)):
        example = (sure[","] if decided else doubtful)[:1]
        name, row = example.index[0]
        raise DataError(
            f"{example.iloc[0]!r} in column {name!r}, row {row}, leaves the decimal mark unclear. "
            'Pass decimal="," or decimal=".".'
        )
    return decided[0] if decided else "."


def _has_thousands(columns: Mapping[str, pd.Series]) -> bool:
    """Whether a column has values such as 1,204 beside ones such as 987, and never 1204."""
    return any(
        own.str.contains(",").any()
        and own.str.fullmatch(r"[1-9]\d\d").any()
        and own.str.fullmatch(r"\d{1,3}(,\d{3})*").all()
        for own in columns.values()
    )


def with_dates(values: pd.Series) -> pd.Series:
    """Dates, if its text plainly is. Ambiguous ones are refused where they are used."""
    known = values.dropna()
    if values.dtype == "str" and len(known) and any(map(str.isdigit, known.iloc[0])):
        distinct = known.drop_duplicates()
        with suppress(DataError):
            if distinct.str.fullmatch(r"\w+[-./, ]+\w+[-./, ]+\d+.*").all():
                dates = parsed_dates(distinct.to_frame(), str(values.name), distinct)
                # A year of two digits that comes out in the future is of another century.
                if distinct.str.contains(r"\d{4}").all() or dates.max() <= pd.Timestamp.now():
                    return values.map(dates.set_axis(distinct))
    return values
