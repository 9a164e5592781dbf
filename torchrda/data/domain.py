"""The rows of one domain."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

Kind = Literal["features", "sparse", "images", "signals", "recordings", "table", "text", "dataset"]
WAVE_KINDS = "signals", "recordings"


@dataclass(frozen=True, eq=False, repr=False)
class Domain:
    """Rows of input, each with an id and perhaps a label.

    Attributes:
        inputs: By `kind`: "features", a 2-D array that may be memory-mapped; "sparse", a CSR matrix;
            "images", `Images`; "signals", an array of (rows, channels, length); "recordings",
            `Recordings`; "table", a DataFrame of float64 numbers and str categories, whose `attrs["dates"]`
            names the numbers that are days; "text", a list of str; "dataset", a map-style data set of inputs
            without their labels, where a row is a tensor, or a dict or tuple of several.
        ids: A str for each row.
        labels: As the user wrote them; float64 for regression. A missing one is "" or NaN.
        name: What messages call the domain.
        schema: For a table, what each column is. Give it to `read_domain` to read another table alike.
        groups: The subject of each row as a str, if a subject may have several.
        headers: For a table, the name of each column as it was written, in the file's order.
        references: For an unlabelled table, a DataFrame of further columns that identify its rows.
        label_unit: For regression, the unit that the labels were written with, which may be "".
            It is None if they were given as numbers.
    """

    inputs: Any
    ids: np.ndarray
    labels: np.ndarray | None
    kind: Kind
    name: str
    schema: Any = None
    groups: np.ndarray | None = None
    headers: dict[str, str] | None = None
    references: Any = None
    label_unit: str | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        labelled = "unlabelled" if self.labels is None else "labelled"
        return f"Domain({self.name!r}, {self.kind}, {len(self)} {labelled} rows)"

    def take(self, rows: Any) -> Self:
        """The domain of `rows`: indices, a mask or a slice."""
        if not isinstance(rows, slice):
            rows = np.asarray(rows) if len(rows) else np.empty(0, np.int64)
        indices = np.arange(len(self))[rows]
        if self.kind == "table":
            inputs = self.inputs.iloc[indices].reset_index(drop=True)
        elif self.kind == "text":
            inputs = [self.inputs[index] for index in indices]
        elif self.kind in ("images", "recordings", "dataset"):
            inputs = self.inputs.take(indices)
        else:
            inputs = self.inputs[rows]
        labels, groups = (None if each is None else each[indices] for each in (self.labels, self.groups))
        references = None if self.references is None else self.references.iloc[indices]
        return replace(
            self, inputs=inputs, ids=self.ids[indices], labels=labels, groups=groups, references=references
        )

    def unlabelled(self) -> Self:
        """The same rows without their labels."""
        return replace(self, labels=None)


def channels_of(rows: Domain) -> int:
    """How many each of these signals or recordings has."""
    return int(rows.inputs.channels if rows.kind == "recordings" else rows.inputs.shape[1])


def fits_channels(rows: Domain, count: int) -> bool:
    """Whether these signals have so many, or these recordings can be converted to so many."""
    return bool(rows.inputs.allows(count)) if rows.kind == "recordings" else channels_of(rows) == count


def row_numbers(count: int) -> np.ndarray:
    """The ids "0", "1", ..."""
    return np.arange(count).astype(f"U{len(str(count))}")
