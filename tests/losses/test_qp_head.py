import copy

import pytest
import torch
from torch import nn

from torchrda.functional import multiclass_hinge
from torchrda.losses.qp_head import QPHead
from torchrda.solvers import solve_svm

pytestmark = pytest.mark.filterwarnings("error::torchrda.solvers.ConvergenceWarning")


def batch(rows=24, device="cpu"):
    labels = torch.arange(rows, device=device) % 3
    features = 0.3 * torch.randn(rows, 5, device=device) + nn.functional.one_hot(labels, 5)
    return features.requires_grad_(), labels, labels, torch.tensor([0.4, 0.3, 0.2, 0.1], device=device)


@pytest.mark.parametrize("backend", ["native", "cvxpylayers"])
def test_survives_autocast_a_missing_class_copying_and_saving(backend, device):
    if backend == "cvxpylayers":
        pytest.importorskip(backend)
    head, encoder = QPHead(5, 4, backend=backend).to(device), nn.Linear(5, 5).to(device)
    inputs, labels, regions, mass = batch(device=device)
    with torch.autocast(device.type, torch.bfloat16):
        features = inputs + 0.1 * encoder(inputs)
        weight, bias = head.solve(features.bfloat16(), labels, regions, mass)
        (weight.square().sum() + bias.square().sum()).backward()
    assert 0 < encoder.weight.grad.norm() < torch.inf
    assert (head(features).argmax(1) == labels).float().mean() > 0.9

    fresh = QPHead(5, 4).to(device)
    fresh.load_state_dict(head.state_dict())
    assert list(head.state_dict()) == ["weight", "bias"]
    assert torch.equal(fresh(features), head(features))
    assert torch.equal(copy.deepcopy(head)(features), head(features))


def test_eval_mode_is_exact_and_training_mode_close():
    data = batch()
    exact = solve_svm(*data, cell="mean", num_classes=3).weight
    with torch.inference_mode():
        assert torch.equal(QPHead(5, 3).eval().solve(*data)[0], exact)
    assert (QPHead(5, 3).solve(*data)[0] - exact).norm() < 0.05 * exact.norm()


def test_lam_lowers_the_loss_of_a_rare_class():
    labels = (torch.arange(400) < 20).long()
    features, shares = torch.randn(400, 2) + labels[:, None], torch.tensor([0.95, 0.05])

    def rare_loss(lam):
        head = QPHead(2, 2, lam=lam, C=10).eval()
        head.solve_by_class(features, labels, shares)
        return multiclass_hinge(head(features), labels)[:20].mean()

    assert rare_loss(0.8) < 0.7 * rare_loss(0)


def test_detach_stops_the_gradient():
    assert not QPHead(5, 3, detach=True).solve(*batch())[0].requires_grad


def test_a_batch_outside_the_target_keeps_the_last_solution():
    head, (features, labels, regions, mass) = QPHead(5, 3), batch()
    weight, _ = head.solve(features, labels, regions, mass)
    elsewhere = torch.tensor([0.0, 0, 0, 1])
    assert torch.equal(head.solve(features, labels, regions, elsewhere)[0], weight)
    with pytest.raises(ValueError, match="No region holds both"):
        head.eval().solve(features, labels, regions, elsewhere)


def test_an_encoder_learns_through_the_solution():
    inputs = torch.randn(400, 2)
    labels = (inputs.norm(dim=1) > 1.2).long()  # no linear head can do this
    encoder, head = nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 3)), QPHead(3, 2)
    optimiser = torch.optim.Adam(encoder.parameters(), 0.03)
    for _ in range(40):
        rows = torch.randperm(400)[:48]
        features, y = encoder(inputs[rows]), labels[rows]
        logits = nn.functional.linear(features, *head.solve(features, y, y, torch.full((2,), 0.5)))
        optimiser.zero_grad()
        multiclass_hinge(logits, y).mean().backward()
        optimiser.step()
    assert (head(encoder(inputs)).argmax(1) == labels).float().mean() > 0.9
