"""Sheets of rows for a person to label: what they show, and reading them back from a spreadsheet."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from torchrda.data.columns import category_text, listed
from torchrda.data.domain import Domain
from torchrda.data.files import read_sheet
from torchrda.data.labels import fold, label_key
from torchrda.data.options import ReadOptions
from torchrda.data.predictions import FORMULA_STARTS
from torchrda.data.reading import table_kind
from torchrda.data.schema import strings
from torchrda.data.tables import named_columns, numeric_labels

ID, LABEL, BATCH = "id", "label", "torchrda_batch"
_MOST_FEATURES = 30  # more unnamed numbers tell a person nothing
_SAFE_DIGITS = 15  # a spreadsheet rounds longer numbers


class Answers(NamedTuple):
    """A sheet as it came back.

    Attributes:
        labels: By the `id_key` of each id. A blank one is None.
        batch: The code of the rows that it was drawn from, unless that column was deleted.
    """

    labels: dict[str, Any]
    batch: str | None
    name: str

    def filled(self) -> dict[str, Any]:
        """The labels that are not blank. A sheet without any is refused."""
        if not (given := {key: label for key, label in self.labels.items() if label is not None}):
            raise ValueError(f"{self.name} has no labels. Fill in its column {LABEL!r}, and save it.")
        return given


def id_key(written: Any) -> str:
    """What is left of an id after a spreadsheet has had it."""
    return category_text(_unquoted(str(written)))


def sheet_ids(domain: Domain) -> list[str]:
    """The rows' ids. One that is blank, shared or too long for a spreadsheet gets its row's number too."""
    ids = list(map(str, domain.ids))
    keys = list(map(id_key, ids))
    counts = Counter(keys)
    spoilt = (counts[key] > 1 or not key or (key.isdigit() and len(key) > _SAFE_DIGITS) for key in keys)
    return [
        f"{x} (row {row})".strip() if bad else x for row, (x, bad) in enumerate(zip(ids, spoilt, strict=True))
    ]


def make_sheet(rows: Domain, ids: list[str], batch: str) -> pd.DataFrame:
    """The ids, an empty column for the labels, what a person needs to judge the `rows`, and their `batch`."""
    shown: dict[str, Any] = {}
    if rows.kind == "text":
        shown = {"text": [" ".join(text.split()) for text in rows.inputs]}
    elif rows.kind == "table":
        for key, header in (rows.headers or {key: key for key in rows.inputs}).items():
            if key in rows.inputs:
                shown[header] = _written(rows.inputs[key], key in rows.inputs.attrs.get("dates", ()))
    elif rows.kind == "features" and rows.inputs.shape[1] <= _MOST_FEATURES:
        shown = {f"feature_{place}": column for place, column in enumerate(np.asarray(rows.inputs).T)}
    if rows.references is not None:
        shown = {name: column.to_numpy() for name, column in rows.references.items()} | shown
    shown = {f"{name} (data)" if fold(name) in (ID, LABEL, BATCH) else name: x for name, x in shown.items()}
    return pd.DataFrame({ID: ids, LABEL: pd.Series([None] * len(ids), dtype=object), **shown, BATCH: batch})


def read_answers(sheet: Any, *, regression: bool, options: ReadOptions | None = None) -> Answers:
    """Read a file or a DataFrame. Only the columns of ids and labels are needed, in any order of the rows."""
    options = replace(options or ReadOptions(), id=ID, label=LABEL)
    columns, name = _columns(sheet, options)
    if absent := [each for each in (ID, LABEL) if each not in columns]:
        raise ValueError(f"{name} has no column {absent[0]!r}. Give the sheet that `ask` wrote, filled in.")
    ids, written = (strings(columns[each]).map(_unquoted).str.strip() for each in (ID, LABEL))
    values = [text if label_key(text) else None for text in written]
    if regression:
        numbers = numeric_labels(
            columns[LABEL], Domain(None, np.empty(0), None, "table", name), options, True, None
        )
        values = [None if np.isnan(number) else float(number) for number in numbers]
    labels: dict[str, Any] = {}
    for given, value in zip(ids, values, strict=True):
        key = id_key(given)
        if not key and value is not None:
            raise ValueError(f"In {name}, a row has the label {value!r} but no id. Restore its id.")
        if None not in (value, labels.get(key)) and label_key(value) != label_key(labels[key]):
            raise ValueError(
                f"In {name}, the id {given!r} has the labels {labels[key]!r} and {value!r}. Keep one of them."
            )
        if key and labels.get(key) is None:
            labels[key] = value
    batches = sorted({*strings(columns[BATCH]).map(fold)} - {""}) if BATCH in columns else []
    if batches[1:]:
        raise ValueError(f"{name} mixes rows of the batches {listed(batches)}. Give each a sheet of its own.")
    return Answers(labels, batches[0] if batches else None, name)


def is_sheet(path: Any, options: ReadOptions) -> bool:
    """Whether `path` is a table with the column of batches, or with nothing but ids and labels."""
    try:
        names = set(_columns(path, replace(options, id=ID, label=LABEL))[0])
    except (ValueError, OSError):
        return False
    return BATCH in names or names == {ID, LABEL}


def labelled_rows(answers: Answers, target: Domain, batch: str) -> tuple[Domain, list[int]]:
    """The rows of the `target` that a sheet gives a label, and their places. `batch` is the target's code."""
    if answers.batch not in (None, batch):
        raise ValueError(
            f"{answers.name} was drawn from other rows than those of {target.name}, or they have changed "
            f"since. Give those rows as the target; or, if its ids do fit, delete its column {BATCH}."
        )
    places = {id_key(each): place for place, each in enumerate(sheet_ids(target))}
    if unknown := [key for key in answers.labels if key not in places]:
        raise ValueError(
            f"{answers.name} has the id {listed(unknown)}, which {target.name} lacks. Correct it."
        )
    given = dict(sorted((places[key], x) for key, x in answers.filled().items()))
    rows = replace(target.take(list(given)), labels=np.array(list(given.values())), name=answers.name)
    return rows, list(given)


def _columns(sheet: Any, options: ReadOptions) -> tuple[dict[str, pd.Series], str]:
    if isinstance(sheet, pd.DataFrame):
        return named_columns(sheet, "the sheet", options), "the sheet"
    if not (path := Path(sheet).expanduser()).is_file():
        raise FileNotFoundError(f"There is no sheet {path}. Check the path.")
    return named_columns(read_sheet(path, table_kind(path), options)[0].cells, str(path), options), str(path)


def _unquoted(text: str) -> str:
    """Without the apostrophe that kept a spreadsheet from running it."""
    return text[1:] if text.startswith("'") and text[1:].strip().startswith(FORMULA_STARTS) else text


def _written(column: pd.Series, is_date: bool) -> Any:
    if is_date:
        return pd.to_datetime(column, unit="D").dt.round("s").astype(str).where(column.notna(), "").to_numpy()
    if column.dtype.kind == "f" and not (column.dropna() % 1).any() and not (column.abs() > 2**53).any():
        return column.astype("Int64").to_numpy(object, na_value=None)
    return column.to_numpy()
