import json
from functools import partial

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.ensemble import RandomForestClassifier

from torchrda.bounds import Certificate, audit, certify, certify_losses, certify_regression


def sample(rows, gap=3.0, classes=4):
    labels = torch.randint(classes, (rows,))
    return torch.randn(rows, classes) + gap * torch.eye(classes)[labels], labels


@pytest.fixture
def certificate():
    return certify(*sample(500), sample(800, gap=2)[0], lam=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("rows", ["in_hand", "future"])
@pytest.mark.parametrize("dtype", [bool, float])
def test_bound_holds_under_the_worst_shift(rows, dtype):
    rng, trials, lam = np.random.default_rng(0), 60, 0.2
    errors, source_mass, target_mass = np.array([0.5, 0.2, 0.05]), [0.1, 0.3, 0.6], [0.5, 0.3, 0.2]
    shifted, slack = lam + (1 - lam) * errors, []
    for _ in range(trials):
        source, target = rng.choice(3, 300, p=source_mass), rng.choice(3, 60, p=target_mass)
        losses = (rng.random(300) < errors[source]).astype(dtype)
        truth = shifted @ target_mass if rows == "future" else (rng.random(60) < shifted[target]).mean()
        slack.append(certify_losses(losses, source, target, lam=lam, delta=0.2, rows=rows).value - truth)
    assert np.mean(np.array(slack) < 0) <= 0.2
    assert np.mean(slack) < 0.22


@pytest.mark.slow
@pytest.mark.parametrize("rows", ["in_hand", "future"])
@pytest.mark.parametrize("regression", [False, True])
def test_bound_holds_with_the_regions_that_it_cuts_itself(rows, regression):
    """The chance of an error falls with the score. The target has lower scores, and a share λ more errors."""
    rng, lam, slack = np.random.default_rng(0), 0.2, []

    def draw(count, shape, shift):
        scores = rng.beta(*shape, count)
        wrong = rng.random(count) < shift + (1 - shift) * 0.6 * (1 - scores) ** 2
        if regression:
            return scores, scores + wrong, wrong
        predicted = rng.integers(2, size=count)
        return np.eye(2)[predicted] * scores[:, None], predicted ^ wrong, wrong

    expected = draw(10**6, (1.2, 2), lam)[2].mean()
    for _ in range(60):
        (source, labels, _), (target, _, wrong) = draw(2000, (1.5, 1), 0), draw(400, (1.2, 2), lam)
        bound = partial(certify_regression, max_loss=1) if regression else certify
        result = bound(source, labels, target, lam=lam, delta=0.2, rows=rows)
        slack.append(result.value - (expected if rows == "future" else wrong.mean()))
        assert len(result.regions) > 2 and lam + (1 - lam) * result.source_error < expected - 0.07
    assert np.mean(np.array(slack) < 0) <= 0.2 and np.mean(slack) < 0.12


def test_terms_and_table_match_a_plain_count():
    wrong = [True, False, False, False, True, False]
    result = certify_losses(wrong, [0, 0, 0, 0, 1, 3], [0] * 7 + [1] + [2] * 2, lam=0.3)
    assert result.terms["source_error"] == pytest.approx(0.7 / 4 + 0.1)
    assert result.terms["unsupported"] == pytest.approx(0.2)
    assert sum(result.terms.values()) == pytest.approx(result.value)
    assert [(row["source_rows"], row["target_rows"], row["source_error"]) for row in result.regions] == [
        (4, 7, 0.25),
        (1, 1, 1.0),
        (0, 2, None),
        (1, 0, 0.0),
    ]


def test_line_rises_to_one_and_agrees_with_largest_lam(certificate):
    line = certificate.line["value"]
    assert line == sorted(line) and line[10] == certificate.value and line[-1] == 1
    lam = certificate.largest_lam(0.5)
    assert certificate.at(lam) <= 0.5 < certificate.at(lam + 1e-4)
    assert certificate.largest_lam(line[0] - 1e-6) is None
    assert certificate.largest_lam(1) == 1


def test_result_is_plain_json(certificate):
    saved = certificate.to_dict()
    assert json.loads(json.dumps(saved, allow_nan=False)) == saved
    assert Certificate.from_dict(saved).line == certificate.line


def test_looks_divide_delta():
    data = *sample(300), sample(300)[0]
    assert certify(*data, looks=10).value == certify(*data, delta=0.005).value > certify(*data).value


@pytest.mark.parametrize("rows", ["in_hand", "future"])
def test_reference_exposes_an_overconfident_model(rows):
    source, labels = sample(2000)
    reference, truth = sample(2000, gap=1)
    adapted = source[source.max(1).values > 3][torch.randint(500, (2000,))]  # sure, and unrelated to the rows
    error = (adapted.argmax(1) != truth).float().mean()
    references = {"reference_source_logits": source, "reference_target_logits": reference}
    assert certify(source, labels, adapted, rows=rows).value < error
    assert certify(source, labels, adapted, rows=rows, **references).value > error


@pytest.mark.parametrize("tied", [False, True])
def test_estimate_of_an_adapted_model_ignores_inflated_margins_and_counts_contradictions(tied):
    (source, labels), target = sample(4000, gap=2), sample(4000, gap=2)[0]
    if tied:
        source, target = (torch.eye(4)[logits.argmax(1)] for logits in (source, target))
    error, adapted = float((source.argmax(1) != labels).float().mean()), 4 * target
    references = {"reference_source_logits": source, "reference_target_logits": target}
    assert certify(source, labels, adapted, **references).estimate == pytest.approx(error, abs=0.03)
    before = certify(source, labels, adapted, **references).estimate
    adapted[:2000] = adapted[:2000].roll(1, 1)
    expected = before + 0.5 * before * (1 - before)
    assert certify(source, labels, adapted, **references).estimate == pytest.approx(expected, abs=0.02)


def test_the_estimate_counts_rows_that_drifted_into_a_class_and_is_not_capped():
    (source, labels), (target, truth) = sample(4000, gap=4), sample(4000, gap=4)
    target[:, 0] += 4
    result, error = certify(source, labels, target, lam=0), (target.argmax(1) != truth).float().mean()
    doubt = 1 - (4 * target).softmax(1).amax(1).mean()  # the calibrated model's own
    assert result.source_error < 0.02 and 1.3 * doubt < result.estimate < error
    lower = Certificate.from_dict(certify(source, labels, source).to_dict() | {"estimate": 0.9})
    assert lower.estimate == 0.9 and [each["code"] for each in lower.alarms] == ["estimate_above_bound"]


def test_tied_margins_do_not_hide_a_change_of_mix():
    def logits(unsure, sure):
        return torch.tensor([[0.1, 0.0]] * unsure + [[5.0, 0.0]] * sure)

    labels = torch.tensor([0, 1] * 100 + [0] * 9800)
    for unsure in (100, 900):
        result = certify(logits(200, 9800), labels, logits(unsure, 1000 - unsure), lam=0)
        assert result.terms["source_error"] == pytest.approx(unsure / 2000)


@pytest.mark.parametrize("distinct", [5, 40])
def test_the_rounding_of_another_processor_does_not_move_the_bound(distinct):
    logits, labels = sample(distinct)
    source, target = torch.randint(distinct, (2, 600))
    expected = certify(logits[source], labels[source], logits[target]).value
    for rounded in (logits * (1 + 5e-7), logits * (1 - 5e-7)):
        assert certify(logits[source], labels[source], rounded[target]).value == pytest.approx(expected)
    assert expected < 0.9


def test_a_change_of_class_shares_is_seen():
    def draw(rows, share):  # the model is right whenever it says 0, and half the time when it says 1
        predicted = (torch.rand(rows) < share).long()
        return torch.eye(2)[predicted] * torch.rand(rows, 1), predicted * torch.randint(2, (rows,))

    result = certify(*draw(4000, 0.1), draw(4000, 0.9)[0], lam=0)
    assert result.source_error < 0.1 and 0.45 < result.value < 0.55


def test_a_target_unlike_every_source_row_is_vacuous():
    source, labels = sample(500, gap=20)
    for target in (torch.zeros(100, 4), 1e-3 * torch.randn(100, 4), 1e6 * sample(100, gap=20)[0]):
        assert certify(source, labels, target).vacuous


@pytest.mark.parametrize("rows", ["in_hand", "future"])
@pytest.mark.parametrize(("source_rows", "target_rows"), [(1, 1), (1, 500), (500, 1), (3, 2)])
def test_tiny_samples_give_a_loose_bound(source_rows, target_rows, rows):
    result = certify(*sample(source_rows, gap=9), sample(target_rows, gap=9)[0], rows=rows)
    assert 0.8 < result.value <= 1
    assert sum(result.terms.values()) == pytest.approx(result.value)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_precision_and_device_do_not_matter(dtype, device):
    (source, labels), target = sample(500), sample(500)[0]
    result = certify(source.to(device, dtype), labels.to(device), target.to(device, dtype))
    assert result.value == pytest.approx(certify(source, labels, target).value, abs=0.01)


def test_scale_order_and_container_do_not_matter():
    (source, labels), target = sample(300), sample(300)[0]
    state, expected = torch.get_rng_state(), certify(source, labels, target)
    for result in (
        certify(source * 2.0**120, labels, target * 2.0**120),
        certify(source.numpy()[::-1], labels.flip(0).tolist(), target.numpy()[::-1]),
    ):
        assert result.value == expected.value
        assert result.estimate == pytest.approx(expected.estimate, abs=1e-4)
    certify(source, labels, target, rows="future")
    assert torch.equal(state, torch.get_rng_state())


def test_log_probabilities_of_a_forest_may_be_minus_infinity():
    (rows, labels), (target, truth) = sample(1500), sample(1000)
    forest = RandomForestClassifier(10, random_state=0).fit(rows[:500], labels[:500])
    with np.errstate(divide="ignore"):
        logits = [forest.predict_log_proba(each) for each in (rows[500:], target)]
    assert np.isneginf(logits[0]).any()
    result, error = certify(logits[0], labels[500:], logits[1], lam=0), 1 - forest.score(target, truth)
    assert error < result.value < error + 0.15 and result.estimate == pytest.approx(error, abs=0.04)
    json.dumps(result.to_dict(), allow_nan=False)


def test_one_binary_logit_a_row():
    (source, labels), target = sample(300, classes=2), sample(300, classes=2)[0]
    assert certify(source.diff(), labels, target.diff()[:, 0]).value == certify(source, labels, target).value


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"delta": 0}, "delta"),
        ({"delta": 1}, "delta"),
        ({"delta": float("nan")}, "delta"),
        ({"lam": -0.1}, "lam"),
        ({"looks": 0}, "looks"),
        ({"rows": "new"}, "rows"),
        ({"source_logits": torch.empty(0, 2), "source_labels": []}, "no held-out source rows"),
        ({"target_logits": torch.empty(0, 2)}, "no target rows"),
        ({"target_logits": [[0, 1], [float("nan"), 0]]}, "NaN"),
        ({"target_logits": [[0, 1], [-np.inf, -np.inf]]}, "infinite"),
        ({"target_logits": torch.eye(3)}, "classes"),
        ({"target_logits": [0.2, 0.9]}, "probability"),
        ({"source_labels": [0, 2]}, "from 0 to 1"),
        ({"source_labels": [-1, 1]}, "from 0 to 1"),
        ({"source_labels": [0.5, 1]}, "whole numbers"),
        ({"source_labels": [0]}, "numbers of rows"),
        ({"reference_source_logits": torch.eye(2)}, "both"),
        ({"reference_source_logits": torch.eye(2), "reference_target_logits": torch.eye(3)}, "same rows"),
    ],
)
def test_bad_input_is_named(change, message):
    good = {"source_logits": torch.eye(2), "source_labels": [0, 1], "target_logits": torch.eye(2)}
    with pytest.raises(ValueError, match=message):
        certify(**good | change)


def test_unclipped_losses_are_refused():
    with pytest.raises(ValueError, match="clip"):
        certify_losses([0.5, 1.5], [0, 0], [0])


def test_regression_follows_the_target_into_its_noisy_range():
    def draw(rows, mean):
        inputs = torch.randn(rows) + mean
        return inputs, inputs + torch.randn(rows) * torch.sigmoid(3 * inputs)

    (source, labels), (target, truth) = draw(4000, -0.5), draw(4000, 0.5)
    result = certify_regression(source, labels, target, max_loss=2, lam=0)
    error = float((target - truth).abs().clamp(max=2).mean())
    assert result.source_error < 0.6 * error < error < result.value < error + 0.2
    assert result.estimate == pytest.approx(error, abs=0.05)
    rescaled = certify_regression(8 * source, 8 * labels, 8 * target, max_loss=16, lam=0)
    assert rescaled.value == pytest.approx(8 * result.value)
    assert audit((target - truth).abs()[:50], result).high > error


def test_audit_gives_the_exact_interval_and_rules_out_small_lam(certificate):
    result = audit(np.arange(50) < 35, certificate)
    assert (result.low, result.high) == pytest.approx(tuple(stats.binomtest(35, 50).proportion_ci(0.95)))
    assert certificate.at(result.smallest_lam) <= result.low < certificate.at(result.smallest_lam + 1e-4)
    assert audit([False] * 50, certificate).smallest_lam == 0
    with pytest.raises(ValueError, match="no rows"):
        audit([])
