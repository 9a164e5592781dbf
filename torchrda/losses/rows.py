"""The rows of a batch that place the regions, and on which the terms on the target are computed."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchrda.losses.gather import gather_rows, own_start


class Rows(NamedTuple):
    """What a loss knows of one domain. Before `sample`, each tensor may have axes of pixels or tokens."""

    values: Tensor  # logits or losses
    features: Tensor
    regions: Tensor | None
    labels: Any = None

    @staticmethod
    def of(logits: Tensor, features: Tensor | None, regions: Tensor | None, labels: Any = None) -> "Rows":
        """From the arguments of a loss. Without features, the logits stand in."""
        features = (logits if features is None else features).detach()
        return Rows(logits, features, None if regions is None else regions.long(), labels)

    def select(self, rows: Tensor) -> "Rows":
        return Rows._make(None if each is None else each[rows] for each in self)

    def sample(self, counted: Tensor | None, most: int, *, seed: int) -> "Rows":
        """This rank's part of at `most` so many `counted` positions of maps, as rows.

        The counted positions of all ranks are cut into equal runs, and one is drawn from each. So the sample
        covers the whole batch, and depends neither on its padding nor on how the ranks share it.
        """
        shape = self.features.shape[:1] + self.features.shape[2:]
        if counted is None:
            places = torch.arange(math.prod(shape), device=self.values.device)
        else:
            places = counted.flatten().nonzero()[:, 0]
        start, total = own_start(places)
        if total > most:
            edges = torch.arange(most + 1, device="cpu") * total // most
            draws = torch.randint(2**62, (most,), generator=torch.Generator().manual_seed(seed), device="cpu")
            chosen = edges[:-1] + draws % edges.diff() - start
            places = places[chosen[(chosen >= 0) & (chosen < len(places))].to(places.device)]
        size = math.prod(shape[1:])

        def rows(each: Tensor) -> Tensor:
            if each.ndim == len(shape):
                return each.flatten()[places]
            return each.flatten(2)[places // size, :, places % size]

        return Rows._make(None if each is None else rows(each) for each in self)

    def placeable(self, masked_logits: bool) -> "Rows":
        """With features (N, D) that regions can use. −∞ becomes the least other value of its row."""
        features = self.features.flatten(1).to(self.values.dtype)
        if masked_logits:
            masked = features.isneginf()
            features = features.masked_fill(masked, torch.inf).amin(1, keepdim=True).where(masked, features)
        return Rows(self.values, features, self.regions, self.labels)


def gathered(source: Rows, target: Rows) -> tuple[Rows, Rows]:
    """Both domains with the rows of all ranks."""
    joined = gather_rows(*source, *target)
    return Rows(*joined[: len(source)]), Rows(*joined[len(source) :])


def repeat_counted(counted: Tensor) -> Tensor:
    """Indices of the `counted` rows, repeated until there is one for each row. It never waits for the device.

    >>> repeat_counted(torch.tensor([False, True, True, False]))
    tensor([1, 2, 1, 2])
    """
    turns = torch.arange(len(counted), device=counted.device) % counted.sum().clamp(min=1)
    return counted.byte().argsort(descending=True, stable=True)[turns]
