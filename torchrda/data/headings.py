"""Rows below the header that are no data: units, a line of dashes, or the header again."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from torchrda.data.cells import read_cells
from torchrda.data.columns import category_text
from torchrda.data.delimited import SAMPLE
from torchrda.data.labels import fold
from torchrda.data.options import ReadOptions
from torchrda.data.schema import exact_strings, strings

RULE = re.compile(r"[-–—=_~*+:|─]+")
BRACKETED = re.compile(r"\(.*\)|\[.*\]")
WORD = re.compile(r"[^\d\s]+( [^\d\s]+)?")  # a unit or a type, but also a short text or a rare category
MOST_ROWS = 3  # under the header


def heading_rows(
    columns: dict[str, pd.Series],
    name: str,
    options: ReadOptions,
    known: Mapping[str, Any],
    *,
    labelled: bool,
) -> list[int]:
    """The places of such rows, which a warning names. `known` has the columns of the source's schema."""
    if not columns:
        return []
    rows, lines = next(iter(columns.values())).index, _lines(columns)
    blind = None if labelled else fold(str("label" if options.label is None else options.label))
    top = 0
    while top < min(MOST_ROWS, len(rows) - 1) and (
        top in lines or _is_heading(columns, top, options, known, blind)
    ):
        top += 1
    if places := sorted({*range(top), *lines}):
        more = f", as were {len(places) - 1} more such rows" * (len(places) > 1)
        cause = f"Row {rows[places[0]]} of {name} holds units, dashes or the header, and no data"
        warnings.warn(f"{cause}. It was left out{more}.", stacklevel=2)
    return places


def _lines(columns: dict[str, pd.Series]) -> list[int]:
    """The rows, anywhere, whose cells all repeat their column's name or draw a line."""
    if len(columns) < 2 or any(column.dtype.kind != "O" for column in columns.values()):
        return []
    places = np.arange(len(next(iter(columns.values()))))
    for key, column in columns.items():
        cells = strings(column.iloc[places])
        lines = [x for x in cells.unique() if (text := fold(x)) == key or (text[1:] and RULE.fullmatch(text))]
        if not len(places := places[cells.isin(lines).to_numpy()]):
            break
    return places.tolist()


def _is_heading(
    columns: dict[str, pd.Series], place: int, options: ReadOptions, known: Mapping[str, Any], blind: Any
) -> bool:
    """Whether no cell of a row is like those below it, and one shows why. A `blind` cell cannot keep it."""
    found = set()
    for key, column in columns.items():
        role = _role(column.iloc[place:], options, known.get(key, {}).get("categories", ()))
        if key == blind and role in ("data", "word"):
            continue
        if role == "data":
            return False
        found.add(role)
    return "unit" in found or ("mark" in found and "word" not in found)


def _role(column: pd.Series, options: ReadOptions, categories: Any) -> str:
    """What the first cell is: "data", a "unit" above numbers, a "mark", a "word" of any kind, or ""."""
    if not (cell := fold(strings(column.iloc[:1]).iloc[0])):
        return ""
    if column.dtype.kind != "O":
        return "data"
    if RULE.fullmatch(cell):  # in a column of signs, a dash is a value
        signs = [x for x in map(fold, strings(column.iloc[1:SAMPLE])) if x] + list(categories)
        return "data" if signs and all(map(RULE.fullmatch, signs)) else "mark"
    (cells,) = read_cells({"": exact_strings(column.iloc[:SAMPLE])}, options)
    own, measured = cells.codes[0], cells.readings["like"] | cells.readings["date"]
    if cells.readings["absent"][own]:
        return ""
    if measured[own] or category_text(cell) in categories or (strings(column) == column.iloc[0]).sum() > 1:
        return "data"
    below = cells.codes[1:][~cells.readings["absent"][cells.codes[1:]]]
    if 2 * measured[below].sum() > len(below):
        return "unit"
    return "mark" if BRACKETED.fullmatch(cell) else "word" if WORD.fullmatch(cell) else "data"
