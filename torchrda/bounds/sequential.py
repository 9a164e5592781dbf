"""Upper limits on the mean loss of a finite set of rows, which hold however often one looks.

Rows are drawn at random without replacement. With probability 1 − δ, the limit is never too low at any number
of rows. So one may go on drawing until the answer is clear. Each limit rises with each loss.
"""

import numpy as np

from torchrda.bounds.limits import Floats, last_within

_TOTALS = np.sin(np.linspace(0, np.pi / 2, 1000)) ** 2  # finest where an error rate is known best
_BETS = np.geomspace(0.03, 0.95, 8)[:, None]


def count_limit(wrong: Floats, population: int, first: int, delta: float) -> float:
    """For losses in {0, 1}, in the order drawn. The first look is after `first` rows.

    For each possible total of errors, the exact distribution of the errors seen so far is followed row by
    row. The lowest counts reject that total, as long as the chance of any rejection up to row n stays within
    δ n / (n + first). That is Lan and DeMets's error spending. At the first look it is the hypergeometric
    test at the level δ / 2.

    Only a grid of totals is tested. More errors in all mean no fewer in any draw, so a test that rejects one
    total also serves for those above it.

    >>> count_limit(np.zeros(60), 1000, 60, 0.05)
    0.057
    """
    from scipy import stats

    seen = np.cumsum(wrong, dtype=int)
    grid = np.unique(np.round(population * _TOTALS))
    kept = grid[grid <= population * seen[-1] / len(seen)][-1]  # the limit never lies below what was seen
    totals, counts = grid[grid > kept, None], np.arange(seen[-1] + 1)
    chances, spent = np.zeros((len(totals), len(counts))), np.zeros_like(totals)
    chances[:, : first + 1] = np.exp(stats.hypergeom.logpmf(counts[: first + 1], population, totals, first))
    for n in range(first, len(seen) + 1):
        rejects = spent + chances.cumsum(1) <= delta * n / (n + first)
        spent += (chances * rejects).sum(1, keepdims=True)
        left = ~rejects[:, seen[n - 1]]
        totals, spent, chances = totals[left], spent[left], (chances * ~rejects)[left]
        moving = chances * ((totals - counts) / max(population - n, 1)).clip(0, 1)
        chances -= moving
        chances[:, 1:] += moving[:, :-1]
    limit = np.min(grid[grid > np.max(totals, initial=kept)], initial=population + 1) - 1
    return float(min(limit, seen[-1] + population - len(seen)) / population)


def betting_limit(losses: Floats, population: int, delta: float, counted: Floats | None = None) -> float:
    """For losses in [0, 1], in the order drawn, after Waudby-Smith and Ramdas (2024).

    The limit is on the mean among the rows that are `counted`, such as those of one class. How many of the
    population count need not be known. If m is that mean, then counted · (m − loss) adds up to 0 over all
    rows, which fixes its expectation in each draw. A gambler bets that it comes out higher. The wealth is a
    martingale, and by Ville's inequality it reaches 1 / δ with probability at most δ.

    >>> round(betting_limit(np.full(60, 0.1), 1000, 0.05), 2)
    0.17
    """
    counted = np.ones_like(losses) if counted is None else counted
    if not counted.any():
        return 1.0
    left, total = population - np.arange(len(losses)), counted @ losses

    def log_wealth(mean: Floats) -> Floats:
        gains = counted * (mean - losses) / np.maximum(1 - mean, 1e-12)  # never below −1
        expected = np.maximum((gains - gains.cumsum()) / left, -1)
        steps = np.log1p(_BETS * gains) - np.log1p(_BETS * expected)
        return np.logaddexp.reduce(steps.sum(1)) - np.log(len(_BETS))

    limit = last_within(log_wealth, np.array(total / counted.sum()), np.array(delta))
    undrawn = population - len(losses)
    return float(min(limit, (total + undrawn) / (counted.sum() + undrawn)))
