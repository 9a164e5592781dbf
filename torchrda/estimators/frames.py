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
from torchrda.data.sharing import shared_options
from torchrda.data.tables import from_sheet
from torchrda.encoders.base import Encoder


class Frames:
    """Reads every DataFrame as it read the `source`.

    One that is `plain`, with only numbers and no gap, gives an array, since it may hold an embedding or
    counts. A gap in a later one then becomes the source's mean. Any other is read as a run reads a table.
    `others` are the fit's further rows, by the names of their arguments.
    """

    def __init__(self, source: pd.DataFrame, options: ReadOptions | None, others: dict[str, Any]) -> None:
        if not isinstance(options, ReadOptions | None):
            raise TypeError(f"`options` must be a torchrda.data.ReadOptions, but is {options!r}.")
        self.plain, self.schema = options is None and _is_plain(source), None
        options = options or ReadOptions()
        # y is given apart, so a column that is merely called "label" is a feature.
        label = "" if options.label is None else options.label
        if options.columns:
            frames = {name: x[0] if isinstance(x, tuple) and len(x) == 1 else x for name, x in others.items()}
            shared = shared_options({"X": source} | frames, replace(options, label=label))[0]
            options = replace(shared, label=options.label)
        aside = [
            *as_list(options.drop),
            *(x for x in (options.label, options.id, options.group) if x is not None),
        ]
        have, left = ({fold(str(name)) for name in names} for names in (source.columns, aside))
        if absent := [
            str(x)
            for x in [*as_list(options.drop), *as_list(options.categorical)]
            if fold(str(x)) not in have
        ]:
            raise ValueError(f"`options` names {listed(absent)}, which X lacks. Correct that.")
        self.every, self.names = source.columns, source.columns[[fold(str(x)) not in left for x in source]]
        self.typed = {name: x for name, x in source.dtypes.items() if isinstance(x, pd.CategoricalDtype)}
        typed = [name for name in self.typed if name in self.names]
        self.options = replace(options, label=label, categorical=[*as_list(options.categorical), *typed])
        self.means = source.mean().to_numpy(np.float64) if self.plain else None

    def first(self, source: pd.DataFrame) -> Any:
        """The inputs of a source that is not plain, from which it learns the type of each column."""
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
        columns = {fold(str(name)): {"type": "number", "blank": 0} for name in self.names}
        schema = {"columns": columns, "separator": None, "decimal": None}
        values = _read(rows, self.options, schema).inputs[[*columns]].to_numpy()
        return pd.DataFrame(np.where(np.isnan(values), self.means, values), columns=self.names)

    def for_own_model(self, rows: Any) -> Any:
        """The `rows` as they came, with the source's columns and categories, and no gap if it is plain."""
        if self.plain:
            return self.inputs(rows)
        rows = self.like_source(rows).copy(deep=False)
        for name, kind in self.typed.items():
            if name in rows and rows[name].dtype is not kind:  # new categories follow the known ones
                values = rows[name].astype(object)
                new = pd.Index(values[values.notna() & ~values.isin(kind.categories)].unique())
                every = kind.categories.append(new.infer_objects()) if len(new) else kind.categories
                rows[name] = pd.Categorical(values, every, kind.ordered)
        return rows

    def hides_text(self, source: pd.DataFrame, encoder: Encoder) -> bool:
        """Whether the `source` has a column of strings that vary, of which the `encoder` makes no feature."""
        if self.plain:
            return False
        used = {*getattr(encoder, "numbers", ()), *getattr(encoder, "categories", ())}
        strings = source[self.names].select_dtypes(["object", "string"]).astype(str)
        return any(fold(str(name)) not in used and column.nunique() > 1 for name, column in strings.items())

    def like_source(self, rows: Any) -> Any:
        """The `rows` with the source's features, in its spelling and order. Their cells stay as they are.

        Columns that the options set aside, such as the labels, are gone.
        """
        if not isinstance(rows, pd.DataFrame):
            if self.plain:
                return rows
            if np.shape(rows)[1:] != (len(self.every),):
                raise ValueError(
                    f"X was a DataFrame of {len(self.every)} columns. Give these rows as one too."
                )
            rows = pd.DataFrame(rows, columns=self.every).infer_objects()
        if rows.columns.equals(self.names):
            return rows
        places = {fold(str(x)): place for place, x in enumerate(rows.columns) if x not in self.every}
        exact = {name: place for place, name in enumerate(rows.columns)}
        found = {name: exact.get(name, places.get(fold(str(name)))) for name in self.names}
        if not (absent := [str(name) for name, place in found.items() if place is None]):
            return rows.iloc[:, [*found.values()]].set_axis(self.names, axis=1)
        if self.plain and self.names.equals(pd.RangeIndex(len(self.names))):  # they are no names
            return rows
        raise ValueError(
            f"These rows lack columns that X had: {listed(absent)}. Add them, empty if need be, or fit with "
            "these rows as X_target and options=ReadOptions(columns='shared')."
        )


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
