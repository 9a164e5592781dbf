from functools import partial

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.utils.estimator_checks import check_estimator

from torchrda import LambdaShiftRegressionLoss
from torchrda.encoders.plain import Identity
from torchrda.estimators import LambdaShiftRegressor
from torchrda.methods.base import Domains
from torchrda.methods.frozen_regressor import FrozenRegressor

# The folds and the scaling count a row once, whatever its weight, so repeating it is not exactly the same.
REPEATS = {f"check_sample_weight_equivalence_on_{kind}_data": "inexact" for kind in ("dense", "sparse")}


def curved(shift=1.0, spread=0.4, rows=600):
    """A source and a target under one curved law, which no line fits everywhere."""
    random = np.random.default_rng(0)
    X, Xt = random.normal(size=(rows, 2)), random.normal([shift, 0], [spread, 1], size=(rows, 2))
    return X, X[:, 0] ** 2 + X[:, 1] + 0.1 * random.normal(size=rows), Xt, Xt[:, 0] ** 2 + Xt[:, 1]


linear = partial(LambdaShiftRegressor, trees=False)


def error(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def test_scikit_learn_conventions():
    check_estimator(LambdaShiftRegressor(), on_skip=None, expected_failed_checks=REPEATS)


def test_it_helps_where_the_source_covers_the_target():
    X, y, Xt, yt = curved()
    model = linear().fit(X, y, Xt)
    assert error(model, Xt, yt) < 0.6 * error(linear().fit(X, y), Xt, yt)
    assert "was reweighted" in model.decisions_[0]
    rescaled = linear().fit(X * [1e3, 1e-3] + [1e4, 0], y * 1e6 + 1e9, Xt * [1e3, 1e-3] + [1e4, 0])
    np.testing.assert_allclose(rescaled.coef_ * [1e-3, 1e-9], model.coef_, rtol=0.02)


@pytest.mark.parametrize(("shift", "reason"), [(5, "barely overlap"), (0, "chance")])
def test_the_guard_falls_back_to_the_source(shift, reason):
    X, y, Xt, _ = curved(shift)
    model = linear(alignment=None).fit(X, y, Xt if shift else X[::2])
    np.testing.assert_allclose(model.coef_, linear().fit(X, y).coef_, rtol=1e-5)
    assert reason in model.decisions_[0]


def test_groups_count_equally_whatever_their_sizes():
    X, small = np.random.default_rng(0).normal(size=(1100, 2)), np.arange(1100) >= 1000
    y = np.where(small, X[:, 1], X[:, 0])  # each source has its own rule
    expected = LinearRegression().fit(X, y, sample_weight=np.where(small, 10, 1)).coef_
    model = LambdaShiftRegressor().fit(X, y, groups=np.where(small, "small", "large"))
    np.testing.assert_allclose(model.coef_, expected, atol=0.05)
    assert LambdaShiftRegressor().fit(X, y).coef_[1] < expected[1] - 0.25


def test_labelled_target_rows_help_where_nothing_else_can():
    X, y, Xt, yt = curved(5)
    model = LambdaShiftRegressor().fit(X, y, Xt[10:], X_labelled=Xt[:10], y_labelled=yt[:10])
    pooled = LambdaShiftRegressor().fit(np.vstack([X, Xt[:10]]), np.r_[y, yt[:10]])
    assert error(model, Xt[10:], yt[10:]) < error(pooled, Xt[10:], yt[10:]) / 2


def test_the_head_starts_as_weighted_ridge_and_training_lowers_the_risk(device):
    X, y, Xt, _ = (torch.tensor(each, dtype=torch.float32, device=device) for each in curved())
    y = y + 5 * (torch.rand_like(y) < 0.1)  # a few high labels, toward which the worst case leans
    y, method = (y - y.mean()) / y.std(correction=0), FrozenRegressor(trees=False)  # the estimator's scale
    predictor = method.predictor(Identity(X.shape[1:]), None, frozen=True).to(device)
    training = method.start(predictor, Domains(X.cpu().numpy(), y.cpu(), Xt.cpu().numpy()))
    head, rows, regions = predictor.head, training.batches.source.to(device), training.partition.source
    weights = training.weights[regions]
    alpha = (head.decay / head.whitening.square().sum(0))[0].item() * len(X)
    ridge = Ridge(alpha).fit(rows.cpu(), y.cpu(), sample_weight=weights.cpu())
    np.testing.assert_allclose(head(rows).detach().cpu(), ridge.predict(rows.cpu()), atol=1e-4)

    def objective(head):
        cells = {"source_regions": regions, "region_weights": training.weights}
        return LambdaShiftRegressionLoss(0.5, memory=0)(head(rows), y, **cells) + head.penalty()

    plain, trained = (linear(lam).fit(X.cpu(), y.cpu(), Xt.cpu()).predictor_ for lam in (0, 0.5))
    assert objective(trained.head.to(device)) < 0.95 * objective(plain.head.to(device))


@pytest.mark.slow
@pytest.mark.parametrize("lam", [0, 0.2])
@pytest.mark.parametrize(
    "X", [np.ones((1, 3)), np.ones((20, 3)), np.eye(3, 40), np.eye(2, dtype=np.float16)[[0, 1] * 9]]
)
def test_degenerate_input(X, lam, monkeypatch):
    monkeypatch.setattr(FrozenRegressor, "batch_size", 36)  # each row still repeats within a batch
    np.testing.assert_allclose(LambdaShiftRegressor(lam).fit(X, np.full(len(X), 7.0), X[:1]).predict(X), 7)
    predictions = LambdaShiftRegressor(lam).fit(X, np.arange(len(X)), X[:1]).predict(X)
    assert ((predictions > -0.5) & (predictions < len(X) - 0.5)).all()


def test_sparse_rows_are_as_good_as_dense_ones():
    X = (np.random.default_rng(0).random((300, 30)) < 0.2).astype(float)
    y = X[:, :5].sum(1)
    assert error(LambdaShiftRegressor().fit(sparse.csr_matrix(X), y, sparse.csr_matrix(X[:99])), X, y) < 0.01


def test_wine_comes_to_no_harm(real_data):
    red, white = (
        np.loadtxt(real_data("wine") / f"winequality-{colour}.csv", delimiter=";", skiprows=1)
        for colour in ("red", "white")
    )
    for source, target in ((red, white), (white, red)):
        adapted, plain = (
            LambdaShiftRegressor().fit(source[:, :-1], source[:, -1], Xt) for Xt in (target[:, :-1], None)
        )
        assert error(adapted, target[:, :-1], target[:, -1]) <= 1.02 * error(
            plain, target[:, :-1], target[:, -1]
        )


def test_a_timestamp_keeps_its_precision_and_autocast_changes_nothing():
    y = np.linspace(0, 2000, 400)
    with torch.autocast("cpu"):
        model = LambdaShiftRegressor().fit(1.7e9 + y[:, None], y)
    assert np.abs(model.predict(1.7e9 + y[:, None]) - y).max() < 15
