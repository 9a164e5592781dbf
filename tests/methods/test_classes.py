"""Targets whose classes differ from the source's, through the estimator."""

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score, log_loss, recall_score

from torchrda.estimators import LambdaShiftClassifier

CENTRES = 7 * np.eye(24)[:9]


def rows(classes, seed, count=50, shift=0.3):
    labels = np.repeat(classes, count)
    return CENTRES[labels] + shift + np.random.default_rng(seed).normal(size=(len(labels), 24)), labels


def fit(present, known=5, seed=0, **settings):
    target, truth = rows(present, seed + 1)
    model = LambdaShiftClassifier(**settings).fit(*rows(range(known), seed, shift=0), X_target=target)
    return model, target, np.where(truth < known, truth, -1)


def findings(model):
    return dict(model.outcome_.findings)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_new_classes_get_the_label_and_a_group_each(seed):
    model, target, truth = fit(range(8), seed=seed, unknown=-1)
    assert recall_score(truth, model.predict(target), average=None).min() > 0.9
    assert findings(model)["new_rejected"]["share"] == pytest.approx(3 / 8, abs=0.04)
    groups = model.predictor_.body.screen(torch.tensor(target[250:]).float())[1]
    assert adjusted_rand_score(np.arange(150) // 50, groups) > 0.8


@pytest.mark.parametrize("shift", [3, 10])
def test_new_classes_are_found_under_an_offset(shift):
    target, truth = rows(range(6), 1, shift=shift)
    model = LambdaShiftClassifier(unknown=-1).fit(*rows(range(5), 0, shift=0), target)
    assert recall_score(np.where(truth < 5, truth, -1), model.predict(target), average=None).min() > 0.85
    assert model.score(*rows(range(5), 2, shift=0)) > 0.9


@pytest.mark.parametrize("seed", range(3))
def test_a_class_of_two_distant_clusters_is_not_new(seed):
    corners = 6 * np.array([[1, 1, 0], [-1, -1, 0], [1, -1, 0], [-1, 1, 0], [0, 0, 2], [0, 0, -6]])
    rng, labels = np.random.default_rng(seed), np.array([0, 0, 1, 1, 2, -1])
    first, second = np.arange(600) % 5, np.arange(600) % 6
    source, target = (corners[x] + rng.normal(size=(600, 3)) for x in (first, second))
    model = LambdaShiftClassifier(unknown=-1, geometry="table").fit(source, labels[first], 1.1 * target)
    assert model.score(1.1 * target, labels[second]) > 0.8


@pytest.mark.parametrize("distinct", [1, 3])
def test_a_target_of_repeated_rows_leaves_other_known_rows_known(distinct):
    rng, labels = np.random.default_rng(0), np.arange(900) % 3
    source, later = rng.normal(size=(3, 30))[labels] + rng.normal(size=(2, 900, 30))
    model = LambdaShiftClassifier(unknown=-1).fit(source[:300], labels[:300], later[:distinct].repeat(30, 0))
    assert np.mean(model.predict(later) == -1) < 0.07


def test_without_the_label_predictions_stay_known_and_a_decision_says_so():
    model, target, _ = fit(range(8))
    assert set(model.predict(target)) == set(range(5))
    assert any("none of the source's classes" in each for each in model.decisions_)


@pytest.mark.parametrize("seed", range(3))
def test_a_closed_target_loses_few_rows_yet_a_later_class_is_found(seed):
    model, _, _ = fit(range(5), seed=seed, unknown=-1)
    assert {"new_rejected", "missing_classes", "none_new"} & findings(model).keys() == {"none_new"}
    later, truth = rows(range(7), 9)
    rejected = model.predict(later) == -1
    assert rejected[truth < 5].mean() < 0.05 and rejected[truth >= 5].mean() > 0.7


def test_new_rows_do_not_pull_the_known_regions():
    """A crowd on one side of a class would drag its boundary along."""
    source, labels = rows(range(3), 0, shift=0)
    known, truth = rows(range(3), 1)
    crowd = rows([5], 2, count=200)[0] + 0.2 * CENTRES[0]
    model = LambdaShiftClassifier(unknown=-1).fit(source, labels, np.vstack([known, crowd]))
    alone = LambdaShiftClassifier().fit(source, labels, known)
    assert model.score(known, truth) > 0.95 and (model.predict(crowd) == -1).mean() > 0.95
    between = np.linspace(CENTRES[0], CENTRES[1], 101) + 0.3
    sides = model.predict_proba(between)[:, 1:].argmax(1)
    assert (sides == alone.predict(between)).mean() > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("unknown", [-1, 99, "other"])
def test_the_label_is_one_of_the_classes(unknown):
    model, target, truth = fit(range(7), unknown=unknown)
    chances, predictions = model.predict_proba(target), model.predict(target)
    assert model.classes_[chances.argmax(1)].tolist() == predictions.tolist()
    assert (predictions[truth < 0] == unknown).mean() > 0.9 and predictions[0] == 0
    assert model.score(target, [unknown if x < 0 else x for x in truth.tolist()]) > 0.9
    if unknown != "other":
        assert log_loss(np.where(truth < 0, unknown, truth), chances) < 0.3
    assert model.predict(target[-1:]) == predictions[-1]
    assert len(clone(model).fit(*rows(range(3), 0)).classes_) == 4


def test_storage_does_not_matter():
    model, target, _ = fit(range(7), unknown=-1)
    source, labels = rows(range(5), 0, shift=0)
    other = clone(model).fit(sparse.csr_matrix(source), labels, sparse.csr_matrix(target))
    assert (other.predict(sparse.csr_matrix(target)) == model.predict(target)).mean() > 0.99


@pytest.mark.parametrize("count", [1, 2, 7])
def test_a_tiny_target_names_no_class(count):
    (source, labels), target = rows(range(5), 0), rows([0], 1, count)[0]
    model = LambdaShiftClassifier(unknown=-1).fit(source, labels, target)
    assert "missing_classes" not in findings(model) and (model.predict(target) == 0).mean() > 0.8


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"unknown": 2}, "one of the classes"),
        ({"unknown": ""}, "blank"),
        ({"unknown": True}, "such as 'other'"),
        ({"unknown": -1, "regions": "kmeans"}, "learned regions"),
    ],
)
def test_a_label_that_cannot_serve_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        fit(range(3), **settings)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_missing_classes_are_named_attract_nothing_and_can_return(class_weight):
    model, target, truth = fit([1, 4], known=8, class_weight=class_weight)
    assert findings(model)["missing_classes"] == {"labels": [0, 2, 3, 5, 6, 7]}
    assert any("0, 2, 3, 5, 6, 7" in each for each in model.decisions_)
    assert model.score(target, truth) > 0.98 and model.score(*rows(range(8), 5)) > 0.85


def test_a_class_that_has_become_rare_is_not_missing():
    target = np.vstack([rows([0], 1, 570)[0], rows([1], 2, 30)[0]])
    assert "missing_classes" not in findings(LambdaShiftClassifier().fit(*rows([0, 1], 0, 300, 0), target))


@pytest.mark.parametrize(("present", "count"), [([0, 3, 4, 5, 6, 7], 50), ([0, 1, 2, 7], 4)])
def test_a_target_that_is_mostly_new_or_small(present, count):
    target, truth = rows(present, 1, count)
    model = LambdaShiftClassifier(unknown=-1).fit(*rows(range(3), 0, shift=0), target)
    assert model.score(target, np.where(truth < 3, truth, -1)) > 0.85


def test_both_at_once():
    model, target, truth = fit([0, 1, 2, 7, 8], known=6, unknown=-1)
    assert findings(model)["missing_classes"] == {"labels": [3, 4, 5]}
    assert model.score(target, truth) > 0.93


@pytest.mark.parametrize("present", [[2], [0, 5], [1, 3, 4]])
@pytest.mark.parametrize("geometry", ["table", "embedding", "signals"])
def test_a_target_of_few_classes_is_not_spread_over_all(present, geometry):
    source, labels = rows(range(9), 0, shift=0)
    target, truth = rows(present, 1, 100, shift=0 if geometry == "signals" else 0.6)
    model = LambdaShiftClassifier(geometry=geometry).fit(source, labels, target)
    assert model.score(target, truth) > 0.95 and model.score(*rows(range(9), 2, shift=0)) > 0.95


@pytest.mark.slow
def test_office(real_data):
    amazon, webcam = (np.load(real_data("office31_resnet50") / f"{x}.npz") for x in ("amazon", "webcam"))
    (X, y), (target, truth) = ((x["X"].astype(np.float32), x["y"]) for x in (amazon, webcam))
    kept = (truth < 10) | (truth >= 20)
    model = LambdaShiftClassifier(unknown=-1).fit(X[y < 10], y[y < 10], target[kept])
    assert model.score(target[kept], np.where(truth < 10, truth, -1)[kept]) > 0.88
    assert np.mean(LambdaShiftClassifier(unknown=-1).fit(X, y, target).predict(target) == -1) < 0.04
    model = LambdaShiftClassifier().fit(target, truth, X[y < 10])
    plain = LambdaShiftClassifier().fit(target, truth)
    assert model.score(X[y < 10], y[y < 10]) > plain.score(X[y < 10], y[y < 10]) - 0.03
    assert min(findings(model)["missing_classes"]["labels"]) >= 10


def test_rows_equal_to_a_constant_source_are_not_new():
    same = np.full((60, 5), 3.0)
    assert -1 not in LambdaShiftClassifier(unknown=-1).fit(same, np.arange(60) % 2, same).predict(same)
