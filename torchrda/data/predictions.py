"""The file of predictions."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from torchrda._files import atomic_path
from torchrda.data.labels import NUMBER, is_gap

FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def write_predictions(path: str | Path, columns: Mapping[str, Any]) -> None:
    """Write `columns` of equal length as CSV in UTF-8, atomically.

    Text that a spreadsheet would run as a formula gets a leading apostrophe. Numbers never do.
    """
    with (
        atomic_path(Path(path)) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        write_csv(file, columns)


def write_csv(file: TextIO, columns: Mapping[str, Any]) -> None:
    """The same into an open `file`."""
    writer = csv.writer(file)
    writer.writerow(map(as_cell, columns))
    writer.writerows(zip(*(map(as_cell, _values(each)) for each in columns.values()), strict=True))


def _values(column: Any) -> Any:
    # A NumPy float32 prints its shortest digits, which it would not as a Python float.
    return column if isinstance(column, list | tuple) else np.asarray(column)


def as_cell(value: Any) -> str:
    """`value` as it is written into a CSV file."""
    if not isinstance(value, str):
        return "" if is_gap(value) else str(value)
    bare = value.strip()
    number = NUMBER.fullmatch(bare.lower().replace(",", ".", 1))
    formula = value.startswith(("\t", "\r")) or (bare.startswith(FORMULA_STARTS) and not number)
    return f"'{value}" if formula else value
