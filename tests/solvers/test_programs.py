"""Both back ends against the paper's programs written out literally, and against scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn.svm import SVC

from torchrda.solvers import interior_point, solve_lasso, solve_ridge, solve_svm

cp = pytest.importorskip("cvxpy")
pytest.importorskip("cvxpylayers")
pytestmark = pytest.mark.filterwarnings(
    "ignore::torchrda.solvers.CollapseWarning", "error::torchrda.solvers.ConvergenceWarning"
)
TIGHT = {"solver": "CLARABEL", "tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10}


def instance(seed, kind, rows=40, width=4):
    """Region 0 is pure, region 4 has no source rows, and region 5 no target mass."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, width))
    if kind in ("ridge", "lasso"):
        y = X[:, 0] - 2 * X[:, 1] + 0.3 * rng.normal(size=rows) + 3
        bins = np.digitize(y, np.linspace(y.min(), y.max(), 5)[1:-1])
    else:
        bins = np.arange(rows) % (2 if kind == "binary" else 3)
        X[np.arange(rows), bins] += 2.5
        y = 2 * bins - 1 if kind == "binary" else bins
    regions = rng.choice([1, 2, 3, 5], rows)
    regions[np.flatnonzero(bins == 1)[:5]] = 0
    return X, y, bins, regions, np.append(rng.dirichlet(np.ones(5)), 0)


def solve(kind, X, y, regions, mass, backend="native", **settings):
    data = [torch.as_tensor(a) for a in (X, y, regions, mass)]
    if kind == "lasso":
        return solve_lasso(*data, **settings)
    if kind == "ridge":
        return solve_ridge(*data, backend=backend, **settings)
    return solve_svm(*data, backend=backend, num_classes=3 if kind == "multiclass" else None, **settings)


def literal(kind, X, y, bins, regions, mass, lam, C, cell, shares=None):
    """(3)-(8) and (19)-(22), with the λ limits of Definition 2."""
    V = bins.max() + 1
    w, b = cp.Variable((X.shape[1], V if kind == "multiclass" else 1)), cp.Variable(V)
    if kind == "multiclass":
        h, own = X @ w + np.ones((len(X), 1)) @ b[None], np.eye(V)[y]
        losses = cp.max(h + 1 - own, axis=1) - cp.sum(cp.multiply(h, own), axis=1)
    else:
        h = X @ w[:, 0] + b[0]
        losses = cp.pos(1 - cp.multiply(y, h)) if kind == "binary" else cp.abs(y - h)
    region_loss, constraints = cp.Variable(len(mass), nonneg=True), []
    for i in np.unique(regions):
        cell_loss = cp.Variable(V, nonneg=True)
        sigma = np.bincount(bins[regions == i], minlength=V) / (regions == i).sum()
        if shares is not None:
            sigma = shares[i] * (sigma > 0) / (shares[i] @ (sigma > 0))
        for v in range(V):
            if len(rows := np.flatnonzero((regions == i) & (bins == v))):
                constraints.append(cell_loss[v] >= (losses[rows] if cell == "max" else cp.mean(losses[rows])))
            limits = np.where(np.arange(V) == v, sigma + lam * (1 - sigma), sigma * (1 - lam))
            constraints.append(region_loss[i] >= limits @ cell_loss)
    risk = mass @ (cp.square(region_loss) if kind in ("ridge", "lasso") else region_loss)
    penalty = cp.norm1(w) if kind == "lasso" else cp.sum_squares(w) / 2
    return cp.Problem(cp.Minimize(C * risk + penalty), constraints).solve(**TIGHT), w.value.T.squeeze()


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "lam"), list(enumerate([0, 0.1, 0.5, 1])))
@pytest.mark.parametrize("cell", ["max", "mean"])
@pytest.mark.parametrize("kind", ["binary", "multiclass", "ridge", "lasso"])
def test_back_ends_match_the_literal_program(kind, cell, seed, lam):
    X, y, bins, regions, mass = instance(seed, kind, width=50 if seed == 1 else 4)
    objective, weight = literal(kind, X, y, bins, regions, mass, lam, 10, cell)
    for backend in ["cvxpylayers"] if kind == "lasso" else ["native", "cvxpylayers"]:
        solution = solve(kind, X, y, regions, mass, backend, lam=lam, C=10, cell=cell)
        assert solution.objective.item() == pytest.approx(objective, abs=1e-6)
        assert solution.weight.numpy() == pytest.approx(weight, abs=1e-3)
        assert solution.unsupported_mass == pytest.approx(mass[4])
        assert solution.gap < 1e-5


@pytest.mark.parametrize("cell", ["max", "mean"])
@pytest.mark.parametrize("kind", ["binary", "multiclass", "ridge"])
def test_a_small_working_set_reaches_the_same_optimum(kind, cell):
    X, y, bins, regions, mass = instance(5, kind, rows=600)
    objective, _ = literal(kind, X, y, bins, regions, mass, 0.05, 10, cell)
    solution = solve(kind, X, y, regions, mass, lam=0.05, C=10, cell=cell)
    assert solution.objective.item() == pytest.approx(objective, abs=1e-6)


@pytest.mark.parametrize("cell", ["max", "mean"])
@pytest.mark.parametrize("kind", ["binary", "multiclass"])
def test_given_label_shares_take_the_place_of_counted_ones(kind, cell):
    X, y, bins, regions, mass = instance(2, kind)
    shares, settings = np.random.default_rng(0).uniform(0.1, 1, (6, bins.max() + 1)), {"C": 10, "cell": cell}
    objective, _ = literal(kind, X, y, bins, regions, mass, 0.2, **settings, shares=shares)
    for backend in ("native", "cvxpylayers"):
        solution = solve(kind, X, y, regions, mass, backend, lam=0.2, **settings, label_shares=shares)
        assert solution.objective.item() == pytest.approx(objective, abs=1e-6)
    for wrong in (shares[1:], 0 * shares):
        with pytest.raises(ValueError, match="label_shares must"):
            solve(kind, X, y, regions, mass, label_shares=wrong)


def svm_dual(X, y, regions, mass, lam, C, corrected):
    alpha = cp.Variable(len(y), nonneg=True)
    constraints = [y @ alpha == 0]
    for i in np.unique(regions):
        sigma = (y[regions == i] == 1).mean()
        positive, negative = (((regions == i) & (y == label)) @ alpha for label in (1, -1))
        constraints += [
            positive <= (sigma + lam * (1 - sigma)) * C * mass[i],
            negative <= (1 - sigma * (1 - lam)) * C * mass[i],
        ]
        if corrected:
            constraints.append(positive + negative <= C * mass[i])
    value = cp.sum(alpha) - cp.sum_squares(X.T @ cp.multiply(y, alpha)) / 2
    return cp.Problem(cp.Maximize(value), constraints).solve(**TIGHT), alpha.value


@pytest.mark.parametrize("backend", ["native", "cvxpylayers"])
def test_primal_equals_the_corrected_dual_and_not_the_printed_one(backend):
    X, y, _, regions, mass = instance(0, "binary")
    solution = solve("binary", X, y, regions, mass, backend, lam=0.3, C=1)
    value, alpha = svm_dual(X, y, regions, mass, 0.3, 1, corrected=True)
    assert solution.objective.item() == pytest.approx(value, abs=1e-6)
    assert solution.duals.numpy() == pytest.approx(alpha, abs=1e-4)
    assert svm_dual(X, y, regions, mass, 0.3, 1, corrected=False)[0] > value + 1e-3


def test_ridge_equals_its_dual_with_the_limits_the_right_way_round():
    X, y, bins, regions, mass = instance(0, "ridge")
    lam, C = 0.3, 10

    def dual(swapped):
        above, below = cp.Variable(len(y), nonneg=True), cp.Variable(len(y), nonneg=True)
        B, constraints = cp.Variable((5, 4), nonneg=True), [cp.sum(above - below) == 0]
        constraints.append((regions == 5) @ (above + below) == 0)
        for i in range(4):
            for v in range(4):
                rows = (regions == i) & (bins == v)
                lower = rows.sum() / (regions == i).sum() * (1 - lam)
                own, others = (lower, lower + lam) if swapped else (lower + lam, lower)
                constraints.append(
                    rows @ (above + below) <= own * B[i, v] + others * (cp.sum(B[i]) - B[i, v])
                )
        value = y @ (above - below) - cp.sum_squares(X.T @ (above - below)) / 2
        value -= (1 / (4 * C * mass[:5])) @ cp.square(cp.sum(B, axis=1))
        return cp.Problem(cp.Maximize(value), constraints).solve(**TIGHT)

    objective = solve("ridge", X, y, regions, mass, lam=lam, C=C).objective.item()
    assert objective == pytest.approx(dual(swapped=False), abs=1e-6)
    assert abs(objective - dual(swapped=True)) > 1e-2


@pytest.mark.parametrize("backend", ["native", "cvxpylayers"])
def test_the_two_svc_oracles(backend):
    X, y, _, regions, mass = instance(2, "binary")
    n = len(y)
    for index, T, cell in [(np.arange(n), np.full(n, 1 / n), "max"), (regions, mass + 0.01, "mean")]:
        weights = 30 * T[index] / np.bincount(index)[index]
        svc = SVC(kernel="linear", tol=1e-10).fit(X, y, sample_weight=weights)
        solution = solve("binary", X, y, index, T, backend, lam=0, C=30, cell=cell)
        assert solution.weight.numpy() == pytest.approx(svc.coef_[0], abs=1e-4)
        assert solution.bias.item() == pytest.approx(svc.intercept_[0], abs=1e-4)
        assert solution.duals[svc.support_].numpy() == pytest.approx(abs(svc.dual_coef_[0]), abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("width", [4, 50])
@pytest.mark.parametrize("cell", ["max", "mean"])
@pytest.mark.parametrize("kind", ["binary", "multiclass", "ridge", "lasso"])
def test_gradients_agree_between_back_ends_and_with_finite_differences(kind, cell, width):
    X, y, _, regions, mass = instance(3, kind, rows=30, width=width)
    X, probe = torch.tensor(X), torch.randn(width, dtype=torch.float64)

    def value(features, backend, **settings):
        s = solve(kind, features, y, regions, mass, backend, lam=0.2, C=10, cell=cell, **settings)
        return (s.weight @ probe + s.bias).sin().sum() + s.objective

    native, layer = (
        torch.autograd.grad(value(X.requires_grad_(), backend), X)[0] for backend in ("native", "cvxpylayers")
    )
    assert (native - layer).norm() < 2e-2 * native.norm()  # a row nearly on its margin blurs it by up to 0.7%
    with torch.no_grad():
        step = 1e-4 * torch.randn_like(X)
        ahead, behind = (value(X + sign * step, "native", tolerance=1e-11) for sign in (1, -1))
    assert abs((layer * step).sum() - (ahead - behind) / 2) < 1e-2 * 1e-4 * layer.norm()


@pytest.mark.parametrize("kind", ["binary", "multiclass", "ridge"])
def test_starting_from_a_sample_reaches_the_same_optimum(kind, monkeypatch):
    X, y, _, regions, mass = instance(6, kind, rows=4500)
    warm = solve(kind, X, y, regions, mass, cell="mean")
    monkeypatch.setattr(interior_point, "_start", interior_point.cold_start)
    cold = solve(kind, X, y, regions, mass, cell="mean")
    assert not torch.equal(warm.weight, cold.weight)
    assert warm.objective.item() == pytest.approx(cold.objective.item(), rel=1e-7)
