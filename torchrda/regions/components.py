"""The principal components of both domains, in which the regions are learned."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from torchrda._precision import float64
from torchrda.functional import ordinary_limits
from torchrda.regions.base import DataSizedModule

_TABLE_WIDTH = 64  # up to here, columns are separate measurements and the length of a row has meaning
_DENSE_COMPONENTS, _SPARSE_COMPONENTS = 512, 256
_SPARSE_COLUMNS = 30_000  # the commonest; the basis has a dense row for each


class Components(DataSizedModule):
    """Scale rows by their kind and project them on their leading principal components.

    A table (64 columns at most) is standardised on the source. Wider rows get unit length, and sparse
    counts become log(1 + count) · idf before that. Either way the mean squared length is about 1.

    Where `clip` is set, a table's values are held to the range of the source's ordinary ones. It is set from
    the start for each side of a column on which the source has a wild value.
    """

    scale: Tensor
    logarithm: Tensor
    columns: Tensor
    basis: Tensor
    centre: Tensor
    limits: Tensor
    clip: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("logarithm", "clip"):
            self.register_buffer(name, torch.tensor(False))
        self.register_buffer("columns", torch.empty(0, dtype=torch.long))
        for name in ("scale", "basis", "centre", "limits"):
            self.register_buffer(name, torch.empty(0))

    @property
    def width(self) -> int:
        return len(self.scale)

    @property
    def is_table(self) -> bool:
        return self.width <= _TABLE_WIDTH

    def fit(self, rows: Tensor, num_source: int, generator: torch.Generator) -> None:
        """Fit on the `rows` of both domains, dense or sparse, of which the source's come first."""
        count, width = rows.shape
        self.scale, self.centre = (
            torch.ones(width, device=rows.device),
            torch.zeros(width, device=rows.device),
        )
        self.columns = torch.arange(width, device=rows.device)
        self.logarithm.fill_(False)
        self.clip = self.clip.new_tensor(False)
        if self.is_table:
            rows = rows.to_dense()
            caps = ordinary_limits(rows[:num_source])
            source, self.clip = rows[:num_source].clamp(*caps).double(), caps.isfinite()
            spread = source.std(0, correction=0)
            self.scale = torch.where(spread > 0, 1 / (spread * width**0.5), 0).float()
            self.centre, self.limits = source.mean(0).float(), torch.stack(source.aminmax(dim=0)).float()
        elif rows.is_sparse:
            values = rows.values()
            frequency = rows.indices()[1][values != 0].bincount(minlength=width)
            self.columns = frequency.argsort(descending=True, stable=True)[:_SPARSE_COLUMNS].sort().values
            if ((values >= 0) & (values == values.round())).all():
                self.logarithm.fill_(True)
                self.scale = 1 + ((1 + count) / (1 + frequency)).log()
        rows = self._scaled(rows)
        mean = rows.sum(0).to_dense() / count
        self.basis = _principal_axes(rows, mean, generator)
        if not self.is_table:
            self.centre = mean @ self.basis

    def forward(self, rows: Tensor) -> Tensor:
        """(N, D), dense or sparse → (N, components), centred."""
        projected = self._scaled(rows) @ self.basis
        return projected if self.is_table else projected - self.centre

    def _scaled(self, rows: Tensor) -> Tensor:
        if self.is_table:
            caps = self.limits.where(self.clip, self.limits.new_tensor([[-torch.inf], [torch.inf]]))
            return (rows.to_dense().clamp(*caps) - self.centre) * self.scale
        values = rows.values() if rows.is_sparse else rows
        if self.logarithm:
            values = values.sign() * values.abs().log1p()
        if rows.is_sparse:
            row, column = rows.indices()
            values = float64(values) * float64(self.scale[column])
            row = row.to(values.device)
            lengths = values.new_zeros(len(rows)).index_add(0, row, values.square()).sqrt()
            values = (values / lengths.clamp(min=1e-300)[row]).float().to(rows.device)
            rows = torch.sparse_coo_tensor(
                rows.indices(), values, rows.shape, is_coalesced=True, check_invariants=False
            )
        else:
            largest = values.abs().amax(1, keepdim=True).clamp(min=1e-37)  # squares could overflow
            rows = normalize(values / largest * self.scale)
        return rows if len(self.columns) == self.width else rows.index_select(1, self.columns)


def _principal_axes(rows: Tensor, mean: Tensor, generator: torch.Generator) -> Tensor:
    """The leading eigenvectors of the covariance, (D, components), by randomised subspace iteration."""
    count, width = rows.shape
    wanted = min(_SPARSE_COMPONENTS if rows.is_sparse else _DENSE_COMPONENTS, count, width)
    transposed = rows.T.coalesce() if rows.is_sparse else rows.T
    if width <= 2 * wanted:
        axes = torch.eye(width, device=rows.device)
    else:
        axes = torch.randn(width, wanted + wanted // 4, generator=generator).to(rows.device)
        for _ in range(3):
            axes = torch.linalg.qr(transposed @ (rows @ axes - mean @ axes))[0].contiguous()
    projected = rows @ axes - mean @ axes
    rotation = torch.linalg.eigh((projected.T @ projected).double())[1].flip(1)[:, :wanted]
    return axes @ rotation.float()
