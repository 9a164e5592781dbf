"""The audit's limits, against enumeration, SciPy and simulation."""

from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from torchrda.bounds.auditing import Sample, share_interval
from torchrda.bounds.sequential import betting_limit, count_limit


@pytest.mark.parametrize("wrong", [0, 1, 17, 59, 60])
def test_the_first_look_is_the_hypergeometric_limit(wrong):
    totals = np.arange(301)
    expected = totals[stats.hypergeom.cdf(wrong, 300, totals, 60) > 0.025].max() / 300
    assert count_limit(1.0 * (np.arange(60) < wrong), 300, 60, 0.05) == expected
    plain = stats.binomtest(wrong, 60).proportion_ci(0.95).high
    assert count_limit(1.0 * (np.arange(60) < wrong), 10**7, 60, 0.05) == pytest.approx(plain, abs=0.002)


@pytest.mark.slow
@pytest.mark.parametrize("total", [3, 6, 9])
def test_over_every_order_of_the_rows_some_look_fails_in_at_most_delta(total):
    paths = [np.isin(np.arange(12), places) * 1.0 for places in combinations(range(12), total)]
    prefixes = {tuple(path[:rows]) for path in paths for rows in range(4, 13)}
    limits = {each: count_limit(np.array(each), 12, 4, 0.3) for each in prefixes}
    failed = [any(limits[tuple(path[:rows])] < total / 12 for rows in range(4, 13)) for path in paths]
    assert 0 < np.mean(failed) <= 0.3
    assert all(limits[tuple(path)] == total / 12 for path in paths)


@pytest.mark.parametrize("shape", [(0.1, 0.3), (2, 8)])
def test_betting_holds_at_every_look(shape):
    rng = np.random.default_rng(0)
    losses = rng.beta(*shape, 200)
    orders = [rng.permutation(losses) for _ in range(100)]
    limits = np.array([[betting_limit(x[:rows], 200, 0.2) for rows in (10, 30, 60, 150)] for x in orders])
    assert (limits < losses.mean()).any(1).mean() <= 0.2
    assert limits[:, 2].mean() < losses.mean() + 0.13
    assert betting_limit(losses, 200, 0.05) == pytest.approx(losses.mean())


@pytest.mark.parametrize("binary", [True, False])
def test_a_blank_row_widens_both_ends_and_more_rows_decide(binary):
    losses = 1.0 * (np.arange(1000) % 5 == 0)
    whole = Sample(losses[:60], 1000, 60, 0.05, binary)
    low, high = Sample(np.where(np.arange(60) < 10, np.nan, losses[:60]), 1000, 60, 0.05, binary).limits()
    assert low < whole.limits()[0] < 0.2 < whole.limits()[1] < high
    more = whole.more_rows(0.28)
    enough, half = (
        Sample(losses[: 60 + rows], 1000, 60, 0.05, binary) for rows in (more + more // 4, more // 2)
    )
    assert enough.limits()[1] <= 0.28 < half.limits()[1]


def test_a_share_has_clopper_and_pearsons_interval():
    found = share_interval(7, 13, 0, 0, 0.05)
    assert (found["low"], found["high"]) == pytest.approx(tuple(stats.binomtest(7, 20).proportion_ci(0.95)))
    assert share_interval(0, 0, 0, 0, 0.05) == {"value": None, "low": 0, "high": 1, "rows": 0}
