"""A gain and an offset for each column, and their weight beside the source model."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

from torchrda.estimators import LambdaShiftClassifier, LambdaShiftRegressor
from torchrda.shift.gain_offset import ColumnMoments
from torchrda.shift.weighing import Evidence, Setting, weigh


def domains(shares=(1 / 3, 1 / 3, 1 / 3), drift=1.0, gap=1.2, seed=0):
    rng = np.random.default_rng(seed)
    means, labels, truth = gap * rng.normal(size=(3, 10)), np.arange(600) % 3, rng.choice(3, 600, p=shares)
    source, target = (means[each] + rng.normal(size=(600, 10)) for each in (labels, truth))
    return (
        source,
        labels,
        target * np.exp(drift * rng.normal(size=10)) + 5 * drift * rng.normal(size=10),
        truth,
    )


def weights(model):
    return {x.values["name"]: x.values["weight"] for x in model.outcome_.findings if x.code == "candidate"}


def test_the_map_matches_the_weighted_moments_of_the_source():
    source, labels, target, _ = map(torch.tensor, domains())
    shares = torch.tensor([0.7, 0.2, 0.1])
    mapped = ColumnMoments.of(source, labels, torch.ones(600), target).match(shares)(target).numpy()
    mean = np.average(source, 0, shares[labels])
    np.testing.assert_allclose(mapped.mean(0), mean, atol=0.05)
    deviation = np.sqrt(np.average((source.numpy() - mean) ** 2, 0, shares[labels]))
    np.testing.assert_allclose(mapped.std(0), deviation, rtol=0.25)  # a floor keeps small columns small


def test_a_category_is_left_as_it_is():
    source, target = (
        torch.stack([torch.randn(300) + 9 * p, (torch.rand(300) < p).float()], 1) for p in (0.2, 0.8)
    )
    mapped = ColumnMoments.of(source, torch.zeros(300).long(), torch.ones(300), target).match(torch.ones(1))(
        target
    )
    torch.testing.assert_close(mapped[:, 1], target[:, 1])
    assert abs(mapped[:, 0].mean() - source[:, 0].mean()) < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_new_class_shares_are_not_mistaken_for_a_gain_or_an_offset(seed):
    source, labels, target, truth = domains((0.8, 0.15, 0.05), seed=seed)
    model = LambdaShiftClassifier().fit(source, labels, target)
    assert LogisticRegression().fit(scale(source), labels).score(scale(target), truth) < 0.85
    assert model.score(target, truth) > 0.9
    assert weights(model)["aligned_source_model"] + weights(model)["aligned_clusters"] > 0.9
    assert np.mean(model.predict(source, domain="source") == labels) > 0.94


@pytest.mark.slow
def test_new_class_shares_alone_are_followed():
    gains = []
    for seed in range(4):
        source, labels, target, truth = domains((0.8, 0.15, 0.05), drift=0, gap=0.5, seed=seed)
        adapted, plain = (LambdaShiftClassifier().fit(source, labels, each) for each in (target, None))
        gains.append(adapted.score(target, truth) - plain.score(target, truth))
    assert np.mean(gains) > 0.01
    assert min(gains) > -0.03
    assert sum(weights(adapted).values()) == pytest.approx(1)


def test_a_single_row_is_predicted_as_in_a_batch():
    source, labels, target, _ = domains()
    model = LambdaShiftClassifier().fit(source, labels, target)
    np.testing.assert_allclose(model.predict_proba(target[:1]), model.predict_proba(target)[:1], atol=1e-5)


def test_the_setting_forces_or_forbids_aligning():
    source, labels, target, truth = domains(drift=2)
    never, always = (LambdaShiftClassifier(alignment=x).fit(source, labels, target) for x in (None, "always"))
    assert all(name.startswith("aligned") for name in weights(always))
    assert not any(name.startswith("aligned") for name in weights(never))
    assert always.score(target, truth) > never.score(target, truth) + 0.1


def test_the_weights_follow_their_formula():
    candidates = [
        Evidence(False, False, 1.0, 0.3),
        Evidence(False, True, 1.0, 0.1),
        Evidence(True, False, 0.8, 0.3),
    ]
    odds = np.array([0.4**-3, 6 * 0.5 * 0.2**-3, 0.35 * 2.05 * 0.5 * 0.8**-5 * 0.4**-3])
    np.testing.assert_allclose(weigh(candidates, Setting(1, 0.5, 2, 5)), odds / odds.sum(), rtol=1e-4)
    assert weigh(candidates, Setting(0, 0.5, 2, 5)).tolist() == [1, 0, 0]


def spectra(rng, centre=0.0):
    """Twenty columns that measure three quantities, of which the first is the label."""
    hidden = rng.normal([centre, 0, 0], size=(400, 3))
    return hidden @ np.random.default_rng(1).normal(size=(3, 20)) + 0.1 * rng.normal(size=(400, 20)), hidden[
        :, 0
    ]


def test_a_regression_follows_a_new_instrument():
    rng = np.random.default_rng(0)
    (source, labels), (target, truth) = spectra(rng), spectra(rng)
    target = target * rng.uniform(0.5, 2, 20) + 3 * rng.normal(size=20)
    model = LambdaShiftRegressor().fit(source, labels, target)
    assert (
        model.score(target, truth)
        > 0.95
        > 0.5
        > LambdaShiftRegressor().fit(source, labels).score(target, truth)
    )
    np.testing.assert_allclose(model.predict(target), target @ model.coef_ + model.intercept_)
    np.testing.assert_allclose(model.predict(source, domain="source"), labels, atol=0.3)


def test_a_regression_keeps_a_true_change_of_the_labels():
    rng = np.random.default_rng(0)
    (source, labels), (target, truth) = spectra(rng), spectra(rng, 1.5)
    assert LambdaShiftRegressor().fit(source, labels, target).score(target, truth) > 0.98


@pytest.mark.slow
def test_gas_sensors(real_data):
    source, target = (np.load(real_data("gas") / f"batch{batch}.npz") for batch in (1, 6))
    scores = [
        LambdaShiftClassifier().fit(source["X"], source["y"], rows).score(target["X"], target["y"])
        for rows in (None, target["X"])
    ]
    assert scores[1] > scores[0] + 0.1


def test_tablets(real_data):
    source, target = (np.load(real_data("tablets") / f"instrument{index}.npz") for index in (2, 1))
    test = source["split"] == "test"
    model = LambdaShiftRegressor().fit(source["X"][~test], source["y"][~test], target["X"][test])
    assert np.sqrt(np.mean((model.predict(target["X"][test]) - target["y"][test]) ** 2)) < 5
