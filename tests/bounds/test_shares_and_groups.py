"""What the bound covers besides a λ-shift: new class shares, and rows that come in groups."""

import json

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binom

from torchrda.bounds import Certificate, certify, certify_regression
from torchrda.bounds.shares import ClassCounts


def draw(rng, rows, shares, gap):
    """The logits of the source's Bayes rule, where class 0 is the commonest."""
    count = len(shares)
    labels = rng.choice(count, rows, p=shares)
    points = rng.normal(size=(rows, count)) + gap * np.eye(count)[labels]
    return gap * points + np.log([6, *[1] * (count - 1)]), labels


@pytest.mark.slow
@pytest.mark.parametrize(
    "before, after", [((6 / 7, 1 / 7), (0.2, 0.8)), ((0.75, 0.125, 0.125), (0.1, 0.2, 0.7))]
)
def test_new_class_shares_break_the_regions_but_not_the_bound(before, after):
    rng, slack = np.random.default_rng(0), []
    for _ in range(20):
        source, (target, truth) = draw(rng, 4000, before, 1), draw(rng, 2000, after, 1)
        both = (certify(*source, target, lam=0, class_shares=each).value for each in (False, True))
        slack.append(np.array([*both]) - np.mean(target.argmax(1) != truth))
    regions, whole = np.transpose(slack)
    assert regions.max() < 0 and np.mean(whole < 0) <= 0.1 and whole.mean() < 0.25


def test_with_endless_rows_the_search_finds_the_true_error():
    rng = np.random.default_rng(0)
    rates, shares = softmax(rng.normal(size=(4, 4)) + 3 * np.eye(4), axis=1), np.array([0.1, 0.2, 0.3, 0.4])
    counts = ClassCounts(1e9 * rates, 1e9 * shares @ rates, np.ones(4))
    assert counts.errors(0.05, 10**9) == pytest.approx([1 - shares @ rates.diagonal()] * 2, abs=1e-3)
    impossible = ClassCounts(1e9 * rates, np.array([1e9, 0, 0, 0]), np.ones(4))
    assert impossible.errors(0.05, 10**9) is None


def test_the_limit_is_that_of_a_grid_over_two_classes():
    source, target = np.array([[40.0, 6], [5, 20]]), np.array([90.0, 110])
    share, first, second = np.meshgrid(*[np.linspace(0.002, 0.998, 150)] * 3, sparse=True)
    predicted = share * (1 - second) + (1 - share) * first
    likelihood = binom.logpmf(6, 46, first) + binom.logpmf(5, 25, second) + binom.logpmf(110, 200, predicted)
    errors = share * second + (1 - share) * first
    expected = errors[likelihood >= likelihood.max() + np.log(0.045)].max()
    assert ClassCounts(source, target, np.ones(2)).errors(0.05, 200)[1] == pytest.approx(expected, abs=0.005)


@pytest.mark.slow
def test_few_source_rows_still_cover_new_class_shares():
    rng, slack = np.random.default_rng(0), []
    for _ in range(30):
        source, (target, truth) = draw(rng, 80, (0.75, 0.125, 0.125), 2), draw(rng, 500, (0.1, 0.2, 0.7), 2)
        slack.append(certify(*source, target, lam=0, delta=0.1).value - np.mean(target.argmax(1) != truth))
    assert np.mean(np.array(slack) < 0) <= 0.1 and np.mean(slack) < 0.3


def test_without_a_shift_few_rows_and_no_error_give_a_useful_bound():
    source, target = (draw(np.random.default_rng(n), n, [1 / 6] * 6, 7) for n in (76, 102))
    assert certify(*source, target[0]).value < 0.25


def test_the_margins_limit_the_share_of_a_class_that_is_never_predicted():
    rng = np.random.default_rng(0)
    source, target = rng.exponential(3, (2, 3000))
    labels, expected = (rng.random(3000) < 0.5 * np.exp(-source)).astype(int), 0.1 + 0.9 * 0.125
    assert (
        expected < certify(np.outer(source, [1, 0]), labels, np.outer(target, [1, 0])).value < expected + 0.1
    )


def test_a_class_with_hardly_any_rows_does_not_void_the_bound():
    rng = np.random.default_rng(0)
    source, target = (draw(rng, 3000, (0.5, 0.499, 0.001, 0), 4) for _ in range(2))
    assert certify(*source, target[0], lam=0).value < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("rows", ["in_hand", "future"])
@pytest.mark.parametrize("subjects, named", [(15, True), (15, False), (90, True)])
def test_subjects_are_counted_and_not_their_rows(subjects, named, rows):
    """The model is wrong on all rows of three subjects in ten."""
    rng, groups, slack = np.random.default_rng(0), np.arange(40 * subjects) // 40, []
    for _ in range(30):
        wrong, other = (rng.random((2, subjects)) < 0.3)[:, groups]
        source, target = np.eye(2)[0] * (1 + rng.random((2, len(groups), 1)))
        settings = {"lam": 0, "delta": 0.1, "rows": rows, "class_shares": False}
        counted = certify(
            source, wrong, target, source_groups=groups, target_groups=groups if named else None, **settings
        )
        truth = other.mean() if rows == "in_hand" else 0.3
        slack.append([certify(source, wrong, target, **settings).value - truth, counted.value - truth])
    by_rows, by_subjects = (np.array(slack) < 0).mean(0)
    assert by_subjects <= 0.1 < by_rows and not counted.vacuous
    assert f"{subjects} held-out groups" in counted.assumption
    assert Certificate.from_dict(json.loads(json.dumps(counted.to_dict()))).line == counted.line


def test_a_regression_counts_subjects_too_and_bad_groups_are_named():
    values, groups = np.random.default_rng(0).normal(size=600), np.arange(600) // 20
    data = values, values + 0.1, values
    assert (
        certify_regression(*data, max_loss=1, source_groups=groups).value
        > certify_regression(*data, max_loss=1).value + 0.1
    )
    for wrong in {"source_groups": groups[1:]}, {"target_groups": groups}:
        with pytest.raises(ValueError, match="source_groups"):
            certify_regression(*data, max_loss=1, **wrong)


def test_large_groups_count_by_their_rows():
    """One group in ten has 40 hard rows, and the others have 2 easy ones."""
    sizes = np.where(np.arange(600) % 10, 2, 40)
    groups, hard = np.repeat(np.arange(600), sizes), np.repeat(sizes > 2, sizes)
    values = np.random.default_rng(0).normal(size=len(groups))
    found = certify_regression(
        values, values + hard, values, max_loss=1, source_groups=groups, target_groups=groups
    )
    assert found.source_error == pytest.approx(hard.mean()) and hard.mean() < found.value < 1


@pytest.mark.slow
@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("rows", ["in_hand", "future"])
@pytest.mark.parametrize("classes", [3, 12])
def test_rows_of_no_known_class_count_as_errors(classes, rows, grouped):
    """So the bound is that of the other rows, plus their share."""
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=12_000)
    logits, unknown = 4 * np.eye(classes)[labels] + rng.normal(size=(12_000, classes)), np.arange(6000) < 1800
    source, target, groups = (logits[:6000], labels[:6000]), logits[6000:], np.arange(6000) // 2

    def bound(kept, **options):
        named = {"source_groups": groups, "target_groups": groups[kept]} if grouped else {}
        return certify(*source, target[kept], rows=rows, **named, **options)

    whole, others = bound(slice(None), unknown_rows=unknown), bound(~unknown)
    assert whole.value == pytest.approx(0.3 + 0.7 * others.value, abs=0.03)
    assert whole.estimate == pytest.approx(0.3 + 0.7 * others.estimate, abs=0.005)
    assert whole.regions[-1]["source_rows"] == 0 and "no known class" in whole.assumption
    assert bound(slice(None), unknown_rows=np.ones(6000, bool)).vacuous
    with pytest.raises(ValueError, match="unknown_rows has 5"):
        bound(slice(None), unknown_rows=unknown[:5])
