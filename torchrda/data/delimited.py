"""Delimited text as a table of strings, whatever its separator and whatever stands above its header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from torchrda.data.labels import NUMBER, fold
from torchrda.data.options import ReadOptions

MAX_COLUMNS = 25_000
SEPARATORS = "\t;|,"  # on a tie the earlier wins, as a comma may be a decimal mark
SAMPLE = 100  # rows from which the layout is found
MAX_CELL = 2**27  # characters


def read_text(path: Path, options: ReadOptions) -> str:
    """The text of a file, with plain line ends."""
    try:
        text = path.read_text(encoding=options.encoding or "utf-8").removeprefix("\ufeff")
    except LookupError as error:
        raise ValueError(f"There is no encoding {options.encoding!r}. Check --data.encoding.") from error
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise ValueError(
            f"{path} is not {options.encoding or 'UTF-8'} text. Name its encoding with --data.encoding, such "
            "as cp1252 or utf-16, or save it as UTF-8."
        )
    return text


def parse_delimited(text: str, name: str, options: ReadOptions) -> pd.DataFrame:
    """The cells below the header, indexed by their row in the file, from 1."""
    limit = csv.field_size_limit(MAX_CELL)
    try:
        dialect = _dialect(text, options)
        sample = list(islice(_records(text, dialect, name), SAMPLE + (options.header or 0)))
        if not sample:
            raise ValueError(f"{name} is empty. Give a table with a header and rows.")
        header, names = _header(sample, name, options)
        check_width(len(names), name)
        rows = _data_rows(text, dialect, name, header, names)
    finally:
        csv.field_size_limit(limit)
    # The extra line holds the width, which pandas would otherwise take from a title or a short row.
    content = io.BytesIO(f"{dialect['delimiter'].join('x' * len(names))}\n{text}".encode())
    engine: Any = "c" if dialect["delimiter"].isascii() else "python"
    settings = {"header": None, "dtype": str, "na_filter": False, "skip_blank_lines": False, "engine": engine}
    table = pd.read_csv(content, usecols=range(len(names)), **settings, **dialect)
    return table.loc[rows].set_axis(names, axis=1)


def check_width(columns: int, name: str) -> None:
    """Refuse a table that is too wide."""
    if columns > MAX_COLUMNS:
        raise ValueError(
            f"{name} has {columns:,} columns, over the limit of {MAX_COLUMNS:,}. "
            "Save such features as .npz or .svmlight."
        )


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(r"[^\n]*\n|[^\n]+", text))


def _records(text: str, dialect: dict[str, Any], name: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, with their numbers."""
    number = 0
    try:
        for number, cells in enumerate(csv.reader(_lines(text), strict=True, **dialect), 1):
            if any(map(str.strip, cells)):
                yield number, cells
    except csv.Error as error:
        raise ValueError(
            f"Row {number + 1} of {name} has a stray quotation mark. Put the cell in quotes and double those "
            "within it, or check --data.separator."
        ) from error


def _dialect(text: str, options: ReadOptions) -> dict[str, Any]:
    """The separator is the one that gives most rows the same number of cells, more than one."""

    def sample(separator: str) -> list[list[str]]:
        rows = csv.reader(_lines(text), delimiter=separator, skipinitialspace=True)
        filled = (cells for cells in rows if any(map(str.strip, cells)))
        return list(islice(filled, SAMPLE))

    def regularity(separator: str) -> float:
        widths = [len(cells) for cells in sample(separator)]
        width = _commonest(widths) if widths else 1
        return widths.count(width) / len(widths) if width > 1 else 0

    separator = options.separator or max(SEPARATORS, key=regularity)
    if not options.separator and not regularity(separator):
        words = [word for cells in sample(" ") for word in cells if word]
        separator = " " if sum(map(_is_number, words)) > len(words) / 2 else ","
    dialect = {"delimiter": separator, "skipinitialspace": True, "quoting": csv.QUOTE_MINIMAL}
    if separator == "\t":  # many writers of tab-separated files treat quotation marks as any other character
        try:
            sum(1 for _ in csv.reader(_lines(text), strict=True, delimiter="\t"))
        except csv.Error:
            dialect["quoting"] = csv.QUOTE_NONE
    return dialect


def _commonest(widths: list[int]) -> int:
    counts = Counter(widths)
    return max(counts, key=lambda width: (counts[width], width))


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell.strip().lower().replace(",", ".")))


def _header(sample: list[tuple[int, list[str]]], name: str, options: ReadOptions) -> tuple[int, list[str]]:
    """The number of the header's row, and the names in it."""
    if options.header == 0:
        width = _commonest([len(cells) for _, cells in sample])
        return 0, [str(column) for column in range(width)]
    if options.header is not None:
        if options.header not in dict(sample):
            raise ValueError(
                f"Row {options.header} of {name} is empty. Check --data.header, which counts from 1."
            )
        return options.header, dict(sample)[options.header]
    # A title fills fewer cells than the header does. No row of data fills more, but for an unnamed index.
    filled = [sum(bool(cell.strip()) for cell in cells) for _, cells in sample]
    usual = _commonest(filled)
    wanted = {fold(str(each)) for each in (options.label, options.text, options.id) if each is not None}
    number, cells = next(
        (number, cells)
        for (number, cells), count in zip(sample, filled, strict=True)
        if count > usual / 2
        or not wanted.isdisjoint(map(fold, cells))
        or (not cells[0].strip() and count + 1 >= usual)
    )
    words = [cell.strip() for cell in cells if cell.strip()]
    counting = words == [str(column) for column in range(len(words))]
    if all(map(_is_number, words)) and not counting:
        raise ValueError(
            f"Row {number} of {name} holds numbers where the column names should be. If there are none, set "
            f"--data.header 0 and call the columns 0 to {len(cells) - 1}; else give their row."
        )
    return number, cells


def _data_rows(text: str, dialect: dict[str, Any], name: str, header: int, names: list[str]) -> list[int]:
    """The numbers of the rows of data, once each is known to have a cell for each name."""
    width = max(place + 1 for place, each in enumerate(names) if each.strip())
    rows = []
    for number, cells in _records(text, dialect, name):
        if number <= header:
            continue
        if len(cells) < width or any(map(str.strip, cells[len(names) :])):
            raise ValueError(
                f"Row {number} of {name} has {len(cells)} cells, but the header has {width}. Mend the row, "
                "or set --data.separator or --data.header; a decimal comma needs quotes or another "
                "separator."
            )
        rows.append(number)
    return rows
