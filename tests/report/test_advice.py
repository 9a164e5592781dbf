"""The verdict follows from the figures, and the next step from the verdict."""

import re
from itertools import product

import pytest

from torchrda.bounds.auditing import share_interval
from torchrda.report.advice import Names, advise
from torchrda.report.wording import concerns, gain, standing_decisions

BOUND = {"bound": {"loss": "error rate"}}


def audited(low, error, high, guess, **changes):
    audit = {"low": low, "error": error, "high": high, "guess_error": guess, "commonest": "No", "classes": []}
    audit |= {"rows": 60, "blank": 0, "population": 900, "verdict": None, "more_labels": 120}
    return BOUND | {"audit": audit | changes}


@pytest.mark.parametrize(
    "verdict, guess", [*product([None, "holds", "undecided", "fails"], [0.27, 0.5, 0.7])]
)
def test_only_a_model_that_beats_guessing_and_fails_nothing_is_to_be_used(verdict, guess):
    advice = advise(audited(0.31, 0.43, 0.57, guess, verdict=verdict), Names("runs/my run"))
    usable = guess > 0.43 if verdict == "holds" else verdict is None and guess > 0.57
    assert advice.step.startswith("Use the model") == usable
    assert advice.verdict.startswith("Do not use") == (
        verdict == "fails" or (guess < 0.43 and verdict != "holds")
    )
    verb = "export" if usable else "improve" if advice.tone == "bad" else "ask"
    assert advice.commands[0].startswith(f"torchrda {verb} 'runs/my run'")
    assert f"Always answering 'No' errs on {guess:.1%}" in advice.reason


def gate(measure, verdict, value=0.5):
    return {"measure": measure, "label": "ill", "needs": 0.8, "value": value, "verdict": verdict}


def test_a_constant_model_is_not_to_be_used_although_it_finds_all_the_ill():
    classes = [{"label": "ill", "precision": {"rows": 60}}]
    found = audited(0.3, 0.44, 0.6, 0.44, verdict="holds", gates=[gate("recall", "holds")], classes=classes)
    assert advise(found, Names()).commands == ["torchrda improve RUN SHEET --out NEW_RUN"]


@pytest.mark.parametrize(
    "measures, rule, hint",
    [
        (["recall"], None, "ill=0.25"),
        (["recall"], {"threshold": {"ill": 0.1}}, "ill=0.05"),
        (["precision"], {"threshold": {"ill": 0.9}}, "ill=0.95"),
        (["recall"], {"costs": {"ill": 3}}, None),
        (["recall", "precision"], None, None),
    ],
)
def test_a_suggested_threshold_goes_the_right_way(measures, rule, hint):
    found = audited(0, 0.1, 0.2, 0.5, verdict="fails", gates=[gate(each, "fails") for each in measures])
    step = advise(found | {"rule": rule}, Names()).step
    assert re.findall("--threshold (.*)`", step) == [hint] * bool(hint)


def test_one_missed_row_is_no_weak_point():
    def found(hits, misses):
        return concerns(
            audited(
                0, 0.1, 0.2, 0.5, classes=[{"label": 6, "recall": share_interval(hits, misses, 0, 0, 0.05)}]
            )
        )

    assert not found(0, 1) + found(1, 3) + found(30, 10)
    assert found(2, 18) == ["On the audited rows the model finds only 10% of the 20 rows of the class '6'."]


def test_a_guess_at_the_class_shares_does_not_stand_beside_an_alarm():
    metrics = {"decisions": ["a", "b"], "findings": [{"code": "measured"}, {"code": "class_shares"}]}
    assert standing_decisions(metrics) == ["a", "b"]
    assert standing_decisions(metrics | {"alarms": [{"code": "predictions_moved"}]}) == ["a"]


@pytest.mark.parametrize(
    "low, high, words",
    [
        (0.01, 0.2, "helped. .* −10.0 points, within −20.0 to −1.0"),
        (-0.02, 0.2, "cannot tell"),
        (-0.2, -0.01, "harm"),
    ],
)
def test_the_gain_is_called_one_only_if_its_interval_says_so(low, high, words):
    assert re.search(words, gain({"gain": {"value": 0.1, "low": low, "high": high, "rows": 9}}, BOUND))
