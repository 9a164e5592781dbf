"""The one measurement of a shift, from which a frozen classifier makes every decision.

Two things move a target's mean: other class shares, and an instrument with other gains and offsets. So there
are two *readings* of the target. The plain one takes its columns as they are, and estimates its shares. The
aligned one takes the source's shares, and undoes a gain and an offset in each column.
"""

from dataclasses import dataclass
from math import log
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from torchrda._neighbours import Neighbours
from torchrda._statistics import beyond_span, bias_toward, mean_by, shuffled
from torchrda.shift.class_shares import estimate_class_shares
from torchrda.shift.evidence import domains_differ, kappa, modularity
from torchrda.shift.gain_offset import GainOffset
from torchrda.shift.labelled import Known, join_labelled
from torchrda.shift.source_model import SourceModel, fit_source_model
from torchrda.space import Space

DECISIVE = 3.5  # log odds that leave the other reading a chance of 3%
_NEAR_ROWS, _MOMENT_ROWS = 1000, 10_000  # of each domain; more would change little and cost time


class Opinion(NamedTuple):
    """What a flexible model, such as boosted trees, says of a reading's known rows and then its target's.

    Attributes:
        columns: What the head reads of it.
        logits: Calibrated, at the source's class shares.
        weights: Its part in the regions' score for each class, from 0 to 1; (V,).
        merit: The part that it would have in a target like the source.
    """

    columns: Tensor
    logits: Tensor
    weights: Tensor
    merit: float

    def mixed(self, evidence: Tensor, prior: Tensor) -> Tensor:
        """With the smooth model's `evidence` for the last rows: its logits, less the log class shares."""
        own = self.logits[-len(evidence) :].log_softmax(1)
        return (evidence + prior).log_softmax(1).lerp(own, self.weights) - prior


class Reading(NamedTuple):
    """The target, as it is or aligned. All rows are projected.

    Attributes:
        known: The source, and then any labelled target rows.
        target, graph: The unlabelled rows, and their neighbours if there are enough rows.
        model: The source model of the `known` rows.
        likelihood: That of the labelled target rows under a model of the source alone, as a logarithm.
        shares: The target's class shares, if this reading is right, (V,).
        opinion: That of a flexible model, if there is one.
    """

    known: Known
    target: Tensor
    graph: Neighbours | None
    model: SourceModel
    likelihood: float
    shares: Tensor
    opinion: Opinion | None = None


class Shift(NamedTuple):
    """What changed between the domains.

    Attributes:
        plain, aligned: The readings. There is no aligned one where it could not count.
        alignment: The map of the target's features behind the aligned reading.
        differ: How sure it is that the domains differ, from 0 to 1.
        offset: The squared gap between their means that no class shares explain, over the source's variance.
        overlap: How far the source's classes overlap: 0 for clusters, and 1 if they are none.
        modularity: How well the classes part the graph of the source's neighbours.
        chance: How well they would part the aligned target if it were one cloud with no clusters.
        trust: How far the plain reading follows the shares that the source model sees, from 0 to 1.
        distance: The target's distance from the source when it is aligned, over that when it is not.
        odds: The log odds of the aligned reading. It is preferred if they are above 0.
    """

    plain: Reading
    aligned: Reading | None = None
    alignment: GainOffset | None = None
    differ: float = 0.0
    offset: float = 0.0
    overlap: float = 0.0
    modularity: float = 0.0
    chance: float = 0.0
    trust: float = 0.0
    distance: float = 1.0
    odds: float = -torch.inf


@dataclass(frozen=True, kw_only=True)
class Gauge:
    """Measures a shift.

    Args:
        neighbours: Of each row, in the graph.
        overlap_slope: The overlap is (this · (1 − κ))², for the source model's Cohen's κ on its own rows.
        prior_rows: Added to each class before the source's shares stand for the target's. A class that is
            rare in a small sample need not be rare elsewhere.
        em_steps: Of the estimate of the shares. At convergence, it would take every error of the source model
            for a change of shares.
        mimicry: An offset can pass for a change of shares whose square is this many times its own.
        nearness, offset_odds, overlap_odds: The log odds of the aligned reading are −nearness · log distance
            + offset_odds · log offset − overlap_odds · overlap + log(differ · (1 − trust) · spread).
        signal_odds, signal_spread: Signals get signal_odds + signal_spread · log spread more. Sensors differ
            in gain and offset far more often than other sources of data do, so the question is mostly whether
            the target holds several classes.
    """

    neighbours: int = 5
    overlap_slope: float = 2.0
    prior_rows: float = 60.0
    em_steps: int = 2
    mimicry: float = 1.5
    nearness: float = 10.0
    offset_odds: float = 0.5
    overlap_odds: float = 8.0
    signal_odds: float = 2.0
    signal_spread: float = 3.0

    def measure(
        self,
        space: Space,
        features: Tensor,
        labels: Tensor,
        weights: Tensor,
        generator: Generator,
        *,
        align: bool | None = None,
    ) -> Shift:
        """The rows are as in `Space.fit`. If `align` is None, the evidence decides."""
        count, classes, rows = len(weights), int(labels.max()) + 1, space.project(features)
        source = Known(rows[:count], labels[:count], weights)
        own = source.labels.unique(return_inverse=True)[1]
        model = fit_source_model(source.rows, own, weights, generator, C=space.C)

        def read(others: Tensor) -> Reading:
            few, target = others.tensor_split([len(labels) - count])
            known, refitted, likelihood = join_labelled(
                source, model, few, labels[count:], generator, space.C
            )
            links = min(self.neighbours, len(target) // (2 * classes))  # a small class has few neighbours
            graph = space.neighbours(target, links, generator) if links else None
            return Reading(known, target, graph, refitted, likelihood, refitted.class_shares)

        plain = read(rows[count:])
        known, target, before = plain.known, plain.target, plain.shares
        right = plain.model.logits(known.rows).argmax(1) == known.labels
        agreement = float(kappa(known.weights[right].sum() / known.weights.sum(), before))
        overlap = min((self.overlap_slope * (1 - agreement)) ** 2, 1)
        if not len(target):
            return Shift(plain, overlap=overlap)

        points, others = space.points(source.rows), space.points(target)
        differ, (offset, spread) = domains_differ(points, others, generator), _moves(points, own, others)
        seen = estimate_class_shares(plain.model.logits(target), before, steps=self.em_steps)
        change = float((seen - before).abs().sum() / 2) ** 2
        trust = differ * (1 - overlap) * change**2 / (change**2 + (self.mimicry * offset) ** 2 + 1e-12)
        usual = before * len(known.labels) + differ * self.prior_rows
        usual /= usual.sum()
        plain = plain._replace(shares=usual.log().lerp(seen.log(), trust).softmax(0))
        shift = Shift(plain, differ=differ, offset=offset, overlap=overlap, trust=trust)
        # An offset would fill the zeros of sparse rows.
        if len(target) < 2 or not (align or (align is None and differ and not features.is_sparse)):
            return shift

        first, second = features.to_dense().tensor_split([count])
        kept, some = (shuffled(len(x), generator, _MOMENT_ROWS) for x in (first, second))
        alignment = GainOffset().match(first[kept], weights[kept], second[some])
        aligned = read(space.project(alignment(second)))._replace(shares=usual)
        marks, some = (shuffled(len(x), generator, _NEAR_ROWS) for x in (points, target))
        near, far = (
            float(torch.cdist(space.points(x.target[some]), points[marks]).amin(1).mean()) + 1e-6
            for x in (aligned, plain)
        )
        odds = self.nearness * log(far / near) + self.offset_odds * log(offset + 0.01)
        odds -= self.overlap_odds * overlap
        if space.geometry == "signals":
            odds += self.signal_odds + self.signal_spread * log(spread)
        # The domains differ, but not by their class shares, and the target holds several classes.
        odds += log(differ * (1 - trust) * spread + 1e-9)
        odds = torch.inf if align else odds + aligned.likelihood - plain.likelihood
        graph = space.neighbours(source.rows[marks], min(self.neighbours, len(marks) - 1), generator)
        shift = shift._replace(aligned=aligned, alignment=alignment, modularity=modularity(own[marks], graph))
        if 0 < odds < torch.inf and aligned.graph:
            given = aligned.target[some], source.rows, own, aligned.graph.count
            shift = shift._replace(chance=_chance(space, *given, generator))
        return shift._replace(distance=near / far, odds=odds)


def _chance(
    space: Space, rows: Tensor, source: Tensor, own: Tensor, links: int, generator: Generator
) -> float:
    """The modularity of the source's classes, at their shares, in a Gaussian cloud shaped like the `rows`."""
    centre, count, means = rows.mean(0), len(rows), mean_by(own, source)
    cloud = torch.randn(count, count, generator=generator).to(rows) @ (rows - centre) / count**0.5
    scores = cloud @ (means - means.mean(0)).T
    scores /= scores.std().clamp(min=1e-12)
    for _ in range(5):  # sharpened step by step, until the labels and not only their chances have the shares
        scores = 2 * (scores + bias_toward(scores, own.bincount() / len(own)))
    return modularity(scores.argmax(1), space.neighbours(cloud + centre, links, generator))


def _moves(source: Tensor, labels: Tensor, target: Tensor) -> tuple[float, float]:
    """The offset, and the spread.

    The spread is the share of the target's variance that lies along the gaps between the source's classes,
    over that share within a class. It is about 1 for a target of one class, wherever that has moved. It is 1
    for any target if there are fewer columns than classes, as the gaps then span them all.
    """
    centre, means = source.mean(0), mean_by(labels, source)
    rest = beyond_span((target.mean(0) - centre).double(), (means - centre).double())
    axes = torch.linalg.svd(means - means.mean(0), full_matrices=False).Vh[: len(means) - 1]
    between, within = (
        ((x @ axes.T).square().sum() + 1e-12) / (x.square().sum() + 1e-12)
        for x in (target - target.mean(0), source - means[labels])
    )
    total = source.var(0, correction=0).sum().clamp(min=1e-12)
    return float(rest.square().sum() / total), float(between / within)
