import numpy as np
import pytest
import torch
from scipy.optimize import linprog

from torchrda.functional import (
    binary_hinge,
    cell_statistics,
    lambda_shift_risk,
    multiclass_hinge,
    ordinary_limits,
    region_mass,
)


def instance(seed, regions=5, labels=4):
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet(np.ones(labels), regions) * (rng.random((regions, labels)) > 0.3)
    shares[:, 0] += 1 - shares.sum(1)
    return [
        torch.tensor(x) for x in (rng.random((regions, labels)) * 3, shares, rng.dirichlet(np.ones(regions)))
    ]


@pytest.mark.parametrize("lam", [0, 0.1, 0.5, 0.93, 1])
@pytest.mark.parametrize("seed", range(4))
def test_risk_is_the_linear_program_over_definition_2(seed, lam):
    losses, shares, mass = instance(seed)
    worst = 0
    for loss, sigma, weight in zip(losses.numpy(), shares.numpy(), mass.numpy(), strict=True):
        limits = np.stack([sigma * (1 - lam), sigma + lam * (1 - sigma)], 1)
        worst -= weight * linprog(-loss, A_eq=np.ones((1, len(loss))), b_eq=[1], bounds=limits).fun
    assert lambda_shift_risk(losses, shares, mass, lam=lam).item() == pytest.approx(worst, abs=1e-9)


def test_risk_passes_gradcheck():
    inputs = [each.requires_grad_() for each in instance(0)]
    assert torch.autograd.gradcheck(lambda *x: lambda_shift_risk(*x, lam=0.3), inputs)


def test_empty_cells_and_regions():
    losses, shares = torch.tensor([[1.0, 2.0], [3.0, 5.0]]), torch.tensor([[1.0, 0.0], [0.0, 0.0]])
    mass = torch.tensor([0.5, 0.5])
    assert lambda_shift_risk(losses, shares, mass, lam=0.5) == (1.5 + 5) / 2
    assert lambda_shift_risk(losses, shares, mass, lam=0.5, empty_loss=9) == (5 + 9) / 2


@pytest.mark.parametrize("lam", [-0.1, 1.1, float("nan")])
def test_lam_outside_the_unit_interval_is_refused(lam):
    with pytest.raises(ValueError, match="between 0"):
        lambda_shift_risk(*instance(0), lam=lam)


def test_shapes_that_would_broadcast_are_refused():
    losses, shares, mass = instance(0)
    with pytest.raises(ValueError, match="shapes"):
        lambda_shift_risk(losses, shares, mass[:, None])


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
def test_statistics_match_a_loop_and_merge(dtype, device):
    losses = torch.randn(60).to(device, dtype)
    regions, labels = torch.randint(7, (60,), device=device), torch.randint(3, (60,), device=device)

    def of(rows):
        return cell_statistics(losses[rows], regions[rows], labels[rows], num_regions=8, num_labels=3)

    merged = of(slice(0, 25)) + of(slice(25, 25)) + of(slice(25, 60))
    for region in range(8):
        for label in range(3):
            cell = losses[(regions == region) & (labels == label)].tolist()
            share = len(cell) / max((regions == region).sum().item(), 1)
            assert merged.label_shares[region, label].item() == pytest.approx(share)
            assert merged.losses("max")[region, label].item() == max(cell, default=0)
            assert merged.losses("mean")[region, label].item() == pytest.approx(
                np.mean(cell or [0]), abs=1e-6
            )


@pytest.mark.parametrize("cell", ["max", "mean"])
def test_gradients_pass_through_merged_statistics(cell):
    regions, labels = torch.randint(4, (20,)), torch.randint(2, (20,))

    def risk(losses):
        parts = zip(losses.chunk(2), regions.chunk(2), labels.chunk(2), strict=True)
        left, right = (cell_statistics(*part, num_regions=5, num_labels=2) for part in parts)
        both = left + right
        return lambda_shift_risk(both.losses(cell), both.label_shares, region_mass(regions, 5).double(), 0.2)

    assert torch.autograd.gradcheck(risk, torch.rand(20, dtype=torch.float64, requires_grad=True))


def test_multiclass_hinge_matches_a_loop_also_on_ties():
    logits = torch.cat([torch.randn(20, 4), torch.zeros(1, 4)])
    expected = [
        [max(0, 1 + max(row[:v] + row[v + 1 :]) - row[v]) for v in range(4)] for row in logits.tolist()
    ]
    torch.testing.assert_close(multiclass_hinge(logits), torch.tensor(expected))


def test_two_class_hinge_is_the_binary_one():
    logits, labels = torch.randn(20, 2), torch.randint(2, (20,))
    torch.testing.assert_close(
        multiclass_hinge(logits, labels), binary_hinge(logits.diff()[:, 0], 2 * labels - 1)
    )


@pytest.mark.parametrize("rows", [10, 99, 350])
def test_ordinary_limits_match_a_plain_loop(rows):
    values = torch.randn(rows, 40, dtype=torch.float64) / torch.rand(rows, 40) ** torch.linspace(0, 3, 40)
    expected, outer = [], max(1, rows // 100)
    for column in values.T.sort().values.tolist():
        low, high = column[outer], column[-1 - outer]
        kept = [each for each in column if low - 5 * (high - low) <= each <= high + 5 * (high - low)]
        expected.append(
            [kept[0] if kept[0] > column[0] else -torch.inf, kept[-1] if kept[-1] < column[-1] else torch.inf]
        )
    limits = ordinary_limits(values)
    assert limits.T.tolist() == expected and 0 < limits.isfinite().sum() < limits.numel()


def test_a_rare_flag_is_not_wild():
    assert ordinary_limits(torch.eye(300)).isinf().all()
