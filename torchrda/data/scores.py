"""Tables of class probabilities, from any model."""

import re
import warnings
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torchrda.data.columns import listed
from torchrda.data.delimited import Sheet
from torchrda.data.domain import Domain, row_numbers
from torchrda.data.files import read_sheet
from torchrda.data.labels import check_class_count, fold, is_missing, label_key
from torchrda.data.options import ReadOptions, as_list
from torchrda.data.reading import table_kind
from torchrda.data.schema import read_features, strings
from torchrda.data.tables import group_column, named_columns, no_column

PREFIXES = "probability", "proba", "prob", "score", "p", ""
# Names that give the model's answer away.
_TELLING = re.compile(
    r"(?<![a-z])(pred(s|icted|ictions?)?|prob(a|as|s|ability)?|confidence|runner|y?hat)(?![a-z])|^score$"
)
_ROUNDING = 0.005  # of each probability


def read_scores(
    what: Any, options: ReadOptions, classes: dict[str, Any] | None = None
) -> tuple[Domain, np.ndarray, dict[str, Any]]:
    """A table's other columns and labels, its probabilities (N, V), and each class by its column.

    Without `classes` this is the source, whose labels show which columns hold probabilities.
    """
    if isinstance(what, pd.DataFrame):
        sheet = Sheet(what.reset_index(drop=True), np.arange(len(what)))
    elif (path := Path(what).expanduser()).is_file():
        sheet = read_sheet(path, table_kind(path), options)[0]
    else:
        raise FileNotFoundError(f"{path} does not exist. Check the path.")
    name = str(sheet.path or "the DataFrame")
    columns = named_columns(sheet.cells, name, options)
    if not len(sheet.cells):
        raise ValueError(f"{name} has no rows. Give it some, or check `header`.")
    headers = {key: str(column.name).strip() for key, column in columns.items()}
    label, key = (fold(str(x)) for x in (options.label or "label", options.id or "id"))
    if classes is None and label not in columns:
        raise ValueError(no_column(name, "label", label, list(headers.values())))
    groups = group_column(columns, name, options, required=classes is None)
    labels = strings(columns.pop(label)).str.strip().to_numpy(object) if label in columns else None
    ids = (
        strings(columns.pop(key)).str.strip().to_numpy(object)
        if key in columns
        else row_numbers(len(sheet.cells))
    )
    for each in as_list(options.drop):
        columns.pop(fold(str(each)), None)
    for setting, value in [("id", options.id), *(("drop", each) for each in as_list(options.drop))]:
        if value is not None and classes is not None and fold(str(value)) not in headers:
            warnings.warn(f"{name} has no column {value!r} (`{setting}`).", stacklevel=2)
    classes = classes or _class_columns(labels, {key: headers[key] for key in columns}, name)
    chances = _probabilities(columns, classes, name, options, sheet.separator)
    predicted = np.array([*map(label_key, classes.values())])[chances.argmax(1)]
    shown = {
        key: strings(column).to_numpy()
        for key, column in columns.items()
        if key not in classes
        and not _TELLING.search(key)
        and not (len(ids) > 1 and _repeats(strings(column), predicted))
    }
    others = pd.DataFrame(shown, range(len(ids)))
    domain = Domain(others, ids, labels, "table", name, groups=groups, headers=headers)
    return domain.unlabelled() if labels is None or is_missing(labels).all() else domain, chances, classes


def _repeats(column: pd.Series, predicted: np.ndarray) -> bool:
    return all(label_key(cell) == label for cell, label in zip(column, predicted, strict=True))


def _class_columns(labels: Any, headers: dict[str, str], name: str) -> dict[str, Any]:
    """The first prefix under which all classes have columns. Failing that, one of two may go without."""
    known = {label_key(each): each for each in labels[~is_missing(labels)][::-1]}
    if len(known) < 2:
        raise ValueError(f"{name} needs labelled rows of at least two classes. Hold out more rows.")
    check_class_count(len(known), name, "Check `label`.")
    starts = [prefix + mark for prefix in PREFIXES for mark in ("_", " ", ".", "") if prefix or not mark]
    for spared, start in product((0, 1) if len(known) == 2 else (0,), starts):
        found = {key: headers[key][len(start) :] for key in headers if key.startswith(start)}
        if spared or not start.endswith("_") or start == "p_":  # else a class may have no held-out row
            found = {key: each for key, each in found.items() if label_key(each) in known}
        if len(lacking := sorted(known.keys() - set(map(label_key, found.values())))) == spared:
            found |= {start + each: each for each in lacking}
            check_class_count(len(found), name, f"Check which columns start with {start!r}.")
            return {key: known.get(label_key(each), each) for key, each in found.items()}
    raise ValueError(
        f"{name} needs a column of probabilities for each of its classes {listed(sorted(known))}, named as "
        f"in 'probability_{min(known)}'. It has only {listed([*headers.values()])}."
    )


def _probabilities(
    columns: dict[str, pd.Series], classes: dict[str, Any], name: str, options: ReadOptions, separator: Any
) -> np.ndarray:
    given = {key: columns[key] for key in classes if key in columns}
    if len(given) < len(classes) - (len(classes) == 2):
        raise ValueError(f"{name} lacks the column {listed([x for x in classes if x not in given])}. Add it.")
    numbers: Any = {"columns": {key: {"type": "number"} for key in given}, "separator": None, "decimal": None}
    table = read_features(given, name, options, separator, numbers)[0]
    rest = 1 - table.iloc[:, 0]
    chances = np.column_stack([table.get(key, rest) for key in classes])
    sound = (chances >= 0).all(1) & (np.abs(chances.sum(1) - 1) <= _ROUNDING * len(classes) + 1e-9)
    if not sound.all():
        row = int(sound.argmin())
        raise ValueError(
            f"In {name}, data row {row + 1} has {chances[row, :10].tolist()} for {listed([*classes])}. Give "
            "each class a column, with numbers from 0 to 1 that add up to 1, and `drop` any that is no class."
        )
    return chances
