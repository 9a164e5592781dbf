import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.linear_model import Ridge

from torchrda.methods.base import Domains
from torchrda.methods.summary import Summary


def drawn(rows, labels, **more):
    found = Summary.of(Domains(rows, torch.tensor(labels), **more)).draw()
    return found.source, found.labels.numpy(), found.sample_weight.numpy()


@pytest.mark.parametrize("seed", range(3))
def test_the_classes_keep_their_sizes_and_means_and_the_rows_their_covariance(seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice([0, 1, 3], 400, p=[0.6, 0.3, 0.1])
    rows = (rng.normal(size=(400, 6)) @ rng.normal(size=(6, 6)) + labels[:, None]) * [1, 1, 1, 1, 1e-3, 1e3]
    new, own, _ = drawn(rows.astype("float32"), labels)
    new, rows = new / rows.std(0), rows / rows.std(0)
    assert np.array_equal(np.bincount(own), np.bincount(labels))
    for label in 0, 1, 3:
        assert np.allclose(new[own == label].mean(0), rows[labels == label].mean(0), atol=1e-3)
    assert np.allclose(np.cov(new.T), np.cov(rows.T), atol=1e-3)


def test_a_class_of_two_clusters_stays_two_clusters():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 4)) + np.outer(rng.choice([-8, 8], 300), [1, 1, 0, 0])
    new = drawn(rows, np.zeros(300, int))[0]
    assert np.mean(abs(new[:, 0]) < 3) < 0.05  # a single Gaussian would put 29% there


def test_a_regression_with_nearly_as_many_columns_as_rows_gives_the_same_ridge_model():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(60, 45))
    labels = (rows[:, :3].sum(1) + rng.normal(size=60)).astype("float32")
    assert np.allclose(Ridge(5).fit(*drawn(rows, labels)).coef_, Ridge(5).fit(rows, labels).coef_, atol=2e-3)


def test_with_more_columns_than_rows_a_regression_keeps_the_noise_between_its_groups():
    rng = np.random.default_rng(0)
    rows, labels = rng.normal(size=(100, 600)), rng.normal(size=100).astype("float32")
    summary = Summary.of(Domains(rows, torch.tensor(labels)))
    directions = (summary.means - summary.means.mean(0))[:, :-1].numpy().T
    assert len(summary.axes) < 60
    assert np.allclose((drawn(rows, labels)[0] @ directions).std(0), (rows @ directions).std(0), rtol=0.1)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_categories_and_counts_keep_their_values(form):
    rng = np.random.default_rng(0)
    labels = np.arange(600) % 2
    rows = np.c_[rng.random(600) < 0.1 + 0.7 * labels, rng.poisson(0.3, 600), np.zeros(600), np.ones(600)]
    new, own, _ = drawn(form(rows), labels)
    assert sparse.issparse(new) == (form is sparse.csr_matrix)
    new = sparse.csr_matrix(new).toarray()
    assert all(set(new[:, column]) <= set(rows[:, column]) for column in range(4))
    assert np.allclose(new.mean(0), rows.mean(0), atol=0.03)
    assert new[own == 1, 0].mean() - new[own == 0, 0].mean() > 0.5


def test_rare_words_stay_in_their_class():
    labels = np.arange(400) % 2
    rows = (np.random.default_rng(0).random((400, 200)) < 0.03) & (np.arange(200) % 2 == labels[:, None])
    new, own, _ = drawn(sparse.csr_matrix(rows.astype(float)), labels)
    row, column = new.nonzero()
    assert np.mean(own[row] == column % 2) > 0.95


def test_several_sources_still_count_equally():
    rows, groups = np.r_[np.zeros((300, 1)), np.full((60, 1), 9.0)], torch.arange(360) >= 300
    rows += np.random.default_rng(0).normal(size=rows.shape)
    new, _, weights = drawn(rows, np.arange(360) % 2, groups=groups.long())
    assert np.average(new[:, 0] > 4.5, weights=weights) == pytest.approx(0.5, abs=0.03)


def test_a_group_is_a_whole_class_or_has_ten_rows():
    summary = Summary.of(Domains(torch.randn(105, 20), torch.tensor([0] * 50 + [1] * 50 + [2] * 5)))
    assert summary.sizes[summary.classes == 2].tolist() == [5]
    assert summary.sizes[summary.classes < 2].min() >= 10
