"""The principal components in which the frozen methods work."""

from typing import Self

import torch
from torch import Generator, Tensor

from torchrda._matrix import MOSTLY_ZERO, Matrix, filled, is_sparse, read, with_values
from torchrda._modules import DataSizedModule
from torchrda._statistics import principal_axes
from torchrda.functional import ordinary_limits
from torchrda.methods.geometry import Scaling, commonest_columns

_COMPONENTS, _SPARSE_COMPONENTS = 512, 256
_SPARSE_COLUMNS = 30_000  # the commonest; the basis has a dense row for each


class Components(Scaling):
    """For classes: scale rows by their geometry, and project them on the components of both domains."""

    columns: Tensor
    basis: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("columns", torch.empty(0, dtype=torch.long))
        self.register_buffer("basis", torch.empty(0))

    def fit(self, rows: Tensor, num_source: int, geometry: str, generator: Generator) -> Self:
        """Fit on the `rows` of both domains, dense or sparse, of which the source's come first."""
        counts = filled(rows)
        sparse = counts.sum() < MOSTLY_ZERO * len(rows) * counts.count_nonzero()
        self.columns = commonest_columns(rows, _SPARSE_COLUMNS if sparse else len(counts))
        rows = self._kept(self.fit_scale(rows, num_source, geometry, self.columns).scaled(rows)[0])
        self.basis = principal_axes(rows, _SPARSE_COMPONENTS if sparse else _COMPONENTS, generator)
        if self.cosine:  # a table is centred on the source before it is projected
            self.centre = rows.sum(0).to_dense() / len(rows) @ self.basis
        return self

    def forward(self, rows: Tensor) -> Tensor:
        """(N, D), dense or sparse → (N, components), centred."""
        rows, offset = self.scaled(rows)
        return self._kept(rows) @ self.basis + (
            -self.centre if self.cosine else offset[self.columns] @ self.basis
        )

    def _kept(self, rows: Tensor) -> Tensor:
        return rows if len(self.columns) == len(self.scale) else rows.index_select(1, self.columns)


class LinearComponents(DataSizedModule):
    """For regression: the source's standardised components, as one affine map."""

    mean: Tensor
    basis: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("mean", "basis"):
            self.register_buffer(name, torch.empty(0))

    def fit(self, rows: Tensor, generator: Generator) -> Self:
        """Fit on source `rows`, dense or sparse."""
        wide, counts = rows.double(), filled(rows)
        total, squares = (each.sum(0).to_dense() for each in (wide, wide * wide))
        mean = total / len(rows)
        variance = squares / len(rows) - mean.square()
        # Standardised, a rare category or word would outweigh all else. Its size where it occurs is its unit.
        rare = (counts < len(rows) / 2) | ((total == counts) & (squares == counts))
        scale = (
            (squares / counts)
            .where(rare, variance)
            .rsqrt()
            .where(variance > 1e-14 * mean.square(), 0)
            .float()
        )
        self.mean, columns = mean.float(), commonest_columns(rows, len(counts))
        rows = (
            with_values(rows, rows.values() * scale[rows.indices()[1]])
            if rows.is_sparse
            else (rows - self.mean) * scale
        )
        axes = principal_axes(rows.index_select(1, columns), _COMPONENTS, generator)
        self.basis = scale[:, None] * axes.new_zeros(len(scale), axes.shape[1]).index_copy(0, columns, axes)
        return self

    def forward(self, rows: Tensor) -> Tensor:
        """(N, D), dense or sparse → (N, components)."""
        return (
            rows @ self.basis - self.mean @ self.basis if rows.is_sparse else (rows - self.mean) @ self.basis
        )


def capped(rows: Matrix, labels: Tensor) -> Matrix:
    """The `rows` of a regression without wild values. They are copied only if they have one."""
    columns = torch.arange(rows.shape[1])
    if is_sparse(rows):  # a column that is 99% zeros has no ordinary range to leave
        columns = columns[
            torch.from_numpy(rows.indices).bincount(minlength=len(columns)) > len(labels) // 100
        ]
    caps = torch.tensor([[-torch.inf], [torch.inf]]).repeat(1, rows.shape[1])
    for block in columns.split(256):
        caps[:, block] = ordinary_limits(
            read(rows[:, block.numpy()], slice(None), caps.device).to_dense(), labels.cpu()
        )
    if not caps.isfinite().any():
        return rows
    if not is_sparse(rows):
        return rows.clip(*caps.numpy())
    rows = rows.astype(float)
    rows.data = rows.data.clip(*caps.numpy()[:, rows.indices])
    return rows
