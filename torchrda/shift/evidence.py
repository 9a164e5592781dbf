"""Measures of how two domains differ, and of how far classes are clusters."""

import torch
from torch import Generator, Tensor
from torch.nn.functional import normalize

from torchrda._neighbours import Neighbours
from torchrda._statistics import sum_by
from torchrda.functional import shares

_TEST_ROWS, _TEST_NEIGHBOURS = 1500, 5
BEYOND_CHANCE = 2.0, 4.0  # standard deviations at which a test starts to count, and counts in full


def separation(source: Tensor, target: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
    """How many more neighbours rows have in their own domain than chance gives them, as in Schilling's test.

    Returns:
        For the rows of each domain the excess, which is 0 for one distribution and 1 for two that lie apart;
        and its standard error. Both are (2,).
    """
    parts = [rows[torch.randperm(len(rows), generator=generator)[:_TEST_ROWS]] for rows in (source, target)]
    sizes = torch.tensor([*map(len, parts)])
    count = min(_TEST_NEIGHBOURS, int(sizes.sum()) - 1)
    nearest = Neighbours(torch.cat(parts), count, generator).nearest.cpu()
    left, right = (nearest < sizes[0]).float().split(sizes.tolist())
    own, chance = torch.stack([left.mean(), 1 - right.mean()]), (sizes - 1) / (sizes.sum() - 1)
    # Links are often mutual, which at most doubles the variance.
    noise = (2 * chance * (1 - chance) / (count * sizes)).sqrt()
    return (own - chance) / (1 - chance), noise / (1 - chance)


def domains_differ(source: Tensor, target: Tensor, generator: Generator) -> float:
    """How sure it is, from 0 to 1, that the rows come from two distributions."""
    excess, noise = separation(source, target, generator)
    # Only the smaller domain's rows are asked, as the larger one's neighbours are mostly its own anyway.
    return float(ramp((excess / noise)[int(len(target) < len(source))], *BEYOND_CHANCE))


def excess_chi_square(source_counts: Tensor, target_counts: Tensor) -> Tensor:
    """How many standard deviations Pearson's χ² lies above its mean for two samples of one distribution."""
    pooled, gaps = shares(source_counts + target_counts), shares(target_counts) - shares(source_counts)
    rows, others = source_counts.sum(), target_counts.sum()
    statistic = (gaps.square() / pooled.clamp(min=1e-12)).sum() * rows * others / (rows + others)
    freedom = ((pooled > 0).sum() - 1).clamp(min=1)
    return (statistic - freedom) / (2 * freedom).sqrt()


def nearest_mean_kappa(rows: Tensor, labels: Tensor, means: Tensor, counts: Tensor) -> Tensor:
    """Cohen's κ of giving each row the class with the nearest mean: 0 by chance, and 1 for clear clusters."""
    nearest = (rows @ means.T - means.square().sum(1) / 2).masked_fill(counts == 0, -torch.inf).argmax(1)
    return kappa((nearest == labels).to(rows).mean(), shares(counts, rows.dtype))


def kappa(accuracy: Tensor, class_shares: Tensor) -> Tensor:
    """Cohen's κ: how far an `accuracy` lies from that of guessing by the `class_shares`, toward 1."""
    chance = class_shares.square().sum()
    return (accuracy - chance) / (1 - chance).clamp(min=1e-6)


def modularity(labels: Tensor, graph: Neighbours) -> float:
    """Newman's: the share of the `graph`'s links that join rows of one label, less what chance gives."""
    return float(
        (labels[graph.nearest] == labels[:, None]).float().mean() - shares(labels.bincount()).square().sum()
    )


def ramp(value: Tensor, start: float, end: float) -> Tensor:
    """Evidence as a weight, which rises from 0 at `start` to 1 at `end`."""
    return ((value - start) / (end - start)).nan_to_num(0).clamp(0, 1)


def reverse_accuracy(source: Tensor, labels: Tensor, target: Tensor, predictions: Tensor) -> float:
    """The share of source rows whose nearest class mean, in the target as it is predicted, is their own.

    Each domain is centred, and rows are compared by direction. This is reverse validation (Zhong, Fan, Yang,
    Verscheure and Ren, ECML 2010): only good predictions in the target can teach the source's labels back.
    """
    source, target = (normalize(rows - rows.mean(0)) for rows in (source, target))
    classes, index = predictions.unique(return_inverse=True)
    means = normalize(sum_by(index, target, len(classes)))
    return float((classes[(source @ means.T).argmax(1)] == labels).float().mean())
