"""Tables of class probabilities, from any model."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from torchrda.data.columns import listed
from torchrda.data.delimited import Sheet
from torchrda.data.domain import Domain
from torchrda.data.files import read_sheet
from torchrda.data.headings import heading_rows
from torchrda.data.labels import fold, is_missing
from torchrda.data.leftovers import called_total, ends_in_sums
from torchrda.data.options import ReadOptions, as_list
from torchrda.data.probabilities import Classes, add_up, class_columns, loose_numbers
from torchrda.data.reading import table_kind
from torchrda.data.schema import read_features, strings
from torchrda.data.tables import group_column, named_columns, no_column


class Scores(NamedTuple):
    """A scored table.

    Attributes:
        rows: Its ids and labels. The inputs are its other columns, as text.
        chances: The probabilities, (N, V).
        classes: Each class, by the key of its column.
        lines: What a message calls each row.
    """

    rows: Domain
    chances: np.ndarray
    classes: Classes
    lines: np.ndarray

    def header(self, key: str) -> str:
        """The name of a column as it was written."""
        return (self.rows.headers or {}).get(key, key)


def read_scores(what: Any, options: ReadOptions, classes: Classes | None = None, named: Any = None) -> Scores:
    """Without `classes` this is the source, whose columns of probabilities are `named` or found."""
    sheet, is_source = _sheet(what, options), classes is None
    name = str(sheet.path or "the DataFrame")
    sheet = _data_rows(sheet, name, options, labelled=is_source)
    columns = named_columns(sheet.cells, name, options)
    headers = {key: str(column.name).strip() for key, column in columns.items()}
    label, key = (fold(str(x)) for x in (options.label or "label", options.id or "id"))
    if is_source and label not in columns:
        raise ValueError(no_column(name, "label", label, list(headers.values())))
    groups = group_column(columns, name, options, required=is_source)
    labels = _text(columns.pop(label)) if label in columns else None
    ids = (
        _text(columns.pop(key)) if key in columns else sheet.numbers.astype(f"U{len(str(sheet.numbers[-1]))}")
    )
    for each in as_list(options.drop):
        columns.pop(fold(str(each)), None)
    for setting, value in [("id", options.id), *(("drop", each) for each in as_list(options.drop))]:
        if value is not None and not is_source and fold(str(value)) not in headers:
            warnings.warn(f"{name} has no column {value!r} (`{setting}`).", stacklevel=2)
    classes = classes or class_columns(columns, np.asarray(labels), name, named)
    chances = _probabilities(columns, classes, name, options, sheet.separator)
    others = {key: strings(column).to_numpy() for key, column in columns.items() if key not in classes}
    rows = Domain(pd.DataFrame(others, range(len(ids))), ids, labels, "table", name, None, groups, headers)
    rows = rows.unlabelled() if labels is None or is_missing(labels).all() else rows
    if not (scored := ~np.isnan(chances).all(1)).any():
        raise ValueError(
            f"In {name}, the columns {listed([*filter(headers.get, classes)])} are empty. Fill them."
        )
    if not scored.all():
        first = f"such as row {sheet.cells.index[scored.argmin()]}"
        cause = f"{(~scored).sum():,} rows of {name}, {first}, have no probabilities"
        warnings.warn(f"{cause} and were left out. No figure covers them.", stacklevel=2)
    return Scores(rows.take(scored), chances[scored], classes, sheet.cells.index.to_numpy()[scored])


def _sheet(what: Any, options: ReadOptions) -> Sheet:
    if isinstance(what, pd.DataFrame):
        return Sheet(what.set_axis(pd.RangeIndex(1, len(what) + 1)), np.arange(len(what)))
    if (path := Path(what).expanduser()).is_file():
        return read_sheet(path, table_kind(path), options)[0]
    raise FileNotFoundError(f"{path} does not exist. Check the path.")


def _data_rows(sheet: Sheet, name: str, options: ReadOptions, *, labelled: bool) -> Sheet:
    """Without empty rows, units or dashes, and a last row of totals."""
    sheet = sheet.without(np.flatnonzero(sheet.cells.isna().all(axis=1)).tolist())
    columns = named_columns(sheet.cells, name, options)
    places = heading_rows(columns, name, options, {}, labelled=labelled)
    if not labelled:
        columns.pop(fold(str(options.label or "label")), None)
    worded = any(called_total(column, [], labelled=False) for column in columns.values())
    if worded and ends_in_sums(np.column_stack([*map(loose_numbers, columns.values())])):
        places.append(len(sheet.cells) - 1)
        cause = f"Row {sheet.cells.index[-1]} of {name} sums up the others"
        warnings.warn(f"{cause}, and was left out.", stacklevel=2)
    if not len((sheet := sheet.without(places)).cells):
        raise ValueError(f"{name} has no rows. Give it some, or check `header`.")
    return sheet


def _text(column: pd.Series) -> np.ndarray:
    return strings(column).str.strip().to_numpy(object)


def _probabilities(
    columns: dict[str, pd.Series], classes: Classes, name: str, options: ReadOptions, separator: Any
) -> np.ndarray:
    """NaN in a row that has none."""
    given = {key: columns[key] for key in classes if key in columns}
    if len(given) < len(classes) - (len(classes) == 2):
        lacking = [key for key in classes if key not in given and key.isprintable()]
        raise ValueError(f"{name} lacks the column {listed(lacking)}. Add it.")
    percent = {key: x.dtype.kind == "O" and strings(x).str.contains("%").any() for key, x in given.items()}
    types = {key: {"type": "number", "unit": "%" if percent[key] else ""} for key in given}
    numbers: Any = {"columns": types, "separator": None, "decimal": None}
    table = read_features(given, name, options, separator, numbers)[0]
    table /= np.array([100 if percent[key] else 1 for key in table])
    chances = np.column_stack([table.get(key, 1 - table.iloc[:, 0]) for key in classes])
    if not (sound := add_up(chances) | np.isnan(chances).all(1)).all():
        place = int(sound.argmin())
        raise ValueError(
            f"In {name}, data row {place + 1} has {table[[*given]].iloc[place, :10].tolist()} for "
            f"{listed([*given])}. Give each class a column, with numbers from 0 to 1 that add up to 1, and "
            "`drop` any that is no class."
        )
    return chances
