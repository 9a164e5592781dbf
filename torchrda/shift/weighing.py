"""How much each candidate counts, without target labels.

One log-linear model gives the weights:

    weight ∝ prior · distance^−dimension · (disagreement + 0.1)^−3 · likelihood

The second factor is the nearest-neighbour estimate of the source's density at the target's rows. The third
asks that boundaries pass where the target has few rows. `Evidence` and `Setting` explain the terms.
"""

from math import exp, log
from typing import NamedTuple

import torch
from torch import Tensor

from torchrda._neighbours import Neighbours
from torchrda._statistics import beyond_span, sum_by
from torchrda.shift.findings import Finding, finding

_ALIGNED_ODDS, _CLUSTERS_ODDS = 0.35, 6.0  # against the source model, where the `Setting` favours them
_SENSOR_ODDS = 300.0  # sensors differ in gain and offset far more often than other sources of data
_DIMENSION = 5.8  # for distances whose standard deviation equals their mean
_DISAGREEMENT_POWER, _DISAGREEMENT_FLOOR = 3.0, 0.1
_LEAST_GAP = 0.05  # a change of gains alone moves no mean
_SMALL_GAP = 0.3
LEAST_WEIGHT = 0.03  # a candidate below it is not worth its time


class Evidence(NamedTuple):
    """What is known of one candidate.

    Attributes:
        aligned, clusters: Whether it aligns the columns, and whether it follows the target's clusters.
        distance: The mean distance from a target row, as it sees it, to the nearest source row.
        disagreement: The share of links between neighbouring target rows whose ends it labels differently.
        likelihood: The log-likelihood that the source model gives any labelled target rows in its view.
    """

    aligned: bool
    clusters: bool
    distance: float
    disagreement: float
    likelihood: float = 0.0


class Setting(NamedTuple):
    """What is known of the task. The source model has the prior 1, and this gives the others theirs.

    Attributes:
        differ: How sure it is that the domains differ, from 0 to 1.
        legible: How well unlabelled rows can show where classes lie, from 0 to 1.
        gap: The squared gap between the domains' means that no change of class shares can explain, in units
            of the variance of the class means. It speaks for aligning.
        dimension: The power of the distance. The more alike the distances are, the more dimensions the rows
            fill, and the more a small change of distance says.
    """

    differ: float
    legible: float
    gap: float
    dimension: float

    @classmethod
    def of(cls, source: Tensor, labels: Tensor, target: Tensor, differ: float, legible: float) -> "Setting":
        """From a sample of each domain's rows, as they are."""
        sizes = labels.bincount()
        means = (sum_by(labels, source, len(sizes)) / sizes[:, None])[sizes > 0]
        means, gap = (means - means.mean(0)).double(), (target.mean(0) - source.mean(0)).double()
        unexplained = beyond_span(gap, means)
        spread, mean = torch.std_mean(torch.cdist(target, source).amin(1), correction=0)
        dimension = _DIMENSION * (mean / spread).nan_to_num(1).clamp(1, 30).sqrt()
        ratio = unexplained.square().sum() / means.square().sum(1).mean().clamp(min=1e-12)
        setting = cls(differ, legible, float(ratio), float(dimension))
        return setting._replace(legible=legible + (1 - legible) * setting.explained)

    @property
    def explained(self) -> float:
        """How far new class shares alone account for the gap, from 0 to 1. Then they can be read off."""
        return exp(-((self.gap / _SMALL_GAP) ** 2))


def distance(source: Tensor, target: Tensor) -> float:
    """The mean distance from a target row to the nearest source row."""
    return float(torch.cdist(target, source).amin(1).mean())


def disagreement(logits: Tensor, graph: Neighbours) -> float:
    """The share of the `graph`'s links whose ends have different predictions."""
    predictions = logits.argmax(1)
    return float((predictions[graph.nearest] != predictions[:, None]).float().mean())


def misfit(distance: float, disagreement: float, dimension: float) -> float:
    """The negative logarithm of the factors that unlabelled rows give a weight."""
    return dimension * log(distance + 1e-6) + _DISAGREEMENT_POWER * log(disagreement + _DISAGREEMENT_FLOOR)


def weigh(candidates: list[Evidence], setting: Setting, sensed: bool = False) -> Tensor:
    """The weights of the `candidates`, which add up to 1. `sensed` says that the rows describe signals."""
    aligned, clusters, _, _, likelihood = torch.tensor(candidates, dtype=torch.float64).T
    aligning = _ALIGNED_ODDS * (setting.gap + _LEAST_GAP) * (_SENSOR_ODDS if sensed else 1)
    odds = aligning**aligned * _CLUSTERS_ODDS**clusters
    prior = odds * setting.legible ** (aligned + clusters) * setting.differ ** aligned.maximum(clusters)
    misfits = [misfit(each.distance, each.disagreement, setting.dimension) for each in candidates]
    weights = (prior.log() - torch.tensor(misfits) + likelihood).softmax(0)
    weights = weights * (weights >= LEAST_WEIGHT)
    return (weights / weights.sum()).float()


def weighing_findings(
    evidence: list[Evidence], weights: Tensor, setting: Setting, error: float
) -> tuple[Finding, ...]:
    """A finding for each candidate, from the heaviest."""
    if len(evidence) == 1:
        return (finding("always_aligned" if evidence[0].aligned else "same_domain"),)
    found = []
    for weight, each in zip(weights.tolist(), evidence, strict=True):
        name = ("aligned_" if each.aligned else "") + ("clusters" if each.clusters else "source_model")
        near = (each.distance + 1e-6) / (evidence[0].distance + 1e-6)
        found.append(
            finding("candidate", name=name, weight=weight, distance=near, disagreement=each.disagreement)
        )
    found.sort(key=lambda each: -each.values["weight"])
    return finding("weighed", error=error, **setting._asdict()), *found
