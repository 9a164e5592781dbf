"""Which parts of a user's row are inputs, and which is its label."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

LABEL_KEYS = "labels", "label", "label_ids"


@dataclass(frozen=True)
class RowForm:
    """How to take apart a row, or a batch of rows: a tensor, a dict, or a tuple of inputs and then the label.

    The target is read in the source's form. So its labels are left out, whatever they are called.

    Attributes:
        label: The key of the label in a dict, if it is none of `LABEL_KEYS`.
        names: The keys of the inputs in a dict. By default all but those of labels.
        count: The number of inputs in a tuple.
    """

    label: Any = None
    names: tuple[str, ...] | None = None
    count: int = 1

    def learned(self, row: Any, *, batched: bool = False) -> Self:
        """The form of a labelled `row`. A tuple's label is the first single value after its first entry."""
        inputs = self.split(row)[0]
        if isinstance(inputs, Mapping):
            return replace(self, names=tuple(inputs))
        if _is_nested(inputs):
            return replace(self, count=len(inputs))
        entries = row[1:] if isinstance(row, tuple | list) else ()
        single = (np.prod(np.shape(entry)[batched:]) == 1 for entry in entries)
        return replace(self, count=next((place for place, found in enumerate(single, 1) if found), 1))

    @property
    def _label_keys(self) -> tuple[Any, ...]:
        return LABEL_KEYS if self.label is None else (self.label,)

    def has_label(self, row: Any) -> bool:
        """Whether it has a place for one, though that may hold None."""
        if isinstance(row, Mapping):
            return any(key in row for key in self._label_keys)
        return isinstance(row, tuple | list) and len(row) > (1 if _is_nested(row[0]) else self.count)

    def split(self, row: Any) -> tuple[Any, Any]:
        """The inputs, and the label or None."""
        inputs, label = row, None
        if isinstance(row, Mapping):
            label = next((row[key] for key in self._label_keys if key in row), None)
        elif isinstance(row, tuple | list):
            count = 1 if _is_nested(row[0]) else self.count
            inputs, label = row[0] if count == 1 else tuple(row[:count]), next(iter(row[count:]), None)
        if isinstance(inputs, Mapping):
            keys = [key for key in self.names or inputs if key not in (self.label, *LABEL_KEYS)]
            if set(keys) != set(inputs):
                inputs = {key: inputs[key] for key in keys if key in inputs}
        return inputs, label


def _is_nested(entry: Any) -> bool:
    """Whether it holds several inputs, as the first of `((a, b), label)` does."""
    several = isinstance(entry, tuple | list) and any(getattr(part, "ndim", 0) for part in entry)
    return several or isinstance(entry, Mapping)


def is_numeric(value: Any) -> bool:
    """Whether it can become a tensor, as a tokeniser's list of ids can and a text cannot."""
    while isinstance(value, list | tuple) and value:
        value = value[0]
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    return isinstance(value, int | float) or hasattr(value, "detach")


class Columns:
    """A data set over whole columns: a dict of them, as a tokeniser gives it, or a tuple."""

    def __init__(self, columns: Any, name: str) -> None:
        def column(values: Any) -> Any:
            return Columns(values, name) if isinstance(values, tuple | Mapping) else values

        self.keys = list(columns) if isinstance(columns, Mapping) else None
        self.columns = [column(each) for each in (columns.values() if self.keys else columns)]
        sizes = [len(each) if hasattr(each, "__len__") else None for each in self.columns]
        if len(set(sizes)) != 1 or None in sizes:
            raise ValueError(
                f"The inputs and labels of {name} must have equally many rows, but have {sizes}. Give "
                "each column one entry for each row, and give one domain at a time."
            )

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, row: int) -> Any:
        values = tuple(column[row] for column in self.columns)
        return dict(zip(self.keys, values, strict=True)) if self.keys else values


def is_row_list(given: Any) -> bool:
    """Whether it is a list of rows that are dicts, or tuples that end in a label."""
    if not (isinstance(given, list) and given):
        return False
    if isinstance(row := given[0], Mapping):  # and not whole columns, with a label for each row
        return not any(np.ndim(row[key]) for key in LABEL_KEYS if key in row)
    if not (isinstance(row, tuple) and len(row) > 1):
        return False
    return (
        (_is_nested(row[0]) or getattr(row[0], "ndim", 0) > 0)
        and is_numeric(row[-1])
        and not np.ndim(row[-1])
    )
