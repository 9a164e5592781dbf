"""Methods whose loss places the regions while it trains: for encoders that move, and for plain regions."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import ConcatDataset

from torchrda._matrix import map_rows
from torchrda._precision import device_of
from torchrda.data.images import Images
from torchrda.encoders.augmentation import Augmentation, augment
from torchrda.encoders.inputs import Mapped, joined
from torchrda.functional import region_mass
from torchrda.losses import LambdaShiftLoss
from torchrda.losses.gather import gather_rows
from torchrda.losses.heads import ScaledHead
from torchrda.losses.pace import YOUNG
from torchrda.losses.regression import REGRESSION_LAM, LambdaShiftRegressionLoss
from torchrda.losses.terms import target_mass
from torchrda.methods.base import Classifier, Domains, Method, Training
from torchrda.methods.batches import Batch, Batches, weighted_rows
from torchrda.methods.predictor import Outcome, Predictor
from torchrda.regions import Regions
from torchrda.shift.findings import Finding, finding
from torchrda.shift.guard import reweight

_LABELLED_SHARE = 0.2  # labelled target rows are repeated until they are this share of the labelled rows
_QP_WIDTH = 32  # the program's size grows with the features, so they are narrowed first
_QP_SCALE = 4.0  # an SVM's margin of 1 is a faint preference to a softmax
# The head is sure of the batch it was solved on, which is no evidence. So the regions always teach, though
# gently while the features are too young to place them well.
_QP_PACE = {"paced": False, "ramp": (0, YOUNG)}


@dataclass(frozen=True, kw_only=True)
class EndToEnd(Method):
    """The settings of both end-to-end methods.

    Args:
        regions: "learned", "kmeans", "grid", or the name of a kind of your own.
        num_regions: The number of regions, unless they are learned.
        literal: Minimise the paper's objective alone: its risk of the hinge loss on the source rows.
        lr: The learning rate of new layers, if the encoder trains or the regions are not learned.
        pretrained_lr: The learning rate of a pretrained encoder that is not frozen.
        augment: Random changes to the images that train an encoder.
    """

    steps, batch_size, automatic_lam = 2500, 48, REGRESSION_LAM

    regions: str = "learned"
    num_regions: int = 64
    literal: bool = False
    lr: float = 1e-3
    pretrained_lr: float = 3e-5
    augment: Augmentation | None = None

    def used(self, predictor: Predictor) -> set[str]:
        idle = {"num_regions": self.regions == "learned", "guard": self.literal, "target_term": self.literal}
        idle["row_loss"] = self.literal
        idle["pretrained_lr"] = predictor.frozen or not predictor.encoder.starts_frozen
        return {name for name in super().used(predictor) if not idle.get(name)}

    def _regions(self) -> Regions | None:
        return None if self.regions == "learned" else Regions.named(self.regions).of_size(self.num_regions)

    def _prepare(self, predictor: Predictor, domains: Domains) -> Training:
        outcome = Outcome(self.name, domains.target is not None, self.lam_or(self.automatic_lam))
        return Training(predictor, self._batches(self._rows(predictor, domains)), outcome, domains=domains)

    def _rows(self, predictor: Predictor, domains: Domains) -> Domains:
        """The `domains` as data sets to draw batches from."""
        if any(isinstance(each, Images) and each.precise for each in domains):  # bytes cannot join fractions
            domains = domains.map(lambda x: Images(x.items, precise=True, bands=x.bands))
        return domains.map(Mapped if predictor.frozen else predictor.encoder._resident)

    def _batches(self, rows: Domains) -> Batches:
        source, labels, target, _, few, truth, *_ = rows
        pool = weighted_rows(rows.source_weights())
        if few is not None:
            repeats = math.ceil(_LABELLED_SHARE / (1 - _LABELLED_SHARE) * len(pool) / len(truth))
            pool = torch.cat([pool, len(labels) + torch.arange(len(truth)).repeat(repeats)])
            source, labels = ConcatDataset([source, few]), torch.cat([labels, truth])
        return Batches(source, labels, () if target is None else target, pool)

    def optimizer(self, predictor: Predictor, criterion: Any) -> torch.optim.Optimizer:
        groups = [{"params": [*predictor.body.parameters(), *predictor.head.parameters()], "lr": self.lr}]
        if not predictor.frozen:
            lr = self.pretrained_lr if predictor.encoder.starts_frozen else self.lr
            groups.append({"params": list(predictor.encoder.parameters()), "lr": lr})
        return torch.optim.AdamW(groups)

    def rate(self, progress: float) -> float:
        """Constant, then down to 0 over the last fifth, so that the final weights are settled."""
        return min(1, 5 * max(1 - progress, 0))

    def findings(self, criterion: Any) -> list[Finding]:
        """What the loss makes of its latest batches."""
        raise NotImplementedError

    def finish(self, training: Training, criterion: Any) -> None:
        if training.domains.target is not None and criterion.steps:
            findings = (*training.outcome.findings, *self.findings(criterion))
            training.predictor.outcome = training.outcome._replace(findings=findings)

    def _encoded(self, predictor: Predictor, batch: Batch) -> Tensor:
        """The features of both domains, from one pass so that batch norm sees both."""
        rows = joined(batch.source, batch.target)
        if self.augment and not isinstance(rows, Tensor):
            raise ValueError("`augment` is for rows that are one image. Augment these rows in your Dataset.")
        if predictor.frozen:
            return rows
        if rows is None:
            return torch.cat([predictor.encoder(batch.source), predictor.encoder(batch.target)])
        return predictor.encoder(augment(rows, self.augment) if self.augment else rows)

    def _features(self, predictor: Predictor, batch: Batch) -> tuple[Tensor, ...]:
        """The head's input for each domain."""
        return predictor.embed(self._encoded(predictor, batch)).tensor_split([len(batch.source)])


@dataclass(frozen=True, kw_only=True)
class EndToEndClassifier(EndToEnd, Classifier):
    """A linear or exact head, trained through `LambdaShiftLoss`.

    Args:
        detach: Keep gradients from flowing through the exact head's solution.
    """

    name, automatic_lam = "end-to-end classifier", 0.1

    detach: bool = False

    def used(self, predictor: Predictor) -> set[str]:
        return super().used(predictor) - (set() if self.target_term else {"guard"})

    def _layers(self, width: int, num_classes: int) -> tuple[nn.Module, nn.Module]:
        if self.head != "qp":
            return nn.Identity(), nn.Linear(width, num_classes)
        narrow = max(_QP_WIDTH, num_classes)
        body = nn.Sequential(nn.Linear(width, narrow, bias=False), nn.BatchNorm1d(narrow, affine=False))
        lam = self.lam_or(self.automatic_lam)
        return body, self._exact_head(narrow, num_classes, lam, detach=self.detach)

    def criterion(self, training: Training, calls: int) -> LambdaShiftLoss:
        classes, lam, regions = len(training.predictor.head.bias), training.outcome.lam, self._regions()
        if self.literal:
            return LambdaShiftLoss.literal(classes, lam, regions=regions, cell=self.cell)
        options: dict[str, Any] = {} if self.target_term else {"target_weight": 0, "confusion_weight": 0}
        options |= {"cell": self.cell, "row_loss": self.row_loss, "guard": self.guard}
        options |= _QP_PACE if self.head == "qp" else {}
        return LambdaShiftLoss(classes, lam, regions=regions, **options)

    def loss(self, training: Training, criterion: LambdaShiftLoss, batch: Batch) -> Tensor:
        head, (source, target) = training.predictor.head, self._features(training.predictor, batch)
        if self.head == "qp":
            solution = _solve(head, criterion, *gather_rows(source, batch.labels, target))
            scale = 1.0 if self.literal else _QP_SCALE
            logits = [scale * nn.functional.linear(each, *solution) for each in (source, target)]
        else:
            logits = [head(source), head(target)]
        return criterion(logits[0], batch.labels, logits[1], source_features=source, target_features=target)

    def findings(self, criterion: LambdaShiftLoss) -> list[Finding]:
        found = criterion.guard.findings() if criterion.guard is not None and self.target_term else []
        coverage = reweight(*criterion.region_counts(), guard=False).coverage
        apart = self.regions != "learned" and coverage < 0.5
        return [finding("few_shared_regions", coverage=coverage)] if apart else found

    @torch.no_grad()
    def finish(self, training: Training, criterion: LambdaShiftLoss) -> None:
        super().finish(training, criterion)
        predictor, domains = training.predictor, training.domains
        if self.head == "qp":
            both, device = ("source", "target"), device_of(predictor)
            domains = domains if predictor.frozen else domains.map(predictor.encoder.encode, both)
            source, labels, target, *_ = domains.map(lambda x: map_rows(predictor.embed, x, device), both)
            target = source[:0] if target is None else target
            _solve(predictor.head, criterion, source, labels.to(device), target)


def _solve(
    head: Any, criterion: LambdaShiftLoss, rows: Tensor, labels: Tensor, others: Tensor
) -> Sequence[Tensor]:
    """Solve the exact `head`. In training, regions that mix labels take their mass from the loss's memory."""
    regions, source, target = criterion.regions, rows.detach().float(), others.detach().float()
    if not len(target) or (head.training and regions.by_class):
        return head.solve_by_class(rows, labels, region_mass(labels, criterion.num_classes))
    if not (head.training and criterion.steps):
        regions = copy.deepcopy(regions).to(rows.device).fit(source, labels, target)
    left, right, _ = regions.partition(source, labels, target)
    right = criterion.target_memory.joined("regions", right) if head.training else right
    mass = target_mass(left.bincount(minlength=regions.num_regions), right, source.dtype)
    return (
        head.solve_by_class(rows, labels, mass) if regions.by_class else head.solve(rows, labels, left, mass)
    )


@dataclass(frozen=True, kw_only=True)
class EndToEndRegressor(EndToEnd):
    """A linear head, trained through `LambdaShiftRegressionLoss` on standardised labels."""

    name = "end-to-end regressor"

    def _layers(self, width: int, num_classes: int) -> tuple[nn.Module, nn.Module]:
        return nn.Identity(), ScaledHead(width)

    def _prepare(self, predictor: Predictor, domains: Domains) -> Training:
        training = super()._prepare(predictor, domains)
        predictor.head.start(training.batches.labels[training.batches.pool])
        return training

    def criterion(self, training: Training, calls: int) -> LambdaShiftRegressionLoss:
        lam, guard = training.outcome.lam, self.guard and not self.literal
        return LambdaShiftRegressionLoss(lam, regions=self._regions(), cell=self.cell, guard=guard)

    def loss(self, training: Training, criterion: LambdaShiftRegressionLoss, batch: Batch) -> Tensor:
        head, (source, target) = training.predictor.head, self._features(training.predictor, batch)
        features = {"source_features": source, "target_features": target if len(target) else source}
        return criterion(*head.standardised(source, batch.labels), **features)

    def findings(self, criterion: LambdaShiftRegressionLoss) -> list[Finding]:
        _, coverage, trust = reweight(*criterion.region_counts(), guard=criterion.guard)
        return [finding("recent_weights", coverage=coverage, trust=trust)]
