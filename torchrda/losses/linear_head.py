"""The linear head on learned regions, and the recipe that trains it."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from torchrda.losses.shift import LambdaShiftLoss
from torchrda.regions import Partition

STEPS = 100
BATCH_SIZE = 256  # rows of each domain


class LinearHead(nn.Linear):
    """A hinge head on the scores of `LearnedRegions.embed`. It starts as the regions' own rule."""

    def __init__(self, num_classes: int) -> None:
        super().__init__(num_classes, num_classes)

    def reset_parameters(self) -> None:
        nn.init.eye_(self.weight)
        nn.init.zeros_(self.bias)

    def optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.01, momentum=0.9)

    def criterion(self, lam: float) -> LambdaShiftLoss:
        """The loss, to be called with the indices and label shares of `LearnedRegions.fitted`."""
        return LambdaShiftLoss(
            self.out_features, lam, row_loss="hinge", target_weight=1, confusion_weight=0, memory=0
        )

    @torch.no_grad()
    def calibrate(self, scores: Tensor) -> None:
        """Rescale the trained head so that its softmax best matches that of the regions' `scores`.

        A hinge loss leaves the scale of the logits without meaning. No prediction changes.
        """
        scores = scores[:: 1 + len(scores) // 4096]
        logits, wanted = self(scores), scores.softmax(1)
        scales = torch.logspace(-1, 2, 61, device=scores.device)
        best = scales[torch.stack([cross_entropy(scale * logits, wanted) for scale in scales]).argmin()]
        self.weight.mul_(best)
        self.bias.mul_(best)

    @torch.enable_grad()
    def fit(
        self, source: Tensor, labels: Tensor, target: Tensor, partition: Partition, *, lam: float
    ) -> None:
        """Train and calibrate the head in a plain loop. An empty `target` trains on the source alone."""
        criterion, optimizer = self.criterion(lam).to(source.device), self.optimizer()
        generator = torch.Generator().manual_seed(0)
        if not len(target):
            target, partition = source, partition._replace(target=partition.source)
        for _ in range(STEPS):
            left, right = (
                torch.randint(len(x), (BATCH_SIZE,), generator=generator) for x in (source, target)
            )
            loss = criterion(
                self(source[left]),
                labels[left],
                self(target[right]),
                source_regions=partition.source[left],
                target_regions=partition.target[right],
                label_shares=partition.label_shares,
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        self.calibrate(target)
