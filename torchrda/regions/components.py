"""The principal components of both domains, in which the regions are learned."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from torchrda.regions.base import DataSizedModule


class Components(DataSizedModule):
    basis: Tensor
    centre: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("basis", torch.empty(0, 0))
        self.register_buffer("centre", torch.empty(0))

    def _scaled(self, rows: Tensor) -> Tensor:
        if rows.is_sparse:
            rows = rows.to_dense().log1p()
        return normalize(rows) if rows.shape[1] > 64 else rows

    def fit(self, rows: Tensor) -> None:
        rows = self._scaled(rows)
        self.centre = rows.mean(0)
        self.basis = torch.svd_lowrank(rows - self.centre, min(512, *rows.shape))[2]

    def forward(self, rows: Tensor) -> Tensor:
        return (self._scaled(rows) - self.centre) @ self.basis
