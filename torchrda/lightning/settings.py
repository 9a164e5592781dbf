"""The settings of a model."""

from dataclasses import dataclass
from typing import Literal

from torchrda.functional import check_cell, check_lam

_CHOICES = {
    "regions": ("learned", "kmeans", "grid"),
    "head": ("linear", "qp"),
    "backend": ("native", "cvxpylayers"),
    "augment": (None, "affine", "crop"),
}


@dataclass(kw_only=True, frozen=True)
class ModelSettings:
    """The keyword arguments of `LambdaShiftModule`, and the `model` section of a config.

    Args:
        freeze: Whether the encoder stays as it is. By default a pretrained one does, and cnn, mlp and your
            own module are trained.
        image_size: The side to which images are resized. By default the encoder's own.
        source_only: Train the same recipe without the target.
        lam: The λ of training, from 0 to 1; "auto" chooses it without target labels.
        guard: Correct for, or fall back from, adaptation that is likely to hurt.
        regions: The kind of regions.
        num_regions: How many k-means or grid regions there are.
        cell: Whether a cell's loss is the mean over its rows or, as in the paper, the largest.
        literal: Minimise the paper's objective alone: its risk of the hinge loss on the source rows.
        target_term: Whether the loss has its terms on the target rows.
        head: "qp" solves the λ-shift SVM exactly, on each batch and at last on all rows.
        backend: The solver of the QP head.
        C: The QP head's weight of the risk against ½‖w‖².
        detach: Keep gradients from flowing through the QP head's solution.
        lr: The learning rate of a head that is trained with its encoder, and of a new encoder.
        pretrained_lr: The learning rate of a pretrained encoder that is not frozen.
        augment: Random changes to the images that train an encoder.
    """

    freeze: bool | None = None
    image_size: int | None = None
    source_only: bool = False
    lam: float | Literal["auto"] = "auto"
    guard: bool = True
    regions: Literal["learned", "kmeans", "grid"] = "learned"
    num_regions: int = 64
    cell: Literal["mean", "max"] = "mean"
    literal: bool = False
    target_term: bool = True
    head: Literal["linear", "qp"] = "linear"
    backend: Literal["native", "cvxpylayers"] = "native"
    C: float = 1.0
    detach: bool = False
    lr: float = 1e-3
    pretrained_lr: float = 3e-5
    augment: Literal["affine", "crop"] | None = None

    def __post_init__(self) -> None:
        if self.lam != "auto":
            check_lam(self.lam)
        check_cell(self.cell)
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {choices}, but is {getattr(self, name)!r}.")
        for name in ("num_regions", "C", "lr", "pretrained_lr"):
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} must be above 0, but is {getattr(self, name)}.")

    def lam_or(self, automatic: float) -> float:
        """λ, where "auto" stands for `automatic`."""
        return automatic if self.lam == "auto" else self.lam
