"""A linear head whose weights are the exact solution of the λ-shift SVM."""

import torch
from torch import Tensor, nn

from torchrda.functional import Cell
from torchrda.solvers.checks import Backend, check_settings
from torchrda.solvers.solve import TOLERANCE, solve_svm

__all__ = ["QPHead"]

TRAINING_TOLERANCE = 1e-3  # far below the noise of a batch, and half the iterations of an exact solve
_LEAST_SHARE = 1e-4  # of a class that the target seems to lack; the solver needs one above 0


class QPHead(nn.Module):
    """Solves the multiclass λ-shift SVM on a batch, so that gradients reach the encoder through its solution.

    The head has no parameters. `solve` stores its result in the buffers `weight` and `bias`, which `forward`
    uses. In training mode it solves to a gap of 0.1%; in eval mode, as for the final head, exactly.

    Args:
        in_features: D.
        num_classes: V.
        lam, C, cell, backend: As in `torchrda.solvers.solve_svm`.
        detach: Whether to stop the gradient at the solution.

    >>> head, features, labels = QPHead(2, 2), torch.eye(2, requires_grad=True), torch.arange(2)
    >>> weight, bias = head.solve(features, labels, labels, torch.tensor([0.5, 0.5]))
    >>> nn.functional.linear(features, weight, bias).requires_grad
    True
    >>> head(features).argmax(1)
    tensor([0, 1])
    """

    weight: Tensor
    bias: Tensor

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        lam: float = 0.1,
        C: float = 100.0,
        cell: Cell = "mean",
        backend: Backend = "native",
        detach: bool = False,
    ) -> None:
        super().__init__()
        check_settings(lam=lam, C=C, cell=cell, backend=backend)
        self.lam, self.C, self.cell, self.backend, self.detach = lam, C, cell, backend, detach
        self.register_buffer("weight", torch.zeros(num_classes, in_features))
        self.register_buffer("bias", torch.zeros(num_classes))

    def solve(
        self,
        features: Tensor,
        labels: Tensor,
        regions: Tensor,
        target_mass: Tensor,
        *,
        label_shares: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Solve on source rows, store the solution, and return its weight, (V, D), and bias, (V,).

        Args:
            features: (N, D).
            labels: Class indices, (N,). A class without rows gets a constant, low score.
            regions: Indices in [0, K), (N,).
            target_mass: T, (K,). If a training batch has no rows where it lies, the last solution stands.
            label_shares: σ, (K, V), as in `solve_svm`. By default it is counted from the rows.
        """
        if features.shape[1:] != self.weight.shape[1:]:
            raise ValueError(f"features must have {self.weight.shape[1]} columns, but are {features.shape}.")
        occupied = torch.isin(torch.arange(len(target_mass), device=regions.device), regions)
        if self.training and not target_mass[occupied].any():
            return self.weight, self.bias
        data = features.detach() if self.detach else features, labels, regions, target_mass
        settings = {name: getattr(self, name) for name in ("lam", "C", "cell", "backend")}
        settings["label_shares"] = label_shares
        tolerance = TRAINING_TOLERANCE if self.training else TOLERANCE
        solution = solve_svm(*data, **settings, num_classes=len(self.bias), tolerance=tolerance)
        # New tensors, because a graph may still hold the old ones.
        weight, bias = solution.weight.to(features.device), solution.bias.to(features.device)
        self.weight, self.bias = (each.detach().to(self.weight.dtype, copy=True) for each in (weight, bias))
        return weight, bias

    def solve_by_class(self, features: Tensor, labels: Tensor, class_shares: Tensor) -> tuple[Tensor, Tensor]:
        """Solve on a single region, whose σ is the target's `class_shares`, so λ weighs the worst class."""
        whole = torch.zeros_like(labels), class_shares.new_ones(1)
        return self.solve(features, labels, *whole, label_shares=class_shares[None].clamp(min=_LEAST_SHARE))

    def forward(self, features: Tensor) -> Tensor:
        """The logits of the stored solution, (N, V)."""
        return nn.functional.linear(features.to(self.weight.dtype), self.weight, self.bias)
