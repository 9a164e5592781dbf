import itertools

import numpy as np
import pytest
from scipy import stats

from torchrda.bounds.limits import divide_level, mean_limit, realised_limit, weighted_limit


def joint(weights, errors, counts, level, binary=True):
    arrays = (np.array(values, float) for values in (weights, errors, counts, [level]))
    return weighted_limit(*arrays, binary=binary)[0]


@pytest.mark.parametrize(("errors", "count"), [(0, 1), (0, 100), (7, 50), (50, 50), (1000, 10**6)])
def test_one_sample_gets_clopper_and_pearsons_limit(errors, count):
    exact = stats.binomtest(errors, count, alternative="less").proportion_ci(0.95).high
    assert mean_limit(errors, count, 0.05, binary=True) == pytest.approx(exact, rel=1e-6)
    assert exact <= joint([1], [errors], [count], 0.05) <= exact * 1.03


@pytest.mark.parametrize(("weights", "counts"), [((0.5, 0.5), (12, 12)), ((0.8, 0.2), (3, 30))])
def test_exact_chance_of_failure_over_all_outcomes(weights, counts):
    outcomes = np.array(list(itertools.product(*(range(count + 1) for count in counts))))
    limits = np.array([joint(weights, errors, counts, 0.2) for errors in outcomes])
    failures = [
        stats.binom.pmf(outcomes, counts, rates).prod(1)[limits < np.dot(weights, rates)].sum()
        for rates in itertools.product(np.linspace(0, 1, 26), repeat=2)
    ]
    assert 0.07 < max(failures) <= 0.2


def test_joint_limit_has_far_less_slack_than_bonferroni():
    errors, counts = np.array([20, 16, 6, 4]), np.array([40, 80, 150, 430])
    measured = (errors / counts).mean()
    bonferroni = stats.beta.isf(0.05 / 4, errors + 1, counts - errors).mean()
    assert measured < joint([0.25] * 4, errors, counts, 0.05) < measured + 0.7 * (bonferroni - measured)


@pytest.mark.parametrize("draw", ["two values", "uniform"])
def test_limit_for_bounded_losses_holds(draw):
    uniform = np.random.default_rng(0).random((4000, 40))
    losses, mean = (uniform, 0.5) if draw == "uniform" else (0.999 * (uniform < 0.3), 0.2997)
    assert (mean_limit(losses.sum(1), 40, 0.1, binary=False) < mean).mean() <= 0.1


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("level", [0.01, 0.3, 0.9])
def test_realised_limit_covers_rows_of_unequal_risk(binary, level):
    for risks in ([0.3] * 20, [1.0] * 5 + [0.04] * 15, np.linspace(0, 1, 20)):
        limit = realised_limit(np.array([np.mean(risks)]), 20, np.array([level]), binary=binary)[0]
        assert stats.poisson_binom(risks).sf(np.floor(20 * limit + 1e-9)) <= level


def test_divided_levels_cover_two_independent_tests():
    first, second = np.random.default_rng(0).random((2, 100_000, 1))
    levels = divide_level(0.1, 3.0, 2.0)
    assert 0.9 <= ((first >= levels[0]) & (second >= levels[1])).any(1).mean() < 0.92
