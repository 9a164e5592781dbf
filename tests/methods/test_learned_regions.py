import io

import numpy as np
import pytest
import torch
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import kneighbors_graph

from torchrda import _neighbours as neighbours
from torchrda._sentences import describe
from torchrda._statistics import bias_toward, random_ranks, ranks_within
from torchrda.encoders.plain import Identity
from torchrda.methods import base
from torchrda.methods.frozen_classifier import FrozenClassifier
from torchrda.regions.metric import Metric, Moments, noisiness
from torchrda.shift.class_shares import estimate_class_shares
from torchrda.shift.evidence import domains_differ
from torchrda.shift.source_model import fit_source_model
from torchrda.space import components


def blobs(count=300, classes=4, width=80, gap=0.6, shift=0.0):
    means = gap * torch.randn(classes, width)
    labels, truth = torch.arange(count) % classes, torch.arange(count) % classes
    moved = means + shift * (means.roll(1, 0) - means) + torch.randn(width)
    return means[labels] + torch.randn(count, width), labels, moved[truth] + torch.randn(count, width), truth


class AsGiven(Identity):
    def encode(self, inputs):
        return inputs


def untrained(source, labels):
    classes = list(range(int(labels.max()) + 1))
    return FrozenClassifier().predictor(AsGiven(source.shape[1:]), classes, frozen=True)


def placed(source, labels, target, *, guard=True, trees=True, device="cpu", **more):
    """A frozen classifier whose regions are placed, before any step on its head."""
    predictor = untrained(source, labels).to(device)
    FrozenClassifier(guard=guard, trees=trees).start(predictor, base.Domains(source, labels, target, **more))
    return predictor


def accuracy(model, rows, truth):
    return (model.predict(rows).argmax(1) == truth).float().mean()


def decisions(model):
    return describe(model.outcome.findings)


@pytest.mark.slow
def test_adapting_beats_the_source_only_recipe():
    gains = []
    for _ in range(8):
        source, labels, target, truth = blobs(shift=0.4)
        model, alone = (placed(source, labels, each) for each in (target, None))
        gains.append(accuracy(model, target, truth) - accuracy(alone, target, truth))
    assert np.mean(gains) > 0.02
    assert any("regions" in each for each in decisions(model))


def test_a_fit_repeats_and_leaves_the_global_generator_alone(device):
    source, labels, target, _ = blobs()
    state = torch.get_rng_state()
    first, second = (placed(source, labels, target, device=device) for _ in range(2))
    assert first.embed(target.to(device)).device.type == device.type
    torch.testing.assert_close(first.predict(target), second.predict(target), atol=0.05, rtol=0)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["wide", "table", "overlapping", "counts"])
def test_state_loads_into_a_fresh_module(kind):
    source, labels, target, _ = blobs(
        width=80 if kind in ("wide", "counts") else 6, gap=0.3 if kind == "overlapping" else 3
    )
    if kind == "counts":
        source, target = (sparse.csr_matrix(x.relu().round()) for x in (source, target))
    model, file, fresh = placed(source, labels, target), io.BytesIO(), untrained(source, labels)
    torch.save(model.state_dict(), file)
    fresh.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    torch.testing.assert_close(fresh.predict(target), model.predict(target))


def test_containers_of_the_same_rows_give_the_same_scores(tmp_path):
    source, labels, target, _ = blobs()
    source, target = source.relu().round(), target.relu().round()
    model = placed(sparse.csr_matrix(source), labels, sparse.csr_array(target.numpy()))
    np.save(tmp_path / "rows.npy", target.half().numpy())
    for rows in (target, target.long(), np.load(tmp_path / "rows.npy", mmap_mode="r")):
        torch.testing.assert_close(
            model.predict(rows), model.predict(sparse.csr_matrix(target)), atol=1e-3, rtol=0
        )


def test_large_domains_are_sampled_without_losing_a_rare_class(monkeypatch):
    monkeypatch.setattr(base, "_MAX_ROWS", 150)
    monkeypatch.setattr(neighbours, "_BLOCK", 64)
    source, labels, target, truth = blobs(2000, gap=1.5)
    source[7], labels[7] = 10, 4
    model = placed(source, labels, target)
    assert model.predict(source[7:8]).argmax() == 4
    assert accuracy(model, target, truth) > 0.95


def test_components_match_scikit_learn_on_counts(monkeypatch):
    counts = blobs(gap=2)[0].relu().round()
    fitted = components.Components()
    fitted.fit(counts.to_sparse(), len(counts), "counts", torch.Generator())
    expected = PCA(3).fit_transform(TfidfTransformer().fit_transform(counts.log1p()).toarray())
    np.testing.assert_allclose(fitted(counts.to_sparse())[:, :3].abs(), abs(expected), atol=2e-3)


def test_rare_sparse_columns_are_left_out(monkeypatch):
    monkeypatch.setattr(components, "_SPARSE_COLUMNS", 80)
    monkeypatch.setattr(components, "MOSTLY_ZERO", 1)
    source, labels, target, truth = blobs(gap=1.5)
    source, target = (sparse.hstack([sparse.eye(300, 50), x.numpy()], "csr") for x in (source, target))
    model = placed(source, labels, target)
    assert model.body.components.columns.tolist() == list(range(50, 130))
    assert accuracy(model, target, truth) > 0.95


def test_the_source_model_matches_scikit_learn():
    rows, labels, *_ = blobs(width=10)
    rows, weights = rows / 3, 1 + torch.rand(300)
    ranks = random_ranks(labels, torch.Generator())
    model = fit_source_model(rows, labels, weights, torch.Generator(), C=10)
    expected = LogisticRegression(C=10, tol=1e-8).fit(rows, labels, sample_weight=weights)
    scale = model.weight.norm() / np.linalg.norm(expected.coef_)  # the calibration
    np.testing.assert_allclose(model.weight.T / scale, expected.coef_, atol=0.05)
    folds, weighted = PredefinedSplit((ranks + labels) % 4), {"sample_weight": weights.numpy()}
    held_out = cross_val_predict(expected, rows.numpy(), labels.numpy(), cv=folds, params=weighted)
    assert model.error == pytest.approx(np.mean(held_out != labels.numpy()), abs=0.04)


def test_without_a_ridge_the_metric_is_fishers():
    rows, labels, *_ = blobs(width=10)
    metric = Metric.learn(Moments.of(rows, labels, torch.ones(300), 4), 0, torch.zeros(10))
    expected = torch.tensor(LinearDiscriminantAnalysis(solver="eigen").fit_transform(rows, labels)).float()
    torch.testing.assert_close(
        torch.pdist(rows @ metric.projection), torch.pdist(expected), atol=1e-2, rtol=0
    )


def test_components_without_class_signal_are_damped():
    rows, labels, *_ = blobs(width=10, gap=2)
    ridge = noisiness(Moments.of(torch.cat([rows, torch.randn(300, 90)], 1), labels, torch.ones(300), 4))
    assert ridge[:8].max() < 0.1 < 2 < ridge[40:].min()


def test_neighbours_match_scikit_learn():
    rows = torch.randn(600, 5)
    links = kneighbors_graph(rows, 4).toarray()
    links += links.T
    graph = neighbours.Neighbours(rows, 4, torch.Generator())
    np.testing.assert_allclose(
        graph.mean(rows), links @ rows.numpy() / links.sum(1, keepdims=True), atol=1e-5
    )


def test_ranks_match_a_plain_loop():
    labels, keys = torch.randint(5, (50,)), torch.rand(50)
    expected = [int((keys[labels == label] > key).sum()) for label, key in zip(labels, keys, strict=True)]
    assert ranks_within(labels, keys).tolist() == expected


@pytest.mark.parametrize("sizes", [(200, 200), (400, 40), (40, 400)])
def test_the_shift_test_finds_a_shift_and_only_that(sizes):
    def differ(shift):
        source, target = (torch.randn(size, 8) for size in sizes)
        return domains_differ(source, target + shift, torch.Generator())

    assert sum(differ(0) for _ in range(40)) <= 1
    assert all(differ(1) > 0.5 for _ in range(5))


def test_class_shares_are_estimated_and_held():
    truth = (torch.rand(5000) < 0.1).long()
    score = 4 * (torch.randn(5000) + 4 * truth - 2)  # the exact log-odds for equal shares
    logits = torch.stack([torch.zeros(5000), score], 1)
    shares = estimate_class_shares(logits, torch.tensor([0.5, 0.5]), steps=20)
    assert shares[1] == pytest.approx(0.1, abs=0.015)
    blurred = torch.randn(5000, 2)
    held = (blurred + bias_toward(blurred, shares, 100)).softmax(1).mean(0)
    assert held[1] == pytest.approx(0.1, abs=0.03)


def test_the_guard_prevents_harm_when_class_shares_change():
    means = 0.1 * torch.randn(2, 100)
    labels, truth = torch.arange(1000) % 2, (torch.arange(1000) % 11 == 0).long()
    source, target = means[labels] + torch.randn(1000, 100), means[truth] + 0.6 * torch.randn(1000, 100)
    target[:, :10] *= 3
    plain = accuracy(placed(source, labels, None), target, truth)
    guarded = placed(source, labels, target)
    assert accuracy(placed(source, labels, target, guard=False), target, truth) < plain - 0.05
    assert accuracy(guarded, target, truth) > plain - 0.01


def test_a_far_value_counts_only_by_its_logarithm():
    source, labels, target, _ = blobs(classes=2, gap=0.5, width=8)
    model, scores = placed(source, labels, None), []
    for value in 0, 1e3, 1e6:
        target[:, 0] = value
        scores.append(model.predict(target))
    assert (scores[2] - scores[0]).abs().max() < 2.5 * (scores[1] - scores[0]).abs().max()


def test_domains_that_lie_far_apart_are_aligned():
    source, labels, target, truth = blobs(width=8, gap=4)
    model = placed(source, labels, target + 1e3)
    assert accuracy(model, target + 1e3, truth) > 0.95
    assert accuracy(model, source, labels) > 0.95


def test_one_domain_split_in_two_is_not_adapted():
    rows, labels, *_ = blobs(600)
    assert "cannot be told apart" in decisions(placed(rows[:300], labels[:300], rows[300:]))[0]


def test_labelled_target_rows_undo_a_swap_of_clusters():
    source, labels, target, truth = blobs(shift=0.9)
    helped = placed(source, labels, target[40:], labelled=target[:40], labelled_labels=truth[:40])
    assert accuracy(placed(source, labels, target), target, truth) < 0.6
    assert accuracy(helped, target[40:], truth[40:]) > 0.9
    assert "Set the source aside" in decisions(helped)[0]


def test_groups_let_a_small_source_count_as_much_as_a_large_one():
    rows, groups = torch.randn(1100, 2), (torch.arange(1100) >= 1000).long()
    labels = (rows.gather(1, groups[:, None])[:, 0] > 0).long()  # each source has its own rule
    target = torch.randn(500, 2)
    halfway = (target.sum(1) > 0).long()
    assert accuracy(placed(rows, labels, None, trees=False, groups=groups), target, halfway) > 0.92
    assert accuracy(placed(rows, labels, None, trees=False), target, halfway) < 0.85


DEGENERATE = {
    "one target row": lambda s, y, t: (s, y, t[:1]),
    "fewer target rows than classes": lambda s, y, t: (s, y, t[:3]),
    "one row a class": lambda s, y, t: (s[:4], y[:4], t),
    "a class with one member": lambda s, y, t: (
        s[(y < 3) | (torch.arange(60) == 3)],
        y[(y < 3) | (torch.arange(60) == 3)],
        t,
    ),
    "a label without rows": lambda s, y, t: (s, 2 * y, t),
    "duplicate rows": lambda s, y, t: (s[:4].repeat(15, 1), y, t[:1].repeat(60, 1)),
    "constant columns": lambda s, y, t: (
        s.index_fill(1, torch.tensor([0]), 7),
        y,
        t.index_fill(1, torch.tensor([0]), 7),
    ),
    "zero target": lambda s, y, t: (s, y, 0 * t),
    "huge": lambda s, y, t: (1e30 * s, y, 1e30 * t),
    "tiny": lambda s, y, t: (1e-30 * s, y, 1e-30 * t),
    "half precision": lambda s, y, t: (s.half(), y, t.bfloat16()),
}


@pytest.mark.slow
@pytest.mark.parametrize("guard", [True, False])
@pytest.mark.parametrize("width", [8, 80])
@pytest.mark.parametrize("case", DEGENERATE)
def test_degenerate_input_still_separates_the_source(case, width, guard):
    source, labels, target = DEGENERATE[case](*blobs(60, width=width, gap=4)[:3])
    model = placed(source, labels, target, guard=guard)
    assert model.predict(target).isfinite().all()
    assert accuracy(model, source, labels) > 0.9


@pytest.mark.parametrize("rows", [torch.ones(20, 3), torch.ones(20, 80), sparse.csr_matrix((20, 80))])
def test_constant_features_give_the_commonest_label(rows):
    assert placed(rows, (torch.arange(20) > 4).long(), rows).predict(rows).argmax(1).tolist() == [1] * 20


def test_autocast_and_inference_mode_change_nothing():
    source, labels, target, _ = blobs(60)
    with torch.autocast("cpu"), torch.inference_mode():
        scores = placed(source, labels, target).predict(target)
    assert torch.equal(scores, placed(source, labels, target).predict(target))


def test_a_source_of_one_class_and_missing_values_are_named():
    source, labels, target, _ = blobs(20)
    with pytest.raises(ValueError, match="one class"):
        placed(source, 0 * labels, target)
    with pytest.raises(ValueError, match="NaN"):
        placed(source, labels, target.log())
