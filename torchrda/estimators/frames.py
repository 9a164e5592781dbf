"""DataFrames as an estimator's rows. Their columns are matched by name, and no row is left out."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from torchrda.data import Domain, ReadOptions
from torchrda.data.columns import listed
from torchrda.data.delimited import Sheet
from torchrda.data.labels import fold
from torchrda.data.options import as_list
from torchrda.data.tables import from_sheet


class Frames:
    """Reads every DataFrame as it read the `source`.

    One that is `plain`, with only numbers and no gap, gives an array, since it may hold an embedding or
    counts. A gap in a later one then becomes the source's mean. Any other is read as a run reads a table.
    """

    def __init__(self, source: pd.DataFrame, options: ReadOptions | None) -> None:
        if not isinstance(options, ReadOptions | None):
            raise TypeError(f"`options` must be a torchrda.data.ReadOptions, but is {options!r}.")
        self.names, self.plain = source.columns, options is None and _is_plain(source)
        self.options, self.schema = options or ReadOptions(), None
        self.means = source.mean().to_numpy(np.float64) if self.plain else None
        self.by_name = not self.plain or all(isinstance(name, str) for name in self.names)

    def first(self, source: pd.DataFrame) -> Any:
        """The inputs of a source that is not plain, from which it learns the type of each column."""
        typed = [name for name, kind in source.dtypes.items() if isinstance(kind, pd.CategoricalDtype)]
        others = [self.options.label or "label", self.options.id, self.options.text, self.options.group]
        taken = {fold(str(name)) for name in [*others, *as_list(self.options.drop)]}
        categorical = [*as_list(self.options.categorical), *(x for x in typed if fold(str(x)) not in taken)]
        self.options = replace(self.options, categorical=categorical)
        domain = _read(source, self.options, None)
        self.schema = domain.schema
        return domain.inputs

    def inputs(self, rows: Any) -> Any:
        """Those of any other `rows`."""
        if not self.plain:
            frame = rows if isinstance(rows, pd.DataFrame) else self.like_source(rows)
            return _read(frame, self.options, self.schema).inputs
        if not isinstance(rows := self.like_source(rows), pd.DataFrame) or _is_plain(rows):
            return rows
        columns = {fold(str(name)): {"type": "number"} for name in self.names}
        schema = {"columns": columns, "separator": None, "decimal": None}
        values = _read(rows, ReadOptions(label=""), schema).inputs[[*columns]].to_numpy()
        return pd.DataFrame(np.where(np.isnan(values), self.means, values), columns=self.names)

    def like_source(self, rows: Any) -> Any:
        """The `rows` with the source's columns, in its spelling and order. Their cells stay as they are."""
        if not isinstance(rows, pd.DataFrame):
            if not self.plain and np.shape(rows)[1:] != (len(self.names),):
                raise ValueError(
                    f"X was a DataFrame of {len(self.names)} columns. Give these rows as one too."
                )
            return rows if self.plain else pd.DataFrame(rows, columns=self.names).infer_objects()
        if rows.columns.equals(self.names) or not self.by_name:
            return rows
        places = {fold(str(name)): place for place, name in enumerate(rows.columns)}
        exact = {name: place for place, name in enumerate(rows.columns)}
        found = {name: exact.get(name, places.get(fold(str(name)))) for name in self.names}
        if absent := [str(name) for name, place in found.items() if place is None]:
            raise ValueError(
                f"These rows lack columns that X had: {listed(absent)}. Add them, empty if need be."
            )
        return rows.iloc[:, [*found.values()]].set_axis(self.names, axis=1)


def _is_plain(frame: pd.DataFrame) -> bool:
    return all(kind.kind in "biuf" for kind in frame.dtypes) and not frame.isna().any(axis=None)


def _read(frame: pd.DataFrame, options: ReadOptions, schema: Any) -> Domain:
    rows = np.arange(len(frame))
    domain = from_sheet(Sheet(frame, rows), options, schema is None, False, schema, rows, every_row=True)
    if domain.kind == "images":
        raise ValueError(
            "The DataFrame lists images, which an estimator cannot encode. Use torchrda.runs.fit."
        )
    return domain
