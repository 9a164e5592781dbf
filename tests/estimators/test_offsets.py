"""Numbers far from 0 give what they give without their offset."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs

from torchrda import estimators
from torchrda.estimators import LambdaShiftClassifier, LambdaShiftRegressor
from torchrda.methods.frozen_classifier import FrozenClassifier

X, Y = make_blobs(240, n_features=20, centers=3, cluster_std=4, random_state=0)
SOURCE, TARGET, LABELS, TRUTH = X[:120], X[120:] + 1, Y[:120], Y[120:]
AMOUNTS = SOURCE[:, 0] - 2 * SOURCE[:, 1]


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    monkeypatch.setattr(FrozenClassifier, "steps", 5)


def chances(source, target, labels=LABELS):
    return LambdaShiftClassifier().fit(source, labels, target).predict_proba(target)


def test_signals():
    rng = np.random.default_rng(0)
    waves = np.sin(0.4 * (1 + Y[:, None, None]) * np.arange(32) + 7 * rng.random((240, 2, 1)))
    source, target = np.split(waves + 0.2 * rng.normal(size=waves.shape), 2)
    expected = chances(source, target)
    assert (expected.argmax(1) == TRUTH).mean() > 0.95
    for offset in 1e9, np.array([[-1234567890.1], [0]]):
        np.testing.assert_allclose(chances(source + offset, target + offset), expected, atol=0.02)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, lambda x: x.astype(np.int64)])
def test_features_however_they_are_stored(form):
    source, target = (np.c_[x.round(), np.zeros(120), np.arange(120) % 40 == 0] for x in (SOURCE, TARGET))
    np.testing.assert_allclose(
        chances(form(source + 1e9), form(target + 1e9)), chances(source, target), atol=1e-4
    )


@pytest.mark.parametrize("wild", [1, 2, 3, 4])
def test_a_few_wild_values_do_not_hide_the_offset(wild):
    source = SOURCE + 1e9
    source[:wild] = 0
    assert (chances(source, TARGET + 1e9).argmax(1) == TRUTH).mean() > 0.9
    line = LambdaShiftRegressor().fit(source, AMOUNTS, source[wild:])
    assert line.score(source[wild:], AMOUNTS[wild:]) > 0.8


def test_the_rounding_of_a_constant_column_is_no_feature():
    noise = 1 + np.finfo(float).eps * (LABELS[:, None] - 1)
    found, expected = (chances(np.c_[SOURCE, x], np.c_[TARGET, x]) for x in (noise, noise.round()))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("offset", [1e9, -1234567890.1])
@pytest.mark.parametrize(
    "name", ["ImportanceWeightedClassifier", "NearestNeighbourClassifier", "ProperClassifier"]
)
def test_the_classic_algorithms(name, offset):
    found, expected = (
        getattr(estimators, name)().fit(SOURCE + x, LABELS, TARGET + x).predict(TARGET + x)
        for x in (offset, 0)
    )
    assert (found == expected).mean() > 0.95


@pytest.mark.parametrize("alignment", [None, "always"])
def test_a_regressor_and_its_line(alignment):
    plain = LambdaShiftRegressor(alignment=alignment).fit(SOURCE, AMOUNTS, TARGET)
    far = LambdaShiftRegressor(alignment=alignment).fit(SOURCE + 1e9, AMOUNTS + 1e9, TARGET + 1e9)
    for domain in "source", "target":
        found = far.predict(TARGET + 1e9, domain=domain) - 1e9
        np.testing.assert_allclose(found, plain.predict(TARGET, domain=domain), atol=1e-3)
    np.testing.assert_allclose((TARGET + 1e9) @ far.coef_ + far.intercept_ - 1e9, found, atol=1e-3)
