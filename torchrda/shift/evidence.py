"""Measures of how two domains differ, and of how far classes are clusters."""

import torch
from torch import Generator, Tensor

from torchrda._neighbours import Neighbours
from torchrda.functional import shares

_TEST_ROWS, _TEST_NEIGHBOURS = 1500, 5


def domains_differ(source: Tensor, target: Tensor, *, cosine: bool, generator: Generator) -> bool:
    """Schilling's test: do rows have more neighbours in their own domain than chance would give them?"""
    parts = [rows[torch.randperm(len(rows), generator=generator)[:_TEST_ROWS]] for rows in (source, target)]
    left, right = map(len, parts)
    total = left + right
    count = min(_TEST_NEIGHBOURS, total - 1)
    nearest = Neighbours(torch.cat(parts), count, cosine=cosine, generator=generator).nearest
    # Only the smaller domain's rows are asked, as the larger one's neighbours are mostly its own anyway.
    own = nearest[:left] < left if left <= right else nearest[left:] >= left
    chance = (min(left, right) - 1) / (total - 1)
    # Links are often mutual, which at most doubles the variance.
    return float(own.float().mean()) - chance > 3 * (2 * chance * (1 - chance) / own.numel()) ** 0.5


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
    chance = shares(counts, rows.dtype).square().sum()
    return ((nearest == labels).to(rows).mean() - chance) / (1 - chance).clamp(min=1e-6)


def ramp(value: Tensor, start: float, end: float) -> Tensor:
    """Evidence as a weight, which rises from 0 at `start` to 1 at `end`."""
    return ((value - start) / (end - start)).nan_to_num(0).clamp(0, 1)
