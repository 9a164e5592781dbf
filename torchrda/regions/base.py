"""The interface of every kind of regions."""

from typing import Any, ClassVar, NamedTuple, Self

from torch import Tensor

from torchrda._modules import Family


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


class Regions(Family):
    """A partition of feature space into `num_regions` regions.

    A new kind implements `fit`, `forward` and `num_regions`, and keeps what it learns in buffers. After
    `class Mine(Regions, name="mine")`, the setting `regions="mine"` selects it.

    Attributes:
        by_class: Whether region v holds just the source rows of class v. λ could move no weight inside such
            regions, so the source's risk takes them as a single one, whose σ is their target mass.
    """

    kinds: ClassVar[dict[str, Any]] = {}
    by_class: ClassVar[bool] = False
    num_regions: int

    @classmethod
    def of_size(cls, num_regions: int) -> Self:
        """Unfitted regions for the setting `num_regions`. By default it is the constructor's argument."""
        return cls(num_regions)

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
