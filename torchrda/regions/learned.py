"""Learned regions on frozen features."""

from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from torchrda._precision import on_float64_device
from torchrda.regions.base import Partition, Regions
from torchrda.regions.components import Components
from torchrda.regions.guard import Plan, make_plan
from torchrda.regions.labelled import OVERRULED, join_labelled
from torchrda.regions.logistic import SourceModel, fit_source_model
from torchrda.regions.metric import Metric
from torchrda.regions.neighbours import Neighbours
from torchrda.regions.rounds import Labelled, Rule, learn_rule, random_ranks, ranks_within
from torchrda.regions.rows import Rows, check_rows, chunks, read, stack

_MAX_ROWS = 50_000  # of each domain; a linear rule on 512 components gains little from more
_KEPT_PER_CLASS = 20
_NEIGHBOURS = 5
_ABSENT = -30.0  # the score of a label without rows
_MAX_LAM = 0.2


class LearnedRegions(Regions):
    """One region for each class: a source prototype, and the target cluster that it attracts.

    The regions lie in a metric that is learned from the source rows and, round by round, from the target
    rows that they admit. This is kin to Wang and Breckon's selective pseudo-labelling (AAAI 2020).

    Rows may be tensors, arrays, memory maps or sparse matrices. They are read in chunks, onto the module's
    device, and at most 50,000 of each domain place the regions.

    Args:
        guard: Fall back toward a source model as far as the classes fail to be clusters, and allow for a
            change of class shares. It uses no target labels.
        seed: Fixes every random choice. Torch's global generator is not touched.

    Attributes:
        fitted: The regions of the rows that `fit` was given.
        source_labels: For a head: the given ones or, if labelled target rows overruled them, the regions.
        adapted: Whether target rows had a part in placing them. If not, a head should not see those either.
        decisions: What the guard did and why, in plain words.
        lam: The share of target rows that are expected not to have their region's label, 0.2 at most.

    >>> source, labels = torch.tensor([[0.0], [1.0], [8.0], [9.0]]), torch.tensor([0, 0, 1, 1])
    >>> LearnedRegions().fit(source, labels, source + 2).fitted.target
    tensor([0, 0, 1, 1])
    """

    projection: Tensor
    origin: Tensor
    prototypes: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, *, guard: bool = True, seed: int = 0) -> None:
        super().__init__()
        self.guard, self.seed = guard, seed
        self.components = Components()
        for name in ("projection", "origin", "prototypes", "weight", "bias"):
            self.register_buffer(name, torch.empty(0))
        self.decisions: list[str] = []

    @property
    def num_regions(self) -> int:  # type: ignore[override]
        return len(self.bias)

    @torch.no_grad()
    def fit(
        self,
        source: Rows,
        labels: Any,
        target: Rows | None,
        *,
        groups: Any = None,
        labelled: tuple[Rows, Any] | None = None,
    ) -> Self:
        """Place the regions.

        Args:
            source: (N, D).
            labels: Indices from 0, (N,).
            target: (M, D). With None, the same recipe runs on the source alone.
            groups: The index of each row's source domain, (N,). The domains then count equally.
            labelled: A few target rows and their label indices. Each counts as five source rows, or
                more if they prove a source model wrong. If they do far better alone, they replace the source.
        """
        source = check_rows(source, "source")
        labels = _check_indices(labels, source.shape[0], "labels", self.bias.device)
        with on_float64_device(self):
            overruled = self._fit(source, labels.to(self.bias.device), target, groups, labelled)
        self.fitted = self.partition(source, labels, target)
        self.source_labels = self.fitted.source if overruled else labels
        if overruled:
            self.decisions.insert(0, OVERRULED)
        return self

    def _fit(
        self,
        source: Rows,
        labels: Tensor,
        target: Rows | None,
        groups: Any,
        labelled: tuple[Rows, Any] | None,
    ) -> bool:
        """Return whether the labelled target rows overruled the source."""
        device, generator = self.bias.device, torch.Generator().manual_seed(self.seed)
        kept = _sample(labels, generator)
        blocks, known = [read(source, kept, device)], labels[kept]
        weights = torch.ones(len(kept), device=device)
        if groups is not None:
            groups = _check_indices(groups, len(labels), "groups", device)[kept]
            weights = len(kept) / (len(groups.unique()) * groups.bincount()[groups])
        if labelled is not None:
            blocks.append(
                read(check_rows(labelled[0], "labelled target", source.shape[1]), slice(None), device)
            )
            known = torch.cat([known, _check_indices(labelled[1], len(blocks[1]), "labels", device)])
        if target is not None:
            target = check_rows(target, "target", source.shape[1])
            blocks.append(read(target, _sample(labels.new_zeros(target.shape[0]), generator), device))
        classes, known = known.unique(return_inverse=True)
        if len(classes) < 2:
            raise ValueError("The source has only one class: give rows of at least two.")

        with torch.autocast(device.type, enabled=False):
            rows = stack(blocks)
            self.components.fit(rows, len(known), generator)
            rows = self.components(rows)
            teachers, overruled = Labelled(rows[: len(known)], known, weights), False
            if labelled is not None:
                teachers, overruled = join_labelled(teachers, generator)
            self._place(teachers, rows[len(known) :], classes, generator)
        return overruled

    def _place(self, source: Labelled, target: Tensor, classes: Tensor, generator: torch.Generator) -> None:
        model = fit_source_model(*source, random_ranks(source.labels, generator))
        plan = Plan()
        if self.guard:
            plan = make_plan(
                model, source.rows, target, is_table=self.components.is_table, generator=generator
            )
        self.decisions, voice = [*plan.decisions] if len(target) else [], plan.voice
        self.adapted = plan.adapt and len(target) > 0
        if plan.metric:
            joining = target if self.adapted else target[:0]
            rule = self._learn(source, joining, voice * model.logits(joining), plan, generator)
        else:
            self.components.clip.fill_(True)  # unadapted, a linear model is not trusted beyond its data
            nothing = Metric(model.weight[:, :0], model.bias[:0])
            rule = Rule(nothing, torch.zeros_like(model.bias)[:, None], torch.zeros_like(model.bias))
        self.projection, self.origin = rule.metric
        self.prototypes, self.weight, self.bias = (
            rule.prototypes,
            voice * model.weight.T,
            voice * model.bias + rule.bias,
        )
        self._calibrate(model, target if self.adapted else source.rows)
        self._add_absent(classes)

    def _learn(
        self, source: Labelled, target: Tensor, voice: Tensor, plan: Plan, generator: torch.Generator
    ) -> Rule:
        source, target = source._replace(rows=self._unit(source.rows)), self._unit(target)
        # In a small target, a row has few neighbours of its own class.
        count = min(_NEIGHBOURS, len(target) // (2 * voice.shape[1])) if plan.smoothing else 0
        if not count:
            return learn_rule(source, target, target, None, voice, plan)
        graph = Neighbours(target, count, cosine=not self.components.is_table, generator=generator)
        return learn_rule(
            source, target, self._unit(target.lerp(graph.mean(target), plan.smoothing)), graph, voice, plan
        )

    def _calibrate(self, model: SourceModel, rows: Tensor) -> None:
        """Scale the scores to be as confident on `rows`, on average, as the calibrated source model."""
        rows = rows[:: 1 + len(rows) // 4096]
        wanted, scores = model.logits(rows).softmax(1).amax(1).mean(), self._scores(rows)
        scales = torch.logspace(-1.5, 0.5, 41, device=rows.device)
        confidence = torch.stack([(scale * scores).softmax(1).amax(1).mean() for scale in scales])
        scale = scales[(confidence - wanted).abs().argmin()]
        self.prototypes, self.weight, self.bias = (
            scale * self.prototypes,
            scale * self.weight,
            scale * self.bias,
        )
        self.lam = min(round(1 - float(wanted), 3), _MAX_LAM)

    def _add_absent(self, classes: Tensor) -> None:
        """Give the labels that have no rows a region, which no row enters."""
        for name, fill in (("prototypes", 0.0), ("weight", 0.0), ("bias", _ABSENT)):
            present = getattr(self, name)
            whole = present.new_full((int(classes[-1]) + 1, *present.shape[1:]), fill)
            setattr(self, name, whole.index_copy(0, classes, present))

    def _unit(self, rows: Tensor) -> Tensor:
        return rows if self.components.is_table else normalize(rows)

    def _scores(self, rows: Tensor) -> Tensor:
        points = Metric(self.projection, self.origin).points(self._unit(rows))
        return points @ self.prototypes.T + rows @ self.weight.T + self.bias

    @torch.no_grad()
    def embed(self, features: Rows) -> Tensor:
        """The score of each region as a logit, (N, V), for any rows, seen or not."""
        if not self.num_regions:
            raise ValueError("These LearnedRegions are not placed yet: call fit first.")
        rows, device = check_rows(features, "features", self.components.width), self.bias.device
        scores = self.bias.new_empty(rows.shape[0], self.num_regions)
        with torch.autocast(device.type, enabled=False):
            for index in chunks(len(scores)):
                scores[index] = self._scores(self.components(read(rows, index, device)))
        return scores

    def forward(self, features: Rows) -> Tensor:
        return self.embed(features).argmax(1)

    def partition(self, source: Rows, labels: Tensor, target: Rows | None) -> Partition:
        """The regions of both domains. Each region stands for one label, so σ is the identity."""
        pure = torch.eye(self.num_regions, device=self.bias.device)
        regions = self(source)
        return Partition(regions, regions[:0] if target is None else self(target), pure)


def _check_indices(values: Any, count: int, name: str, device: torch.device) -> Tensor:
    indices = (values if isinstance(values, Tensor) else torch.tensor(values)).to(device)
    if indices.shape != (count,):
        raise ValueError(
            f"{name} must have one entry for each of {count} rows, but has shape {tuple(indices.shape)}."
        )
    if indices.is_floating_point() or indices.min() < 0:
        raise ValueError(f"{name} must be whole numbers from 0: pass indices.")
    return indices.long()


def _sample(labels: Tensor, generator: torch.Generator) -> Tensor:
    """The indices, in order, of the rows that place the regions. No rare class is lost."""
    if len(labels) <= _MAX_ROWS:
        return torch.arange(len(labels), device=labels.device)
    keys = torch.rand(len(labels), generator=generator).to(labels.device)
    return (keys + (ranks_within(labels, keys) < _KEPT_PER_CLASS)).topk(_MAX_ROWS).indices.sort().values
