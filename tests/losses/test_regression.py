import copy

import pytest
import torch
from torch import nn

from torchrda.losses import LambdaShiftRegressionLoss


def batch(rows=64, shift=0.5):
    source, target = torch.randn(rows, 2), torch.randn(rows + 3, 2) + shift
    features = {"source_features": source, "target_features": target}
    return (source[:, 0].clone().requires_grad_(), source.sum(1), target[:, 0]), features


@pytest.mark.parametrize("cell", ["mean", "max"])
@pytest.mark.parametrize("lam", [0, 0.3, 1])
def test_it_equals_a_plain_loop(lam, cell):
    predictions, labels = torch.randn(2, 60, dtype=torch.float64)
    source, target = torch.randint(4, (60,)), torch.randint(4, (50,))
    bins, errors, expected = labels.argsort().argsort() // 20, (predictions - labels) ** 2, 0
    for region in range(4):
        cells = [errors[(source == region) & (bins == each)] for each in range(3)]
        losses = [
            (len(rows) / (source == region).sum(), getattr(rows, cell)()) for rows in cells if len(rows)
        ]
        risk = (1 - lam) * sum(share * loss for share, loss in losses) + lam * max(loss for _, loss in losses)
        expected += (target == region).double().mean() * risk
    criterion = LambdaShiftRegressionLoss(lam, bins=3, cell=cell, guard=False).eval()

    def loss(values):
        return criterion(values, labels, source_regions=source, target_regions=target)

    assert loss(predictions).item() == pytest.approx(expected.item(), rel=1e-6)
    assert torch.autograd.gradcheck(loss, predictions.requires_grad_())


def test_without_overlap_it_is_the_mean_squared_error():
    (predictions, labels, target), features = batch(shift=50)
    criterion = LambdaShiftRegressionLoss()
    loss = criterion(predictions[:, None], labels, target, **features)
    torch.testing.assert_close(loss, nn.functional.mse_loss(predictions, labels))
    assert criterion.terms["trust"] == 0


def test_in_a_plain_loop_it_beats_the_mean_squared_error():
    def error(adapted):
        torch.manual_seed(0)
        model, criterion = nn.Linear(1, 1), LambdaShiftRegressionLoss()
        optimizer = torch.optim.Adam(model.parameters(), 0.03)
        for _ in range(250):
            x, t = torch.randn(64, 1), 1 + 0.4 * torch.randn(48, 1)
            loss = (
                criterion(model(x), x**2, model(t), source_features=x, target_features=t)
                if adapted
                else (model(x) - x**2).square().mean()
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        t = 1 + 0.4 * torch.randn(1000, 1)
        return (model(t) - t**2).square().mean()

    assert error(True) < error(False) / 3


def test_its_state_is_saved_and_evaluation_leaves_it_alone(device):
    criterion, restored = (LambdaShiftRegressionLoss(0.2).to(device) for _ in range(2))
    rows, features = batch()
    rows, features = [each.to(device) for each in rows], {key: x.to(device) for key, x in features.items()}
    for _ in range(2):
        before = copy.deepcopy(criterion.state_dict())
        criterion.eval()(*rows, **features)
        torch.testing.assert_close(criterion.state_dict(), before)
        criterion.train()(*rows, **features)
    restored.load_state_dict(criterion.state_dict())
    torch.testing.assert_close(restored(*rows, **features), criterion(*rows, **features))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize(("rows", "target_rows"), [(1, 1), (5, 0), (40, 2)])
def test_degenerate_batches(dtype, rows, target_rows):
    predictions = torch.full((rows,), 512, dtype=dtype, requires_grad=True)
    criterion = LambdaShiftRegressionLoss(0.5)
    for _ in range(2):
        loss = criterion(predictions, torch.zeros(rows), predictions[:target_rows])
        assert loss.item() == pytest.approx(512**2)
    loss.backward()
    assert predictions.grad.isfinite().all()


def test_bad_input():
    (predictions, labels, target), features = batch()
    criterion = LambdaShiftRegressionLoss()
    for call, message in [
        (lambda: LambdaShiftRegressionLoss(2), "lam"),
        (lambda: criterion(predictions, labels[1:], target), "each source row"),
        (lambda: criterion(features["source_features"], labels, target), r"\(N, 1\)"),
        (lambda: criterion(predictions, labels / 0, target), "NaN"),
        (lambda: criterion(predictions, labels), "target_predictions"),
        (lambda: criterion(predictions, labels, target, source_features=labels), "both"),
        (
            lambda: criterion(
                predictions, labels, source_regions=torch.ones(64).long(), region_weights=torch.ones(1)
            ),
            "between 0 and 0",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
