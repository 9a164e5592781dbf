"""A gain and an offset for each column, and the weight of the reading that undoes them."""

import numpy as np
import pytest
import torch

from torchrda.estimators import LambdaShiftClassifier, LambdaShiftRegressor
from torchrda.shift.gain_offset import GainOffset
from torchrda.shift.measuring import _moves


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


def aligned(model):
    found = dict(model.outcome_.findings)
    return "always_aligned" in found or "aligned_reading" in found


def test_the_map_matches_the_weighted_moments_of_the_source():
    source, labels, target, _ = map(torch.tensor, domains())
    shares = torch.tensor([0.7, 0.2, 0.1])
    mapped = GainOffset().match(source, shares[labels], target, jointly=True)(target).numpy()
    mean = np.average(source, 0, shares[labels])
    np.testing.assert_allclose(mapped.mean(0), mean, atol=0.05)
    deviation = np.sqrt(np.average((source.numpy() - mean) ** 2, 0, shares[labels]))
    np.testing.assert_allclose(mapped.std(0), deviation, rtol=0.25)  # a floor keeps small columns small


def test_a_category_is_left_as_it_is():
    source, target = (
        torch.stack([torch.randn(300) + 9 * p, (torch.rand(300) < p).float()], 1) for p in (0.2, 0.8)
    )
    mapped = GainOffset().match(source, torch.ones(300), target)(target)
    torch.testing.assert_close(mapped[:, 1], target[:, 1])
    assert abs(mapped[:, 0].mean() - source[:, 0].mean()) < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_gain_and_an_offset_are_undone_beside_somewhat_other_shares(seed):
    source, labels, target, truth = domains((0.5, 0.3, 0.2), seed=seed)
    model = LambdaShiftClassifier().fit(source, labels, target)
    assert LambdaShiftClassifier().fit(source, labels).score(target, truth) < 0.8
    assert model.score(target, truth) > 0.85
    assert aligned(model)
    assert model.score(source, labels) > 0.85


@pytest.mark.slow
def test_new_class_shares_alone_are_followed():
    gains = []
    for seed in range(4):
        source, labels, target, truth = domains((0.8, 0.15, 0.05), drift=0, gap=0.5, seed=seed)
        adapted, plain = (LambdaShiftClassifier().fit(source, labels, each) for each in (target, None))
        gains.append(adapted.score(target, truth) - plain.score(target, truth))
    assert np.mean(gains) > 0.01
    assert min(gains) > -0.03


@pytest.mark.parametrize("offset", [0, 5])
def test_the_spread_tells_one_class_from_all_wherever_they_have_moved(offset):
    labels, centres = torch.arange(3000) % 3, 3 * torch.eye(20)[:3]
    source, target = centres[labels] + torch.randn(2, 3000, 20, generator=torch.Generator().manual_seed(0))
    one, every = (_moves(source, labels, x + offset)[1] for x in (target[labels == 0], target))
    # The class means add a variance of 6 to the 2 of their plane, and to the 20 of all columns.
    assert one == pytest.approx(1, abs=0.1) and every == pytest.approx((8 / 26) / (2 / 20), rel=0.1)


def test_one_of_three_classes_under_a_large_offset_is_seldom_spread_over_all():
    scores, labels = [], np.arange(300) % 3
    for rng in map(np.random.default_rng, range(20)):
        centres = 1.5 * rng.normal(size=(3, 20))
        source = centres[labels] + rng.normal(size=(300, 20))
        target = centres[0] + 2 * rng.normal(size=20) + rng.normal(size=(150, 20))
        models = (LambdaShiftClassifier().fit(source, labels, x) for x in (None, target))
        scores.append([np.mean(x.predict(target) == 0) for x in models])
    assert sum(plain - adapted > 0.1 for plain, adapted in scores) <= 3


def test_a_single_row_is_predicted_as_in_a_batch():
    source, labels, target, _ = domains()
    model = LambdaShiftClassifier().fit(source, labels, target)
    np.testing.assert_allclose(model.predict_proba(target[:1]), model.predict_proba(target)[:1], atol=1e-5)


def test_the_setting_forces_or_forbids_aligning():
    source, labels, target, truth = domains(drift=2)
    never, always = (LambdaShiftClassifier(alignment=x).fit(source, labels, target) for x in (None, "always"))
    assert aligned(always) and not aligned(never)
    assert always.score(target, truth) > never.score(target, truth) + 0.1


def test_a_sample_of_the_source_itself_is_hardly_moved():
    source, target = torch.randn(500, 50), torch.randn(30, 50)
    moves = [
        GainOffset().match(source, torch.ones(500), target, jointly=x)(target) - target for x in (False, True)
    ]
    assert moves[0].abs().mean() < 0.5 * moves[1].abs().mean()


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
    np.testing.assert_allclose(model.predict(target), target @ model.coef_ + model.intercept_, atol=1e-4)
    np.testing.assert_allclose(model.predict(source), labels, atol=0.5)
    np.testing.assert_array_equal(model.predict(source), model.predict(source, domain="source"))


def test_a_column_that_was_constant_in_the_target_may_vary_again():
    rng = np.random.default_rng(0)
    (source, labels), (target, _), (later, truth) = (spectra(rng) for _ in range(3))
    gain, offset = rng.uniform(0.5, 2, 20), 3 * rng.normal(size=20)
    target[:, 0] = 0
    model = LambdaShiftRegressor().fit(source, labels, target * gain + offset)
    assert model.score(later * gain + offset, truth) > 0.8


@pytest.mark.parametrize(("gain", "offset"), [(1000, 0), (1.8, 32), (1, 273)])
def test_a_regression_serves_both_domains_when_a_narrow_table_changes_its_units(gain, offset):
    rng = np.random.default_rng(0)
    source, target, later = (20 + rng.normal(size=(400, 3)) @ np.triu(np.ones((3, 3))) for _ in range(3))
    slopes, units = np.array([1, -2, 3]), lambda x: x * [1, 1, gain] + [0, 0, offset]
    model = LambdaShiftRegressor().fit(source, source @ slopes + rng.normal(size=400), units(target))
    assert min(model.score(rows, later @ slopes) for rows in (units(later), later)) > 0.9
    np.testing.assert_allclose(
        model.predict(units(later)), units(later) @ model.coef_ + model.intercept_, rtol=1e-3
    )


def test_the_predictor_aligns_only_where_one_head_cannot_serve_both_domains():
    source, labels, target, truth = domains(drift=0)
    for offset, bridged in (3, False), (3000, True):
        model = LambdaShiftClassifier().fit(source, labels, target + offset)
        assert (
            (model.predictor_.alignment is not None)
            == ("bridged" in dict(model.outcome_.findings))
            == bridged
        )
        assert min(model.score(target + offset, truth), model.score(source, labels)) > 0.93


@pytest.mark.parametrize(("count", "seed"), [(10, 1), (40, 0), (100, 2)])
def test_labelled_rows_under_a_huge_offset_do_no_harm(count, seed):
    source, labels, target, truth = domains(drift=0, seed=seed)
    few = {"X_labelled": target[:count] + 1000, "y_labelled": truth[:count]}
    model = LambdaShiftClassifier().fit(source, labels, target[count:] + 1000, **few)
    assert min(model.score(target[count:] + 1000, truth[count:]), model.score(source, labels)) > 0.93


def test_where_one_domains_class_lies_on_the_others_the_domain_can_be_told():
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    source, target = (rng.normal(size=(400, 2)) + 4 * (labels[:, None] + step) for step in (0, 1))
    model = LambdaShiftClassifier(alignment="always").fit(source, labels, target)
    assert min(model.score(target, labels), np.mean(model.predict(source, domain="source") == labels)) > 0.95


def test_a_regressions_scaling_comes_from_the_source_alone():
    """Else the means of two models and of the target would give a capped value away."""
    rng = np.random.default_rng(0)
    (source, labels), (target, _) = spectra(rng), spectra(rng)
    source[0, 0] = 60
    adapted, plain = (
        LambdaShiftRegressor().fit(source, labels, x) for x in (target + rng.normal(size=20), None)
    )
    assert "drift" in dict(adapted.outcome_.findings)
    torch.testing.assert_close(adapted.predictor_.body.centre, plain.predictor_.body.centre)


def test_labelled_rows_can_teach_a_column_that_is_constant_in_the_source():
    rng, labels = np.random.default_rng(0), np.arange(500) % 2
    source, target = rng.normal(size=(2, 500, 6))
    source[:, 5], target[:, 5] = 0, target[:, 5] + 6 * labels
    few = {"X_labelled": target[:100], "y_labelled": labels[:100]}
    model = LambdaShiftClassifier().fit(source, labels, target[100:], **few)
    assert model.score(target[100:], labels[100:]) > 0.95


def test_a_large_target_lets_a_regression_store_no_more_axes_of_a_wide_source():
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(340, 3))
    rows = hidden @ rng.normal(size=(3, 200)) + 0.1 * rng.normal(size=(340, 200))
    labels = hidden[:40, 0] + rng.normal(size=40)
    model = LambdaShiftRegressor().fit(rows[:40], labels, rows[40:] + rng.normal(size=200))
    assert "drift" in dict(model.outcome_.findings) and model.predictor_.alignment is None
    assert model.predictor_.body.basis.shape[1] <= 21


@pytest.mark.parametrize("wild", ["label", "value"])
def test_a_wild_source_row_does_not_decide_on_a_bridge(wild):
    rng, slopes = np.random.default_rng(0), np.array([1, -2, 3])
    source, target, later = (20 + rng.normal(size=(400, 3)) @ np.triu(np.ones((3, 3))) for _ in range(3))
    labels = source @ slopes + 0.3 * rng.normal(size=400)
    (labels if wild == "label" else source[0])[0] = 9999
    model = LambdaShiftRegressor().fit(source, labels, target * [1, 1, 10])
    assert min(model.score(rows, later @ slopes) for rows in (later * [1, 1, 10], later)) > 0.98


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


@pytest.mark.parametrize("offset", [8, 16, 24, 32, 64])
@pytest.mark.parametrize("seed", [17, 18, 30])
def test_no_size_of_offset_falls_between_one_head_and_a_bridge(offset, seed):
    rng = np.random.default_rng(seed)
    labels, truth = rng.random((2, 600)) < 0.5
    source, target = (rng.normal(size=(600, 4)) + 2 * x[:, None] for x in (labels, truth))
    target = 1.8 * target + offset
    model = LambdaShiftClassifier().fit(source[:450], labels[:450], target)
    assert model.score(target, truth) > 0.93 and model.score(source[450:], labels[450:]) > 0.85


@pytest.mark.parametrize("seed", range(4))
def test_a_drifted_target_with_a_rare_class_is_not_taken_for_one_class(seed):
    rng = np.random.default_rng(seed)
    labels, truth = rng.random((2, 600)) < 0.2
    source, target = (rng.normal(size=(600, 4)) + 2 * x[:, None] for x in (labels, truth))
    target = 1.8 * target + 32
    assert LambdaShiftClassifier().fit(source, labels, target).score(target, truth) > 0.93
