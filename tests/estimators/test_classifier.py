import pickle

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import check_estimator

from torchrda.estimators import LambdaShiftClassifier
from torchrda.methods.frozen_classifier import FrozenClassifier

# The folds and the scaling count a row once, whatever its weight, so repeating it is not exactly the same.
REPEATS = {f"check_sample_weight_equivalence_on_{kind}_data": "inexact" for kind in ("dense", "sparse")}


def domains(names=("cat", "dog", "owl"), count=240, move=0.4, offset=1, seed=0):
    rng = np.random.default_rng(seed)
    means, index = 0.7 * rng.normal(size=(len(names), 70)), np.arange(count) % len(names)
    moved = means + move * (np.roll(means, 1, 0) - means) + offset * rng.normal(size=70)
    source, target = (centres[index] + rng.normal(size=(count, 70)) for centres in (means, moved))
    return source, np.array(names)[index], target


@pytest.mark.slow
def test_scikit_learns_checks(monkeypatch):
    monkeypatch.setattr(FrozenClassifier, "steps", 3)
    monkeypatch.setattr(FrozenClassifier, "batch_size", 64)
    monkeypatch.setattr("torchrda.shift.source_model._FOLDS", 2)
    check_estimator(LambdaShiftClassifier(), on_skip=None, expected_failed_checks=REPEATS)


@pytest.mark.parametrize("seed", range(5))
def test_it_adapts_and_predicts_unseen_rows(seed):
    source, labels, target = domains(seed=seed)
    model = LambdaShiftClassifier().fit(source, labels, X_target=target[:180])
    model = pickle.loads(pickle.dumps(model))
    unseen = target[180:], labels[180:]
    assert model.score(*unseen) > LambdaShiftClassifier().fit(source, labels).score(*unseen) + 0.05
    assert model.decisions_
    assert 0 <= model.lam_ <= 0.2


def test_the_head_follows_its_regions_under_a_large_offset():
    source, labels, target = domains(move=0.25, offset=2)
    model = LambdaShiftClassifier().fit(source, labels, X_target=target[:180])
    unseen = target[180:], labels[180:]
    assert model.score(*unseen) > 0.9 > 0.8 > LambdaShiftClassifier().fit(source, labels).score(*unseen)


@pytest.mark.slow
@pytest.mark.parametrize("lam", [0, 1])
@pytest.mark.parametrize("names", [(-1, 1), (True, False), (10, 7, 300)])
def test_labels_come_back_as_given_at_either_end_of_lam(names, lam):
    source, labels, _ = domains(names)
    assert LambdaShiftClassifier(lam).fit(source, labels, source + 0.5).score(source + 0.5, labels) > 0.95


def test_labelled_rows_and_groups_take_the_users_names():
    source, labels, target = domains()
    few = {"X_labelled": target[:9], "y_labelled": labels[:9]}
    model = LambdaShiftClassifier().fit(source, labels, groups=["a"] * 40 + ["b"] * 200, **few)
    assert model.score(target, labels) > LambdaShiftClassifier().fit(source, labels).score(target, labels)


@pytest.mark.parametrize(
    ("lam", "extra", "message"),
    [
        (2, {}, "between 0"),
        ("best", {}, "auto"),
        (0, {"X_target": np.ones((3, 2))}, "features"),
        (0, {"X_labelled": np.ones((1, 70))}, "both"),
        (0, {"X_labelled": np.ones((1, 70)), "y_labelled": ["eel"]}, "eel"),
        (0, {"groups": [1]}, "groups"),
    ],
)
def test_bad_input_is_named(lam, extra, message):
    source, labels, _ = domains()
    with pytest.raises(ValueError, match=message):
        LambdaShiftClassifier(lam).fit(source, labels, **extra)
    with pytest.raises(NotFittedError):
        LambdaShiftClassifier().predict(source)


@pytest.mark.slow
def test_office31(real_data):
    source, target = (
        np.load(real_data("office31_resnet50") / f"{name}.npz") for name in ("amazon", "webcam")
    )
    model = LambdaShiftClassifier().fit(source["X"], source["y"], X_target=target["X"])
    assert model.score(target["X"], target["y"]) > 0.92
