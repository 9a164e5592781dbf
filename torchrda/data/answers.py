"""Reading a filled sheet, whatever a person and a spreadsheet have done to it."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from torchrda._privacy import RowWarning
from torchrda.data.columns import listed
from torchrda.data.domain import Domain
from torchrda.data.files import read_sheet
from torchrda.data.labels import fold, label_indices, label_key
from torchrda.data.options import ReadOptions
from torchrda.data.reading import table_kind
from torchrda.data.schema import check_unit, strings
from torchrda.data.sheet_files import without_seal
from torchrda.data.sheets import (
    BATCH,
    ID,
    LABEL,
    SPARE_ID,
    SPARE_MARK,
    UNIT,
    Question,
    id_key,
    own_column,
    sheet_ids,
    unquoted,
)
from torchrda.data.spoiling import Names, is_fragile, is_respelt, may_become
from torchrda.data.tables import named_columns, no_column, with_numeric_labels

_AS_XLSX = "ask again for a sheet that ends in .xlsx, whose cells stay text, and put the labels in that"


class Answers(NamedTuple):
    """A sheet as it came back.

    Attributes:
        labels: By the `id_key` of each id. A blank one is None.
        batch: The code of the rows that it was drawn from, unless that column was deleted.
        keys, table: The `id_key` of each of its rows, and all its cells.
    """

    labels: dict[str, Any]
    batch: str | None
    name: str
    keys: list[str]
    table: "_Table"

    def column(self, header: str) -> dict[str, str] | None:
        """The cells of another column, by the `id_key` of each id. None if there is no such column."""
        if fold(header) not in self.table.columns:
            return None
        return dict(zip(self.keys, self.table.texts(fold(header)), strict=True))

    def require(self, options: ReadOptions) -> None:
        """Refuse a table that lacks a column of ids or labels which the user has named."""
        for setting, header in (ID, options.id), (LABEL, options.label):
            if header is not None and fold(str(header)) not in self.table.columns:
                raise ValueError(no_column(self.name, setting, str(header), [*self.table.columns]))

    def filled(self) -> dict[str, Any]:
        """The labels that are not blank. A sheet without any is refused."""
        if not (given := {key: label for key, label in self.labels.items() if label is not None}):
            raise ValueError(f"{self.name} has no labels. Fill in its column {LABEL!r}, and save it.")
        return given


class _Table(NamedTuple):
    """`is_typed` says whether the file tells text from numbers, which CSV does not."""

    columns: dict[str, pd.Series]
    name: str
    is_typed: bool
    separator: str | None

    def texts(self, column: str) -> list[str]:
        """A column's cells. They are empty if it was deleted."""
        if column not in self.columns:
            return [""] * len(self.columns[ID])
        return [unquoted(cell).strip() for cell in strings(self.columns[column])]


def read_answers(sheet: Any, question: Question, ids: Iterable[str], options: ReadOptions) -> Answers:
    """Read a file or a DataFrame. Only the columns of ids and labels are needed, in any order of the rows.

    In a file that is no sheet, the `options` may give those columns other names. One of the `ids` or
    classes that a spreadsheet has spoilt is restored, or refused if it cannot be told.
    """
    table = _read_table(sheet, options)
    for own, other in (ID, options.id), (LABEL, options.label):
        if other is not None and (key := fold(str(other))) in table.columns:
            table.columns[own] = table.columns[key]
    name, known = table.name, Names(ids)
    if absent := [each for each in (ID, LABEL) if each not in table.columns]:
        remedy = f"Give the sheet that `ask` wrote, filled in, or name its column with `{absent[0]}`."
        raise ValueError(f"{name} has no column {absent[0]!r}. {remedy}")
    batch = _batch(table)
    values = (
        _numbers(table, question.unit, options) if question.classes is None else _classes(table, question)
    )
    labels: dict[str, Any] = {}
    keys = []
    for given, spare, value in zip(table.texts(ID), table.texts(SPARE_ID), values, strict=True):
        keys.append(key := id_key(_id(given, spare.removeprefix(SPARE_MARK), known, name)))
        if not key and value is not None:
            raise ValueError(f"In {name}, a row has the label {value!r} but no id. Restore its id.")
        if None not in (value, labels.get(key)) and label_key(value) != label_key(labels[key]):
            rounded = f" If a spreadsheet has rounded the ids, {_AS_XLSX}." * is_fragile(given)
            raise ValueError(
                f"In {name}, the id {given!r} has the labels {labels[key]!r} and {value!r}. "
                f"Keep one of them.{rounded}"
            )
        if key and labels.get(key) is None:
            labels[key] = value
    return Answers(labels, batch, name, keys, table)


def batch_of(sheet: Any, options: ReadOptions) -> str | None:
    """The code of the rows that a sheet was drawn from, if it says."""
    return _batch(_read_table(sheet, options))


def _batch(table: _Table) -> str | None:
    cells = table.texts(BATCH) if BATCH in table.columns else []
    if (codes := sorted({without_seal(fold(each)) for each in cells} - {""}))[1:]:
        raise ValueError(
            f"{table.name} mixes rows of the batches {listed(codes)}. Give each a sheet of its own."
        )
    return codes[0] if codes else None


def is_sheet(path: Any, options: ReadOptions, label: Any) -> bool:
    """Whether `path` is a table with the column of batches, or with ids and labels as only a sheet has them.

    It then has nothing else, or lacks the column that the source's tables call `label`.
    """
    try:
        names = set(_read_table(path, options).columns)
    except (ValueError, OSError):
        return False
    bare = names <= {ID, LABEL, UNIT, SPARE_ID} or fold(str(label or LABEL)) not in names
    return BATCH in names or (bare and names >= {ID, LABEL})


def learnable_rows(sheet: Answers, target: Domain, batch: str, classes: Any) -> tuple[Domain, list[int]]:
    """The rows that a `sheet` gives one of the `classes`, and their places. `batch` is the target's code."""
    rows, places = _labelled_rows(sheet, target.unlabelled(), batch)
    if blank := len(sheet.labels) - len(rows):
        warnings.warn(f"{blank} rows of {sheet.name} have no label and were left out.", stacklevel=1)
    if classes is not None:
        known = label_indices(rows.labels, classes) >= 0
        if not known.all():
            new = listed(sorted(set(np.asarray(rows.labels)[~known].tolist())))
            if not known.any():
                raise ValueError(f"{sheet.name} has only classes that the model lacks: {new}. Correct them.")
            cause = f"{(~known).sum():,} rows of {sheet.name} were left out, as the model has no such class"
            warnings.warn(RowWarning(f"{cause}: {new}.", f"{cause}."), stacklevel=1)
        return rows.take(known), np.array(places)[known].tolist()
    return rows, places


def _labelled_rows(answers: Answers, target: Domain, batch: str) -> tuple[Domain, list[int]]:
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


def with_restored_classes(rows: Domain, question: Question) -> Domain:
    """The `rows` of a table that may once have been a sheet, with their classes read as a sheet's are."""
    table = _Table({LABEL: pd.Series(rows.labels)}, rows.name, is_typed=False, separator=None)
    return replace(rows, labels=np.array(_classes(table, question), object))


def _read_table(sheet: Any, options: ReadOptions) -> _Table:
    options = replace(options, id=ID, label=LABEL)
    if isinstance(sheet, pd.DataFrame):
        cells, name, kind, separator = sheet, "the sheet", "DataFrame", None
    elif (path := Path(sheet).expanduser()).is_file():
        found, _ = read_sheet(path, kind := table_kind(path), options)
        cells, name, separator = found.cells, str(path), found.separator
    else:
        raise FileNotFoundError(f"There is no sheet {path}. Check the path.")
    cells = cells.rename(columns=lambda header: own_column(str(header)) or header)
    return _Table(named_columns(cells, name, options), name, kind != "text", separator)


def _id(cell: str, spare: str, known: Names, sheet: str) -> str:
    """The `spare` id counts only if it fits, since a person may have sorted or pasted some columns alone."""
    if spare in known and may_become(spare, cell):
        return spare
    return cell if not cell or cell in known else _restored(cell, known, "id", sheet)


def _classes(table: _Table, question: Question) -> list[str | None]:
    known, cells = Names(question.classes or ()), table.texts(LABEL)
    twins = {label_key(x): other for x, other in question.twins().items()}
    if not any(is_respelt(cell) and cell in known for cell in {*cells}):  # else no spreadsheet was at work
        for cell, stored in zip(cells, table.columns[LABEL], strict=True):
            if (other := twins.get(label_key(cell))) and not (table.is_typed and isinstance(stored, str)):
                raise ValueError(
                    f"In {table.name}, the label {cell!r} may also be what a spreadsheet made of the class "
                    f"{other!r}. If it is not, write it as '{cell} with the apostrophe; or {_AS_XLSX}."
                )
    meant: dict[str, str | None] = {}
    for cell in dict.fromkeys(cells):
        if cell in known or cell.removeprefix("'") in known:
            meant[cell] = cell if cell in known else cell[1:]
        else:
            meant[cell] = _restored(cell, known, "class", table.name) if label_key(cell) else None
    return [meant[cell] for cell in cells]


def _restored(cell: str, known: Names, kind: str, sheet: str) -> str:
    """The name behind a `cell` that is not `known`. One that no spreadsheet explains stays as it is."""
    if len(behind := known.behind(cell)) == 1 or (len({*map(id_key, behind)}) == 1 and kind == "id"):
        return behind[0]
    if suspects := behind or known.suspects(cell):
        new = " Give a new class a name in words." * (kind == "class" and not behind)
        raise ValueError(
            f"In {sheet}, {cell!r} is no {kind}. A spreadsheet such as Excel may have made it "
            f"of one of {listed(suspects, 3)}. Correct it, or {_AS_XLSX}.{new}"
        )
    if garbled := known.garbled_to(cell):
        raise ValueError(
            f"In {sheet}, {cell!r} is the {kind} {garbled[0]!r} in a wrong encoding, as a spreadsheet such "
            f"as Excel may save it. Correct it and save the sheet as CSV UTF-8, or {_AS_XLSX}."
        )
    return cell


def _numbers(table: _Table, unit: str | None, options: ReadOptions) -> list[float | None]:
    sheet = Domain(None, np.empty(0), None, "table", table.name)
    sheet = with_numeric_labels(sheet, table.columns[LABEL], options, strict=True, separator=table.separator)
    numbers = np.asarray(sheet.labels)
    if (np.abs(numbers) > 0).any():
        beside = sorted({*map(fold, table.texts(UNIT))} - {""})  # a person may have changed that column
        # It does not speak for a number cell, in which a workbook keeps 12% as 0.12.
        as_text = all(isinstance(cell, str) for cell in table.columns[LABEL].dropna())
        bare = not sheet.label_unit and beside and as_text
        for written in beside if bare else [sheet.label_unit or "", *beside]:
            check_unit(written, unit, "The column of labels", table.name)
    return [None if np.isnan(number) else float(number) for number in numbers]
