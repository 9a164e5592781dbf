"""The interface of every kind of regions."""

from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from torchrda._precision import FullPrecision


class Partition(NamedTuple):
    """The region of each row.

    Attributes:
        source: (N,) indices.
        target: (M,) indices; −1 marks a row that no region admits.
        label_shares: σ, (K, V), where the regions define it. Otherwise it is counted from the source rows.
    """

    source: Tensor
    target: Tensor
    label_shares: Tensor | None = None


class DataSizedModule(FullPrecision):
    """A module whose buffers are sized by the data, so a `state_dict` loads into a fresh instance."""

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        for name, buffer in list(self._buffers.items()):
            saved = state_dict.get(prefix + name)
            if buffer is not None and saved is not None and saved.shape != buffer.shape:
                self._buffers[name] = torch.empty_like(saved, device=buffer.device)
        super()._load_from_state_dict(state_dict, prefix, *args)


class Regions(DataSizedModule):
    """A partition of feature space into `num_regions` regions.

    A new kind implements `fit`, `forward` and `num_regions`, and keeps what it learns in buffers.
    """

    num_regions: int

    def fit(self, source: Tensor, labels: Tensor, target: Tensor) -> Self:
        """Place the regions, given source rows (N, D), their label indices (N,) and target rows (M, D)."""
        raise NotImplementedError

    def forward(self, features: Tensor) -> Tensor:
        """The region of each row of `features`, (N, D) → (N,)."""
        raise NotImplementedError

    def update(self, source: Tensor, labels: Tensor, target: Tensor, *, progress: float) -> Self:
        """Follow features that move during training; `progress` grows from 0 to 1."""
        return self.fit(source, labels, target)

    def partition(self, source: Tensor, labels: Tensor, target: Tensor) -> Partition:
        """Assign the rows of both domains."""
        return Partition(self(source), self(target))

    def embed(self, features: Tensor) -> Tensor:
        """The rows in the space where the regions lie, which is where a linear head belongs."""
        return features
