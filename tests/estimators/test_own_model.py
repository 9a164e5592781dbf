"""A scikit-learn model of the user's own."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier, VotingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import check_estimator

from torchrda.data import ReadOptions
from torchrda.estimators import LambdaShiftClassifier, LambdaShiftRegressor


def table(seed, count=900):
    """The label is whether two things agree, which no linear rule can see."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"size": rng.uniform(0, 6, count), "site": rng.choice(["north", "south"], count)})
    return frame, np.where((frame["size"].astype(int) % 2 == 0) == (frame.site == "north"), "yes", "no")


(X, Y), (TARGET, TRUTH) = table(0), table(1)


def by_name(last):
    return make_pipeline(
        make_column_transformer((OneHotEncoder(), ["site"]), (StandardScaler(), ["size"])), last
    )


class Numbered(DecisionTreeClassifier):
    """As XGBoost does, it takes only the labels 0, 1 and so on."""

    def fit(self, X, y):
        return super().fit(X, np.asarray(y, int))


@pytest.mark.parametrize(
    ("own", "encoded"),
    [
        (by_name(RandomForestClassifier(20)), False),
        (by_name(SVC(C=100, gamma=8)), False),
        (FrozenEstimator(by_name(KNeighborsClassifier(1)).fit(*table(2))), False),
        (HistGradientBoostingClassifier(max_iter=30, learning_rate=0.5), True),
        (Numbered(), True),
    ],
    ids=["pipeline", "no probabilities", "frozen", "refuses text", "refuses labels"],
)
def test_it_learns_what_only_the_users_model_can(own, encoded):
    model = pickle.loads(pickle.dumps(LambdaShiftClassifier(estimator=own).fit(X, Y, TARGET)))
    assert model.score(TARGET[["site", "size"]], TRUTH) > 0.92
    findings = dict(model.outcome_.findings)
    assert findings["own_model"]["merit"] > 0.4 and ("own_encoded" in findings) == encoded
    assert isinstance(own, FrozenEstimator) or not hasattr(own, "classes_")


def test_columns_that_are_set_aside_never_reach_it():
    options = ReadOptions(label="answer", drop="copy")
    model = LambdaShiftClassifier(estimator=by_name(DecisionTreeClassifier()), options=options)
    model.fit(X.assign(answer=Y, copy=Y), Y, TARGET.assign(answer=TRUTH))
    assert model.estimator_.feature_names_in_.tolist() == ["size", "site"]
    with pytest.raises(ValueError, match="'copy', which X lacks"):
        model.fit(X, Y)


def test_a_category_of_one_row_does_not_stop_the_fit():
    rows = X.assign(site=["east", *X.site[1:]])
    with pytest.warns(UserWarning, match="failed in cross-validation"):
        assert LambdaShiftClassifier(estimator=by_name(KNeighborsClassifier())).fit(rows, Y).score(X, Y) > 0.9


def test_a_model_that_only_remembers_its_rows_is_found_out():
    rows = np.random.default_rng(0).normal(size=(400, 20))
    model = LambdaShiftRegressor(estimator=DecisionTreeRegressor()).fit(rows, rows.sum(1))
    assert dict(model.outcome_.findings)["own_model"]["merit"] < 0.1


def test_the_smooth_model_takes_over_where_the_users_cannot_reach():
    rng = np.random.default_rng(0)
    rows, target = rng.uniform(0, 4, (600, 1)), rng.uniform(6, 8, (100, 1))
    y, truth = (1000 + 10 * x[:, 0] + 3 * np.sin(6 * x[:, 0]) for x in (rows, target))
    model = LambdaShiftRegressor(estimator=KNeighborsRegressor(), alignment=None).fit(rows, y, target)
    assert (
        np.abs(model.predict(target) - truth).mean()
        < 4
        < 20
        < np.abs(model.estimator_.predict(target) - truth).mean()
    )
    assert np.abs(model.fit(rows, y, rows[:99] + 0.01).predict(rows) - y).mean() < 0.3


def test_the_seed_fixes_the_users_model_too_and_weights_reach_it():
    weights = np.where(Y == "yes", 3, np.arange(len(Y)) % 2)
    model = LambdaShiftClassifier(estimator=by_name(RandomForestClassifier(5, bootstrap=False)))
    first, second = (model.fit(X, Y, sample_weight=weights).predict_proba(TARGET) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    share = model.estimator_[-1].estimators_[0].tree_.value[0, 0, 1]
    assert share == pytest.approx(np.average(Y == "yes", weights=weights))


@pytest.mark.parametrize(
    ("own", "reason"),
    [
        (LogisticRegression, "is a class"),
        ("xgboost", "must be a scikit-learn classifier"),
        (LinearRegression(), "must be a classifier"),
        (VotingClassifier([("only", by_name(LogisticRegression()))]), "neither predict_proba nor"),
        (FrozenEstimator(by_name(LogisticRegression()).fit(X, Y == "yes")), "knows the classes"),
        (FrozenEstimator(LogisticRegression()), "not fitted"),
        (make_pipeline(make_column_transformer(("passthrough", ["age"])), SVC()), "cannot serve.*column"),
    ],
)
def test_one_that_cannot_serve_is_refused_with_the_reason(own, reason):
    with pytest.raises((TypeError, ValueError), match=reason):
        LambdaShiftClassifier(estimator=own).fit(X, Y, TARGET)


def test_weights_that_it_cannot_take_are_not_dropped():
    with pytest.raises(ValueError, match="takes no sample_weight"):
        LambdaShiftClassifier(estimator=by_name(KNeighborsClassifier())).fit(
            X, Y, sample_weight=1 + X["size"]
        )


@pytest.mark.slow
def test_scikit_learn_conventions():
    repeats = {f"check_sample_weight_equivalence_on_{kind}_data": "inexact" for kind in ("dense", "sparse")}
    check_estimator(
        LambdaShiftRegressor(estimator=LinearRegression()), on_skip=None, expected_failed_checks=repeats
    )


def test_a_later_gap_in_a_frame_of_numbers_becomes_the_mean_for_it_too():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=[*"ab"])
    model = LambdaShiftRegressor(estimator=LinearRegression()).fit(frame, frame.a + frame.b)
    found = model.predict(frame.assign(a=np.nan))
    np.testing.assert_allclose(found, frame.a.mean() + frame.b, atol=0.01)


def test_later_strings_get_the_codes_of_the_sources_categories():
    codes = FunctionTransformer(lambda x: x.assign(site=x.site.cat.codes))
    own = make_pipeline(codes, DecisionTreeClassifier())
    model = LambdaShiftClassifier(estimator=own).fit(X.astype({"site": "category"}), Y)
    south = (TARGET.site == "south").to_numpy()
    rows = pd.concat([TARGET[south], TARGET[:1].assign(site="east")])
    assert (model.predict(rows)[:-1] == TRUTH[south]).mean() > 0.95


@pytest.mark.filterwarnings("ignore:.*was left out")
def test_a_model_that_reads_text_keeps_its_weight_when_a_column_of_noise_moves():
    rng = np.random.default_rng(0)
    y, noise = rng.integers(2, size=700), rng.normal(size=700) + 4 * (np.arange(700) >= 400)
    reviews = [f"Book {i} was {['good', 'bad'][x]}" for i, x in enumerate(y)]
    frame = pd.DataFrame({"noise": noise, "review": reviews})
    words = make_column_transformer((TfidfVectorizer(token_pattern="[a-z]+"), "review"))
    model = LambdaShiftRegressor(estimator=make_pipeline(words, LinearRegression()))
    assert model.fit(frame[:400], 1.0 * y[:400], frame[400:]).score(frame[400:], y[400:]) > 0.9
