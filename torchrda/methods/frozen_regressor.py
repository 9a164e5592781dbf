"""The default regressor: a ridge head on frozen features, with the source reweighted toward the target."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from torchrda._matrix import Matrix, join, map_rows, read, stack
from torchrda._pooling import rows_to_omit, shared_axes
from torchrda._precision import FARTHEST, device_of, float64_device, on_float64_device
from torchrda._statistics import shuffled, sum_by
from torchrda.functional import ordinary_limits
from torchrda.losses.heads import RidgeHead
from torchrda.losses.regression import REGRESSION_LAM, LambdaShiftRegressionLoss
from torchrda.methods.base import Domains, Method, Training, sample
from torchrda.methods.batches import Batch, Batches, weighted_rows
from torchrda.methods.decisions import flexible_findings
from torchrda.methods.drift import weigh_drift
from torchrda.methods.flexible import Flexible
from torchrda.methods.head import HeadDesign
from torchrda.methods.predictor import Outcome, Predictor
from torchrda.methods.trial import flexible_model
from torchrda.regions import KMeansRegions
from torchrda.regions.base import Partition
from torchrda.shift.bridge import Bridge, needs_bridge
from torchrda.shift.findings import Finding, finding
from torchrda.shift.gain_offset import GainOffset
from torchrda.shift.guard import reweight
from torchrda.shift.labelled import Known
from torchrda.space.components import Components

_MAX_REGIONS = 64  # and one more for the labelled target rows
_REGION_COMPONENTS = 32  # the leading ones, in which the regions lie
_DRIFT_ROWS = 10_000  # of each domain, to which the alignment is fitted
_ROWS_PER_REGION = 8  # source rows, on average and at least
_ROWS_PER_COEFFICIENT = 10  # the most that the source counts for, beside labelled target rows


class Weighting(NamedTuple):
    """The rows in each k-means region, and the weight of each region's source rows."""

    partition: Partition
    weights: Tensor
    outcome: Outcome


@dataclass(eq=False, kw_only=True)
class _Solved(Training):
    solved: tuple[Tensor, Tensor, float]  # the labels, row weights and ridge of the head's start


@dataclass(frozen=True, kw_only=True)
class FrozenRegressor(Method):
    """Weighted ridge regression. That solves λ = 0 exactly, and gradient descent accounts for a larger λ.

    A flexible model's predictions, times its weight, are the last column of the head's rows. The ridge
    regression fits what that leaves of the labels, and so is a smooth model with the rest of the weight.
    """

    name, steps, batch_size, aligns = "frozen regressor", 100, 1024, True

    trees: bool = True

    def used(self, predictor: Predictor) -> set[str]:
        return super().used(predictor) - {"target_batch_size"}

    def _layers(self, width: int, num_classes: int) -> tuple[nn.Module, nn.Module]:
        return Components(), RidgeHead()

    @torch.no_grad()
    def _prepare(self, predictor: Predictor, domains: Domains) -> Training:
        """Where the target was measured differently, a fit on aligned rows only labels them for the head."""
        body, head, device = predictor.body, predictor.head, device_of(predictor)
        alignment, drift = self._drift(domains, device)
        aligned = domains.aligned(alignment.to(device), device) if drift else domains
        known = self._project(body, aligned)
        predictor.flexible = flexible = self._flexible(predictor, aligned, known)
        if flexible:
            domains, nearness = (
                domains._replace(flexible=flexible),
                self._weigh_flexible(flexible, domains, aligned),
            )
            parts = [x for x in ("source", "labelled") if getattr(aligned, x) is not None]
            added = [
                map_rows(flexible, getattr(aligned, x), device, aligned.given(x, slice(None), device))
                for x in parts
            ]
            known = known._replace(rows=torch.cat([known.rows, torch.cat(added)], 1))
        training = self._fit(predictor, known, aligned.target)
        outcome = training.outcome.behind(drift) if drift else training.outcome
        if drift:
            training, bridge = self._fit_both(predictor, known, domains, alignment)
            if bridge:
                behind = replace(self, alignment=None, trees=flexible is not None)
                return behind._bridged(predictor, domains, bridge, drift)
        if flexible:
            why = flexible_findings(flexible, float(flexible.gain), nearness)
            outcome = (
                outcome.behind(why) if len(why) > 1 else outcome._replace(findings=(*why, *outcome.findings))
            )
        rows, added = training.batches.source.to(device).tensor_split([body.basis.shape[1]], 1)
        if (narrow := body.narrow(rows, head.slopes(), len(known.rows))) is not rows:
            head.start(narrow, *training.solved)  # the same solution
            training.batches.source = torch.cat([narrow, added], 1).cpu()
        training.outcome = outcome
        return training

    def _flexible(self, predictor: Predictor, domains: Domains, known: Known) -> Flexible | None:
        """It learns from those source rows that may train the head."""
        generator, device = (
            torch.Generator().manual_seed(self.seed),
            float64_device(home := device_of(predictor)),
        )
        places = known.weights.nonzero()[:, 0]
        places = places[sample(known.labels[places].cpu(), generator)]
        points, labels, weights = (x[places].to(device, torch.float32) for x in known)

        def smooth(learnt: Tensor, tested: Tensor) -> Tensor:
            (head := RidgeHead().to(device)).start(
                points[learnt], labels[learnt], weights[learnt] / weights[learnt].mean()
            )
            return head(points[tested])[:, None]

        trees = self.trees and predictor.encoder.geometry in ("table", "auto")
        with torch.autocast(device.type, enabled=False):
            rows = stack([read(domains.source, places, device)])
            found = flexible_model(
                domains, places, Known(rows, labels, weights), smooth, self.seed, trees=trees
            )
        return found and found.to(home)

    def _weigh_flexible(self, flexible: Flexible, domains: Domains, aligned: Domains) -> float:
        """Set its weight, and give the target's nearness. A squared error grows as the squared distance."""
        target, nearness = (domains if flexible.own else aligned).target, 1.0
        if target is not None and self.guard:
            some = domains.target_sample(torch.Generator().manual_seed(self.seed))
            with torch.autocast(flexible.gain.device.type, enabled=False):
                nearness = flexible.reach.nearness(read(target, some, flexible.gain.device))
        flexible.gain = flexible.merit * nearness**2
        return nearness

    def _fit(
        self, predictor: Predictor, known: Known, target: Matrix | None = None, guessed: int = 0
    ) -> _Solved:
        """Solve the head. The `known` rows are the source's, `guessed` ones, and any without weights."""
        (rows, added), (_, labels, weights) = (
            known.rows.tensor_split([predictor.body.basis.shape[1]], 1),
            known,
        )
        pool, few = weighted_rows(weights), torch.arange(len(weights), len(labels))
        pool = torch.cat([pool, few.repeat(round(len(pool) / len(weights)))])
        partition, factors, outcome = self.weigh(predictor.body, rows, weights, target, guessed)
        weights = pad(weights, (0, len(few)), value=1).to(rows) * factors[partition.source]
        solved = labels.to(rows) - added.sum(1), weights
        ridge, batches = predictor.head.start(rows, *solved), Batches(known.rows.cpu(), labels, pool=pool)
        return _Solved(predictor, batches, outcome, partition, factors, solved=(*solved, ridge))

    def _fit_both(
        self, predictor: Predictor, known: Known, domains: Domains, alignment: GainOffset
    ) -> tuple[_Solved, Bridge | None]:
        """Teach a head that was fitted behind the `alignment` to do without it, or else give a bridge."""
        generator, device = torch.Generator().manual_seed(self.seed), device_of(predictor)
        kept, some, own = (
            sample(domains.labels, generator),
            domains.target_sample(generator),
            len(known.weights),
        )
        source, counted = read(domains.source, kept, device).to_dense(), known.weights[kept].to(device)
        source = source.clamp(*ordinary_limits(source))
        target = read(domains.target, some, device).to_dense()
        given = domains.given("source", kept, device), domains.given("target", some, device)

        def embed(rows: Matrix, scores: Tensor | None, first: Any = nn.Identity()) -> Tensor:  # noqa: B008
            return map_rows(lambda x, *own: predictor.embed(first(x), "target", *own), rows, device, scores)

        def predict(*firsts: nn.Module) -> list[Tensor]:
            return [
                map_rows(predictor.head, embed(*x), device)
                for x in zip((source, target), given, firsts, strict=True)
            ]

        bridge, guesses = Bridge().span(alignment, target), predict(nn.Identity(), alignment)
        error = (counted * (guesses[0] - known.labels[kept].to(source)).square()).mean() + 1e-12

        def misfit(first: nn.Module) -> Tensor:
            left, right = predict(first, first)
            gaps = counted * (left - guesses[0]).square(), (right - guesses[1]).square()
            return torch.stack([x.mean() for x in gaps]) / error

        bridged, rows = misfit(bridge), [known.rows[:own], embed(target, given[1])]
        rows += (
            []
            if domains.labelled is None
            else [embed(domains.labelled, domains.given("labelled", slice(None), device))]
        )
        labels = torch.cat([known.labels[:own], guesses[1].to(known.labels), known.labels[own:]])
        weights = pad(known.weights, (0, len(target)), value=HeadDesign.target_weight * own / len(target))
        both = Known(torch.cat(rows), labels, weights / weights.mean())
        both.rows[:, : known.rows.shape[1] - (predictor.flexible is not None)].clamp_(-FARTHEST, FARTHEST)
        training = self._fit(predictor, both, guessed=len(target))
        return training, bridge if needs_bridge(misfit(nn.Identity()), lambda: bridged) else None

    def _drift(self, domains: Domains, device: torch.device) -> tuple[GainOffset, tuple[Finding, ...]]:
        """The built-in alignment. It has a finding if it counts."""
        always, unused = self.alignment == "always", (GainOffset(), ())
        if domains.target is None or self.alignment not in ("auto", "always"):
            return unused
        generator, device = torch.Generator().manual_seed(self.seed), float64_device(device)
        kept, others = (
            shuffled(x.shape[0], generator, _DRIFT_ROWS) for x in (domains.source, domains.target)
        )
        rows = stack([read(domains.source, kept, device), read(domains.target, others, device)])
        if len(others) < 2 or not (always or (self.guard and not rows.is_sparse)):
            return unused
        source, target = rows.to_dense().tensor_split([len(kept)])
        few = None
        if domains.labelled is not None:
            few = read(domains.labelled, slice(None), device).to_dense(), domains.labelled_labels.to(device)
        known = domains.labels[kept].to(source), domains.source_weights(kept).to(source)
        with torch.autocast(device.type, enabled=False):
            return weigh_drift(source, *known, target, few, generator, always=always)

    def _project(self, body: Components, domains: Domains) -> Known:
        """Fit `body`. Give the components and labels of all labelled rows, and the weights of the source's.

        The head stores a covariance, so a source row that it would give away gets the weight 0.
        """
        source, labels, own = domains.source, domains.labels, len(domains.labels)
        if domains.labelled is not None:
            source, labels = join(source, domains.labelled), torch.cat([labels, domains.labelled_labels])
        generator, device = torch.Generator().manual_seed(self.seed), device_of(body)
        with on_float64_device(body):
            picked = sample(labels.cpu().float(), generator)
            rows = stack([read(source, picked, device_of(body))])
            body.fit(rows, len(rows), "table", generator, labels[picked].to(rows.device))
        rows = map_rows(body, source, device).clamp(-FARTHEST, FARTHEST)
        body.clip.fill_(False)  # wild values are capped for training alone, so the model stays linear
        kept = shared_axes(rows[:own].cpu(), rows.shape[1], generator)[1]
        kept &= ~rows_to_omit(labels[:own, None].cpu(), generator)
        rows[:own] *= kept[:, None].to(rows)
        weights = domains.source_weights().cpu() * kept
        return Known(rows, labels, weights / weights.mean())

    def weigh(
        self, body: Components, rows: Tensor, weights: Tensor, target: Matrix, guessed: int
    ) -> Weighting:
        """Place regions among the `rows`. Those beyond the `weights` are labelled target rows."""
        weights, device = weights.to(rows.device), rows.device
        left, leading = rows[:, :_REGION_COMPONENTS], lambda x: body(x)[:, :_REGION_COMPONENTS].clone()
        right = left[:0] if target is None else map_rows(leading, target, device)
        found = self._weigh(left, weights, right)
        if len(right) and not found.outcome.adapted:  # the regions too must be those of the source alone
            found = self._weigh(left, weights, right[:0])._replace(outcome=found.outcome)
        if few := len(rows) - len(weights):
            share = few / (few + min(len(weights) - guessed, _ROWS_PER_COEFFICIENT * (rows.shape[1] + 1)))
            found.weights.mul_((1 - share) * len(rows) / len(weights))[-1] = share * len(rows) / few
            findings = (*found.outcome.findings, finding("labelled_weight", rows=few, share=share))
            found = found._replace(outcome=found.outcome._replace(findings=findings))
        return found

    def _weigh(self, source: Tensor, weights: Tensor, target: Tensor) -> Weighting:
        own = len(weights)
        regions = KMeansRegions(min(max(own // _ROWS_PER_REGION, 1), _MAX_REGIONS), seed=self.seed)
        partition = regions.fit(source[:own], weights, target).partition(source, weights, target)
        partition.source[own:] = _MAX_REGIONS
        counts = sum_by(partition.source[:own], weights, _MAX_REGIONS + 1)
        found = reweight(counts, partition.target.bincount(minlength=len(counts)), guard=self.guard)
        findings = (found.finding(counts),) if len(target) else ()
        outcome = Outcome(self.name, bool(found.trust > 0), self.lam_or(REGRESSION_LAM), None, findings)
        return Weighting(partition, found.weights, outcome)

    def criterion(self, training: Training, calls: int) -> LambdaShiftRegressionLoss:
        return LambdaShiftRegressionLoss(training.outcome.lam, cell=self.cell, memory=0)

    def optimizer(self, predictor: Predictor) -> torch.optim.Optimizer:
        return torch.optim.SGD(predictor.head.parameters(), lr=0.02)

    def rate(self, progress: float) -> float:
        return float(self.lam_or(REGRESSION_LAM) > 0 or self.cell == "max")  # else the start is exact

    def loss(self, training: Training, criterion: LambdaShiftRegressionLoss, batch: Batch) -> Tensor:
        head, regions = training.predictor.head, training.partition.source[batch.source_rows]
        with torch.autocast(regions.device.type, enabled=False):
            predictions = head(batch.source)
            risk = criterion(
                predictions, batch.labels, source_regions=regions, region_weights=training.weights
            )
            return risk + head.penalty()
