"""The default classifier: regions are learned once, from all rows' frozen features, and a head is trained."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from torchrda._matrix import map_rows, read, stack
from torchrda._precision import device_of, on_float64_device
from torchrda._statistics import best_scale, thinned
from torchrda.functional import region_mass
from torchrda.losses import LambdaShiftLoss
from torchrda.losses.heads import HingeHead
from torchrda.methods.base import Classifier, Domains, Training, sample
from torchrda.methods.batches import Batch, Batches
from torchrda.methods.components import Components
from torchrda.methods.geometry import Geometry, choose_geometry
from torchrda.methods.predictor import Outcome, Predictor
from torchrda.regions import Partition
from torchrda.regions.clusters import ClusterRegions
from torchrda.shift.findings import Finding, finding
from torchrda.shift.guard import Plan, make_plan
from torchrda.shift.labelled import weigh_labelled
from torchrda.shift.source_model import fit_source_model

_MAX_LAM = 0.2


class RegionScores(nn.Module):
    """The body of this method: features → principal components → the score of each region."""

    def __init__(self) -> None:
        super().__init__()
        self.components, self.regions = Components(), ClusterRegions(torch.empty(0, 0), torch.empty(0))

    def forward(self, features: Tensor) -> Tensor:
        return self.regions.embed(self.components(features))


@dataclass(frozen=True, kw_only=True)
class FrozenClassifier(Classifier):
    """A hinge head on one learned region for each class.

    Args:
        geometry: What the features are: the columns of a "table", an "embedding" or "counts". With "auto" the
            encoder says, or else the source rows show it.
    """

    name, steps, batch_size = "frozen classifier", 100, 256

    geometry: Geometry = "auto"

    def used(self, predictor: Predictor) -> set[str]:
        return super().used(predictor) - ({"target_term"} if self.head == "qp" else set())

    def _layers(self, width: int, num_classes: int) -> tuple[nn.Module, nn.Module]:
        return RegionScores(), HingeHead(num_classes, num_classes)

    def _prepare(self, predictor: Predictor, domains: Domains) -> Training:
        geometry = predictor.encoder.geometry if self.geometry == "auto" else self.geometry
        outcome, device = self.place(predictor.body, domains, geometry), device_of(predictor)
        source = map_rows(predictor.embed, domains.source, device)
        target = map_rows(predictor.embed, domains.target, device) if outcome.adapted else source
        # Each region stands for one label, so σ is the identity.
        partition = Partition(source.argmax(1), target.argmax(1), torch.eye(source.shape[1], device=device))
        labels = partition.source if finding("source_overruled") in outcome.findings else domains.labels
        return Training(predictor, Batches(source.cpu(), labels, target.cpu()), outcome, partition)

    @torch.no_grad()
    def place(self, body: RegionScores, domains: Domains, geometry: str) -> Outcome:
        """Fit `body` to features. If the guard turns the target down, it is fitted as without one."""
        with on_float64_device(body), torch.autocast(device_of(body).type, enabled=False):
            outcome = self._place(body, domains, geometry)
            if domains.target is None or outcome.adapted:
                return outcome
            alone = self._place(body, domains._replace(target=None), outcome.geometry or geometry)
        return alone._replace(findings=alone.findings + outcome.findings)

    def _place(self, body: RegionScores, domains: Domains, geometry: str) -> Outcome:
        device, generator = device_of(body), torch.Generator().manual_seed(self.seed)
        kept = sample(domains.labels, generator)
        blocks, labels = [read(domains.source, kept, device)], domains.labels[kept].to(device)
        if domains.labelled is not None:
            blocks.append(read(domains.labelled, slice(None), device))
            labels = torch.cat([labels, domains.labelled_labels.to(device)])
        if domains.target is not None:
            blocks.append(read(domains.target, domains.target_sample(generator), device))
        classes, labels = labels.unique(return_inverse=True)
        if len(classes) < 2:
            raise ValueError("The source has only one class: give rows of at least two.")

        findings: tuple[Finding, ...] = ()
        rows, weights = stack(blocks), domains.source_weights(kept).to(device)
        geometry = choose_geometry(rows, labels[: len(kept)]) if geometry == "auto" else geometry
        body.components = Components().to(device).fit(rows, len(labels), geometry, generator)
        cosine = geometry != "table"
        source, target = body.components(rows).tensor_split([len(labels)])
        if domains.labelled is not None:
            weights = weigh_labelled(source, labels, weights, generator)
            few = weights[len(kept) :]
            found = finding("labelled_weight", rows=len(few), share=few.sum() / weights.sum())
            findings = (found if weights.all() else finding("source_overruled"),)
            source, labels, weights = (each[weights > 0] for each in (source, labels, weights))

        model = fit_source_model(source, labels, weights, generator)
        plan = make_plan(model, source, target, cosine, generator) if self.guard else Plan()
        if len(target) and not plan.adapt:
            return Outcome(self.name, False, 0.0, geometry, plan.findings)
        linear = plan.source_weight * model.weight.T, plan.source_weight * model.bias
        body.regions = regions = ClusterRegions(*linear, cosine=cosine)
        if plan.metric:
            joining = target if plan.admit else target[:0]
            settings: Any = {"ridge": plan.ridge, "smoothing": plan.smoothing, "balance": plan.bias}
            regions.fit(source, labels, joining, weights=weights, generator=generator, **settings)
        else:
            body.components.clip.fill_(True)  # unadapted, a linear model is not trusted beyond its data

        # The scores become as confident, on average, as the calibrated source model.
        rows = thinned(target if len(target) else source)
        wanted, scores = _confidence(model.logits(rows)), regions.embed(rows)
        scale = best_scale(scores, lambda x: (_confidence(x) - wanted).abs(), -1.5, 0.5)
        regions.rescale(scale, classes)
        lam = self.lam_or(min(round(1 - float(wanted), 3), _MAX_LAM))
        findings += plan.findings if len(target) else ()
        before, after = model.class_shares, region_mass(scores.argmax(1), len(classes))
        if plan.class_shares is not None and (after - before)[i := (after - before).argmax()] >= 0.05:
            findings += (finding("class_shares", label=classes[i], source=before[i], target=after[i]),)
        return Outcome(self.name, len(target) > 0, lam, geometry, findings)

    def criterion(self, training: Training, calls: int) -> LambdaShiftLoss:
        weights: dict[str, Any] = {"target_weight": int(self.target_term), "confusion_weight": 0}
        classes, lam = training.predictor.head.out_features, training.outcome.lam
        return LambdaShiftLoss(classes, lam, cell=self.cell, row_loss="hinge", memory=0, **weights)

    def optimizer(self, predictor: Predictor) -> torch.optim.Optimizer:
        return torch.optim.SGD(predictor.head.parameters(), lr=0.01, momentum=0.9)

    def rate(self, progress: float) -> float:
        return float(self.head != "qp")

    def loss(self, training: Training, criterion: LambdaShiftLoss, batch: Batch) -> Tensor:
        head, partition = training.predictor.head, training.partition
        left, right = partition.source[batch.source_rows], partition.target[batch.target_rows]
        regions = {"source_regions": left, "target_regions": right, "label_shares": partition.label_shares}
        return criterion(head(batch.source), batch.labels, head(batch.target), **regions)

    @torch.no_grad()
    def finish(self, training: Training, criterion: LambdaShiftLoss) -> None:
        head, batches, (source, target, _) = training.predictor.head, training.batches, training.partition
        if self.head == "qp":  # no encoder waits for gradients, so one solve on all rows is enough
            exact = self._exact_head(head.in_features, head.out_features, training.outcome.lam).eval()
            rows, labels = batches.source.to(head.weight), batches.labels.to(head.weight.device)
            exact.solve(rows, labels, source, region_mass(target, head.out_features))
            head.load_state_dict(exact.state_dict())
        head.calibrate(batches.target)


def _confidence(logits: Tensor) -> Tensor:
    return logits.softmax(1).amax(1).mean()
