import math

import numpy as np
import pytest
from scipy import optimize, stats

from torchrda.bounds import diagnostics, papers


def test_theorem_2_matches_a_linear_program_over_definition_2():
    rng, lam, top = np.random.default_rng(0), 0.3, 2.0
    losses, labels, source = top * rng.random(14), rng.integers(3, size=14), rng.integers(3, size=14)
    target = rng.integers(4, size=5000)
    risk = top * np.mean(target == 3)
    for region in range(3):
        cells = [losses[(source == region) & (labels == label)] for label in range(3)]
        sigma = np.array([len(cell) for cell in cells]) / np.sum(source == region)
        limits = np.c_[sigma * (1 - lam), sigma + lam * (1 - sigma)]
        worst = optimize.linprog(
            [-max(cell, default=top) for cell in cells], A_eq=[[1] * 3], b_eq=[1], bounds=limits
        )
        risk -= np.mean(target == region) * worst.fun
    bound = papers.lambda_shift_bound(
        losses, labels, source, target, num_regions=4, num_classes=3, lam=lam, epsilon=0.01, max_loss=top
    )
    assert bound.value == pytest.approx(
        0.01 + top * math.sqrt((24 * math.log(2) + 2 * math.log(20)) / 5000) + risk
    )


def test_printed_formulas():
    theorem_1 = papers.robustness_bound(0.1, source_rows=10_000, num_cells=10, epsilon=0.05)
    assert theorem_1.value == pytest.approx(0.19456, abs=1e-5) and not theorem_1.vacuous
    assert papers.hdh_bound(0.1, 0.5, joint_error=0.4).vacuous and not papers.hdh_bound(0.1, 0.5).vacuous
    assert papers.weight_ratio_bound(0, 0).vacuous
    assert papers.nearest_neighbour_bound(
        best_error=0.05, slope=2, phi=0.1, dimension=4, ratio=0.5, source_rows=10**10
    ) == pytest.approx(0.52)


def test_settings_outside_a_theorem_are_refused():
    with pytest.raises(ValueError, match="epsilon"):
        papers.sample_size_lower_bound(100, epsilon=0.3, delta=0.3)
    with pytest.raises(ValueError, match="divergence"):
        papers.hdh_bound(0.1, float("nan"))


@pytest.mark.parametrize("shift", [0, 1, 8])
def test_divergence_of_two_gaussians_is_their_total_variation(shift):
    rng = np.random.default_rng(0)
    source, target = rng.normal(size=(900, 10)), rng.normal(size=(3000, 10)) + shift * np.eye(10)[0]
    assert diagnostics.hdh_divergence(source, target) == pytest.approx(
        2 * stats.norm.cdf(shift / 2) - 1, abs=0.07
    )


def test_divergence_does_not_overfit_wide_or_constant_features():
    source, target = np.random.default_rng(0).normal(size=(2, 200, 1000))
    assert diagnostics.hdh_divergence(source, target) < 0.2
    assert diagnostics.hdh_divergence(np.ones((5, 2)), np.ones((2, 2))) == 0


def test_lipschitzness_matches_a_plain_loop():
    rng = np.random.default_rng(0)
    rows, labels, slopes = rng.random((60, 3)), rng.integers(3, size=60), [1, 4, 8, 100]
    expected = [
        np.mean(
            [
                (slope * np.linalg.norm(rows[labels != y] - x, axis=1) < 1).any()
                for x, y in zip(rows, labels, strict=True)
            ]
        )
        for slope in slopes
    ]
    assert diagnostics.lipschitzness(rows, labels, slopes) == pytest.approx(expected)
    assert diagnostics.lipschitzness(rows, 0 * labels, [1]) == [0]
