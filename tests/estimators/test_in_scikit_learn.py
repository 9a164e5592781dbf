"""Our estimators in pipelines and searches, and on data with a slip in it."""

import warnings

import numpy as np
import pytest
import sklearn
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from torchrda import estimators
from torchrda.estimators import LambdaShiftClassifier, LambdaShiftRegressor
from torchrda.methods.frozen_classifier import FrozenClassifier

RANDOM = np.random.default_rng(0)
X, TARGET = RANDOM.normal(5, 2, (120, 3)), RANDOM.normal(5.5, 2, (120, 3))
NAMES = ["LambdaShiftClassifier", "LambdaShiftRegressor", "LambdaShiftSVC", "LambdaShiftRidge"]
NAMES += ["LambdaShiftLasso", "ImportanceWeightedClassifier", "ProperClassifier"]


@pytest.fixture
def few_steps(monkeypatch):
    """For tests of what reaches the method."""
    monkeypatch.setattr(FrozenClassifier, "steps", 3)


def labels(model, rows=X):
    return rows[:, 0] > 5 if sklearn.base.is_classifier(model) else rows[:, 0]


@pytest.mark.parametrize("name", NAMES)
def test_a_pipeline_transforms_the_target_too(name, few_steps):
    model, scale = getattr(estimators, name)(), StandardScaler().fit(X).transform
    model.set_params(**{"random_state": 0} if "random_state" in model.get_params() else {})
    method = "predict_proba" if hasattr(model, "predict_proba") else "predict"
    direct = sklearn.clone(model).fit(scale(X), labels(model), X_target=scale(TARGET))
    expected = getattr(direct, method)(scale(TARGET))
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = Pipeline([("scale", StandardScaler()), ("model", model)], transform_input=["X_target"])
        for target in TARGET, (TARGET,):
            pipeline.fit(X, labels(model), X_target=target)
            np.testing.assert_allclose(getattr(pipeline, method)(TARGET), expected, atol=1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_a_search_never_slices_the_target_silently(name, few_steps):
    model = getattr(estimators, name)()
    with pytest.warns(UserWarning, match=r"X_target=\(X_target,\)"):
        GridSearchCV(model, {}, cv=2, refit=False).fit(X, labels(model), X_target=TARGET)


@pytest.mark.parametrize("name", NAMES)
def test_a_list_of_targets_is_refused_with_a_remedy(name):
    model = getattr(estimators, name)()
    for targets in [TARGET, TARGET], (TARGET, TARGET[:9]), [TARGET.tolist()] * 2, {"a": TARGET, "b": X}:
        with pytest.raises(ValueError, match=r"2 targets.*one estimator for each"):
            model.fit(X, labels(model), X_target=targets)


@pytest.mark.parametrize(
    "model", [LambdaShiftClassifier(), LambdaShiftRegressor()], ids=["classes", "numbers"]
)
def test_nested_lists_of_three_axes_are_signals_as_the_array_is(model, few_steps):
    source, target = np.random.default_rng(0).normal(size=(2, 24, 2, 16))
    y, scores = labels(model, 5 + source.mean(2)), getattr(model, "predict_proba", model.predict)
    model.fit(source, y, target, X_labelled=source[:4], y_labelled=y[:4])
    expected = scores(target)
    model.fit(source.tolist(), y, (target.tolist(),), X_labelled=source[:4].tolist(), y_labelled=y[:4])
    np.testing.assert_array_equal(scores(target.tolist()), expected)
    with pytest.raises(ValueError, match="one length"):
        model.fit([*source[1:], source[0, :, :9]], y)


def test_a_target_in_a_tuple_reaches_each_fold_whole():
    folds, y = [(np.arange(80), np.arange(80, 120))], X[:, 0] ** 2
    with warnings.catch_warnings(action="error"):
        found = cross_validate(
            LambdaShiftRegressor(), X, y, cv=folds, params={"X_target": (TARGET,)}, return_estimator=True
        )
        direct = LambdaShiftRegressor().fit(X[:80], y[:80], TARGET)
    assert found["estimator"][0].decisions_ == direct.decisions_
    np.testing.assert_array_equal(found["estimator"][0].coef_, direct.coef_)


@pytest.mark.parametrize("wild", [70, -1e3, 1e9])
@pytest.mark.parametrize(
    "model", [LambdaShiftClassifier(), LambdaShiftRegressor()], ids=["classes", "numbers"]
)
def test_one_wild_value_does_not_flatten_its_column(model, wild):
    rows = X.copy()
    rows[np.argsort(X[:, 0] * np.sign(wild))[-30], 0] = wild
    assert model.fit(rows, labels(model), X_target=TARGET).score(TARGET, labels(model, TARGET)) > 0.85
