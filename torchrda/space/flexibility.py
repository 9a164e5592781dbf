"""How flexible a table's model may be: the strength of its penalty, and whether its boundaries may curve."""

from typing import Any, Self

import torch
from torch import Generator, Tensor
from torch.nn.functional import one_hot

from torchrda._modules import DataSizedModule
from torchrda._pooling import neighbour_means
from torchrda._statistics import random_ranks

_TRIAL_ROWS, _LANDMARKS = 2000, 192
_MOST_COLUMNS = 64  # with more, distances say too little for a kernel
_SHARPNESS = 0.5, 2.0  # the kernels to try; rows have a mean squared length of about 1
_HANDICAP = 1.1  # on a kernel's error, because it cannot extrapolate
_CURVATURE = 0.2  # of the logistic loss, which turns its penalty into that of least squares


class KernelFeatures(DataSizedModule):
    """Appends Nyström features of a Gaussian kernel to rows. Until it has landmarks, it appends none."""

    landmarks: Tensor
    basis: Tensor
    sharpness: Tensor
    centre: Tensor  # the landmarks' mean kernel values, which follow from the rest and are not saved

    def __init__(self) -> None:
        super().__init__("landmarks", "basis", sharpness=torch.zeros(()))
        self.register_buffer("centre", Tensor(), persistent=False)

    def place(self, landmarks: Tensor, sharpness: float) -> "KernelFeatures":
        self.landmarks, self.sharpness = landmarks, landmarks.new_tensor(sharpness)
        values, vectors = torch.linalg.eigh(self._kernel(landmarks).double())
        self.basis = (vectors / (values.clamp(min=0) + 1e-2).sqrt()).flip(1).float()
        return self._centred()

    def _centred(self) -> Self:
        if len(self.landmarks):
            with torch.autocast(self.landmarks.device.type, enabled=False):
                self.centre = self._kernel(self.landmarks).mean(0)
        return self

    def _kernel(self, rows: Tensor) -> Tensor:
        lengths = rows.square().sum(1, keepdim=True) + self.landmarks.square().sum(1)
        return (self.sharpness * (2 * rows @ self.landmarks.T - lengths)).clamp(-30, 0).exp()

    def forward(self, rows: Tensor) -> Tensor:
        if not len(self.landmarks):
            return rows
        return torch.cat([rows, (self._kernel(rows) - self.centre) @ self.basis], 1)

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        return super()._apply(fn, recurse)._centred()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        super()._load_from_state_dict(state_dict, prefix, *args)
        self._centred()


def choose_flexibility(
    rows: Tensor, labels: Tensor, weights: Tensor, generator: Generator
) -> tuple[KernelFeatures, float]:
    """The features, and the C of a logistic regression on them.

    It takes the stiffest model whose leave-one-out error lies within a standard error of the least, because
    what a model gains by the source's fine detail is the first thing that another domain takes away.
    """
    picked = torch.randperm(len(rows), generator=generator)[:_TRIAL_ROWS].to(rows.device)
    options = [KernelFeatures().to(rows.device)]
    if rows.shape[1] <= _MOST_COLUMNS:
        order = random_ranks(labels, generator).argsort(stable=True)  # every class comes early
        landmarks = neighbour_means(rows, order, _LANDMARKS)
        options += [
            KernelFeatures().place(landmarks, sharpness) for sharpness in _SHARPNESS if len(landmarks)
        ]
    strengths = torch.logspace(-1.5, 2, 8).to(rows)
    ridges = len(picked) / len(rows) / (_CURVATURE * strengths)
    errors = torch.cat(
        [
            _left_out_errors(option(rows[picked]), labels[picked], weights[picked], ridges)
            for option in options
        ]
    )
    errors[len(ridges) :] *= _HANDICAP
    best = errors[errors.mean(1).argmin()]
    index = int((errors.mean(1) <= best.mean() + best.std(correction=0) / len(best) ** 0.5).nonzero()[0])
    return options[index // len(ridges)], float(strengths[index % len(ridges)])


def _left_out_errors(rows: Tensor, labels: Tensor, weights: Tensor, ridges: Tensor) -> Tensor:
    """For each ridge and row, the squared error of least squares without that row, at its best scale."""
    rows, truth = (
        ((x - weights @ x / weights.sum()) * weights[:, None].sqrt()).double()
        for x in (rows, one_hot(labels).to(rows))
    )
    variances, axes = torch.linalg.eigh(rows.T @ rows)
    scores, errors = rows @ axes, []
    moments = scores.T @ truth
    for ridge in ridges:
        shrink = 1 / (variances.clamp(min=0) + ridge)[:, None]
        leverage = scores.square() @ shrink
        guess = (scores @ (shrink * moments) - leverage * truth) / (1 - leverage)
        scale = ((guess * truth).sum() / guess.square().sum().clamp(min=1e-30)).clamp(min=0)
        errors.append((scale * guess - truth).square().sum(1))
    return torch.stack(errors)
