"""Learned regions on frozen features."""

from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from torchrda.regions.base import Partition, Regions
from torchrda.regions.components import Components
from torchrda.regions.rows import Rows, chunks, read, sliceable


class LearnedRegions(Regions):
    """One region for each class: a source prototype and the target cluster that it attracts."""

    weight: Tensor
    offset: Tensor
    prototypes: Tensor

    def __init__(self, *, guard: bool = True) -> None:
        super().__init__()
        self.guard = guard
        self.components = Components()
        for name in ("weight", "offset", "prototypes"):
            self.register_buffer(name, torch.empty(0))
        self.decisions: list[str] = []
        self.lam = 0.1

    @property
    def num_regions(self) -> int:  # type: ignore[override]
        return len(self.prototypes)

    @torch.no_grad()
    def fit(
        self, source: Rows, labels: Tensor, target: Rows | None, *, groups: Any = None, labelled: Any = None
    ) -> Self:
        device = self.weight.device
        labels = torch.as_tensor(labels, device=device).long()
        parts = [read(sliceable(rows), slice(None), device) for rows in (source, target) if rows is not None]
        self.components.fit(torch.cat(parts))
        rows = normalize(self.components(torch.cat(parts)))
        count, known = int(labels.max()) + 1, len(labels)
        members = rows.new_zeros(len(rows), count)
        members[:known] = one_hot(labels, count)
        for step in range(1 if target is None else 11):
            sizes = members.sum(0).clamp(min=1)
            means = members.T @ rows / sizes[:, None]
            spread = (rows - members @ means)[members.sum(1) > 0]
            scatter = spread.T @ spread
            scatter.diagonal().add_(0.2 * scatter.diagonal().mean() + 1e-3)
            root = torch.linalg.cholesky(scatter / len(spread))
            span = torch.linalg.solve_triangular(root, (means - means.mean(0)).T, upper=False)
            span = torch.linalg.svd(span, full_matrices=False)[0][:, : count - 1]
            self.weight = torch.linalg.solve_triangular(root.T, span, upper=True)
            self.offset = rows.mean(0) @ self.weight
            points = self._points(rows)
            start = moved = normalize(members[:known].T @ points[:known])
            for _ in range(3):
                nearest = one_hot((points[known:] @ moved.T).argmax(1), count).float()
                moved = normalize(nearest.T @ points[known:] + start)
            self.prototypes = 5 * (start + moved)
            confidence, found = (points[known:] @ self.prototypes.T).softmax(1).max(1)
            order, sizes = (2 * found - confidence).argsort(), found.bincount(minlength=count)
            rank = order.argsort() - (sizes.cumsum(0) - sizes)[found]
            members[known:] = one_hot(found, count) * (rank < sizes[found] * (step + 1) / 10)[:, None]
        self.fitted = Partition(labels, found, torch.eye(count, device=device))
        return self

    def _points(self, rows: Tensor) -> Tensor:
        points = rows @ self.weight - self.offset
        return normalize(torch.cat([points, torch.ones_like(points[:, :1])], 1))

    @torch.no_grad()
    def embed(self, features: Rows) -> Tensor:
        """The score of each region, (N, V)."""
        rows = sliceable(features)
        blocks = (self.components(read(rows, index, self.weight.device)) for index in chunks(rows.shape[0]))
        return torch.cat([self._points(normalize(block)) @ self.prototypes.T for block in blocks])

    def forward(self, features: Rows) -> Tensor:
        return self.embed(features).argmax(1)
