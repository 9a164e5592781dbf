"""A change that carries no information does not change the model."""

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.preprocessing import normalize

from torchrda.estimators import LambdaShiftClassifier, LambdaShiftRegressor
from torchrda.methods.end_to_end import EndToEnd

pytestmark = pytest.mark.slow


def table(width, seed, shift=0.0):
    """The first column decides the label, and the second is noise in a far larger unit."""
    rng, labels = np.random.default_rng(seed), np.arange(400) % 2
    rows = rng.normal(size=(400, width)) + shift
    rows[:, 0] += 5 * labels
    rows[:, 1] *= 1000
    return rows, labels


def counts(seed, shift=0.0):
    rng, labels = np.random.default_rng(seed), np.arange(300) % 3
    rates = 0.05 + 0.4 * (np.arange(90) % 3 == labels[:, None]) + shift * (np.arange(90) < 20)
    return (rng.poisson(rates) * rng.zipf(2, rates.shape)).astype(float), labels


@pytest.mark.parametrize("zeros", [1, 500])
def test_columns_of_zeros_change_nothing(zeros):
    (source, labels), (target, truth) = table(64, 0), table(64, 1, 0.3)
    narrow = LambdaShiftClassifier().fit(source, labels, target).predict(target)
    source, target = (np.pad(rows, ((0, 0), (0, zeros))) for rows in (source, target))
    assert np.mean(narrow == truth) > 0.9
    assert np.mean(LambdaShiftClassifier().fit(source, labels, target).predict(target) == narrow) > 0.995


@pytest.mark.parametrize("width", [8, 64, 65, 200])
def test_the_geometry_goes_by_the_rows_and_not_by_their_width(width):
    rows, labels = table(width, 0)
    assert LambdaShiftClassifier().fit(rows, labels).outcome_.geometry == "table"
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    assert LambdaShiftClassifier().fit(rows, labels).outcome_.geometry == "embedding"
    assert LambdaShiftClassifier(geometry="table").fit(rows, labels).outcome_.geometry == "table"


@pytest.mark.parametrize("kind", ["table", "counts"])
@pytest.mark.parametrize("geometry", ["auto", "table", "embedding", "counts", None])
def test_dense_and_sparse_storage_give_the_same_model(kind, geometry):
    (source, labels), (target, _) = (
        (table(30, 0), table(30, 1, 0.3)) if kind == "table" else (counts(0), counts(1, 0.3))
    )
    found = []
    for store in (np.asarray, sparse.csr_array):
        model = LambdaShiftClassifier(geometry=geometry) if geometry else LambdaShiftRegressor()
        model.fit(store(source), labels, store(target))
        found.append((model.predict_proba if geometry else model.predict)(store(target)))
    np.testing.assert_allclose(*found, atol=5e-3)


@pytest.mark.parametrize("classes", [3, 11, 30])
@pytest.mark.parametrize("geometry", ["table", "embedding"])
def test_overlap_is_found_among_any_number_of_classes(classes, geometry):
    rng, labels = np.random.default_rng(0), np.arange(60 * classes) % classes
    for distance, overlaps in (1.3, True), (8.0, False):
        source, target = (
            distance * np.eye(32)[labels] + rng.normal(size=(len(labels), 32)) + shift for shift in (0, 0.5)
        )
        model = LambdaShiftClassifier(geometry=geometry).fit(source, labels, target)
        assert (dict(model.outcome_.findings)["measured"]["overlap"] > 0.05) == overlaps


@pytest.mark.parametrize("regions", ["learned", "kmeans"])
@pytest.mark.parametrize("estimator", [LambdaShiftClassifier, LambdaShiftRegressor])
def test_every_method_lets_a_small_source_count_as_much_as_a_large_one(estimator, regions, monkeypatch):
    """The large source's label is the sign of the first column, and the small one's that of the second."""
    monkeypatch.setattr(EndToEnd, "steps", 800)
    rows, groups = torch.randn(1100, 2).numpy(), np.arange(1100) // 1000
    labels, small = (rows[np.arange(1100), groups] > 0).astype(int), slice(1000, None)
    pooled, apart = (estimator(regions=regions).fit(rows, labels, groups=each) for each in (None, groups))
    assert apart.score(rows[small], labels[small]) > pooled.score(rows[small], labels[small]) + 0.08


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("value", [-0.5, 2024])
@pytest.mark.parametrize("geometry", ["table", "embedding", "counts"])
def test_a_constant_column_changes_nothing(geometry, value, store):
    make = {"table": lambda *x: table(20, *x), "embedding": counts, "counts": counts}[geometry]
    (source, labels), (target, _) = make(0), make(1, 0.3)
    domains = [normalize(rows) if geometry == "embedding" else rows for rows in (source, target)]
    padded = [store(np.pad(rows, ((0, 0), (1, 0)), constant_values=value)) for rows in domains]
    plain, wider = (LambdaShiftClassifier().fit(x[0], labels, x[1]) for x in (domains, padded))
    assert wider.outcome_.geometry == plain.outcome_.geometry == geometry
    np.testing.assert_allclose(wider.predict_proba(padded[1]), plain.predict_proba(domains[1]), atol=0.02)


def test_a_stray_fraction_leaves_counts_counts():
    rows, labels = counts(0)
    rows[0, 0] = 0.5
    assert LambdaShiftClassifier().fit(rows, labels).outcome_.geometry == "counts"
