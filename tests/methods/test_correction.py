"""The correction that a few labels teach."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from torchrda.methods import correction
from torchrda.methods.correction import Scored, fit_correction


def first(scored, count=60):
    return Scored(scored.scores[:count], [x[:count] for x in scored.blocks])


def test_a_regression_is_ridge_regression_on_the_residuals(monkeypatch):
    monkeypatch.setattr(correction, "_BIASES", (1.0,))
    monkeypatch.setattr(correction, "_SLOPES", (2.0,))
    rows, scores = 3 + torch.randn(300, 4), 50 + 5 * torch.randn(300)
    labels = (1.3 * scores + 2 * rows[:, 0] + torch.randn(300)).double()
    found, _ = fit_correction(None, first(batch := Scored(scores, [rows])), labels[:60], batch)
    unit, centred = (labels - scores)[:60].square().mean().sqrt(), rows - rows.mean(0)
    columns = [
        0.4 * (scores - scores.mean()) / unit,
        torch.ones(300),
        *(2 * centred / centred.square().sum(1).mean().sqrt()).T,
    ]
    design = np.column_stack(columns)
    expected = Ridge(1, fit_intercept=False).fit(design[:60], (labels - scores)[:60]).predict(design)
    np.testing.assert_allclose(found(scores, rows) - scores, expected, atol=0.01)


@pytest.mark.parametrize("fault", ["none", "shares", "column", "certain"])
def test_labels_mend_a_fault_and_leave_a_sound_model_alone(fault):
    rows = torch.randn(3000, 3)
    odds = 2 * rows[:, 0] + 2 * (fault == "shares") + 3 * (fault == "column") * rows[:, 1]
    labels, scores = odds.sigmoid().bernoulli().long(), torch.stack([0 * odds, 2 * rows[:, 0]], 1)
    scores = (scores == scores.amax(1, keepdim=True)).log() if fault == "certain" else scores
    found, _ = fit_correction(None, first(batch := Scored(scores, [rows]), 100), labels[:100], batch)
    chances = found(scores, rows).softmax(1)
    accuracy, best = ((x == labels).float().mean() for x in (chances.argmax(1), odds > 0))
    assert accuracy > best - 0.03 and abs(chances.amax(1).mean() - accuracy) < 0.09
