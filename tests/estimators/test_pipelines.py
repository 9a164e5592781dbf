"""Rows that go around a pipeline's transformers are refused, and no others are."""

import numpy as np
import pytest
import sklearn
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, Normalizer, StandardScaler

from torchrda import estimators
from torchrda.estimators import LambdaShiftClassifier, LambdaShiftRegressor, LambdaShiftRidge
from torchrda.methods.frozen_classifier import FrozenClassifier

RANDOM = np.random.default_rng(0)
X, TARGET = RANDOM.normal(50, 2, (90, 3)), RANDOM.normal(50.5, 2, (70, 3))
Y, REMEDY = X[:, 0] - 50, r"transform_input=\[.*'X_target'\]"


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.mark.parametrize("name", estimators.__all__)
@pytest.mark.parametrize("routed", [False, True])
def test_every_estimator_refuses_a_target_that_missed_the_scaler(name, routed):
    pipeline = make_pipeline(StandardScaler(), getattr(estimators, name)())
    key = "X_target" if routed else f"{name.lower()}__X_target"
    with sklearn.config_context(enable_metadata_routing=routed), pytest.raises(ValueError, match=REMEDY):
        pipeline.fit(X, Y > 0, **{key: TARGET})


@pytest.mark.parametrize(
    "step", [PCA(2), Normalizer(), StandardScaler(copy=False), FunctionTransformer(np.fliplr)]
)
def test_any_transformer_is_named(step, routing):
    with pytest.raises(ValueError, match=f"{type(step).__name__}.*{REMEDY}"):
        make_pipeline(step, LambdaShiftRegressor()).fit(X.copy(), Y, X_target=(TARGET,))


def nestings(outer, inner):
    """Each scales twice, and hands the target through those two pipelines' `transform_input`."""

    def within():
        return make_pipeline(StandardScaler(with_std=False), LambdaShiftRegressor(), transform_input=inner)

    def around(model):
        return make_pipeline(StandardScaler(with_mean=False), model, transform_input=outer)

    return (
        around(within()),
        around(GridSearchCV(within(), {}, cv=2)),
        GridSearchCV(around(within()), {}, cv=2),
    )


@pytest.mark.parametrize(("outer", "inner"), [(None, ["X_target"]), (["X_target"], None)])
def test_each_pipeline_within_searches_and_pipelines_must_transform(outer, inner, routing):
    for model in nestings(outer, inner):
        with pytest.raises(ValueError, match=REMEDY):
            model.fit(X, Y, X_target=TARGET)


def test_the_remedy_gives_the_model_of_scaled_rows(routing):
    scale = StandardScaler().fit(X).transform
    expected = LambdaShiftRegressor().fit(scale(X), Y, scale(TARGET)).predict(scale(TARGET))
    for model in nestings(["X_target"], ["X_target"]):
        np.testing.assert_allclose(model.fit(X, Y, X_target=TARGET).predict(TARGET), expected, atol=1e-3)


def test_cross_validation_without_routing_is_refused():
    pipeline = make_pipeline(StandardScaler(), LambdaShiftRegressor())
    with pytest.raises(ValueError, match=REMEDY):
        cross_validate(pipeline, X, Y, cv=2, params={"lambdashiftregressor__X_target": TARGET})


def test_labelled_rows_and_their_labels_must_be_transformed_too(routing):
    given = {"X_target": TARGET, "X_labelled": X[:5], "y_labelled": Y[:5]}
    pipeline = make_pipeline(StandardScaler(), LambdaShiftRegressor(), transform_input=["X_target"])
    with pytest.raises(ValueError, match=r"transform_input=\['X_target', 'X_labelled'\]"):
        pipeline.fit(X, Y, **given)
    assert (
        pipeline.set_params(transform_input=["X_target", "X_labelled"]).fit(X, Y, **given).score(X, Y) > 0.8
    )
    with pytest.raises(ValueError, match="but not y_labelled"):
        TransformedTargetRegressor(LambdaShiftRegressor(), transformer=StandardScaler()).fit(X, Y, **given)


def test_a_target_under_another_name(routing):
    pipeline = make_pipeline(StandardScaler(), LambdaShiftRegressor().set_fit_request(X_target="new"))
    with pytest.raises(ValueError, match=REMEDY):
        pipeline.fit(X, Y, new=TARGET)
    assert pipeline.set_params(transform_input=["X_target"]).fit(X, Y, new=TARGET).score(X, Y) > 0.8


def test_a_target_that_missed_nothing_is_taken_however_far_it_lies(routing, monkeypatch):
    monkeypatch.setattr(FrozenClassifier, "steps", 3)
    scaled = StandardScaler().fit_transform(X)
    LambdaShiftClassifier().fit(scaled, Y > 0, X_target=TARGET)
    make_pipeline("passthrough", LambdaShiftRegressor()).fit(scaled, Y, X_target=TARGET)
    make_pipeline(SelectFromModel(LambdaShiftRidge()), StandardScaler(), Ridge()).fit(X, Y, X_target=TARGET)
    proper = estimators.ProperClassifier(labeller=estimators.ImportanceWeightedClassifier())
    make_pipeline(StandardScaler(), proper).fit(X, Y > 0)  # it hands its labeller a target of its own
