"""What the source's columns are, and reading every later table in the same way."""

import re
import warnings
from collections import Counter
from typing import Any, Literal, TypedDict

import numpy as np
import pandas as pd

from torchrda._privacy import WORD_ROWS
from torchrda.data.cells import CURRENCY, Cells, decimal_mark, read_cells, without_marks
from torchrda.data.columns import category_text, listed
from torchrda.data.labels import fold
from torchrda.data.options import ReadOptions, as_list
from torchrda.data.sentinels import usual_range

TRUTH = dict.fromkeys(("true", "t", "yes", "y", "1", "wahr", "vrai"), True)
TRUTH |= dict.fromkeys(("false", "f", "no", "n", "0", "falsch", "faux"), False)
REMEDY = "; or name the column in `categorical` or `drop`"


class Column(TypedDict, total=False):
    """Plain values, which a checkpoint can hold. No text among them occurs in fewer than `WORD_ROWS` rows."""

    type: Literal["number", "date", "category", "empty"]
    unit: str | None  # None if too few cells show it
    range: list[float]  # round limits of the usual numbers
    day_first: bool
    categories: list[str]  # for numbers, "0" and "1" if there is no other
    blank: float  # the share of cells that are missing, or in no such category


class Schema(TypedDict):
    """The columns of features by their folded names, and the marks of the source's file."""

    columns: dict[str, Column]
    separator: str | None
    decimal: str | None


def strings(column: pd.Series) -> pd.Series:
    """The cells as text, with "" for a missing one."""
    if _is_text(column):
        return column
    return column.astype(object).where(column.notna(), "").map(str).astype(object)


def _is_text(column: pd.Series) -> bool:
    return column.dtype == object and pd.api.types.infer_dtype(column.values, skipna=False) == "string"


def exact_strings(column: pd.Series) -> pd.Series:
    """The same, but a cell that is a number already gets no decimal mark to misread: 5.125 is 5125e-3."""

    def spelt(cell: Any) -> Any:
        if not isinstance(cell, float) or not np.isfinite(cell) or "e" in repr(float(cell)):
            return cell
        whole, _, fraction = repr(float(cell)).partition(".")
        return whole if fraction == "0" else f"{whole}{fraction}e-{len(fraction)}"

    if _is_text(column):
        return column
    mixed = column.dtype == object and pd.api.types.infer_dtype(column) != "string"
    return strings(pd.Series([*map(spelt, column)], column.index, object) if mixed else column)


def read_features(
    columns: dict[str, pd.Series],
    name: str,
    options: ReadOptions,
    separator: str | None,
    source: Schema | None,
) -> tuple[pd.DataFrame, Schema]:
    """Each column as float64 numbers or as str categories: as the `source`'s is, or else as its cells are."""
    known = {key: x for key, x in (source["columns"] if source else {}).items() if x["type"] != "empty"}
    for key in map(fold, map(str, as_list(options.categorical))):
        known.setdefault(key, {"type": "category"})
    values, texts, found = {}, {}, {key: known.get(key, {}).copy() for key in columns}
    for key, column in columns.items():
        if isinstance(column.dtype, pd.PeriodDtype):
            column = column.dt.to_timestamp()
        elif column.dtype.kind == "m":  # a length of time
            column = column.dt.total_seconds() / 86_400
        if column.dtype.kind in "iuf" and found[key].setdefault("type", "number") == "number":
            values[key] = without_marks(column.to_numpy(np.float64, na_value=np.nan), options)
        else:
            texts[f"the column {key!r} of {name}"] = _same_truths(exact_strings(column), found[key])
    numeric = {}
    unread = [key for key in columns if key not in values]
    for key, cells in zip(unread, read_cells(texts, options), strict=True):
        kind = found[key]["type"] = found[key].get("type") or _type(cells)
        if kind == "category":
            distinct = np.array([category_text(each) for each in cells.readings["written"]], object)
            values[key] = np.where(cells.readings["missing"], "", distinct)[cells.codes]
        elif kind == "date":
            values[key] = _dates(cells, found[key], options)
        else:
            numeric[key] = cells
    # A file with another separator was saved elsewhere. Of the source's marks, only a comma is then no guess.
    alike = source and (source["separator"] == separator or (source["decimal"], separator) == (",", ";"))
    mark = decimal_mark(numeric.values(), options, separator, source["decimal"] if source and alike else None)
    units = {}
    for key, cells in numeric.items():
        values[key], units[key] = cells.numbers(mark or ".", options), cells.unit(mark or ".", REMEDY)
    for key in values:
        if found[key]["type"] == "number":
            unit = units.get(key, "")
            if key not in known:
                found[key] |= {"unit": shared_unit(unit, values[key]), "range": usual_range(values[key])}
            elif (np.abs(values[key]) > 0).any():
                check_unit(unit, known[key].get("unit", ""), f"The column {key!r}", name)
        found[key] |= _census(values[key])
    if lost := [key for key in known if key in values and _is_lost(values[key], known[key])]:
        cause = f"In {name}, most cells of {listed(lost)} are empty or hold a value that the source lacks"
        warnings.warn(f"{cause}, so predictions cannot rest on them. Check the file.", stacklevel=2)
    features = pd.DataFrame({key: values[key] for key in sorted(values)})
    features.attrs["dates"] = [key for key in sorted(values) if found[key]["type"] == "date"]
    return features, Schema(columns=found, separator=separator, decimal=mark)


def _type(cells: Cells) -> Any:
    if cells.readings["date"].any():
        days = np.fmax(cells.days(day_first=True), cells.days(day_first=False))
        return "date" if cells.mostly(~np.isnan(days)) else "category"
    return "number" if cells.is_numeric() or cells.readings["missing"].all() else "category"


def _same_truths(column: pd.Series, source: Column) -> pd.Series:
    """In a column of yes and no, each spelling as the source has it."""
    own = {TRUTH.get(each): each for each in source.get("categories", ())}
    if not own or None in own or len(own) < len(source["categories"]):
        return column
    return column.map({each: own.get(TRUTH.get(category_text(each)), each) for each in column.unique()})


def _dates(cells: Cells, column: Column, options: ReadOptions) -> np.ndarray:
    """In the order of day and month that the cells prove, else the user's, else the source's."""
    days = {first: cells.days(day_first=first) for first in (True, False)}
    unread = {first: np.isnan(each) & ~cells.readings["absent"] for first, each in days.items()}
    if unread[True].sum() != unread[False].sum():
        column["day_first"] = bool(unread[True].sum() < unread[False].sum())
    elif options.day_first is not None:
        column["day_first"] = options.day_first
    elif "day_first" not in column:
        reason = "where the day or the month may come first. Set `day_first` true or false"
        cells.refuse(np.abs(days[True] - days[False]) > 0, reason)
    first = column.get("day_first", False)
    cells.refuse(unread[first], f"which is no date like the others. Write it as in 2024-01-31{REMEDY}")
    return days[first][cells.codes]


def shared_unit(unit: str, numbers: np.ndarray) -> str | None:
    """The `unit` of the `numbers`, if enough rows have it. A lone note such as "3 pills" has one."""
    return None if unit and np.count_nonzero(np.abs(numbers) > 0) < WORD_ROWS else unit


def check_unit(unit: str, wanted: str | None, subject: str, name: str) -> None:
    """A unit may be left off, but for a percent sign: 12% may then be 12 or 0.12. A currency may be added."""
    harmless = (not unit and wanted != "%") or (not wanted and re.fullmatch(CURRENCY, unit))
    if wanted not in (None, unit) and not harmless:
        here, there = (f"the unit {each!r}" if each else "no unit" for each in (unit, wanted))
        raise ValueError(f"{subject} has {here} in {name}, but {there} in the source. Write it alike.")


def _census(values: np.ndarray) -> Column:
    if values.dtype != object:
        gaps = np.isnan(values)
        blank = int(np.count_nonzero(gaps))
        is_flag = len(gaps) - blank >= WORD_ROWS and ((values == 0) | (values == 1) | gaps).all()
        flags: Column = {"categories": ["0", "1"]} if is_flag else {}
        return {"type": "empty"} if blank == len(gaps) else {"blank": blank / len(gaps), **flags}
    counts = {each: count for each, count in Counter(values).items() if each and count >= WORD_ROWS}
    return {"categories": sorted(counts), "blank": 1 - sum(counts.values()) / len(values)}


def _is_lost(values: np.ndarray, source: Column) -> bool:
    """Whether the column has less than half the share of usable cells that it has in the source."""
    known = {*source.get("categories", ())}
    usable = sum(map(known.__contains__, values)) if values.dtype == object else (values == values).sum()
    return bool(usable / len(values) < (1 - source.get("blank", 1)) / 2)
