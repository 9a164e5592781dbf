"""Users' own data sets."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from torchrda._progress import progress
from torchrda.data.arrays import as_array, check_labels
from torchrda.data.domain import Domain, row_numbers


class Inputs:
    """Chosen rows of data sets that give `input` or `(input, label)`, without the labels."""

    def __init__(self, rows: Sequence[tuple[Any, int]]) -> None:
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Any:
        import torch

        dataset, row = self.rows[index]
        item = dataset[row]
        return torch.as_tensor(item[0] if isinstance(item, tuple | list) else item)

    def take(self, indices: np.ndarray) -> "Inputs":
        """The rows at `indices`."""
        return Inputs([self.rows[index] for index in indices])


def from_dataset(dataset: Any, *, labelled: bool) -> Domain:
    """A map-style data set. Its labels are collected in one pass, which leaves torch's random state alone."""
    import torch

    name, count = type(dataset).__name__, len(dataset)
    if not count:
        raise ValueError(f"The {name} is empty. Give it rows.")
    labels = None
    with torch.random.fork_rng(devices=[]):
        item = dataset[0]
        parts = item if isinstance(item, tuple | list) else [item]
        if not isinstance(parts[0], torch.Tensor | np.ndarray):
            raise TypeError(
                f"The {name} must give a tensor or (tensor, label), but gives a {type(parts[0]).__name__}. "
                "Add a transform that makes tensors."
            )
        if len(parts) > 1:
            rows = progress(range(count), "Reading labels", unit="row")
            labels = [as_array(dataset[row][1]) for row in rows]
    if labels is not None and any(label.size != 1 for label in labels):
        if labelled:
            raise ValueError(f"The {name} gives several labels for a row. Make it give one.")
        labels = None
    values = labels and [label.item() for label in labels]
    inputs = Inputs([(dataset, row) for row in range(count)])
    checked = check_labels(values, count, name, labelled=labelled)
    return Domain(inputs, row_numbers(count), checked, "dataset", name)
