"""The frozen classifier's head: its program, its two solvers, and what λ does."""

import cvxpy as cp
import numpy as np
import pytest
import torch
from torch.nn.functional import pad

from torchrda.encoders.plain import Identity
from torchrda.estimators import LambdaShiftClassifier
from torchrda.losses.heads import LinearHead
from torchrda.methods.base import Domains
from torchrda.methods.frozen_classifier import FrozenClassifier
from torchrda.solvers.anchored import AnchoredSVM


def domains(classes=3, gap=0.7, count=450, seed=0, shares=None):
    rng = np.random.default_rng(seed)
    means, offset = gap * rng.normal(size=(classes, 12)), 0.6 * rng.normal(size=12)
    labels, truth = (rng.choice(classes, count, p=shares) for _ in range(2))
    source, target = (means[x] + rng.normal(size=(count, 12)) for x in (labels, truth))
    return source, labels, target + offset, truth


def program(lam, C, classes):
    shares, weights = torch.rand(30, 1), torch.rand(30)
    rows, labels = pad(torch.randn(30, 4), (0, 1), value=1.0), torch.randint(classes, (30, 2))
    shares, anchor = torch.cat([shares, 1 - shares], 1), torch.randn(classes, 5)
    return AnchoredSVM(rows, labels, shares, weights / weights.sum(), anchor, lam, C)


@pytest.mark.parametrize(("lam", "C", "classes"), [(0, 1, 2), (0.3, 0.1, 3), (0.3, 30, 4), (1, 1, 3)])
def test_the_exact_head_matches_cvxpy(lam, C, classes):
    ours, weight, risk = program(lam, C, classes), cp.Variable((classes, 5)), 0
    for row, labels, shares, share in zip(*(x.double().numpy() for x in ours[:4]), strict=True):
        scores = weight @ row
        losses = [cp.max(scores + (np.arange(classes) != v)) - scores[int(v)] for v in labels]
        risk += share * ((1 - lam) * (shares @ cp.hstack(losses)) + lam * cp.maximum(*losses))
    least = cp.Problem(cp.Minimize(risk + cp.sum_squares(weight - ours.anchor.numpy()) / (2 * C))).solve(
        "CLARABEL"
    )
    found = ours.solve()
    assert float(ours.objective(found)) == pytest.approx(least, abs=1e-5)
    np.testing.assert_allclose(found, weight.value, atol=0.01)


@pytest.mark.parametrize("C", [0.1, 1, 10])
def test_gradient_steps_come_close_to_the_exact_head(C, monkeypatch):
    monkeypatch.setattr(LinearHead, "calibrate", lambda *args: None)
    source, labels, target, _ = map(torch.tensor, domains())
    method, rows = FrozenClassifier(lam=0.3, C=C), Domains(source.float(), labels, target.float())
    started, trained = (method.predictor(Identity([12]), [0, 1, 2], frozen=True) for _ in range(2))
    posed = method.start(started, rows).program
    method.fit(trained, rows)
    weights = posed.anchor, trained.head.of(torch.arange(3)).detach(), posed.solve()
    start, reached, least = (float(posed.objective(x)) for x in weights)
    assert least - 1e-5 <= reached < least + 0.05 * (start - least)


def test_the_exact_head_is_a_setting():
    source, labels, target, _ = domains()
    steps, exact = (LambdaShiftClassifier(head=x).fit(source, labels, target) for x in ("linear", "qp"))
    assert 0 < np.abs(steps.predict_proba(target) - exact.predict_proba(target)).mean() < 0.01


def test_the_predictor_is_one_linear_layer_on_the_space():
    source, labels, target, _ = domains()
    model = LambdaShiftClassifier().fit(source, labels, target)
    head, rows = model.predictor_.head, model.predictor_.body(torch.tensor(target).float())
    expected = (rows @ head.weight.T + head.bias).softmax(1).detach()
    np.testing.assert_allclose(model.predict_proba(target), expected, atol=1e-5)
    np.testing.assert_array_equal(model.predict_proba(source), model.predict_proba(source, domain="source"))


def test_lam_lowers_the_loss_of_the_worse_label_that_can_occur():
    source, labels, target, _ = map(torch.tensor, domains(gap=0.4))
    method = FrozenClassifier()
    predictor = method.predictor(Identity([12]), [0, 1, 2], frozen=True)
    posed = method.start(predictor, Domains(source.float(), labels, target.float())).program
    worst = posed._replace(lam=1.0)
    risks = [float(worst.objective(posed._replace(lam=lam).solve())) for lam in (0.0, 0.5, 1.0)]
    assert risks[0] > risks[1] + 1e-3 > risks[2] + 1e-3


@pytest.mark.parametrize("lam", ["auto", 1])
def test_lam_gives_nothing_to_a_class_that_the_target_rules_out(lam):
    source, labels, target, truth = domains(4, 0.5, 1500, shares=[0.7, 0.29, 0.005, 0.005])
    plain, guarded = (LambdaShiftClassifier(x).fit(source, labels, target) for x in (0, lam))
    assert (guarded.predict(target) >= 2).mean() < 0.04
    assert guarded.score(target, truth) > plain.score(target, truth) - 0.03


def test_a_target_like_the_source_moves_no_boundary():
    source, labels, *_ = domains(gap=0.3, count=900)
    plain, adapted = (
        LambdaShiftClassifier().fit(source[:500], labels[:500], x) for x in (None, source[500:])
    )
    assert (plain.predict(source) == adapted.predict(source)).mean() > 0.97


def test_lam_acts_only_where_there_is_a_shift():
    source, labels, target, _ = domains()
    assert LambdaShiftClassifier().fit(source, labels, target).lam_ == 0.1
    assert LambdaShiftClassifier().fit(source[:300], labels[:300], source[300:]).lam_ == 0
    assert LambdaShiftClassifier(0.5).fit(source, labels).lam_ == 0
    bridged = LambdaShiftClassifier().fit(source, labels, source + 1000)
    assert "bridged" in dict(bridged.outcome_.findings) and bridged.lam_ == 0.1


@pytest.mark.parametrize("adapted", [False, True])
def test_probabilities_are_calibrated(adapted):
    source, labels, target, truth = domains(gap=0.7, count=4000)
    model = LambdaShiftClassifier().fit(source[:1500], labels[:1500], target[:1500] if adapted else None)
    rows, truth = (target[1500:], truth[1500:]) if adapted else (source[1500:], labels[1500:])
    assert model.predict_proba(rows).max(1).mean() == pytest.approx(model.score(rows, truth), abs=0.08)


def test_calibration_restores_the_scale_of_the_scores():
    head, rows, weight, classes = (
        LinearHead(4, 3),
        torch.randn(500, 3),
        torch.randn(3, 4),
        torch.tensor([0, 1, 3]),
    )
    chances = (pad(rows, (0, 1), value=1.0) @ weight.T).softmax(1)
    head.start(weight / 3, classes)
    head.calibrate(rows, chances, classes)
    torch.testing.assert_close(head(rows).softmax(1)[:, classes], chances, atol=0.02, rtol=0)
