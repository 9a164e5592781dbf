"""Boosted trees: their tensors, their weight, and small targets."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV

from torchrda._pooling import pooled_edges
from torchrda.estimators import LambdaShiftClassifier, LambdaShiftRegressor
from torchrda.space import trees
from torchrda.space.reach import Reach
from torchrda.space.trees import Trees


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def found(model):
    return dict(model.outcome_.findings)


def stripes(count, seed, columns=8):
    """Only two of the columns count, and neither a line nor a smooth kernel can follow them."""
    X = np.random.default_rng(seed).uniform(-2, 2, (count, columns))
    return X, np.floor(2 * X[:, 0]) % 2 + (X[:, 1] > 0)


@pytest.mark.parametrize("classes", [0, 2, 4])
def test_the_tensors_repeat_scikit_learns_own_outputs(classes, monkeypatch):
    fitted, complete = [], trees._complete
    monkeypatch.setattr(trees, "_complete", lambda model, _: fitted.append(model) or complete(model, 0))
    rows, others = torch.randn(2, 600, 5).round(decimals=1)
    signal = rows[:, 0] * rows[:, 1] + rows[:, 2]
    labels = (2 * signal).long() % classes if classes else signal
    ours = Trees().fit(rows, labels, torch.rand(600) + 0.5, 20, 0)
    bins = torch.searchsorted(pooled_edges(rows.T, 255), 2 * others.T.contiguous()).T.numpy()
    scores = ours(2 * others).numpy()
    if classes:
        np.testing.assert_allclose(softmax(scores, 1), fitted[0].predict_proba(bins), atol=1e-5)
    else:
        np.testing.assert_allclose(scores[:, 0], fitted[0].predict(bins), atol=1e-4)
    torch.testing.assert_close(ours(2 * others.to_sparse()), ours(2 * others))
    assert ours(others[:0]).shape == (0, classes or 1)


def test_no_threshold_is_a_value_or_lies_midway_between_two_and_no_leaf_has_few_rows():
    rows = torch.randn(200, 1, dtype=torch.float64)
    model = Trees().fit(rows, (5 * rows[:, 0]).sin(), torch.ones(200), 20, 0)
    values, cuts = rows[:, 0].sort().values, model.thresholds[model.thresholds.isfinite()]
    assert (cuts[:, None] - torch.cat([values, (values[1:] + values[:-1]) / 2])).abs().min() > 1e-7
    for thresholds in model.thresholds:
        assert torch.bucketize(values, thresholds[thresholds.isfinite()].unique()).bincount().min() >= 20


@pytest.mark.parametrize("task", ["classes", "numbers"])
def test_where_trees_win_the_default_matches_boosting(task):
    (X, y), (target, truth) = stripes(1500, 0), stripes(600, 1)
    if task == "classes":
        ours, smooth = (LambdaShiftClassifier(trees=x).fit(X, y, target) for x in (True, False))
        boosting = HistGradientBoostingClassifier(max_iter=30).fit(X, y).score(target, truth)
        assert ours.score(target, truth) > max(boosting - 0.04, smooth.score(target, truth) + 0.2)
    else:
        ours, boosting = LambdaShiftRegressor().fit(X, y, target), HistGradientBoostingRegressor().fit(X, y)
        assert rmse(ours, target, truth) < rmse(boosting, target, truth) + 0.05
        assert not ours.outcome_.adapted
        np.testing.assert_allclose(ours.predict(sparse.csr_matrix(target)), ours.predict(target), atol=1e-5)
    assert found(ours)["trees"]["merit"] > 0.8
    assert "far_target" not in found(ours)


def test_where_a_line_is_right_no_tree_is_kept():
    X = np.random.default_rng(0).normal(size=(600, 6))
    assert LambdaShiftRegressor().fit(X, X.sum(1)).predictor_.flexible is None
    assert LambdaShiftClassifier().fit(X, X.sum(1) > 0).predictor_.flexible is None


def test_trees_that_know_the_sources_subjects_by_heart_count_little_for_other_subjects():
    def patients(seed):
        rng = np.random.default_rng(seed)
        marks, levels, who = rng.normal(size=(20, 3)), rng.normal(size=20), np.arange(1000) % 20
        dose = rng.normal(size=1000)
        return np.c_[marks[who], dose], dose + 2 * levels[who]

    (X, y), (target, truth) = patients(0), patients(1)
    ours, alone = (LambdaShiftRegressor(alignment=None).fit(X, y, rows) for rows in (target, None))
    assert found(ours)["trees"]["merit"] > 0.9 and found(ours)["far_target"]["weight"] < 0.2
    assert rmse(ours, target, truth) < 0.95 * rmse(alone, target, truth)
    assert ours.outcome_.adapted


def test_a_column_that_moves_away_costs_the_share_that_it_explains():
    rows, others = torch.randn(2, 2000, 6)
    reach = Reach().fit(rows, 2 * rows[:, :1] + rows[:, 1:2], torch.Generator().manual_seed(0))
    assert reach.loss(others[others[:, 0].abs() < 1]) < 0.01
    for column, share in (0, 0.8), (1, 0.2), (5, 0):
        assert reach.loss(others + 9 * torch.eye(6)[column]) == pytest.approx(share, abs=0.08)


def test_trees_keep_most_of_their_weight_in_a_later_month():
    (X, y), (target, truth) = stripes(1500, 0), stripes(600, 1)
    X[:, 7], target[:, 7] = np.arange(1500) % 6, 6 + np.arange(600) % 6
    model = LambdaShiftRegressor(alignment=None).fit(X, y + X[:, 7] / 20, target)
    assert rmse(model, target, truth + target[:, 7] / 20) < 0.5 * truth.std()


@pytest.mark.parametrize("kind", [LambdaShiftClassifier, LambdaShiftRegressor])
def test_trees_keep_their_weight_where_only_a_trend_leaves_its_range(kind):
    (X, y), (target, _) = stripes(1500, 0), stripes(600, 1)
    X[:, 7], target[:, 7] = np.arange(1500) % 6, 6 + np.arange(600) % 6
    y += X[:, 7] / 3 + np.random.default_rng(2).logistic(0, 0.2, 1500)
    findings = found(kind(alignment=None).fit(X, y if kind is LambdaShiftRegressor else y > 1.8, target))
    assert findings["trees"]["merit"] > 0.8
    assert findings.get("far_target", {"weight": 1})["weight"] > 0.75


def test_a_classifiers_trees_lose_weight_where_their_steps_end():
    (X, y), (target, _) = stripes(1500, 0), stripes(600, 1)
    findings = found(LambdaShiftClassifier(alignment=None).fit(X, y, target + 5 * np.eye(8)[0]))
    assert findings["trees"]["merit"] > 0.8 and findings["far_target"]["weight"] < 0.8


def test_adapting_to_the_rest_of_a_year_does_no_harm(real_data):
    X = pd.read_csv(real_data("bike_years") / "y2011.csv")
    y, later = X.pop("label"), X["mnth"] > 6
    ours, alone = (LambdaShiftRegressor().fit(X[~later], y[~later], rows) for rows in (X[later], None))
    assert rmse(ours, X[later], y[later]) < 1.1 * rmse(alone, X[later], y[later])


def test_labelled_target_rows_overrule_the_trees():
    (X, y), (target, truth) = stripes(1000, 0), stripes(600, 1)
    model = LambdaShiftRegressor().fit(X, y, target, X_labelled=target[:60], y_labelled=2 - truth[:60])
    assert found(model)["trees"]["merit"] < 0.1
    assert (
        found(model.fit(X, y, target, X_labelled=target[:60], y_labelled=truth[:60]))["trees"]["merit"] > 0.8
    )


def test_a_rare_class_that_a_line_finds_is_not_lost_to_the_trees():
    X, rare = np.random.default_rng(0).normal(size=(2, 2000, 8))
    y = (np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 3] > 0).astype(int)
    X[:4, 4:7], y[:4], rare[:, 4:7] = X[:4, 4:7] + 3, 2, rare[:, 4:7] + 3
    model = LambdaShiftClassifier(geometry="table").fit(X, y)
    assert found(model)["trees"]["merit"] > 0.7
    assert model.score(rare, [2] * 2000) > 0.3


def test_trees_serve_a_target_in_other_units():
    (X, y), (target, truth) = stripes(1500, 0), stripes(1500, 1)
    model = LambdaShiftRegressor(alignment="always").fit(X, y, 3 * target + 20)
    assert rmse(model, 3 * target + 20, truth) < 0.6 * truth.std()
    assert rmse(model, X, y) < 0.3 * y.std()


def test_twenty_rows_still_show_a_change_of_unit():
    X, target = np.random.default_rng(0).normal(size=(2, 400, 4))
    moved = target * [1, 1, 100, 1]
    model = LambdaShiftRegressor().fit(X, X.sum(1), moved[:20])
    assert rmse(model, moved, target.sum(1)) < 1


def test_twenty_spectra_do_as_well_as_centring_each_domain(real_data):
    first, second = (np.load(real_data("tablets") / f"instrument{x}.npz") for x in (1, 2))
    test, errors = first["split"] == "test", []
    X, y = second["X"][~test], second["y"][~test]
    ridge = RidgeCV(np.logspace(-4, 4, 17)).fit(X - X.mean(0), y)
    for some in np.random.default_rng(0).permutation(np.flatnonzero(test))[:120].reshape(6, 20):
        rows, truth = first["X"][some], first["y"][some]
        ours = LambdaShiftRegressor(trees=False).fit(X, y, rows)
        errors.append([rmse(ours, rows, truth), rmse(ridge, rows - rows.mean(0), truth)])
    assert np.divide(*np.mean(errors, 0)) < 1.1
