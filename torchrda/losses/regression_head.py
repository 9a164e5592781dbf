"""The linear head for regression on frozen features, and the recipe that trains it."""

from typing import Any

import torch
from torch import Tensor, nn

from torchrda._precision import float64, on_float64_device
from torchrda.losses.regression import LambdaShiftRegressionLoss
from torchrda.regions.base import DataSizedModule
from torchrda.regions.reweighting import SAMPLE, ReweightedRegions

STEPS = 100
BATCH_SIZE = 1024  # source rows
CHUNK = 8192


class RegressionHead(DataSizedModule):
    """A ridge head on `ReweightedRegions.embed`.

    `start` solves the case λ = 0 exactly, and whitens the inputs so that its curvature is the same in every
    direction. A few steps of gradient descent then account for λ, whatever the scale of the data.
    """

    mean: Tensor
    whitening: Tensor
    decay: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.empty(0)), nn.Parameter(torch.zeros(()))
        for name in ("mean", "whitening", "decay"):
            self.register_buffer(name, torch.empty(0))

    def forward(self, rows: Tensor) -> Tensor:
        """(N, D) → (N,), in the unit of the labels."""
        with torch.autocast(rows.device.type, enabled=False):
            return (rows.to(self.mean.dtype) - self.mean) @ (self.whitening @ self.weight) + self.bias

    @torch.no_grad()
    def start(self, rows: Tensor, labels: Tensor, regions: ReweightedRegions) -> None:
        """Become the weighted ridge fit whose penalty has the least leave-one-out error."""
        with on_float64_device(self):
            shares = float64(regions.weights[regions.fitted.source]) / len(rows)
            self._start(rows.to(shares.device), labels.to(shares.device), shares)

    def _start(self, rows: Tensor, labels: Tensor, shares: Tensor) -> None:
        parts = list(zip(*(each.split(CHUNK) for each in (rows, labels.double(), shares)), strict=True))
        mean, level = torch.stack([w @ x.double() for x, _, w in parts]).sum(0), shares @ labels.double()
        mean, level = mean / shares.sum(), level / shares.sum()
        covariance, moment = mean.new_zeros(len(mean), len(mean)), torch.zeros_like(mean)
        for x, y, w in parts:
            weighted = ((x - mean) * w[:, None]).T
            covariance, moment = covariance + weighted @ (x - mean), moment + weighted @ (y - level)
        variances, axes = torch.linalg.eigh(covariance)
        variances, moment = variances.clamp(min=0)[:, None], (moment @ axes)[:, None]
        ridges = variances.mean().clamp(min=1e-12) * torch.logspace(-6, 3, 28).to(mean)
        sample = slice(None, None, 1 + len(rows) // SAMPLE)
        scores, w = (rows[sample] - mean) @ axes, shares[sample]
        residuals = (labels[sample] - level)[:, None] - scores @ (moment / (variances + ridges))
        leverage = w[:, None] * (1 + scores.square() @ (1 / (variances + ridges)))
        ridge = ridges[(w @ (residuals / (1 - leverage).clamp(min=1e-9)).square()).argmin()]
        scale = (variances[:, 0] + ridge).rsqrt()
        self.mean, self.whitening, self.decay = (
            mean.float(),
            (axes * scale).float(),
            (ridge * scale**2).float(),
        )
        self.weight.data, self.bias.data = (moment[:, 0] * scale).float(), level.float()

    def criterion(self, lam: float) -> LambdaShiftRegressionLoss:
        """The loss, to be called with `source_regions` and `region_weights`. Add `penalty()` to it."""
        return LambdaShiftRegressionLoss(lam, memory=0)

    def penalty(self) -> Tensor:
        """The ridge penalty."""
        return self.decay @ self.weight.square()

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.02)

    @torch.enable_grad()
    def fit(self, rows: Tensor, labels: Tensor, regions: ReweightedRegions, *, lam: float) -> None:
        """Start and train the head in a plain loop."""
        self.start(rows, labels, regions)
        if not lam:
            return
        criterion, optimizer = self.criterion(lam).to(rows.device), self.optimizer()
        generator = torch.Generator().manual_seed(0)
        for _ in range(STEPS):
            batch = torch.randint(len(rows), (BATCH_SIZE,), generator=generator)
            cells = {"source_regions": regions.fitted.source[batch], "region_weights": regions.weights}
            loss = criterion(self(rows[batch]), labels[batch], **cells) + self.penalty()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        saved = state_dict.get(f"{prefix}weight", self.weight)
        if saved.shape != self.weight.shape:
            self.weight.data = self.weight.new_empty(saved.shape)
        super()._load_from_state_dict(state_dict, prefix, *args)
