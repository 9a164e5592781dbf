"""Tables of class probabilities, from any model."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from torchrda.data.columns import listed
from torchrda.data.delimited import Sheet
from torchrda.data.domain import Domain, row_numbers
from torchrda.data.files import read_sheet
from torchrda.data.labels import fold, is_missing, label_key
from torchrda.data.options import ReadOptions, as_list
from torchrda.data.reading import table_kind
from torchrda.data.schema import read_features, strings
from torchrda.data.tables import group_column, named_columns, no_column

PREFIXES = "probability", "proba", "prob", "score", "p", ""
_TELLING = "pred", "confidence", "runner_up", *PREFIXES[2:4]  # how columns that give the answer away begin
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
    classes = classes or _class_columns(labels, {key: headers[key] for key in columns}, name)
    chances = _probabilities(columns, classes, name, options, sheet.separator)
    shown = {key: strings(x).to_numpy() for key, x in columns.items() if not key.startswith(_TELLING)}
    others = pd.DataFrame({key: x for key, x in shown.items() if key not in classes}, range(len(ids)))
    domain = Domain(others, ids, labels, "table", name, groups=groups, headers=headers)
    return domain.unlabelled() if labels is None or is_missing(labels).all() else domain, chances, classes


def _class_columns(labels: Any, headers: dict[str, str], name: str) -> dict[str, Any]:
    """The first prefix under which the classes have columns. Of two classes, one may go without."""
    known = {label_key(each): each for each in labels[~is_missing(labels)][::-1]}
    for start in (prefix + mark for prefix in PREFIXES for mark in ("_", " ", ".", "") if prefix or not mark):
        found = {key: headers[key][len(start) :] for key in headers if key.startswith(start)}
        if not start.endswith("_") or start == "p_":  # which other columns may begin with too
            found = {key: each for key, each in found.items() if label_key(each) in known}
        lacking = sorted(known.keys() - set(map(label_key, found.values())))
        if len(found) + len(lacking) > 1 and (not lacking or (len(lacking), len(found)) == (1, 1)):
            found |= {start + each: each for each in lacking}
            return {key: known.get(label_key(each), each) for key, each in found.items()}
    raise ValueError(
        f"{name} needs a column of probabilities for each of its classes {listed(sorted(known))}, named as "
        f"in 'probability_{min(known, default='yes')}'. It has only {listed([*headers.values()])}."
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
            f"In {name}, the probabilities of data row {row + 1} are {chances[row, :10].tolist()}. Give each "
            "class a column, with numbers from 0 to 1 that add up to 1 in every row."
        )
    return chances
