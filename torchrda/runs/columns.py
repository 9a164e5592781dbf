"""A run's ranking of the columns that moved."""

from typing import Any

import numpy as np

from torchrda.data import Domain
from torchrda.data.columns import column_arrays
from torchrda.runs.watch import some_rows
from torchrda.shift.columns import Columns

_ROWS, _VALUES = 20_000, 5_000_000  # the most that are looked at
_MOST_FEATURES = 200  # a wider array is an embedding or a spectrum, whose single columns say little
_LISTED = 200


def source_columns(source: Domain) -> Columns | None:
    """None for an input without columns."""
    return Columns.of(columns) if (columns := _columns(source)) else None


def moved_columns(source: Columns | None, target: Domain) -> list[dict[str, Any]]:
    """For `metrics.json`, with the names as the `target` spells them."""
    found = source.compare(_columns(target))[:_LISTED] if source else []
    return [each | {"name": (target.headers or {}).get(each["name"], each["name"])} for each in found]


def _columns(domain: Domain) -> dict[str, np.ndarray]:
    """Dates always move on, and so are left out."""
    if domain.kind not in ("table", "features") or not (width := domain.inputs.shape[1]):
        return {}
    if domain.kind == "features" and width > _MOST_FEATURES:
        return {}
    rows = domain.take(some_rows(domain, min(_ROWS, _VALUES // width))).inputs
    if domain.kind == "features":
        return {f"feature_{place}": x for place, x in enumerate(np.asarray(rows, np.float64).T)}
    return {name: x for name, x in column_arrays(rows).items() if name not in rows.attrs.get("dates", ())}
