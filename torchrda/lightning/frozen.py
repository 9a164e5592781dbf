"""The default recipes on frozen features: regions are learned once, from all rows, and a head is trained."""

from typing import Any

import torch
from torch import Tensor

from torchrda.data import concatenate
from torchrda.encoders import Encoder
from torchrda.functional import region_mass
from torchrda.lightning.batches import Batch, Batches
from torchrda.lightning.datamodule import DomainDataModule
from torchrda.lightning.recipe import Recipe
from torchrda.lightning.settings import ModelSettings
from torchrda.losses import linear_head, regression, regression_head
from torchrda.losses.qp_head import QPHead
from torchrda.regions import LearnedRegions
from torchrda.regions.reweighting import ReweightedRegions
from torchrda.regions.rows import capped


class FrozenClassifier(Recipe):
    """The method of `LambdaShiftClassifier`."""

    steps, batch_size = linear_head.STEPS, linear_head.BATCH_SIZE
    head: linear_head.LinearHead

    def __init__(self, settings: ModelSettings, num_classes: int) -> None:
        super().__init__(settings)
        self.regions, self.head = LearnedRegions(guard=settings.guard), linear_head.LinearHead(num_classes)
        self.criterion = self.head.criterion(settings.lam_or(0))

    def prepare(self, encoder: Encoder, data: DomainDataModule) -> None:
        source, labels = encoder.encode(data.source.inputs), data.labels(data.source)
        target = labelled = None
        if not self.settings.source_only:
            target = encoder.encode(data.target.inputs)
            if data.labelled_target is not None:
                labelled = encoder.encode(data.labelled_target.inputs), data.labels(data.labelled_target)
        self.regions.fit(source, labels, target, groups=data.groups, labelled=labelled)
        self.decisions, self.partition = self.regions.decisions, self.regions.fitted
        rows, labels = self.regions.embed(source).cpu(), self.regions.source_labels.cpu()
        if self.regions.adapted:
            self.batches = Batches(rows, labels, self.regions.embed(target).cpu())
        else:
            self.partition = self.partition._replace(target=self.partition.source)
            self.batches = Batches(rows, labels, rows)
        self.criterion.lam, self.criterion.cell = self.settings.lam_or(self.regions.lam), self.settings.cell
        if not self.settings.target_term:
            self.criterion.target_weight = 0

    def optimizers(self, encoder: Encoder, steps: int) -> Any:
        return self.head.optimizer()

    def loss(self, encoder: Encoder, batch: Batch) -> Tensor:
        return self.criterion(
            self.head(batch.source),
            batch.labels,
            self.head(batch.target),
            source_regions=self.partition.source[batch.source_rows],
            target_regions=self.partition.target[batch.target_rows],
            label_shares=self.partition.label_shares,
        )

    @torch.no_grad()
    def finish(self, encoder: Encoder, data: DomainDataModule) -> None:
        weight = self.head.weight
        if self.settings.head == "qp":
            self._solve(self.batches.source.to(weight), self.batches.labels.to(weight.device))
        self.head.calibrate(self.batches.target.to(weight))

    def _solve(self, rows: Tensor, labels: Tensor) -> None:
        """No encoder waits for gradients, so the exact head needs just its one solve on all rows."""
        settings, (source, target, _) = self.settings, self.partition
        options = {"C": settings.C, "cell": settings.cell, "backend": settings.backend}
        exact = QPHead(rows.shape[1], self.head.out_features, lam=self.criterion.lam, **options)  # type: ignore[arg-type]
        mass = region_mass(target[target >= 0], int(torch.cat([source, target]).max()) + 1)
        exact.eval().solve(rows, labels, source, mass)
        self.head.load_state_dict(exact.state_dict())

    def forward(self, features: Any) -> Tensor:
        return self.head(self.regions.embed(features).to(self.head.weight))


class FrozenRegressor(Recipe):
    """The method of `LambdaShiftRegressor`."""

    steps, batch_size = regression_head.STEPS, regression_head.BATCH_SIZE
    head: regression_head.RegressionHead

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self.regions, self.head = ReweightedRegions(guard=settings.guard), regression_head.RegressionHead()
        self.criterion = self.head.criterion(settings.lam_or(regression.DEFAULT_LAM))
        self.criterion.cell = settings.cell

    def prepare(self, encoder: Encoder, data: DomainDataModule) -> None:
        extra = [] if self.settings.source_only or data.labelled_target is None else [data.labelled_target]
        labelled = concatenate([data.source, *extra])
        labels = data.labels(labelled)
        source = capped(encoder.encode(labelled.inputs), labels)
        target = None if self.settings.source_only else encoder.encode(data.target.inputs)
        self.regions.fit(source, labels, target, labelled=len(labelled) - len(data.source))
        rows = self.regions.embed(source)
        self.head.start(rows, labels.to(rows.device), self.regions)
        self.decisions = self.regions.decisions
        self.batches = Batches(rows.cpu(), labels, torch.empty(1, 0))  # the weights stand for the target

    def optimizers(self, encoder: Encoder, steps: int) -> Any:
        return self.head.optimizer()

    def loss(self, encoder: Encoder, batch: Batch) -> Tensor:
        regions, weights = self.regions.fitted.source[batch.source_rows], self.regions.weights
        risk = self.criterion(
            self.head(batch.source), batch.labels, source_regions=regions, region_weights=weights
        )
        return risk + self.head.penalty()

    def forward(self, features: Any) -> Tensor:
        return self.head(self.regions.embed(features))
