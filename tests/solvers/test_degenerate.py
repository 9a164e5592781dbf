"""Degenerate and bad input gives a correct result, a warning or a clear error."""

import random
import sys
import warnings

import pytest
import torch

from torchrda.functional import cell_statistics, lambda_shift_risk, multiclass_hinge
from torchrda.solvers import (
    CollapseWarning,
    ConvergenceWarning,
    interior_point,
    newton,
    solve_lasso,
    solve_ridge,
    solve_svm,
)

pytestmark = pytest.mark.filterwarnings("error::torchrda.solvers.ConvergenceWarning")


def data(rows=30, width=3):
    labels = torch.arange(rows) % 2 * 2 - 1
    features = torch.randn(rows, width, dtype=torch.float64) + labels[:, None]
    return features, labels, torch.arange(rows) % 3, torch.tensor([0.5, 0.3, 0.2])


DAMAGE = {
    "nothing": lambda X, y, r: (X, y, r),
    "one row": lambda X, y, r: (X[:1], y[:1], r[:1]),
    "two rows": lambda X, y, r: (X[:2], y[:2], r[:2]),
    "one region": lambda X, y, r: (X, y, 0 * r),
    "duplicate rows": lambda X, y, r: (X.repeat(4, 1), y.repeat(4), r.repeat(4)),
    "contradicting rows": lambda X, y, r: (X.repeat(2, 1), torch.cat([y, -y]), r.repeat(2)),
    "constant features": lambda X, y, r: (torch.ones_like(X), y, r),
    "repeated columns": lambda X, y, r: (X.repeat(1, 20), y, r),
    "a class of one": lambda X, y, r: (X, torch.where(torch.arange(len(y)) == 0, -1, 1), r),
    "huge": lambda X, y, r: (1e4 * X + 1e7, y, r),
    "tiny": lambda X, y, r: (1e-6 * X, y, r),
    "half": lambda X, y, r: (X.half(), y, r),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::torchrda.solvers.CollapseWarning")
@pytest.mark.parametrize("cell", ["max", "mean"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_degenerate_data_are_solved(damage, cell, device):
    *rows, mass = data()
    X, y, regions = (values.to(device) for values in DAMAGE[damage](*rows))
    X.requires_grad_()
    for solution in (
        solve_svm(X, y, regions, mass, cell=cell),
        solve_svm(X, y + 1, regions, mass, cell=cell, num_classes=4),
        solve_ridge(X, y * (1.0 + regions), regions, mass, cell=cell),
    ):
        assert solution.gap <= 1e-6 * solution.objective
        assert solution.weight.device == X.device
        assert (
            torch.autograd.grad(solution.weight.square().sum() + solution.bias.sum(), X)[0].isfinite().all()
        )


def test_a_missing_class_costs_nothing():
    X, y, regions, mass = data()
    solution = solve_svm(X, y + 1, regions, mass, cell="mean", num_classes=4)
    losses = multiclass_hinge(X @ solution.weight.T + solution.bias, y + 1)
    stats = cell_statistics(losses, regions, y + 1, num_regions=3, num_labels=4)
    risk = lambda_shift_risk(stats.losses("mean"), stats.label_shares, mass)
    assert (100 * risk + solution.weight.square().sum() / 2).item() == pytest.approx(
        solution.objective.item()
    )


def test_collapse_is_reported_whatever_the_scale():
    X, y, regions, mass = data(300, 1)
    with pytest.warns(CollapseWarning, match="Lower lam"):
        solution = solve_svm(X, y, regions, mass, lam=1)
    assert solution.collapsed
    assert solution.objective.item() == pytest.approx(100)
    # These weights are tiny too, but real.
    assert not solve_svm(1e4 * X, y, regions, mass, cell="mean").collapsed


def test_failure_to_converge_is_reported(monkeypatch):
    monkeypatch.setattr(interior_point, "MAX_ITERATIONS", 3)
    with pytest.warns(ConvergenceWarning, match="gap"):
        assert solve_svm(*data(), cell="mean").status == "inaccurate"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lam": 1.5}, "lam must"),
        ({"C": 0}, "C must"),
        ({"cell": "median"}, "cell must"),
        ({"backend": "other"}, "backend must"),
        ({"tolerance": 0}, "tolerance must"),
        ({"features": torch.zeros(0, 3)}, "features must"),
        ({"features": torch.full((30, 3), torch.nan)}, "NaN"),
        ({"labels": torch.ones(29)}, "each of the 30 rows"),
        ({"labels": torch.arange(30) % 2}, "pass num_classes"),
        ({"num_classes": 2}, "class indices"),
        ({"regions": torch.arange(30)}, "from 0 to 2"),
        ({"target_mass": torch.tensor([1.0, -1, 1])}, "target_mass"),
        ({"target_mass": torch.tensor([0.0, 0, 0, 1])}, "No region"),
    ],
)
def test_bad_input(change, message):
    arguments = dict(zip(["features", "labels", "regions", "target_mass"], data(), strict=True))
    with pytest.raises(ValueError, match=message):
        solve_svm(**arguments | change)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cvxpy", None)
    with pytest.raises(ImportError, match=r"pip install -e .*\[cvx\]"):
        solve_lasso(*data())


def test_a_program_beyond_the_size_limit_is_refused(monkeypatch):
    monkeypatch.setattr(newton, "MAX_SIZE", 20)
    assert solve_svm(*data(100, 10), cell="mean").status == "optimal"
    with pytest.raises(ValueError, match="reduce the features"):
        solve_svm(*data(100, 50), cell="mean")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::torchrda.solvers.CollapseWarning")
@pytest.mark.parametrize("seed", range(40))
def test_random_scales_and_settings_converge(seed):
    """With λ = 0 and the cell maximum, rounding can stop the solver at a gap near 1e-5, and it warns."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    pick = random.Random(seed).choice
    X, y, regions, mass = data(pick([3, 40, 300]), pick([1, 8, 50]))
    X = pick([X, X.round()]) * pick([1e-2, 1, 1e2])
    settings = {"lam": pick([0, 0.1, 1]), "C": pick([0.1, 100, 1e4]), "cell": pick(["max", "mean"])}
    for solution in (
        solve_svm(X, y, regions, mass, **settings),
        solve_svm(X, y + 1 - regions % 2 * y, regions, mass, num_classes=3, **settings),
        solve_ridge(X, X[:, 0] + y, regions, mass, **settings),
    ):
        assert solution.gap <= 1e-4 * solution.objective
        assert solution.status == "optimal" or (settings["lam"], settings["cell"]) == (0, "max")
