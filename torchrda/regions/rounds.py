"""The rounds in which target rows join the regions and the metric is learned again."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchrda._progress import progress
from torchrda.regions.guard import Plan
from torchrda.regions.metric import Metric, Moments, class_sums, noise_ridge, prototypes
from torchrda.regions.neighbours import Neighbours

_ROUNDS = 5
_KMEANS_STEPS = 3
_NEIGHBOUR_VOTE = 0.3


class Labelled(NamedTuple):
    """Rows (N, D) with labels and weights, (N,). Every class occurs."""

    rows: Tensor
    labels: Tensor
    weights: Tensor


class Rule(NamedTuple):
    """The regions' logits are `metric.points(rows) @ prototypes.T + bias`, plus the source model's voice."""

    metric: Metric
    prototypes: Tensor
    bias: Tensor


def ranks_within(labels: Tensor, keys: Tensor) -> Tensor:
    """The rank of each row among those of its label, from 0 for the largest key."""
    order = keys.argsort(descending=True, stable=True)
    order = order[labels[order].argsort(stable=True)]
    sizes = labels.bincount()
    return order.argsort() - (sizes.cumsum(0) - sizes)[labels]


def random_ranks(labels: Tensor, generator: torch.Generator) -> Tensor:
    """A random order of the rows within each label."""
    return ranks_within(labels, torch.randperm(len(labels), generator=generator).to(labels.device))


def learn_rule(
    source: Labelled, target: Tensor, smoothed: Tensor, graph: Neighbours | None, voice: Tensor, plan: Plan
) -> Rule:
    """In round k of 5, admit the surest k/5 of each region's target rows and learn the rule again.

    The rounds see the `smoothed` target rows. The last rule is learned on the `target` rows themselves, so
    that it serves rows without neighbours. `voice` is added to the target's logits, (M, V).
    """
    classes = voice.shape[1]
    moments = Moments.of(*source, classes)
    inflation = noise_ridge(moments)

    def learn(rows: Tensor, admitted: Tensor, regions: Tensor) -> tuple[Rule, Tensor]:
        joined = Moments.of(rows[admitted], regions[admitted], torch.ones_like(rows[admitted, 0]), classes)
        metric = Metric.learn(moments.merged(joined), plan.ridge, inflation)
        points = metric.points(rows)
        sums = class_sums(metric.points(source.rows) * source.weights[:, None], source.labels, classes)
        pooled = sums + class_sums(points[admitted], regions[admitted], classes)
        placed = prototypes(sums, points, pooled, _KMEANS_STEPS if plan.smoothing else 0)
        logits = points @ placed.T + voice
        bias = plan.bias(logits)
        return Rule(metric, placed, bias), logits + bias

    regions = torch.zeros(len(target), dtype=torch.long, device=target.device)
    admitted = regions > 0
    for done in progress(range(_ROUNDS + 1 if len(target) else 0), "Learning regions", leave=False):
        own = votes = learn(smoothed, admitted, regions)[1].softmax(1)
        if graph is not None:
            for _ in range(3):
                votes = own.lerp(graph.mean(votes), _NEIGHBOUR_VOTE)
        confidence, regions = votes.max(1)
        admitted = ranks_within(regions, confidence) < regions.bincount()[regions] * (done + 1) / _ROUNDS
    return learn(target, admitted, regions)[0]
