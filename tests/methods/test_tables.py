"""The frozen classifier on tables: skew, curves and weights."""

import numpy as np
import pytest
import torch
from sklearn.datasets import make_blobs, make_moons
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from torchrda.estimators import LambdaShiftClassifier, LambdaShiftRegressor
from torchrda.losses.class_shift import ClassShiftLoss


def rare(count=1500, share=0.15, gap=0.6, seed=0):
    rng = np.random.default_rng(seed)
    labels = (rng.random(count) < share).astype(int)
    return rng.normal(size=(count, 5)) + gap * labels[:, None], labels


def test_skewed_columns_cost_less_than_with_a_logistic_regression():
    (source, labels), (target, truth) = rare(share=0.5), rare(5000, 0.5, seed=1)
    source, target = np.exp(2 * source), np.exp(2 * target)
    plain = LogisticRegression(max_iter=1000).fit(source, labels).score(target, truth)
    assert LambdaShiftClassifier().fit(source, labels).score(target, truth) > plain + 0.01


def test_curved_boundaries_are_found_as_boosting_finds_them():
    (source, labels), test = (make_moons(600, noise=0.2, random_state=seed) for seed in (0, 1))
    boosting = HistGradientBoostingClassifier().fit(source, labels).score(*test)
    assert LambdaShiftClassifier().fit(source, labels).score(*test) > boosting - 0.02


def test_a_straight_boundary_stays_straight_beyond_the_source():
    rng = np.random.default_rng(0)
    source, later = rng.normal(size=(2, 1000, 6))
    later += 2 * np.array([1, -1, 1, -1, 1, -1])
    labels, truth = (x.sum(1) + rng.normal(size=1000) > 0 for x in (source, later))
    model = LambdaShiftClassifier().fit(source, labels)
    assert not len(model.predictor_.body.kernel.landmarks) and model.score(later, truth) > 0.78


@pytest.mark.parametrize("seed", range(3))
def test_two_columns_that_were_equal_may_differ_a_little_later(seed):
    (source, labels), (target, truth) = (rare(300, 0.5, 1.2, seed=x) for x in (seed, 10 + seed))
    source, target = (np.c_[x, x[:, 0]] for x in (source, target + 0.5))
    model, noise = LambdaShiftClassifier().fit(source, labels, target), np.random.default_rng(2).normal
    assert model.score(target + noise(0, 0.05, target.shape), truth) > model.score(target, truth) - 0.03


def test_many_overlapping_classes_are_as_good_as_with_a_logistic_regression():
    rows, labels = make_blobs(2400, n_features=8, centers=30, cluster_std=6, random_state=0)
    target = rows[1200:] + 2
    plain = LogisticRegression(max_iter=2000).fit(rows[:1200], labels[:1200]).score(target, labels[1200:])
    assert (
        LambdaShiftClassifier().fit(rows[:1200], labels[:1200], target).score(target, labels[1200:])
        > plain - 0.03
    )


@pytest.mark.parametrize("weights", ["balanced", {1: 3.0}, "rows"])
def test_weights_move_the_probabilities_as_in_scikit_learn(weights):
    (source, labels), (target, _) = rare(), rare(seed=1)
    settings, rows = ({}, 1 + 2 * labels) if weights == "rows" else ({"class_weight": weights}, None)
    found = [
        model(**settings).fit(source, labels, sample_weight=rows).predict_proba(target)[:, 1]
        for model in (LambdaShiftClassifier, LogisticRegression)
    ]
    assert abs(found[0].mean() - found[1].mean()) < 0.03
    assert np.abs(found[0] - found[1]).mean() < 0.06


@pytest.mark.parametrize(
    "model", [LambdaShiftClassifier(), LambdaShiftRegressor()], ids=["classes", "numbers"]
)
def test_a_row_with_the_weight_0_is_left_out(model):
    source, labels = rare(300, 0.5)
    weighted = model.fit(source, labels, sample_weight=7.0 * (np.arange(300) < 200)).predict(source)
    np.testing.assert_allclose(weighted, model.fit(source[:200], labels[:200]).predict(source), atol=1e-4)


@pytest.mark.parametrize(
    ("class_weight", "sample_weight", "message"),
    [
        ({7: 1}, None, "none of the classes"),
        ({1: -1}, None, "0 or more"),
        ("even", None, "balanced"),
        (None, -np.ones(50), "0 or more"),
    ],
)
def test_bad_weights_are_named(class_weight, sample_weight, message):
    with pytest.raises(ValueError, match=message):
        LambdaShiftClassifier(class_weight=class_weight).fit(*rare(50, 0.5), sample_weight=sample_weight)


def test_the_loss_matches_a_plain_loop():
    logits, labels, shares = torch.randn(60, 3), torch.arange(60) % 3, torch.tensor([0.6, 0.3, 0.1])
    losses = [float(-logits[labels == v].log_softmax(1)[:, v].mean()) for v in range(3)]
    expected = 0.7 * np.dot(losses, shares) + 0.3 * max(losses)
    assert float(ClassShiftLoss(0.3)(logits, labels, shares)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("mean", [10, 100])
def test_a_wide_table_far_from_zero_is_not_taken_for_an_embedding(mean):
    rng, labels = np.random.default_rng(0), np.arange(300) % 2
    rows = mean + 0.25 * rng.normal(size=(2, 120))[labels] + rng.normal(size=(300, 120))
    assert LambdaShiftClassifier().fit(rows, labels).outcome_.geometry == "table"
