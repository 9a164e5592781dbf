"""Sheets of rows for a person to label: what they ask, and what they show."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from torchrda.data.columns import category_text
from torchrda.data.domain import Domain
from torchrda.data.labels import fold
from torchrda.data.predictions import FORMULA_STARTS
from torchrda.data.spoiling import Names, is_fragile, is_respelt

ID, LABEL, UNIT, SPARE_ID, BATCH = "id", "label", "label_unit", "torchrda_id", "torchrda_batch"
SPARE_MARK = "id "  # which keeps a spreadsheet from taking what follows for a number or a date
_MOST_FEATURES = 30  # more unnamed numbers tell a person nothing
_SAFE_DIGITS = 15  # a spreadsheet rounds longer numbers
_DAY = 86_400  # seconds


class Question(NamedTuple):
    """What a label is.

    Attributes:
        classes: Those of the source, or None for regression.
        unit: That of a regression's labels in the source. It is "" if they had none, and None if unknown.
    """

    classes: Sequence[Any] | None
    unit: str | None = None

    def twins(self) -> dict[str, str]:
        """Each class that a spreadsheet also makes of another one, with that one: `7` and `007`."""
        classes = [str(each) for each in self.classes or ()]
        respelt = Names(x for x in classes if is_respelt(x))
        return {x: others[0] for x in classes if not is_respelt(x) and (others := respelt.behind(x))}


def own_column(header: str) -> str | None:
    """Which of a sheet's own columns a header names, also as "Torchrda Batch"."""
    name = fold(header).replace(" ", "_")
    return name if name in (ID, LABEL, UNIT, SPARE_ID, BATCH) else None


def id_key(written: Any) -> str:
    """One spelling for the ids that a spreadsheet takes for the same number."""
    return category_text(unquoted(str(written)))


def unquoted(text: str) -> str:
    """Without the apostrophe that kept a spreadsheet from running it."""
    return text[1:] if text.startswith("'") and text[1:].strip().startswith(FORMULA_STARTS) else text


def sheet_ids(domain: Domain) -> list[str]:
    """The rows' ids. One that is blank, shared or too long for a spreadsheet gets its row's number too."""
    ids = list(map(str, domain.ids))
    keys = list(map(id_key, ids))
    counts = Counter(keys)
    spoilt = (counts[key] > 1 or not key or (key.isdigit() and len(key) > _SAFE_DIGITS) for key in keys)
    return [
        f"{x} (row {row})".strip() if bad else x for row, (x, bad) in enumerate(zip(ids, spoilt, strict=True))
    ]


def make_sheet(rows: Domain, ids: list[str], batch: str, unit: str | None = None) -> pd.DataFrame:
    """The ids, an empty column for the labels, what a person needs to judge the `rows`, and their `batch`.

    The labels' `unit` stands beside them. Ids that a spreadsheet may spoil are repeated in a safe form.
    """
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
    shown = {f"{name} (data)" if own_column(name) else name: x for name, x in shown.items()}
    if unit:
        shown = {UNIT: unit} | shown
    if any(map(is_fragile, ids)):
        shown[SPARE_ID] = [SPARE_MARK + each for each in ids]
    return pd.DataFrame({ID: ids, LABEL: pd.Series([None] * len(ids), dtype=object), **shown, BATCH: batch})


def _written(column: pd.Series, is_date: bool) -> Any:
    if is_date:  # in NumPy's seconds, as pandas' nanoseconds span only the years 1677 to 2262
        seconds = (column.fillna(0).to_numpy() * _DAY).round().astype(np.int64)
        dates = np.datetime_as_string(seconds.astype("M8[s]"), "s" if (seconds % _DAY).any() else "D")
        return np.where(column.notna(), np.char.replace(dates, "T", " "), "").astype(object)
    if column.dtype.kind == "f" and not (column.dropna() % 1).any() and not (column.abs() > 2**53).any():
        return column.astype("Int64").to_numpy(object, na_value=None)
    return column.to_numpy()
