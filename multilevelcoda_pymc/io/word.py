"""Tables in a Word file, ruled as journals print them."""

import io
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

import pandas as pd

from multilevelcoda_pymc.errors import Error
from multilevelcoda_pymc.io.flat import STUBS, printed
from multilevelcoda_pymc.io.rounding import NOTES, TITLE

if TYPE_CHECKING:
    from docx.document import Document
    from docx.table import _Cell

_MOST_COLUMNS = 63  # Word's own limit
_MOST_ROWS = 20_000
_LETTERS = 120  # that a table's line holds on an upright page


def word_tables(tables: Mapping[str, pd.DataFrame]) -> bytes:
    import docx
    from docx.enum.section import WD_ORIENT
    from docx.shared import Inches, Pt

    document = docx.Document()
    document.core_properties.author = document.core_properties.comments = ""
    font = document.styles["Normal"].font
    font.name = "Times New Roman"
    font.size = Pt(9)
    document.styles["Normal"].paragraph_format.space_after = Pt(2)
    page = document.sections[0]
    page.left_margin = page.right_margin = Inches(0.9)
    texts = {title: _texts(frame) for title, frame in tables.items()}
    if max(sum(_widths(own)) for own in texts.values()) > _LETTERS:
        page.orientation = WD_ORIENT.LANDSCAPE
        page.page_width, page.page_height = page.page_height, page.page_width
    for title, frame in tables.items():
        if heading := ": ".join(filter(None, [title, frame.attrs[TITLE]])):
            paragraph = document.add_paragraph()
            paragraph.add_run(_printable(heading)).bold = True
            paragraph.paragraph_format.keep_with_next = True
            paragraph.paragraph_format.space_before = Pt(14)
        _add_table(document, texts[title], frame.attrs[STUBS])
        document.add_paragraph(_printable(" ".join(frame.attrs[NOTES])))
    content = io.BytesIO()
    document.save(content)
    return content.getvalue()


def _texts(frame: pd.DataFrame) -> list[list[str]]:
    if frame.shape[1] > _MOST_COLUMNS or len(frame) > _MOST_ROWS:
        raise Error(
            f"A Word table may have {_MOST_COLUMNS} columns and {_MOST_ROWS:,} rows. Choose some "
            "with .select(), or write a .xlsx file."
        )
    return [list(map(_printable, row)) for row in printed(frame)]


def _widths(texts: list[list[str]]) -> list[int]:
    """In letters. Headers and long names wrap."""
    return [
        4
        + max(
            max(map(len, head.split() or [""])) * 6 // 5,
            min(len(head), 14),
            min(max(map(len, ["", *cells])), 36),
        )
        for head, *cells in zip(*texts, strict=True)
    ]


def _add_table(document: "Document", texts: list[list[str]], stubs: int) -> None:
    from docx.enum.text import WD_ALIGN_PARAGRAPH
    from docx.oxml import OxmlElement
    from docx.shared import Emu, Pt

    page = document.sections[0]
    room = (page.page_width or 0) - (page.left_margin or 0) - (page.right_margin or 0)
    widths = _widths(texts)
    # Estimates can wrap at their spaces, so they give way before the rows' names do.
    letter = Pt(4.6)
    spare = max(room / letter - sum(widths[:stubs]), 8 * len(widths[stubs:]))
    sizes = [*widths[:stubs], *(x * min(1, spare / sum(widths[stubs:])) for x in widths[stubs:])]
    unit = min(letter, room / sum(sizes))
    table = document.add_table(0, len(widths))
    table.autofit = False
    for column, width in zip(table.columns, sizes, strict=True):
        column.width = Emu(int(unit * width))
    for number, line in enumerate(texts):
        row = table.add_row()
        if number == 0:  # Repeated on each page.
            row._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))
        edges = ["top"] * (number == 0) + ["bottom"] * (number in (0, len(texts) - 1))
        for k, (cell, text) in enumerate(zip(row.cells, line, strict=True)):
            (paragraph,) = cell.paragraphs
            paragraph.add_run(text).bold = number == 0 or None
            paragraph.alignment = WD_ALIGN_PARAGRAPH.RIGHT if k >= stubs else None
            _rule(cell, edges)


def _rule(cell: "_Cell", edges: list[str]) -> None:
    from docx.oxml import OxmlElement
    from docx.oxml.ns import qn

    if edges:
        borders = OxmlElement("w:tcBorders")
        borders.extend(
            OxmlElement(f"w:{x}", {qn("w:val"): "single", qn("w:sz"): "6"}) for x in edges
        )
        cell._tc.get_or_add_tcPr().append(borders)


def _printable(text: str) -> str:
    """XML cannot hold control characters."""
    return re.sub("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)
