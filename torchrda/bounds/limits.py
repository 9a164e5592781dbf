"""Confidence limits for means of losses in [0, 1], and the rule that makes several hold together.

Every limit here is a function of a level p: it fails with probability at most p, and it grows as p falls.

**Lemma** (Lancaster's combination of tests). Take K such limits, built on independent samples, and shapes
s_i > 0 that were chosen without those samples. Let P_i be the largest level at which limit i holds, and
X_i the point that a Gamma(s_i) variable exceeds with probability P_i. Then Σ X_i exceeds the upper
α-quantile of Gamma(Σ s_i) with probability at most α.

Proof. P_i < p means that limit i fails at level p, so Pr(P_i < p) ≤ p, and X_i is stochastically no larger
than a Gamma(s_i) variable. The X_i are independent, and independent Gamma variables add their shapes. ∎

So the limits share one *budget*, that quantile, and whatever holds for every way to divide the budget holds
with probability 1 − α. Bonferroni's rule would instead let every limit be unlucky at once.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

Floats = NDArray[np.float64]

# Every grid below rounds against us, so its size affects tightness and never validity.
_LEVELS = special.ndtr(-np.linspace(-4, 12, 641))
_PRICES = np.geomspace(1e-7, 10, 161)
_DIVISIONS = 64
_SMALLEST_SHAPE = 1e-3


def mean_limit(total: ArrayLike, count: ArrayLike, level: ArrayLike, *, binary: bool) -> Floats:
    """An upper limit on the expected loss, from the `total` of `count` independent losses.

    For losses in {0, 1} it is Clopper and Pearson's. For losses in [0, 1] it is the smaller of Hoeffding's
    and Bentkus's, which bound the same tail, so that taking the better one costs nothing.

    >>> mean_limit(0, 100, 0.05, binary=True).round(4).item()
    0.0295
    """
    total, count, level = np.broadcast_arrays(total, count, level)
    if binary:
        right = count - total
        return np.where(right > 0, special.betainccinv(total + 1, np.maximum(right, 1), level), 1.0)
    mean = total / count
    hoeffding = last_within(lambda limit: count * _divergence(mean, limit), mean, level)
    return np.minimum(hoeffding, mean_limit(np.ceil(total), count, level / np.e, binary=True))


def realised_limit(mean: Floats, count: int, level: Floats, *, binary: bool) -> Floats:
    """An upper limit on the average of `count` independent losses whose expectations average `mean` or less.

    The expectations may differ from row to row: from count·mean + 1 upward the binomial has the heaviest
    tail of all such sums (Hoeffding 1956, Theorem 4). Losses in [0, 1] get Hoeffding's bound of 1963.
    """
    if binary:
        # Bisection for the binomial's quantile, since scipy.stats is slow to import.
        low, high = np.ceil(count * mean) - 1, np.full_like(mean * level, count)
        while (high - low > 1).any():
            middle = np.ceil((low + high) / 2)
            enough = special.bdtrc(middle, count, mean) <= level
            low, high = np.where(enough, low, middle), np.where(enough, middle, high)
        return high / count
    return last_within(lambda limit: count * _divergence(limit, mean), mean, level)


def weighted_limit(
    weights: Floats, totals: Floats, counts: Floats, levels: Floats, *, binary: bool
) -> Floats:
    """An upper limit on Σ_i weights_i · e_i at each of `levels`, where e_i is the expected loss of sample i.

    Let u_i(x) be the limit on e_i that a part x of the budget B buys. By the lemma, e_i ≤ u_i(X_i) for some
    X with Σ X_i ≤ B. So for every price μ ≥ 0,

        Σ_i w_i e_i  ≤  μ B + Σ_i max_{x ≤ B} [w_i u_i(x) − μ x],

    and the best price is taken. With one sample this is `mean_limit`.
    """
    shapes = _shapes(weights / np.sqrt(counts))
    limits = mean_limit(totals[:, None], counts[:, None], _LEVELS, binary=binary)
    costs = special.gammainccinv(shapes[:, None], _LEVELS)
    # Between two levels, pair the larger limit with the smaller cost.
    gains = weights[:, None] * np.pad(limits, ((0, 0), (0, 1)), constant_values=1)
    costs = np.pad(costs, ((0, 0), (1, 0)))
    budgets = special.gammainccinv(shapes.sum(), levels)
    gains[costs > budgets.max()] = 0
    surplus = np.array([(gains - price * costs).max(1).sum() for price in _PRICES])
    return np.minimum((budgets[:, None] * _PRICES + surplus).min(1), weights.sum())


def divide_level(level: float, first_spread: float, second_spread: float) -> tuple[Floats, Floats]:
    """Pairs of levels for two independent limits. With probability 1 − `level`, both hold at some pair.

    The spreads are the limits' rough standard errors. They steer the division, and need not be right.
    """
    first, second = _shapes(np.array([first_spread, second_spread]))
    parts = np.linspace(0, special.gammainccinv(first + second, level), _DIVISIONS + 1)[1:]
    return special.gammaincc(first, parts), special.gammaincc(second, parts[::-1])


def _shapes(spreads: Floats) -> Floats:
    """Shapes in proportion to the variances. A lone limit gets 1, at which the best price loses nothing."""
    variances = (spreads / spreads.max()) ** 2
    return np.maximum(variances * min(4, variances.sum()), _SMALLEST_SHAPE)


def _divergence(p: Floats, q: Floats) -> Floats:
    return special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q)


def last_within(exponent: Callable[[Floats], Floats], start: Floats, level: Floats) -> Floats:
    """By bisection, the point of [start, 1] beyond which exp(−exponent) is below `level`, rounded up."""
    low, high, allowed = start, np.ones_like(start), -np.log(level)
    for _ in range(30):
        middle = (low + high) / 2
        within = exponent(middle) <= allowed
        low, high = np.where(within, middle, low), np.where(within, high, middle)
    return high
