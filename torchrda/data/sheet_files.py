"""Writing a sheet as CSV or as a workbook, and knowing later that nobody has touched it.

A file carries a *seal*, which is a checksum of all the rest. Whoever changes the file breaks it.
"""

import hashlib
import io
import re
import zipfile
from pathlib import Path
from typing import Any

import pandas as pd

from torchrda._files import atomic_path
from torchrda.data.labels import is_gap
from torchrda.data.predictions import write_csv
from torchrda.data.sheets import BATCH, LABEL, Question

SUFFIXES = ".csv", ".xlsx"
_SEAL = re.compile(r"~[0-9a-f]{8}")
_WIDTHS = 12, 80  # of a column, in characters


def write_sheet(path: Path, sheet: pd.DataFrame, question: Question) -> None:
    """Write atomically, in the format that the name ends in."""
    content = _workbook(sheet, question) if path.suffix.lower() == ".xlsx" else _csv(sheet)
    with atomic_path(path) as partial:
        partial.write_bytes(content)


def is_untouched(path: Path) -> bool:
    """Whether `path` is a sheet just as `write_sheet` left it."""
    if not path.is_file():
        return False
    if path.suffix.lower() == ".xlsx":
        if not zipfile.is_zipfile(path):
            return False
        with zipfile.ZipFile(path) as book:
            return book.comment == _seal_of_book(book)
    content = path.read_bytes()
    seal = content.rstrip()[-len(_seal(b"")) :]
    return seal == _seal(content.replace(seal, b""))


def without_seal(batch: str) -> str:
    """The code in a cell of the column of batches."""
    return _SEAL.sub("", batch)


def _seal(content: bytes) -> bytes:
    return b"~" + hashlib.blake2b(content, digest_size=4).hexdigest().encode()


def _seal_of_book(book: zipfile.ZipFile) -> bytes:
    return _seal(ascii([(part.filename, part.CRC) for part in book.infolist()]).encode())


def _csv(sheet: pd.DataFrame) -> bytes:
    """With the byte order mark by which Excel knows UTF-8. The seal follows the batch's code."""

    def encoded(seal: str) -> bytes:
        write_csv(text := io.StringIO(), dict(sheet.items()) | {BATCH: sheet[BATCH] + seal})
        return text.getvalue().encode("utf-8-sig", "backslashreplace")

    return encoded(_seal(encoded("")).decode())


def _workbook(sheet: pd.DataFrame, question: Question) -> bytes:
    """Text is in text cells, as are the empty ones for classes. The seal is the archive's comment."""
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
    from openpyxl.styles import Alignment, Font

    book, wrapped = Workbook(), Alignment(vertical="top", wrap_text=True)
    page: Any = book.active
    page.freeze_panes = "C2"
    labels_are_text = question.classes is not None or question.unit == "%"  # or 12% would become 0.12
    for place, (name, column) in enumerate(sheet.items(), 1):
        for row, value in enumerate([name, *column.tolist()], 1):
            cell = page.cell(row, place)
            cell.alignment = wrapped
            if isinstance(value, str):
                cell.value = ILLEGAL_CHARACTERS_RE.sub(" ", value.encode(errors="backslashreplace").decode())
                cell.data_type = "s"  # and so never a formula
            elif not is_gap(value):
                cell.value = value
            if isinstance(value, str) or (name == LABEL and labels_are_text):
                cell.number_format = "@"
        (header := page.cell(1, place)).font = Font(bold=True)
        longest = max(len(str(value)) for value in [name, *column])
        page.column_dimensions[header.column_letter].width = min(max(longest + 2, _WIDTHS[0]), _WIDTHS[1])
    book.save(content := io.BytesIO())
    with zipfile.ZipFile(content, "a") as archive:
        archive.comment = _seal_of_book(archive)
    return content.getvalue()
