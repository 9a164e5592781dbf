"""Gates, groups and the gain over the source-only model, by simulation and against scikit-learn."""

import numpy as np
import pytest
from sklearn.metrics import precision_score, recall_score

from torchrda.bounds.auditing import Sample
from torchrda.runs.audit_result import _gain
from torchrda.runs.gates import Audited, Gate, judge, read_gates
from torchrda.runs.ledger import Draws

# Recall 0.75, precision 0.6.
LABELS, PREDICTIONS = np.repeat([list("iiww"), list("iwiw")], [150, 50, 100, 700], 1).astype(object)


def audited(rows, delta=0.05, labels=LABELS):
    losses = np.where(labels[rows] == "", np.nan, labels[rows] != PREDICTIONS[rows])
    return Audited(Sample(losses, 1000, min(len(rows), 60), delta, True), 1, labels[rows], PREDICTIONS[rows])


def limits(measure, rows, delta):
    return Gate(measure, "i", 0.5)._misses(found := audited(rows, delta), found.sample).limits()


@pytest.mark.slow
def test_recall_and_precision_keep_delta_under_repeated_sheets():
    rng, wrong = np.random.default_rng(0), []
    for _ in range(60):
        order = rng.permutation(1000)
        for measure, missed in ("recall", 0.25), ("precision", 0.4):
            low, high = np.transpose([limits(measure, order[:n], 0.2) for n in (40, 80, 160, 320, 640)])
            wrong.append([low.max() > missed, high.min() < missed])
            assert high[-1] - low[-1] < 0.2
    assert (np.mean(wrong, 0) <= 0.2).all()


def test_the_gates_share_delta_and_the_worst_verdict_counts():
    rows = audited(order := np.random.default_rng(0).permutation(1000)[:400])
    sure, open_, failing = Gate("recall", "i", 0.5), Gate("recall", "i", 0.74), Gate("precision", "i", 0.85)
    found = judge([sure, open_, failing], rows)
    assert (
        [x["verdict"] for x in found["gates"]]
        == ["holds", "undecided", "fails"]
        == [*(judge(x, rows)["verdict"] for x in ([sure], [sure, open_])), found["verdict"]]
    )
    expected = [x(LABELS[order], PREDICTIONS[order], pos_label="i") for x in (recall_score, precision_score)]
    assert [x["value"] for x in found["gates"][1:]] == pytest.approx(expected)
    assert found["gates"][0]["low"] < judge([sure], rows)["gates"][0]["low"]
    assert judge([open_], rows)["more_labels"] > 0


def test_with_every_label_the_gates_are_exact():
    exact, above = (judge([Gate("recall", "i", x)], audited(np.arange(1000))) for x in (0.75, 0.751))
    assert (exact["verdict"], above["verdict"]) == ("holds", "fails")


def test_blank_rows_cannot_help_a_gate():
    order, blanked = (
        np.random.default_rng(0).permutation(1000)[:300],
        np.where(LABELS == PREDICTIONS, LABELS, ""),
    )
    for gate in Gate("recall", "i", 0.8), Gate("precision", "i", 0.8):
        whole, found = (gate.judge(audited(order, labels=x), 0.05) for x in (LABELS, blanked))
        assert found["low"] <= whole["low"] + 1e-9 and found["high"] >= whole["high"]
        assert found["verdict"] == "undecided"


@pytest.mark.slow
def test_the_gain_keeps_delta_and_is_narrowed_by_the_rows_that_agree():
    rng, other, missed = np.random.default_rng(0), PREDICTIONS.copy(), []
    other[:60], other[150:170] = "w", "i"  # 60 rows worse and 20 better
    for _ in range(60):
        rows = rng.permutation(1000)[:100]
        draws = Draws("", True, 1000, predictions=[*PREDICTIONS[rows]], baseline=[*other[rows]])
        wide = _gain(draws, [*LABELS[rows]], None, 0.1)
        draws.differing = 80
        found = _gain(draws, [*LABELS[rows]], None, 0.1)
        missed.append([found["low"] > 0.04, found["high"] < 0.04, wide["low"] > 0.04, wide["high"] < 0.04])
        assert -0.08 <= found["low"] < found["high"] <= 0.08 and wide["high"] - wide["low"] > 0.1
    assert (np.mean(missed, 0) <= 0.1).all()


@pytest.mark.parametrize(
    "recall, message",
    [
        ("ill=80", "Write 80% as 0.8"),
        ("0.8", "needs a class and a number.*write CLASS=0.8"),
        ({"sick": 0.8}, "'sick', which is no class"),
        ("ill=high", "Give a number"),
        (["ill=0.8", "ILL=0.7"], "twice"),
    ],
)
def test_a_bad_gate_is_named(recall, message):
    with pytest.raises(ValueError, match=message):
        read_gates(None, recall, None, ["ill", "well"], None)
