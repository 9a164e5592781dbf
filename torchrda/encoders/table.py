"""The columns of a table as features."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch

from torchrda._pooling import pooled_limits, pooled_range, without_lone_values
from torchrda._privacy import SUMMARY_ROWS
from torchrda.encoders.inputs import require_kind
from torchrda.encoders.plain import Vectoriser

MAX_CATEGORIES = 10_000  # distinct values in one column
KEPT_CATEGORIES = 256  # the commonest of them get a feature each
MAX_FEATURES = 50_000


class Table(Vectoriser):
    """Standardised numbers and one-hot categories, by the source's statistics.

    A missing number becomes the mean. A missing category is a category. One that the source has in fewer
    than five rows sets no feature, nor does a column in which fewer than five rows differ from the others.
    Columns are ordered by name, so their order in a file is of no account.

    Args:
        numbers: Each column's mean and deviation and, for dates and where the source has wild values,
            the least and the greatest value to use. Each is a mean of five.
    """

    geometry = "table"

    def __init__(self, numbers: dict[str, list[float]], categories: dict[str, list[str]]) -> None:
        super().__init__()
        self.numbers, self.categories = numbers, categories
        self.out_features = len(numbers) + sum(map(len, categories.values()))

    @classmethod
    def fit(cls, table: Any, labels: torch.Tensor | None = None) -> Self:
        """`labels` are those of a regression, which can show that an extreme value is no slip."""
        floats, categories = table.select_dtypes("float"), {}
        numbers = _describe_numbers(floats, table.attrs.get("dates", ()), labels)
        for name in sorted({*table.columns} - {*floats.columns}):
            counts = Counter(table[name].dropna().tolist())
            if len(counts) > MAX_CATEGORIES:
                raise ValueError(
                    f"The column {name!r} has {len(counts):,} distinct categories, over the limit of "
                    f"{MAX_CATEGORIES:,}. Name it in `id`, `text` or `drop`."
                )
            if known := _common_categories(counts, len(table)):
                categories[name] = known
        encoder = cls(numbers, categories)
        if not encoder.out_features:
            raise ValueError(
                f"Each column of the source is constant, or nearly so, or has no category with "
                f"{SUMMARY_ROWS} rows, so there is nothing to learn from. If one holds text, name it with "
                "`text`."
            )
        if encoder.out_features > MAX_FEATURES:
            raise ValueError(
                f"The table gives {encoder.out_features:,} features, over the limit of {MAX_FEATURES:,}. "
                "Leave out columns with many categories through `drop`."
            )
        return encoder

    def spec(self) -> dict[str, Any]:
        return {"type": "table", "numbers": self.numbers, "categories": self.categories}

    def encode(self, inputs: Any) -> np.ndarray:
        import pandas as pd

        require_kind(inputs, "table", encoder="table")
        if absent := [name for name in [*self.numbers, *self.categories] if name not in inputs]:
            raise ValueError(
                f"The table lacks the source's column {absent[0]!r}, which the model needs. Add it, "
                "empty if need be, or fit again with this table as the target and `columns` set to 'shared'. "
                "If the names stand on another row, give it with `header`."
            )
        features = np.zeros((len(inputs), self.out_features), np.float32)
        if self.numbers:
            features[:, : len(self.numbers)] = self._standardised(inputs[sorted(self.numbers)])
        start = len(self.numbers)
        for name, known in sorted(self.categories.items()):
            column = inputs[name]
            if column.dtype.kind == "f":  # these rows happen to hold only categories that look like numbers
                codes = pd.to_numeric(pd.Series(known), errors="coerce")
                spellings = {code: text for code, text in zip(codes, known, strict=True) if code == code}
                column = column.map(spellings).astype(object).where(column.notna(), "")
            place_of = {category: place for place, category in enumerate(known)}
            places = np.array([place_of.get(cell, -1) for cell in column.tolist()], np.int64)
            features[places >= 0, start + places[places >= 0]] = 1
            start += len(known)
        return features

    def _standardised(self, columns: Any) -> np.ndarray:
        for name, dtype in columns.dtypes.items():
            if dtype.kind != "f":
                raise ValueError(
                    f"The column {name!r} holds numbers in the source, but here text such as "
                    f"{columns[name].max()!r}. If that marks a missing value, name it with `missing`."
                )
        described = [[*self.numbers[name], -np.inf, np.inf][:4] for name in columns.columns.tolist()]
        mean, deviation, low, high = np.array(described).T
        values = columns.to_numpy(np.float64).clip(low, high)
        with np.errstate(all="ignore"):
            values -= mean
            values /= deviation
        return np.nan_to_num(values, copy=False).clip(-1e6, 1e6, out=values)


def _common_categories(counts: Counter[str], rows: int) -> list[str]:
    """Those that get a feature. The rows without one stand out too, so if they are few, others join them."""
    commonest = sorted((-count, category) for category, count in counts.items() if count >= SUMMARY_ROWS)
    known = [category for _, category in commonest[:KEPT_CATEGORIES]]
    others = rows - sum(counts[category] for category in known)
    return sorted(known[1:] if 0 < others < SUMMARY_ROWS else known) if len(counts) > 1 else []


def _describe_numbers(
    floats: Any, dates: Sequence[str], labels: torch.Tensor | None
) -> dict[str, list[float]]:
    """The `numbers` of a `Table`, for the columns that vary."""
    values = torch.tensor(floats.to_numpy(np.float64))
    caps = pooled_limits(values, labels)
    values = without_lone_values(values.clamp(*caps))
    ends, dated = pooled_range(values), torch.tensor(floats.columns.isin(dates))
    varying = (ends[0] < ends[1]).numpy()
    limits = ends.where(caps.isfinite() | dated, caps).numpy().T[varying]  # the future lies beyond the source
    names, columns = floats.columns[varying], np.ascontiguousarray(values.numpy().T[varying])
    with np.errstate(all="ignore"):
        described = np.column_stack([np.nanmean(columns, 1), np.nanstd(columns, 1), limits]).tolist()
    sizes = np.where(np.isfinite(limits).any(1), 4, 2)
    return {name: four[:size] for name, four, size in sorted(zip(names, described, sizes, strict=True))}
