"""Rows that belong together, such as those of one patient. The bound then counts groups, and not rows."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrda._statistics import sum_by
from torchrda.bounds._inputs import Array


class Groups(NamedTuple):
    """The index of each row's group, (N,), and the rows of each group, (G,)."""

    index: Tensor  # type: ignore[assignment]
    sizes: Tensor

    @classmethod
    def of(cls, names: Array, rows: int, argument: str) -> "Groups":
        names = np.asarray(names.cpu() if isinstance(names, Tensor) else names)
        if names.shape != (rows,):
            raise ValueError(f"{argument} must name the group of each of {rows} rows, not {names.shape}.")
        return cls(*map(torch.from_numpy, np.unique(names, return_inverse=True, return_counts=True)[1:]))

    def mean(self, values: Tensor) -> Tensor:
        """The mean of `values` in each group."""
        return sum_by(self.index, values.cpu().double(), len(self.sizes)) / self.sizes

    def largest_by(self, labels: Tensor, count: int) -> Tensor:
        """For each of `count` labels, the most rows that one group has of it, and at least 1."""
        ones = torch.nn.functional.one_hot(labels.cpu(), count)
        return sum_by(self.index, ones, len(self.sizes)).amax(0).clamp(min=1)


def group_indices(names: Array | None, rows: int) -> Tensor | None:
    """A number for each source row's group, in place of its name."""
    return None if names is None else Groups.of(names, rows, "source_groups").index


def as_groups(
    source: Tensor | None, target: Array | None, target_rows: int
) -> tuple[Groups, Groups | None] | None:
    """The groups of both domains, if the source has `group_indices`."""
    if source is None:
        if target is not None:
            raise ValueError("target_groups needs source_groups, since the bound compares whole groups.")
        return None
    known = None if target is None else Groups.of(target, target_rows, "target_groups")
    return Groups(source, source.bincount()), known
