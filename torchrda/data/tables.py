"""From a table to a domain: which column is the label, the id, the text, and which are features."""

import difflib
import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torchrda.data.cells import decimal_mark, read_cells, without_marks
from torchrda.data.columns import category_text, column_arrays, listed
from torchrda.data.delimited import Sheet
from torchrda.data.domain import Domain
from torchrda.data.headings import heading_rows
from torchrda.data.labels import fold
from torchrda.data.leftovers import called_total, ends_in_sums, identifies_rows
from torchrda.data.lists import listed_files, path_column
from torchrda.data.options import ReadOptions, as_list
from torchrda.data.schema import Schema, exact_strings, read_features, strings
from torchrda.data.sentinels import warn_of_sentinels

MAX_COLUMNS = 25_000
_FRACTION = re.compile(r"-?\d*[.,]\d+")


def from_sheet(
    sheet: Sheet,
    options: ReadOptions,
    labelled: bool,
    regression: bool,
    schema: Schema | None,
    given: np.ndarray | None = None,
    *,
    every_row: bool = False,
) -> Domain:
    """A table of features, of text or of paths, whose columns may be typed already or be strings.

    Labels that are `given` beside the table replace its own. With `every_row`, no row is left out.
    """
    name, frame = str(sheet.path or "the DataFrame"), sheet.cells
    columns, known = named_columns(frame, name, options), schema["columns"] if schema else {}
    if not every_row and (places := heading_rows(columns, name, options, known, labelled=labelled)):
        sheet, given = sheet.without(places), None if given is None else np.delete(given, places)
        frame, columns = sheet.cells, named_columns(sheet.cells, name, options)
    if not len(frame):
        raise ValueError(f"{name} has no rows. Give it some, or check `header`.")
    every, complete = dict(columns), labelled and given is None

    def pop(setting: str, value: Any, *, required: bool) -> pd.Series | None:
        if value is not None and required and fold(str(value)) not in columns:
            raise ValueError(no_column(name, setting, str(value), [str(each).strip() for each in frame]))
        column = None if value is None else columns.pop(fold(str(value)), None)
        return column if column is None or setting == "label" else strings(column).str.strip()

    def without(places: list[int]) -> Domain:
        below = " with those below it" * (len(places) > 1)
        row = frame.index[places[0]]
        warnings.warn(f"Row {row} of {name} sums up the others, and was left out{below}.", stacklevel=2)
        labels = None if given is None else np.delete(given, places)
        return from_sheet(sheet.without(places), options, labelled, regression, schema, labels)

    groups = group_column(columns, name, options, required=complete)
    labels = pop("label", "label" if options.label is None else options.label, required=complete)
    text, ids = pop("text", options.text, required=True), pop("id", options.id, required=False)
    if ids is None and options.id is not None:
        warnings.warn(f"{name} has no column {options.id!r} (`id`), so its rows are numbered.", stacklevel=2)
    first = complete and schema is None  # a later table need not have what the first source leaves out
    for each in {fold(str(each)): each for each in as_list(options.drop)}.values():
        pop("drop", each, required=first)
    pop("group", options.group, required=False)
    for each in as_list(options.categorical):
        if first and fold(str(each)) not in columns:
            raise ValueError(no_column(name, "categorical", str(each), list(columns)))
    columns = {key: column for key, column in columns.items() if key in known} or columns
    # A row to predict is given up only for a word that the model would meet, or if it has no text.
    telling = every if labelled else columns if text is None else {}
    if text is not None and not labelled and fold(text.iloc[-1]) in ("", "total"):
        telling = {key: x for key, x in every.items() if labels is None or x is not labels}
    for key, column in () if every_row else telling.items():
        if places := called_total(column, known.get(key, {}).get("categories", []), labelled=labelled):
            return without(places)

    domain = Domain(None, sheet.numbers.astype(f"U{len(str(sheet.numbers[-1]))}"), None, "table", name)
    read = {*columns} if text is None else {fold(str(options.text))}
    references = None if labelled else _references({k: x for k, x in every.items() if k not in read}, options)
    domain = replace(
        domain, groups=groups, references=None if references is None or references.empty else references
    )
    if text is not None:
        domain = replace(domain, inputs=text.str.normalize("NFC").tolist(), kind="text")
    elif (paths := path_column([*columns.values()], options)) is not None:
        paths = strings(paths).str.strip()
        inputs, kind = listed_files(paths, sheet.path.parent if sheet.path else Path(), name)
        domain = replace(domain, inputs=inputs, ids=paths.to_numpy(str), kind=kind)
    elif not columns:
        raise ValueError(f"{name} has no column of features. Check `separator` and `drop`.")
    else:
        features, found = read_features(columns, name, options, sheet.separator, schema)
        headers = {key: str(column.name).strip() for key, column in columns.items()}
        domain = replace(domain, inputs=features, schema=found, headers=headers)
    numbers = [domain.inputs.select_dtypes("float")] if domain.kind == "table" else []
    if regression and (values := labels if given is None else given) is not None:
        domain = with_numeric_labels(domain, values, options, strict=labelled, separator=sheet.separator)
        numbers += [domain.labels] * labelled
    elif given is not None:
        domain = replace(domain, labels=given)
    elif labels is not None:
        typed = labels.dtype.kind in "biuf" and labels.notna().all()
        values = labels.to_numpy() if typed else strings(labels).str.strip().to_numpy(object)
        domain = replace(domain, labels=values)
    if numbers and not every_row and ends_in_sums(np.column_stack(numbers)):
        return without([len(frame) - 1])
    if labelled and schema is None and domain.kind == "table":
        domain = replace(domain, inputs=_without_ids(domain.inputs, domain.schema, name, options))
    measured = column_arrays(domain.inputs.select_dtypes("float")) if domain.kind == "table" else {}
    if regression and labelled and domain.labels is not None:
        measured[fold(str(options.label or "label"))] = domain.labels
    warn_of_sentinels(measured, {key: each.get("range", []) for key, each in known.items()}, name)
    return domain if ids is None else replace(domain, ids=ids.to_numpy(object))


def group_column(columns: dict[str, pd.Series], name: str, options: ReadOptions, *, required: bool) -> Any:
    """The group of each row, or None. Rows that name none may belong together, and so form one."""
    if options.group is None:
        return None
    if (key := fold(str(options.group))) not in columns:
        if required:
            raise ValueError(no_column(name, "group", str(options.group), list(columns)))
        return None
    names = strings(columns[key]).map(category_text).to_numpy(str)
    if blank := int((names == "").sum()):
        warnings.warn(f"{blank} rows of {name} have no `group`, and count as one group.", stacklevel=2)
    return names


def _references(columns: dict[str, pd.Series], options: ReadOptions) -> pd.DataFrame:
    """Of the `columns` that no model reads, those by which a person can look a row up."""
    named = {fold(str(x)) for x in (options.label or "label", options.id, *as_list(options.drop))}
    found = {}
    for key, column in columns.items():
        if key not in named:
            cells = strings(column).reset_index(drop=True)
            unique = identifies_rows(key, cells.to_numpy()) and not any(map(_FRACTION.fullmatch, cells[:100]))
            if unique or key == fold(str(options.group)):
                found[str(column.name).strip()] = cells
    return pd.DataFrame(found)


def with_numeric_labels(
    domain: Domain, values: Any, options: ReadOptions, *, strict: bool, separator: str | None = None
) -> Domain:
    """With the `values` as float64 labels, for regression. Unless `strict`, what is no number becomes NaN."""
    labels = pd.Series(values)
    if labels.dtype.kind in "biuf":
        return replace(domain, labels=without_marks(labels.to_numpy(np.float64, na_value=np.nan), options))
    (cells,) = read_cells({f"the labels of {domain.name}": exact_strings(labels)}, options)
    try:
        mark = decimal_mark([cells], options, separator, domain.schema and domain.schema["decimal"]) or "."
    except ValueError:
        if strict:
            raise
        return replace(domain, labels=np.full(len(labels), np.nan))
    unit = cells.unit(mark, "; regression needs numbers as labels") if strict else None
    return replace(domain, labels=cells.numbers(mark, options), label_unit=unit)


def _without_ids(features: pd.DataFrame, schema: Schema, name: str, options: ReadOptions) -> pd.DataFrame:
    kept = {fold(str(each)) for each in as_list(options.keep)} | {*features.attrs["dates"]}
    left = [key for key, x in column_arrays(features).items() if key not in kept and identifies_rows(key, x)]
    if not left or len(left) == features.shape[1]:
        return features
    cause = f"In {name}, {listed(left)} only numbers or names the rows, and was left out."
    remedy = (
        "Name it in `id` or `drop`; or, if it is a measurement, in `keep`; or, if it is prose, in `text`."
    )
    warnings.warn(f"{cause} {remedy}", stacklevel=2)
    for key in left:
        del schema["columns"][key]
    return features.drop(columns=left)


def named_columns(frame: pd.DataFrame, name: str, options: ReadOptions) -> dict[str, pd.Series]:
    """The columns by their folded names. One without a name is a saved index or a trailing separator."""
    if frame.shape[1] > MAX_COLUMNS:
        raise ValueError(
            f"{name} has {frame.shape[1]:,} columns, over the limit of {MAX_COLUMNS:,}. "
            "Save such features as .npz or .svmlight."
        )
    columns: dict[str, pd.Series] = {}
    dropped = {fold(str(each)) for each in as_list(options.drop)}
    for place, (written, column) in enumerate(frame.items()):
        key = fold(str(written))
        if key in columns and key not in dropped:
            raise ValueError(f"{name} has two columns named {key!r}. Rename one, or check `header`.")
        if key:
            columns[key] = column
        elif place and (strings(column).str.strip() != "").any():
            warnings.warn(f"Column {place + 1} of {name} has no name and was left out.", stacklevel=2)
    return columns


def no_column(name: str, setting: str, value: str, written: list[str]) -> str:
    close = difflib.get_close_matches(value, written, n=1)
    remedy = f"Did you mean `{setting}` {close[0]!r}?" if close else f"Name one with `{setting}`"
    layout = "" if close else ", or set `header` or `separator` if those are not the columns."
    return f"{name} has no column {value!r}, only {listed(written, 20)}. {remedy}{layout}"
