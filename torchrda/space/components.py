"""The principal components in which the frozen methods work."""

from typing import Any, Self

import torch
from torch import Generator, Tensor
from torch.nn.functional import normalize

from torchrda._matrix import MOSTLY_ZERO, pick
from torchrda._pooling import most_axes, shared_axes, without_lone_values
from torchrda.space.scaling import Scaling, commonest_columns, varying_counts

_COMPONENTS, _SPARSE_COMPONENTS = 512, 256
_SPARSE_COLUMNS = 30_000  # the commonest; the basis has a dense row for each


class Components(Scaling):
    """Scales rows by their geometry, and projects them on their principal components."""

    columns: Tensor
    basis: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("columns", torch.empty(0, dtype=torch.long))
        self.register_buffer("basis", torch.empty(0))

    def fit(
        self,
        rows: Tensor,
        num_source: int,
        geometry: str,
        generator: Generator,
        y: Any = None,
        *,
        most: int = _COMPONENTS,
        classes: int = 0,
        labelled: int = 0,
    ) -> Self:
        """Fit on dense or sparse `rows`, the source's first. `y` and `labelled` are as in `fit_scale`.

        A regression gets every axis, so it must `narrow` them before they are stored. Two for each of the
        `classes` are kept in any case, which matters only where those are too small for a run.
        """
        counts = varying_counts(rows)
        sparse = counts.sum() < MOSTLY_ZERO * len(rows) * counts.count_nonzero()
        self.columns = commonest_columns(counts, _SPARSE_COLUMNS if sparse else len(counts))
        self.fit_scale(rows, num_source, geometry, counts > 0, self.columns, y, labelled=labelled)
        rows = self._kept(self.scaled(rows)[0])
        most = min(most, _SPARSE_COMPONENTS) if sparse else most
        if y is None:
            most = min(most, max(most_axes(*rows.shape), 2 * classes))
        source, others = (
            pick(rows, x) for x in torch.arange(len(rows)).to(rows.device).tensor_split([num_source])
        )
        self.basis = shared_axes(torch.cat([without_lone_values(source), others]), most, generator)[0]
        if self.cosine:  # a table is centred on the source before it is projected
            self.centre = rows.sum(0).to_dense() / len(rows) @ self.basis
        return self

    def narrow(self, rows: Tensor, slopes: Tensor, fitted: int) -> Tensor:
        """Keep the `slopes`, and the leading axes that may be stored after a fit on `fitted` rows.

        It gives these projected `rows` anew.
        """
        most = most_axes(fitted, len(self.columns))
        if most >= rows.shape[1]:
            return rows
        kept = torch.block_diag(torch.eye(most).to(rows), normalize(slopes[most:, None], dim=0))
        self.basis = self.basis @ kept
        return rows @ kept

    def forward(self, rows: Tensor) -> Tensor:
        """(N, D), dense or sparse → (N, components), centred."""
        rows, offset = self.scaled(rows)
        shift = -self.centre if self.cosine else offset[self.columns] @ self.basis
        return self._kept(rows) @ self.basis + shift

    def _kept(self, rows: Tensor) -> Tensor:
        return rows if len(self.columns) == len(self.scale) else rows.index_select(1, self.columns)
