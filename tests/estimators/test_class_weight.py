"""`class_weight` takes and refuses what scikit-learn does."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_score

from torchrda.estimators import LambdaShiftClassifier
from torchrda.methods.frozen_classifier import FrozenClassifier

Y = np.arange(60) % 2
X = np.random.default_rng(0).normal(size=(60, 2)) + 4 * np.eye(2)[Y]


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    monkeypatch.setattr(FrozenClassifier, "steps", 3)


def test_a_weight_for_an_absent_class_changes_nothing():
    found, expected, unweighted = (
        LambdaShiftClassifier(class_weight=weights).fit(X, Y).predict_proba(X)
        for weights in ({0: 1, 2: 9, 1: 5}, {1: 5}, None)
    )
    np.testing.assert_array_equal(found, expected)
    assert found[:, 1].mean() > unweighted[:, 1].mean()


def test_a_fold_may_lack_a_rare_class():
    labels = np.array(["rare", "rare", *np.array(["a", "b"])[Y[2:]]])
    model = LambdaShiftClassifier(class_weight={"a": 1, "b": 1, "rare": 2})
    assert cross_val_score(model, X, labels, cv=KFold(2), error_score="raise").min() > 0.7


@pytest.mark.parametrize("weights", [{2: 5}, {0: 1, 2: 5}])
def test_an_absent_class_beside_one_without_a_weight_is_a_slip(weights):
    with pytest.raises(ValueError, match="not in class_weight"):
        LogisticRegression(class_weight=weights).fit(X, Y)
    with pytest.raises(ValueError, match=r"names 2.*a weight for every class"):
        LambdaShiftClassifier(class_weight=weights).fit(X, Y)


def test_weight_only_for_a_class_whose_rows_count_for_nothing_is_refused():
    X, y = np.random.default_rng(0).normal(size=(60, 4)), np.arange(60) % 3
    with pytest.raises(ValueError, match="0 for every class with rows"):
        LambdaShiftClassifier(class_weight={0: 0, 1: 0, 2: 1}).fit(X, y, sample_weight=1.0 * (y != 2))
