"""The columns of a table as features."""

from typing import Any, Self

import numpy as np
import torch

from torchrda.encoders.inputs import require_kind
from torchrda.encoders.plain import Vectoriser
from torchrda.functional import ordinary_limits

MAX_CATEGORIES = 10_000  # distinct values in one column
KEPT_CATEGORIES = 256  # the commonest of them get a feature each
MAX_FEATURES = 50_000


class Table(Vectoriser):
    """Standardised numbers and one-hot categories, by the source's statistics.

    A missing number becomes the mean. A missing category is a category. One that the source lacks, or has
    only once, sets no feature. Columns are ordered by name, so their order in a file is of no account.

    Args:
        numbers: Each column's mean and deviation and, for dates and where the source has wild values,
            the least and the greatest value to use.
    """

    geometry = "table"

    def __init__(self, numbers: dict[str, list[float]], categories: dict[str, list[str]]) -> None:
        super().__init__()
        self.numbers, self.categories = numbers, categories
        self.out_features = len(numbers) + sum(map(len, categories.values()))

    @classmethod
    def fit(cls, table: Any, labels: torch.Tensor | None = None) -> Self:
        """`labels` are those of a regression, which can show that an extreme value is no slip."""
        numbers, categories, floats = {}, {}, table.select_dtypes("float")
        limits = ordinary_limits(torch.tensor(floats.to_numpy(np.float64)), labels).T
        caps = {name: two.tolist() for name, two in zip(floats, limits, strict=True) if two.isfinite().any()}
        for name in table.attrs.get("dates", ()):  # the future always lies beyond the source
            if name in floats:
                caps[name] = floats[name].clip(*caps.get(name, ())).agg(["min", "max"]).tolist()
        for name in sorted(table.columns):
            column = table[name]
            if column.dtype.kind == "f":
                if column.min() < column.max():
                    column = column.clip(*caps[name]) if name in caps else column
                    numbers[name] = [float(column.mean()), float(column.std(ddof=0)), *caps.get(name, ())]
                continue
            counts = column.value_counts().sort_index().sort_values(ascending=False, kind="stable")
            if len(counts) > MAX_CATEGORIES:
                raise ValueError(
                    f"The column {name!r} has {len(counts):,} distinct categories, over the limit of "
                    f"{MAX_CATEGORIES:,}. Name it in `id`, `text` or `drop`."
                )
            if len(counts) > 1 and counts.iloc[0] > 1:
                categories[name] = sorted(counts.index[counts > 1][:KEPT_CATEGORIES])
        encoder = cls(numbers, categories)
        if not encoder.out_features:
            raise ValueError(
                "Each column of the source is constant or has another category in every row, so there is "
                "nothing to learn from. If one holds text, name it with `text`."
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
                f"The table lacks the source's column {absent[0]!r}. Add it, empty if need be; if the names "
                "stand on another row, give it with `header`."
            )
        features = np.zeros((len(inputs), self.out_features), np.float32)
        for place, name in enumerate(sorted(self.numbers)):
            if inputs[name].dtype.kind != "f":
                raise ValueError(
                    f"The column {name!r} holds numbers in the source, but here text such as "
                    f"{inputs[name].max()!r}. If that marks a missing value, name it with `missing`."
                )
            mean, deviation, *caps = self.numbers[name]
            column = inputs[name].clip(*caps) if caps else inputs[name]
            features[:, place] = ((column - mean) / deviation).fillna(0).clip(-1e6, 1e6)
        start = len(self.numbers)
        for name, known in sorted(self.categories.items()):
            column = inputs[name]
            if column.dtype.kind == "f":  # these rows happen to hold only categories that look like numbers
                codes = pd.to_numeric(pd.Series(known), errors="coerce")
                spellings = {code: text for code, text in zip(codes, known, strict=True) if code == code}
                column = column.map(spellings).astype(object).where(column.notna(), "")
            places = pd.Index(known, dtype=object).get_indexer(pd.Index(column, dtype=object))
            features[places >= 0, start + places[places >= 0]] = 1
            start += len(known)
        return features
