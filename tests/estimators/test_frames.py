"""DataFrames as they come."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import cross_val_score

from torchrda.data import ReadOptions
from torchrda.estimators import LambdaShiftClassifier, LambdaShiftRegressor

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def visits(seed, count=300):
    """The label needs a number, a category, a flag and a date."""
    rng = np.random.default_rng(seed)
    ward, days, dose = rng.integers(3, size=count), rng.integers(365, size=count), rng.normal(size=count)
    frame = pd.DataFrame(
        {
            "Dose": np.where(rng.random(count) < 0.05, np.nan, dose),
            "ward": np.array(["east", "west", None])[ward],
            "grade": pd.Categorical(rng.integers(3, size=count)),
            "urgent": pd.array(rng.random(count) < 0.5, "boolean"),
            "seen": pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(days, "D"),
            "price": [f"${x:.2f}" for x in rng.uniform(5, 9, count)],
            "note": [f"visit {seed} {row}" for row in range(count)],
        },
        rng.permutation(count),
    )
    return frame, dose + 2 * (ward == 1) + 2 * (frame.grade == 1) + 2 * frame.urgent.astype(
        float
    ) + days / 100


@pytest.mark.parametrize("kind", [LambdaShiftClassifier, LambdaShiftRegressor])
def test_categories_dates_and_gaps_are_learnt_and_columns_are_matched_by_name(kind):
    (X, y), (target, truth) = visits(0), visits(1)
    y, truth = (x > 4 if kind is LambdaShiftClassifier else x for x in (y, truth))
    model = kind().fit(X, y, target, X_labelled=target[:9], y_labelled=truth[:9], sample_weight=X.index % 9)
    assert model.score(target[9:], truth[9:]) > 0.87
    assert model.feature_names_in_.tolist() == X.columns.tolist()
    expected = model.predict(target)
    other = target.iloc[:, ::-1].rename(columns=str.upper).assign(extra=1)
    np.testing.assert_array_equal(model.predict(other), expected)
    np.testing.assert_allclose(model.predict(target[:1]), expected[:1], rtol=1e-5)
    with pytest.raises(ValueError, match=r"lack.*'dose'"):
        model.predict(target.drop(columns="Dose"))


def test_a_row_that_looks_like_a_total_still_gets_its_prediction():
    X = pd.DataFrame({"kind": ["a", "b"] * 20, "size": np.arange(40) % 7 + 0.5})
    rows = pd.concat([X, pd.DataFrame({"kind": ["Total"], "size": [X["size"].sum()]})])
    assert len(LambdaShiftRegressor().fit(rows, np.arange(41) % 2).predict(rows)) == 41


def test_a_frame_of_numbers_is_the_array_and_takes_gaps_later():
    values = np.random.default_rng(0).normal(size=(80, 3))
    X, y = pd.DataFrame(values, columns=[*"abc"]), values @ [1, 2, 3]
    model = LambdaShiftRegressor().fit(X, y, X[["c", "a", "b"]])
    np.testing.assert_allclose(model.coef_, LambdaShiftRegressor().fit(values, y, values).coef_, rtol=1e-5)
    for gap in np.nan, "?":
        np.testing.assert_allclose(model.predict(X.assign(b=gap)), model.predict(X.assign(b=X.b.mean())))
    with pytest.raises(ValueError, match=r"lack.*'b'"):
        model.predict(X.drop(columns="b"))


def test_options_name_a_column_of_text_also_in_a_search():
    y = np.arange(90) % 2
    X = pd.DataFrame({"review": [f"a {['poor', 'fine'][x]} book {row}" for row, x in enumerate(y)], "n": 1})
    model = LambdaShiftClassifier(options=ReadOptions(text="review"))
    assert cross_val_score(model, X, y, cv=2, params={"X_target": (X,)}, error_score="raise").min() > 0.95
    with pytest.raises(ValueError, match="X is none"):
        model.fit(np.eye(90), y)


@pytest.mark.parametrize("form", ["label", "length", "period", "numbered"])
def test_no_kind_of_column_is_lost(form):
    days = np.random.default_rng(0).uniform(0, 300, 200)
    other = np.where(np.arange(200) > 0, np.cos(np.arange(200)), 0 if form == "numbered" else np.nan)
    lengths = pd.to_timedelta(days, "D")
    column = {"length": lengths, "period": (pd.Timestamp("2024") + lengths).to_period("D")}.get(form, days)
    X = pd.DataFrame({0: column, 1: other} if form == "numbered" else {form: column, "other": other})
    assert LambdaShiftRegressor().fit(X, days).score(X.iloc[:, ::-1], days) > 0.99


def test_names_that_are_numbers_or_differ_only_in_case_are_not_confused():
    values = np.random.default_rng(0).normal(size=(40, 3))
    for names, others in ([10, 20, 30], [20, 30, 40]), (["t", "T", "p"], ["t", "q", "p"]):
        model = LambdaShiftRegressor().fit(pd.DataFrame(values, columns=names), values.sum(1))
        with pytest.raises(ValueError, match="lack columns"):
            model.predict(pd.DataFrame(values, columns=others))


def test_a_column_of_free_text_is_left_out_with_a_warning():
    with pytest.warns(UserWarning, match="'note'.*left out"):
        LambdaShiftRegressor().fit(*visits(0, 60))
