"""Recipes whose loss places the regions while it trains: for encoders that move, and for plain regions."""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import ConcatDataset

from torchrda._precision import device_of
from torchrda.data import Images
from torchrda.encoders import Encoder, augment
from torchrda.encoders.inputs import Rows
from torchrda.functional import region_mass
from torchrda.lightning.batches import Batch, Batches
from torchrda.lightning.datamodule import DomainDataModule
from torchrda.lightning.recipe import Recipe
from torchrda.lightning.settings import ModelSettings
from torchrda.losses import LambdaShiftLoss, regression
from torchrda.losses.gather import gather_rows
from torchrda.losses.qp_head import QPHead
from torchrda.losses.shift import SOURCE_TERM
from torchrda.losses.terms import region_weights
from torchrda.regions import GridRegions, KMeansRegions, Regions
from torchrda.regions.rows import chunks, read, sliceable

_LABELLED_SHARE = 0.2  # labelled target rows are repeated until they are this share of the labelled rows
_QP_WIDTH = 32  # the program's size grows with the features, so they are narrowed first
_QP_SCALE = 4.0  # an SVM's margin of 1 is a faint preference to a softmax


class _EndToEnd(Recipe):
    steps, batch_size = 2500, 48

    def __init__(self, settings: ModelSettings, *, frozen: bool) -> None:
        super().__init__(settings)
        self.frozen = frozen
        self.neck: nn.Module = nn.Identity()

    def _regions(self) -> Regions | None:
        if self.settings.regions == "grid":
            return GridRegions(math.isqrt(self.settings.num_regions))
        return KMeansRegions(self.settings.num_regions) if self.settings.regions == "kmeans" else None

    def prepare(self, encoder: Encoder, data: DomainDataModule) -> None:
        domains = data.source, data.target, data.labelled_target
        precise = any(each is not None and each.kind == "images" and each.inputs.precise for each in domains)

        def rows(inputs: Any) -> Any:
            if precise:  # bytes and fractions cannot share a batch
                inputs = Images(inputs.items, precise=True)
            return Rows(encoder.encode(inputs)) if self.frozen else encoder.dataset(inputs)

        source, labels = rows(data.source.inputs), data.labels(data.source)
        if self.settings.source_only:
            self.batches = Batches(source, labels, torch.empty(1, 0))
            return
        if (few := data.labelled_target) is not None:
            repeats = math.ceil(_LABELLED_SHARE / (1 - _LABELLED_SHARE) * len(labels) / len(few))
            source = ConcatDataset([source, *[rows(few.inputs)] * repeats])
            labels = torch.cat([labels, data.labels(few).repeat(repeats)])
        self.batches = Batches(source, labels, rows(data.target.inputs))

    def optimizers(self, encoder: Encoder, steps: int) -> Any:
        lr = self.settings.lr
        groups = [{"params": list(self.parameters()), "lr": lr}]
        if not self.frozen:
            new = not encoder.pretrained or encoder.spec()["type"] == "module"
            groups.append(
                {"params": list(encoder.parameters()), "lr": lr if new else self.settings.pretrained_lr}
            )
        optimizer = torch.optim.AdamW(groups)
        # Constant, then down to 0 over the last fifth, so that the final weights are settled.
        decay = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min(1, 5 * max(1 - step / steps, 0))
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": decay, "interval": "step"}}

    def _features(self, encoder: Encoder, batch: Batch) -> tuple[Tensor, Tensor]:
        """Of both domains, in one batch so that batch norm sees both. Source-only has no target."""
        rows = batch.source if self.settings.source_only else torch.cat([batch.source, batch.target])
        if not self.frozen:
            rows = encoder(augment(rows, self.settings.augment) if self.settings.augment else rows)
        features = self.neck(rows.to(self.dtype))
        return features[: len(batch.source)], features[len(batch.source) :]

    def _embed(self, features: Any) -> Tensor:
        if isinstance(features, Tensor):
            return self.neck(features.to(self.dtype))
        device, rows = device_of(self), sliceable(features)
        blocks = (read(rows, index, device).to_dense().to(self.dtype) for index in chunks(rows.shape[0]))
        return torch.cat([self.neck(block) for block in blocks])

    def forward(self, features: Any) -> Tensor:
        return self.head(self._embed(features))


class EndToEndClassifier(_EndToEnd):
    """A linear or exact head, trained through `LambdaShiftLoss`."""

    def __init__(self, settings: ModelSettings, width: int, num_classes: int, *, frozen: bool) -> None:
        super().__init__(settings, frozen=frozen)
        lam, cell, exact = settings.lam_or(0.1), settings.cell, settings.head == "qp"
        if settings.literal:
            self.criterion = LambdaShiftLoss.literal(num_classes, lam, regions=self._regions(), cell=cell)
        else:
            off = {} if settings.target_term else SOURCE_TERM
            options = {"regions": self._regions(), "cell": cell, "guard": settings.guard, **off}
            self.criterion = LambdaShiftLoss(num_classes, lam, **options)
        if exact:
            narrow = max(_QP_WIDTH, num_classes)
            self.neck = nn.Sequential(
                nn.Linear(width, narrow, bias=False), nn.BatchNorm1d(narrow, affine=False)
            )
            self.head = QPHead(
                narrow,
                num_classes,
                lam=lam,
                C=settings.C,
                cell=cell,
                backend=settings.backend,
                detach=settings.detach,
            )
        else:
            self.head = nn.Linear(width, num_classes)

    def schedule(self, batches: int) -> None:
        self.criterion.ramp = (round(0.12 * batches), round(0.8 * batches))

    def loss(self, encoder: Encoder, batch: Batch) -> Tensor:
        source, target = self._features(encoder, batch)
        if isinstance(self.head, QPHead):
            rows, labels, others = gather_rows(source, batch.labels, target)
            solution = self.head.solve(rows, labels, *self._weigh(rows, labels, others))
            scale = 1.0 if self.settings.literal else _QP_SCALE
            logits = [scale * nn.functional.linear(each, *solution) for each in (source, target)]
        else:
            logits = [self.head(source), self.head(target)]
        return self.criterion(
            logits[0], batch.labels, logits[1], source_features=source, target_features=target
        )

    @torch.no_grad()
    def _weigh(self, source: Tensor, labels: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """The source rows' regions and T, for the exact head. Training batches use the loss's regions."""
        regions, source, target = self.criterion.regions, source.float(), target.float()
        if not len(target):
            return labels, region_mass(labels, self.criterion.num_classes)
        if not (self.training and self.criterion.steps):
            regions = copy.deepcopy(regions).fit(source, labels, target)
        left, right, _ = regions.partition(source, labels, target)
        if self.training:
            right = self.criterion.target_memory.joined("regions", right)
        return left, region_weights(left.bincount(minlength=regions.num_regions), right, source.dtype)

    @torch.no_grad()
    def finish(self, encoder: Encoder, data: DomainDataModule) -> None:
        if not self.settings.source_only:
            self.decisions = self.criterion.decisions
        if isinstance(self.head, QPHead):
            source = self._embed(encoder.encode(data.source.inputs))
            target = (
                source[:0] if self.settings.source_only else self._embed(encoder.encode(data.target.inputs))
            )
            labels = data.labels(data.source).to(source.device)
            self.head.solve(source, labels, *self._weigh(source, labels, target))


class EndToEndRegressor(_EndToEnd):
    """A linear head, trained through `LambdaShiftRegressionLoss` on standardised labels."""

    scale: Tensor

    def __init__(self, settings: ModelSettings, width: int, *, frozen: bool) -> None:
        super().__init__(settings, frozen=frozen)
        self.head = nn.Linear(width, 1)
        self.register_buffer("scale", torch.tensor([1.0, 0.0]))  # the labels' deviation and mean
        lam, guard = settings.lam_or(regression.DEFAULT_LAM), settings.guard and not settings.literal
        self.criterion = regression.LambdaShiftRegressionLoss(
            lam, regions=self._regions(), cell=settings.cell, guard=guard
        )

    def prepare(self, encoder: Encoder, data: DomainDataModule) -> None:
        super().prepare(encoder, data)
        deviation, mean = torch.std_mean(self.batches.labels, correction=0)
        self.scale.copy_(torch.stack([deviation.clamp(min=1e-12), mean]))

    def loss(self, encoder: Encoder, batch: Batch) -> Tensor:
        source, target = self._features(encoder, batch)
        labels = (batch.labels - self.scale[1]) / self.scale[0]
        target = source if self.settings.source_only else target
        return self.criterion(self.head(source), labels, source_features=source, target_features=target)

    def forward(self, features: Any) -> Tensor:
        return super().forward(features)[:, 0] * self.scale[0] + self.scale[1]
