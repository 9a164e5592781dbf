"""What `LambdaShiftLoss` concludes, without target labels, from the rows that it remembers."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from torchrda.functional import shares
from torchrda.regions.base import DataSizedModule

_CLUSTERED = 0.5, 0.8  # Cohen's κ of the nearest class mean, at which trust starts and at which it is full
_EXPLAINED = 0.7, 0.9  # likewise, the part of the gap between the domains that new class shares explain


class Guard(DataSizedModule):
    """Two tests of what the terms on the target assume.

    *Are the classes clusters?* If the nearest class mean often mislabels source rows, pushing target rows
    toward confident labels spreads errors, so `trust` falls to 0.

    *Have just the class shares changed?* If the source's class means, mixed in the predicted shares, land on
    the target's mean, `share_shift` rises to 1.

    `class_weights` start equal, since early predictions say little. They move halfway, in logarithms, to the
    predicted shares, so that neither a rare class nor a common one takes its neighbours' rows; and the rest
    of the way as `share_shift` rises.
    """

    trust: Tensor
    share_shift: Tensor
    class_weights: Tensor

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.register_buffer("trust", torch.ones(()))
        self.register_buffer("share_shift", torch.zeros(()))
        self.register_buffer("class_weights", torch.full((num_classes,), 1 / num_classes))

    @torch.no_grad()
    def update(
        self, source: Tensor, labels: Tensor, target: Tensor, beliefs: Tensor, *, progress: float
    ) -> None:
        """Test both on features and on the model's `beliefs` about the target rows, (M, V)."""
        members = one_hot(labels, len(self.class_weights)).to(source)
        counts, centre = members.sum(0), source.mean(0)
        source, gap = source - centre, target.mean(0) - centre
        means = members.T @ source / counts.clamp(min=1)[:, None]
        nearest = (
            (source @ means.T - means.square().sum(1) / 2).masked_fill(counts == 0, -torch.inf).argmax(1)
        )
        chance, predicted = shares(counts, source.dtype).square().sum(), beliefs.mean(0)
        kappa = ((nearest == labels).to(source).mean() - chance) / (1 - chance).clamp(min=1e-6)
        explained = 1 - (gap - predicted @ means).square().sum() / gap.square().sum()
        self.trust, self.share_shift = _rise(kappa, *_CLUSTERED), _rise(explained, *_EXPLAINED)
        power = self.share_shift + (1 - self.share_shift) * min(progress, 0.5)
        self.class_weights = normalize(predicted**power, p=1, dim=0)

    def describe(self) -> list[str]:
        """The last findings, in plain words."""
        found = []
        if self.trust < 0.9:
            found.append(
                f"The classes are not clear clusters, so adaptation ran at {self.trust:.0%} of its strength."
            )
        if self.share_shift > 0.5:
            found.append("New class shares explain most of the shift, so they were allowed for.")
        return found or ["The classes form clusters, so adaptation ran in full."]


def _rise(value: Tensor, start: float, end: float) -> Tensor:
    return ((value - start) / (end - start)).nan_to_num(0).clamp(0, 1)
