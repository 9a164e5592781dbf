"""From a table to a domain: which column is the label, the id, the text, and which are features."""

import difflib
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torchrda.data.columns import category_text
from torchrda.data.delimited import check_width, parse_delimited, read_text
from torchrda.data.domain import Domain, Kind, row_numbers
from torchrda.data.labels import fold
from torchrda.data.lists import is_image_list, listed_images, names_images, parse_image_list
from torchrda.data.numbers import Cells, decimal_mark, numeric_labels, read_cells, without_marks
from torchrda.data.options import ReadOptions, as_list


def read_table(path: Path, options: ReadOptions, *, labelled: bool, regression: bool) -> Domain:
    """A Parquet file, a delimited file or an image list."""
    commas_likely = False
    if path.suffix.lower() in (".parquet", ".pq"):
        frame = _read_parquet(path)
    elif is_image_list(text := read_text(path, options)) and options.text is None:
        frame, options = parse_image_list(text, str(path)), ReadOptions(decimal=options.decimal)
    else:
        frame = parse_delimited(text, str(path), options)
        commas_likely = text.count(";", 0, 10_000) > text.count(",", 0, 10_000)
    return from_frame(frame, options, labelled, regression, path=path, commas_likely=commas_likely)


def from_frame(
    frame: pd.DataFrame,
    options: ReadOptions,
    labelled: bool,
    regression: bool,
    *,
    path: Path | None = None,
    commas_likely: bool = False,
) -> Domain:
    """A table of features, of text or of image paths, whose columns may be typed already or be strings."""
    name = str(path or "the DataFrame")
    if not len(frame):
        raise ValueError(f"{name} has no rows. Give it some, or check --data.header.")
    columns = _named_columns(frame, name, options)
    written = [str(each).strip() for each in frame.columns]

    def pop(setting: str, value: Any, *, required: bool) -> pd.Series | None:
        if value is not None and required and fold(str(value)) not in columns:
            raise ValueError(_no_column(name, setting, str(value), written))
        return None if value is None else columns.pop(fold(str(value)), None)

    labels = pop("label", "label" if options.label is None else options.label, required=labelled)
    text = pop("text", options.text, required=True)
    identifiers = pop("id", options.id, required=False)
    if identifiers is None and options.id is not None:
        warnings.warn(
            f"{name} has no column {options.id!r} (--data.id), so its rows are numbered.", stacklevel=2
        )
    for each in {fold(str(each)): each for each in as_list(options.drop)}.values():
        pop("drop", each, required=labelled)
    for each in as_list(options.categorical):
        if labelled and fold(str(each)) not in columns:
            raise ValueError(_no_column(name, "categorical", str(each), list(columns)))

    ids = row_numbers(len(frame))
    kind: Kind = "table"
    parsed: list[Cells] = []
    if text is not None:
        kind, inputs = "text", _strings(text).str.normalize("NFC").tolist()
    elif (paths := next((each for each in columns.values() if names_images(each)), None)) is not None:
        kind, ids = "images", _strings(paths).to_numpy(str)
        inputs = listed_images(_strings(paths), path.parent if path else Path(), name)
    elif columns:
        inputs, parsed = _features(columns, name, options, commas_likely)
    else:
        raise ValueError(f"{name} has no column of features. Check --data.separator and --data.drop.")
    if identifiers is not None:
        ids = _strings(identifiers).to_numpy(object)
    if labels is None:
        return Domain(inputs, ids, None, kind, name)
    if regression:
        return Domain(
            inputs, ids, numeric_labels(labels, name, options, strict=labelled, beside=parsed), kind, name
        )
    typed = labels.dtype.kind in "biuf" and labels.notna().all()
    return Domain(inputs, ids, labels.to_numpy() if typed else _strings(labels).to_numpy(object), kind, name)


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow

    try:
        frame = pd.read_parquet(path, dtype_backend="numpy_nullable")
    except pyarrow.ArrowException as error:
        raise ValueError(f"{path} is damaged, or is no Parquet file. Save it again.") from error
    frame = frame.reset_index(drop=frame.index.names == [None], allow_duplicates=True)
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def _named_columns(frame: pd.DataFrame, name: str, options: ReadOptions) -> dict[str, pd.Series]:
    """The columns by their folded names. One without a name is a saved index or a trailing separator."""
    check_width(frame.shape[1], name)
    columns: dict[str, pd.Series] = {}
    dropped = {fold(str(each)) for each in as_list(options.drop)}
    for place, (written, column) in enumerate(frame.items()):
        key = fold(str(written))
        if key in columns and key not in dropped:
            raise ValueError(f"{name} has two columns named {key!r}. Rename one, or check --data.header.")
        if key:
            columns[key] = column
        elif place and (_strings(column) != "").any():
            warnings.warn(f"Column {place + 1} of {name} has no name and was left out.", stacklevel=2)
    return columns


def _no_column(name: str, setting: str, value: str, written: list[str]) -> str:
    shown = ", ".join(repr(each[:30]) for each in written[:20]) + (", ..." if len(written) > 20 else "")
    close = difflib.get_close_matches(value, written, n=1)
    remedy = f"Did you mean --data.{setting} {close[0]!r}?" if close else f"Name one with --data.{setting}"
    layout = "" if close else ", or set --data.header or --data.separator if those are not the columns."
    return f"{name} has no column {value!r}, only {shown}. {remedy}{layout}"


def _strings(column: pd.Series) -> pd.Series:
    return column.astype(object).where(column.notna(), "").map(str).astype(object).str.strip()


def _features(
    columns: dict[str, pd.Series], name: str, options: ReadOptions, commas_likely: bool
) -> tuple[pd.DataFrame, list[Cells]]:
    """Each column as float64 numbers or as str categories, and the cells that were read as numbers."""
    categorical = {fold(str(each)) for each in as_list(options.categorical)}
    typed, strings, numeric = {}, {}, {}
    for key, column in columns.items():
        if column.dtype.kind in "iuf" and key not in categorical:
            typed[key] = without_marks(column.to_numpy(np.float64, na_value=np.nan), as_list(options.missing))
        else:
            clean = isinstance(column.dtype, pd.StringDtype) and not column.hasnans
            strings[key] = column if clean else _strings(column)
    places = {f"the column {key!r} of {name}": column for key, column in strings.items()}
    for key, cells in zip(strings, read_cells(places, options), strict=True):
        if key not in categorical and cells.is_numeric():
            numeric[key] = cells
        else:
            distinct = np.array([category_text(each) for each in cells.readings["written"]], object)
            typed[key] = np.where(cells.readings["missing"], "", distinct)[cells.codes]
    mark = decimal_mark(list(numeric.values()), options, commas_likely=commas_likely)
    remedy = "; or name the column in --data.categorical or --data.drop"
    typed |= {key: cells.numbers(mark, options, strict=True, remedy=remedy) for key, cells in numeric.items()}
    return pd.DataFrame({key: typed[key] for key in sorted(typed)}), list(numeric.values())
