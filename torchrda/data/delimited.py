"""Delimited text as a table of strings, whatever its separator and whatever stands above its header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from torchrda.data.labels import NUMBER, fold
from torchrda.data.options import ReadOptions

SEPARATORS = "\t;|,"  # on a tie the earlier wins, as a comma may be a decimal mark
SAMPLE = 100  # rows from which the layout is found
MAX_CELL = 2**27  # characters


class Sheet(NamedTuple):
    """Named `cells`, indexed by their row in the file, and each row's number among the data, from 0."""

    cells: pd.DataFrame
    numbers: np.ndarray
    separator: str | None = None
    path: Path | None = None

    def without(self, places: list[int]) -> "Sheet":
        """The other rows, which keep their numbers."""
        rest = np.delete(np.arange(len(self.cells)), places)
        return self._replace(cells=self.cells.iloc[rest], numbers=self.numbers[rest])


def parse_delimited(text: str, name: str, options: ReadOptions) -> Sheet:
    """The cells below the header."""
    limit = csv.field_size_limit(MAX_CELL)
    try:
        separator = options.separator or _separator(text, "\t" if ".tsv" in name.lower() else ",")
        grid = _grid(text, separator, name, options)
    finally:
        csv.field_size_limit(limit)
    cells, numbers, *_ = below_header(grid, name, options)
    lines = text.split("\n")
    if options.quotes is None and len(cells) and len(lines) > len(grid) + text.endswith("\n"):
        counts = {line.count(separator) for line in lines[cells.index[0] - 1 :] if line.strip()}
        if counts == {cells.shape[1] - 1} and (cells.shape[1] > 1 or separator == "\t"):
            raise ValueError(
                f"In {name}, quotation marks join lines that could each be a row. Set `quotes` false "
                "if each line is a row, or `quotes` true if a cell does hold several lines."
            )
    return Sheet(cells, numbers, separator)


def _sample(text: str, separator: str) -> list[list[str]]:
    lines = (line[0] for line in re.finditer(r".+\n?", text))
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return list(islice(filter(_is_filled, rows), SAMPLE))


def _is_filled(cells: Iterable[str | None]) -> bool:
    return any(cell and cell.strip() for cell in cells)


def _separator(text: str, default: str) -> str:
    """The one that gives most rows the same number of cells, more than one."""

    def regularity(separator: str) -> float:
        widths = [len(cells) for cells in _sample(text, separator)] or [1]
        return widths.count(_commonest(widths)) / len(widths) * (_commonest(widths) > 1)

    found = {separator: regularity(separator) for separator in SEPARATORS if separator in text}
    if any(found.values()):
        return max(found, key=found.__getitem__)
    words = [word for cells in _sample(text, " ") for word in cells if word]
    return " " if sum(map(_is_number, words)) > len(words) / 2 else default


def _grid(text: str, separator: str, name: str, options: ReadOptions) -> np.ndarray:
    """All cells, with None beyond the end of a row. pandas' fast reader takes that for an empty cell."""
    # Many writers of tab-separated files treat quotation marks as any other character.
    cell = rf'(?:^|(?<={re.escape(separator)})) *"(?:[^"]++|"")*+("(?={re.escape(separator)}|$))?'
    quoted = re.finditer(cell, text, re.MULTILINE) if '"' in text else ()
    stray = next((text.count("\n", 0, each.start()) + 1 for each in quoted if not each[1]), None)
    quotes = not (stray and separator == "\t") if options.quotes is None else options.quotes
    if stray and quotes:
        raise ValueError(
            f"Row {stray} of {name} has a stray quotation mark. Put the cell in quotes and double those "
            "within it, or check `separator`; if no cell is in quotes, set `quotes` false."
        )
    quoting: Any = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    reader = csv.reader(
        io.StringIO(text), delimiter=separator, quoting=quoting, skipinitialspace=True, strict=True
    )
    try:
        rows = list(reader)
    except csv.Error as error:
        raise ValueError(f"Cannot read {name}: {error}. Mend the row, or set `separator`.") from error
    width = 8 + max(map(len, islice(filter(_is_filled, rows), SAMPLE + (options.header or 0))), default=0)
    grid = np.empty((len(rows), width), object)
    for row, cells in enumerate(rows):
        if len(cells) > width:
            raise ValueError(
                f"Row {row + 1} of {name} has {len(cells)} cells, far more than the rows above it. "
                "Mend the row, or set `separator`."
            )
        grid[row, : len(cells)] = cells
    return grid


def below_header(grid: np.ndarray, name: str, options: ReadOptions) -> Sheet:
    """The rows of data in a `grid` of strings, once each is known to have a cell for each name."""
    widths = np.not_equal(grid, None).sum(1)  # type: ignore[call-overload]
    rows = np.flatnonzero([*map(_is_filled, grid)])
    if not len(rows):
        raise ValueError(f"{name} is empty. Give a table with a header and rows.")
    sample = {row + 1: grid[row, : widths[row]].tolist() for row in rows[: SAMPLE + (options.header or 0)]}
    header, names = _header(sample, name, options)
    rows, needed = rows[rows >= header], max(place + 1 for place, each in enumerate(names) if each.strip())
    for row in rows[(widths[rows] < needed) | grid[rows, len(names) :].astype(bool).any(1)][:1]:
        raise ValueError(
            f"Row {row + 1} of {name} has {widths[row]} cells, but the header has {needed}. Mend the row, "
            "or set `separator` or `header`; a decimal comma needs quotes or another separator."
        )
    counted = np.cumsum(widths[header:] >= min(2, len(names) - 1))  # empty rows are, blank lines are not
    cells = pd.DataFrame(grid[rows, : len(names)], rows + 1, names, dtype=object, copy=False)
    return Sheet(cells, counted[rows - header] - 1)


def _header(sample: dict[int, list[str]], name: str, options: ReadOptions) -> tuple[int, list[str]]:
    """The number of the header's row, and the names in it."""
    if options.header == 0:
        return 0, [str(column) for column in range(_commonest([len(cells) for cells in sample.values()]))]
    if options.header is not None:
        if options.header not in sample:
            raise ValueError(f"Row {options.header} of {name} is empty. `header` counts from 1.")
        return options.header, sample[options.header]
    # A title fills fewer cells than the header does. No row of data fills more, but for an unnamed index.
    filled = {number: [*filter(None, map(str.strip, cells))] for number, cells in sample.items()}
    usual = _commonest([len(words) for words in filled.values()])
    wanted = {fold(str(each)) for each in (options.label, options.text, options.id) if each is not None}
    number, words = next(
        (number, words)
        for number, words in filled.items()
        if len(words) > usual / 2
        or not wanted.isdisjoint(map(fold, words))
        or (not sample[number][0].strip() and len(words) + 1 >= usual)
    )
    if all(map(_is_number, words)) and words != [str(column) for column in range(len(words))]:
        raise ValueError(
            f"Row {number} of {name} holds numbers where the column names should be. If there are none, set "
            f"`header` 0 and call the columns 0 to {len(words) - 1}; else give their row."
        )
    return number, sample[number]


def _commonest(widths: list[int]) -> int:
    return max(Counter(widths).items(), key=lambda pair: pair[::-1])[0]


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell.strip().lower().replace(",", ".")))
