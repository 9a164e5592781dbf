"""The linear layers that turn features into scores."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from torchrda._matrix import CHUNK
from torchrda._modules import DataSizedModule
from torchrda._pooling import without_lone_values
from torchrda._precision import float64, on_float64_device
from torchrda._statistics import best_scale, thinned

_ABSENT = -1e4
_TESTED_ROWS = 20_000  # on which the ridge penalty is chosen


class LinearHead(nn.Linear, DataSizedModule):
    """A linear layer whose width the fit decides. A class without rows has a constant, low score."""

    def __init__(self, num_classes: int, width: int = 1) -> None:
        super().__init__(width, num_classes)

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)
        nn.init.constant_(self.bias, _ABSENT)

    @torch.no_grad()
    def start(self, weight: Tensor, classes: Tensor) -> None:
        """Take this `weight`, with the bias last, for these `classes`."""
        weight, classes = weight.to(self.bias), classes.to(self.bias.device)
        self.weight[classes], self.bias[classes] = weight[:, :-1], weight[:, -1]

    def of(self, classes: Tensor) -> Tensor:
        """The weights of these `classes`, with the bias last."""
        return torch.cat([self.weight, self.bias[:, None]], 1)[classes.to(self.bias.device)]

    @torch.no_grad()
    def calibrate(self, rows: Tensor, chances: Tensor, classes: Tensor) -> None:
        """Rescale the head so that its softmax over these `classes` best matches the `chances` of the `rows`.

        A hinge loss leaves the scale of the logits without meaning. No prediction changes.
        """
        (rows, chances), weight = (thinned(x).to(self.bias) for x in (rows, chances)), self.of(classes)
        scores = nn.functional.linear(rows, weight[:, :-1], weight[:, -1])
        factor = best_scale(scores, partial(cross_entropy, target=chances), -0.5, 1)
        self.weight.mul_(factor)
        self.bias[classes.to(self.bias.device)] *= factor

    def _load_from_state_dict(self, *args: Any) -> None:
        super()._load_from_state_dict(*args)
        self.in_features = self.weight.shape[1]


class ScaledHead(nn.Linear):
    """A regression head that learns standardised labels, and predicts in their unit."""

    scale: Tensor

    def __init__(self, in_features: int) -> None:
        super().__init__(in_features, 1)
        self.register_buffer("scale", torch.tensor([1.0, 0.0]))  # the labels' deviation and mean

    def start(self, labels: Tensor) -> None:
        deviation, mean = torch.std_mean(without_lone_values(labels.cpu()[:, None]), correction=0)
        self.scale.copy_(torch.stack([deviation.clamp(min=1e-12), mean]))

    def standardised(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The predictions and the `labels`, in deviations from the mean."""
        return super().forward(features), (labels - self.scale[1]) / self.scale[0]

    def slopes(self) -> Tensor:
        return self.weight[0] * self.scale[0]

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features)[:, 0].to(self.scale) * self.scale[0] + self.scale[1]


class RidgeHead(DataSizedModule):
    """A ridge regression.

    `start` solves the case λ = 0 exactly, and whitens the inputs so that its curvature is the same in every
    direction. A few steps of gradient descent then account for λ, whatever the scale of the data.
    """

    mean: Tensor
    whitening: Tensor
    decay: Tensor

    def __init__(self) -> None:
        super().__init__("mean", "whitening", "decay")
        self.weight, self.bias = nn.Parameter(torch.empty(0)), nn.Parameter(torch.zeros(()))

    def forward(self, rows: Tensor) -> Tensor:
        """(N, D) → (N,), in the unit of the labels. One more column, a flexible model's, is simply added."""
        found = (rows[:, : len(self.mean)] - self.mean) @ self.slopes() + self.bias
        return found + rows[:, -1] if rows.shape[1] > len(self.mean) else found

    def slopes(self) -> Tensor:
        return self.whitening @ self.weight

    @torch.no_grad()
    def start(self, rows: Tensor, labels: Tensor, weights: Tensor, ridge: float | None = None) -> float:
        """Become the fit with these row `weights`. Return its `ridge`, by default leave-one-out's best."""
        with on_float64_device(self):
            shares = float64(weights) / len(rows)
            return self._start(rows.to(shares.device), labels.to(shares.device), shares, ridge)

    def _start(self, rows: Tensor, labels: Tensor, shares: Tensor, given: float | None) -> float:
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
        ridges = ridges if given is None else mean.new_tensor([given])
        x, y, w = (thinned(each, _TESTED_ROWS) for each in (rows, labels, shares))
        scores = (x - mean) @ axes
        residuals = (y - level)[:, None] - scores @ (moment / (variances + ridges))
        leverage = w[:, None] * (1 + scores.square() @ (1 / (variances + ridges)))
        ridge = ridges[(w @ (residuals / (1 - leverage).clamp(min=1e-9)).square()).argmin()]
        scale = (variances[:, 0] + ridge).rsqrt()
        whitening = (axes * scale).contiguous()  # as a loaded one is, so that both round alike
        self.mean, self.whitening, self.decay = (x.float() for x in (mean, whitening, ridge * scale**2))
        self.weight.data, self.bias.data = (moment[:, 0] * scale).float(), level.float()
        return float(ridge)

    def penalty(self) -> Tensor:
        """The ridge penalty."""
        return self.decay @ self.weight.square()
