"""Learned regions: each holds the target rows in which the same labels can occur."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from torchrda._progress import progress
from torchrda._statistics import best_scale, ranks_within, sum_by, thinned, unit_rows
from torchrda.functional import region_mass
from torchrda.regions.metric import Metric, Moments, noisiness
from torchrda.shift.evidence import modularity
from torchrda.shift.measuring import Reading, Shift
from torchrda.space import Space

_VOTES = 3  # steps, after which a vote among neighbours has settled


class LearnedRegions(NamedTuple):
    """K regions of M target rows. Two labels can occur in each: its leading one, and a rival or the same.

    Attributes:
        of_rows: The region of each row, (M,).
        mass: T, the share of the rows in each region, (K,).
        labels, label_shares: The two labels, and σ, their shares; (K, 2).
        beliefs: Each row's probabilities, (M, V).
        scores: The logits of the rule that drew the regions, for the known rows and then the target's.
        reading, aligned: The reading that they come from, and whether that is the aligned one.
    """

    of_rows: Tensor
    mass: Tensor
    labels: Tensor
    label_shares: Tensor
    beliefs: Tensor
    scores: Tensor
    reading: Reading
    aligned: bool


class _Found(NamedTuple):
    """What one reading gives. The modularity says how well its labels part the target's neighbours."""

    scores: Tensor
    beliefs: Tensor
    modularity: float | None


@dataclass(frozen=True, kw_only=True)
class RegionLearner:
    """Pairs each source class with the cluster of target rows that it attracts.

    It learns a metric from the labelled rows, as linear discriminant analysis does, and scores a row by its
    cosine with each class's mean. Then the surest target rows of each class join the labelled ones, and it
    learns again. This is kin to Wang and Breckon's selective pseudo-labelling (AAAI 2020).

    Args:
        rounds: In round k, the surest k / `rounds` of each class's rows join.
        ridge, noise_ridge: Keep the metric from trusting directions of little variance, or of little signal.
        least_lean: The least part of the scores that is the source model's. The classes' overlap adds to it.
        sharpness: During the rounds, the clusters' scores count for so much more than calibrated ones. Else
            the class shares would drain each small class round by round.
        vote: The part of a target row, and of the beliefs about it, that comes from its neighbours.
        possible: A rival label can occur in a row if it is at least this likely, relative to the leading one.
        fewest_clusters: The aligned reading takes every class to be there. It is refuted if it finds fewer
            than this share of the clusters that the source's classes form, beyond those that chance gives.
    """

    rounds: int = 5
    ridge: float = 0.15
    noise_ridge: float = 0.15
    least_lean: float = 0.25
    sharpness: float = 2.0
    vote: float = 0.5
    possible: float = 0.2
    fewest_clusters: float = 0.14

    def learn(self, space: Space, shift: Shift, costs: Tensor) -> LearnedRegions:
        """`costs`, (2, V), are logarithms that join the scores of the known rows, and of the target's."""
        reading = shift.aligned if shift.aligned and shift.odds > 0 else shift.plain
        scores, beliefs, parted = self._follow(space, shift, reading, costs)
        if 0 < shift.odds < torch.inf and self._refuted(shift, parted):
            scores, beliefs, _ = self._follow(space, shift, reading := shift.plain, costs)

        (chances, labels), count = beliefs.topk(2, dim=1), costs.shape[1]
        mixed = chances[:, 1] >= self.possible * chances[:, 0]
        labels[:, 1], chances[:, 1] = labels[:, 1].where(mixed, labels[:, 0]), chances[:, 1] * mixed
        keys, of_rows = (labels[:, 0] * count + labels[:, 1]).unique(return_inverse=True)
        labels, totals = torch.stack([keys // count, keys % count], 1), sum_by(of_rows, chances, len(keys))
        mass, shares = region_mass(of_rows, len(keys)), totals / totals.sum(1, keepdim=True)
        return LearnedRegions(
            of_rows, mass, labels, shares, beliefs, scores, reading, reading is shift.aligned
        )

    def _refuted(self, shift: Shift, parted: float | None) -> bool:
        """Aligning spreads a target of few classes over all, so that its regions cut through clusters."""
        if parted is None:
            return False
        found, chance, usual = map(_clusters, (parted, shift.chance, shift.modularity))
        return chance < usual and found - chance < self.fewest_clusters * (usual - chance)

    def _follow(self, space: Space, shift: Shift, reading: Reading, costs: Tensor) -> _Found:
        (known, labels, weights), target, graph, model, _, shares, opinion = reading
        lean, count, rows = min(self.least_lean + shift.overlap, 1), len(known), torch.cat([known, target])
        graph = graph if shift.differ else None
        evidence, rows = model.logits(rows) - model.class_shares.log(), unit_rows(rows, space.cosine)
        judged = slice(count if len(target) else 0, None)

        def voted(own: Tensor, steps: int) -> Tensor:
            values = own
            if graph:
                for _ in range(steps):
                    values = own.lerp(graph.mean(values), self.vote * (1 - lean))
            return values

        def with_opinion(smooth: Tensor) -> Tensor:
            return opinion.mixed(smooth, model.class_shares.log()) if opinion else smooth

        rows[count:] = unit_rows(voted(rows[count:], 1), space.cosine)
        moments = Moments.of(rows[:count], labels, weights, len(shares))
        inflation, wanted = self.noise_ridge * noisiness(moments), _confidence(thinned(evidence[judged]))

        def cluster_scores(joined: Moments) -> Tensor:
            """They are as confident, on average, as the calibrated source model."""
            metric = Metric.learn(joined, self.ridge, inflation)
            cosines = metric.points(rows) @ metric.points(joined.means().float()).T
            scale = best_scale(thinned(cosines[judged]), lambda x: (_confidence(x) - wanted).abs(), -1, 2)
            return cosines * scale

        clusters, rounds = cluster_scores(moments), self.rounds if shift.differ and lean < 1 else 0
        for done in progress(range(1, rounds + 1), "Learning regions", leave=False):
            logits = (
                with_opinion((self.sharpness * clusters[count:]).lerp(evidence[count:], lean)) + shares.log()
            )
            confidence, guesses = voted(logits.softmax(1), _VOTES).max(1)
            admitted = ranks_within(guesses, confidence) < guesses.bincount()[guesses] * done / rounds
            members = rows[count:][admitted], guesses[admitted], torch.ones_like(confidence[admitted])
            clusters = cluster_scores(moments.merged(Moments.of(*members, len(shares))))
        scores = with_opinion(clusters.lerp(evidence, lean))
        scores[:count] += model.class_shares.log() + costs[0]
        scores[count:] += shares.log()
        parted = modularity(scores[count:].argmax(1), graph) if graph else None
        scores[count:] += costs[1]
        return _Found(scores, voted(scores[count:].softmax(1), _VOTES), parted)


def _confidence(logits: Tensor) -> Tensor:
    """That which the rows themselves give, whatever the class shares."""
    return (logits - logits.mean(0)).softmax(1).amax(1).mean()


def _clusters(parted: float) -> float:
    """K clean clusters of one size have the modularity 1 − 1 / K. Ten or more count about alike."""
    return 1 / (1.1 - parted)
