"""The default classifier: candidates are fitted once, on all rows' frozen features, and a head is trained."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from torchrda._matrix import map_rows, read, stack
from torchrda._precision import device_of, on_float64_device
from torchrda._statistics import bias_toward, equalised, sum_by, thinned
from torchrda.encoders.base import Encoder
from torchrda.functional import region_mass
from torchrda.losses.class_shift import ClassShiftLoss
from torchrda.losses.heads import ScoreHead
from torchrda.methods.base import Classifier, Domains, Training, sample
from torchrda.methods.batches import Batch, Batches, weighted_rows
from torchrda.methods.candidates import Candidates
from torchrda.methods.geometry import Geometry, choose_geometry
from torchrda.methods.placing import Placer
from torchrda.methods.predictor import Outcome, Predictor
from torchrda.regions.base import Partition
from torchrda.shift.alignment import reading
from torchrda.shift.class_shares import class_factors
from torchrda.shift.findings import Finding, finding, missing_among

_ALIGN: dict[Any, bool | None] = {"auto": None, "always": True}


@dataclass(frozen=True, kw_only=True)
class FrozenClassifier(Classifier):
    """A weighed mixture of candidates, and a head that guards it against other class shares.

    Args:
        geometry: What the features are: the columns of a "table", an "embedding", "counts", or measures of
            "signals". With "auto" the encoder says, or else the source rows show it.
        class_weight: How much an error on each class costs, as in scikit-learn: a weight for each label, or
            "balanced" to make all classes count equally.
        unknown: The label for rows that belong to none of the source's classes. Without it, every row gets
            one of those.
    """

    name, steps, batch_size, aligns = "frozen classifier", 100, 512, True

    geometry: Geometry = "auto"
    class_weight: Literal["balanced"] | dict[Any, float] | None = None
    unknown: int | str | None = None

    def used(self, predictor: Predictor) -> set[str]:
        return super().used(predictor) - {
            "target_term",
            "target_batch_size",
            *["class_weight"] * (self.head == "qp"),
        }

    def predictor(self, encoder: Encoder, classes: list[Any] | None, *, frozen: bool) -> Predictor:
        predictor = super().predictor(encoder, classes, frozen=frozen)
        predictor.unknown = self.unknown
        return predictor

    def _layers(self, width: int, num_classes: int) -> tuple[nn.Module, nn.Module]:
        return Candidates(), ScoreHead(num_classes, num_classes)

    def _prepare(self, predictor: Predictor, domains: Domains) -> Training:
        classes: Any = predictor.classes
        class_factors(self.class_weight, classes, torch.ones(len(classes)))  # refuses a wrong one early
        geometry = predictor.encoder.geometry if self.geometry == "auto" else self.geometry
        outcome, device = self.place(predictor.body, domains, geometry, len(classes)), device_of(predictor)
        source, target = self._scores(predictor, domains)
        missing = torch.zeros(len(classes), dtype=torch.bool, device=device)
        missing[missing_among(outcome.findings)] = True
        overruled = finding("source_overruled") in outcome.findings
        labels, weights = (
            source.argmax(1) if overruled else domains.labels.to(device),
            domains.source_weights().to(device),
        )
        before = sum_by(labels, weights, len(classes)) / len(labels)
        shares = before if domains.target is None else target.softmax(1).mean(0)

        partition = Partition(source.argmax(1), target.argmax(1), None)
        if self.head != "qp":
            # The source rows stand in for the target's, so their scores must suit its shares at λ = 0.
            stand_ins = thinned(weights * (shares / before)[labels], 20_000)
            source = source + bias_toward(thinned(source, 20_000), shares, weights=stand_ins + 1e-12)
        factors = class_factors(self.class_weight, classes, shares)
        predictor.head.start(factors.where(~missing, factors.minimum(factors[~missing].min())))
        batches = Batches(source.cpu(), labels)
        if self.head != "qp":  # λ must not take a missing class for the worst one
            pool = weighted_rows(equalised(weights.cpu(), labels.cpu()))
            batches.pool = pool[~missing[labels].cpu()[pool]]

        if domains.target is not None:
            risen = _risen_class(before, shares, region_mass(partition.target, len(classes)))
            outcome = outcome._replace(findings=(*outcome.findings, *risen))
        return Training(predictor, batches, outcome, partition, shares * factors)

    def _scores(self, predictor: Predictor, domains: Domains) -> tuple[Tensor, Tensor]:
        """The body's scores of the source, and of the target's rows of known classes or else the source's."""
        device = device_of(predictor)
        with reading(predictor, "source"):
            source = map_rows(predictor.embed, domains.source, device)
        if domains.target is None:
            return source, source
        target = map_rows(predictor.embed, domains.target, device)
        if self.unknown is None:
            return source, target
        known = map_rows(lambda rows: predictor.body.screen(rows)[0] <= 0, domains.target, device)
        return source, target[known] if known.any() else target

    @torch.no_grad()
    def place(self, body: Candidates, domains: Domains, geometry: str, count: int = 0) -> Outcome:
        """Fit `body` to features. It gets at least `count` scores."""
        with on_float64_device(body), torch.autocast(device_of(body).type, enabled=False):
            device, generator = device_of(body), torch.Generator().manual_seed(self.seed)
            kept = sample(domains.labels, generator)
            blocks, labels = [read(domains.source, kept, device)], domains.labels[kept].to(device)
            if domains.labelled is not None:
                blocks.append(read(domains.labelled, slice(None), device))
                labels = torch.cat([labels, domains.labelled_labels.to(device)])
            if domains.target is not None:
                blocks.append(read(domains.target, domains.target_sample(generator), device))
            classes, labels = labels.unique(return_inverse=True)
            if len(labels[: len(kept)].unique()) < 2:
                raise ValueError("The source has only one class: give rows of at least two.")
            rows, weights = stack(blocks), domains.source_weights(kept).to(device)
            geometry = choose_geometry(rows, labels[: len(kept)]) if geometry == "auto" else geometry
            placer, align = (
                Placer(body, rows, labels, weights, geometry, generator),
                _ALIGN.get(self.alignment, False),
            )
            doubt, findings = placer.place(
                classes,
                max(count, int(classes[-1]) + 1),
                align=align,
                guard=self.guard,
                reject=self.unknown is not None,
            )
        if self.lam == "auto" and doubt >= 0.1 and self.head != "qp":
            findings += (finding("uncertain_shares", lam=doubt),)
        return Outcome(
            self.name, domains.target is not None, self.lam_or(round(doubt, 3)), geometry, findings
        )

    def criterion(self, training: Training, calls: int) -> ClassShiftLoss:
        return ClassShiftLoss(training.outcome.lam, self.cell)

    def optimizer(self, predictor: Predictor) -> torch.optim.Optimizer:
        return torch.optim.SGD(predictor.head.parameters(), lr=0.2, momentum=0.8)

    def rate(self, progress: float) -> float:
        return 0.0 if self.head == "qp" else max(1 - progress, 0)

    def loss(self, training: Training, criterion: ClassShiftLoss, batch: Batch) -> Tensor:
        with torch.autocast(batch.source.device.type, enabled=False):
            return criterion(training.predictor.head(batch.source), batch.labels, training.weights)

    @torch.no_grad()
    def finish(self, training: Training, criterion: ClassShiftLoss) -> None:
        if self.head != "qp":
            return
        # No encoder waits for gradients, so one solve on all rows is enough.
        head, batches = training.predictor.head, training.batches
        exact = self._exact_head(head.in_features, head.out_features, training.outcome.lam).eval()
        rows, labels = batches.source.to(head.weight), batches.labels.to(head.weight.device)
        exact.solve_by_class(rows, labels, region_mass(training.partition.target, head.out_features))
        head.load_state_dict(exact.state_dict())
        head.calibrate(rows)


def _risen_class(before: Tensor, shares: Tensor, predicted: Tensor) -> tuple[Finding, ...]:
    """The class that has gained most, if both its estimated and its `predicted` share show that."""
    rise, label = (shares.minimum(predicted) - before).max(0)
    found = finding("class_shares", label=label, source=before[label], target=shares[label])
    return (found,) if rise >= 0.05 else ()
