"""One call for each program, whichever back end solves it."""

import warnings
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torchrda._precision import float64_device
from torchrda._statistics import sum_by
from torchrda.functional import Cell
from torchrda.solvers.checks import Backend, check_classes, check_data, check_settings, check_shares
from torchrda.solvers.layers import solve_layer
from torchrda.solvers.native import solve_native
from torchrda.solvers.programs import BinarySVM, Lasso, MulticlassSVM, Program, Ridge
from torchrda.solvers.solution import CollapseWarning, ConvergenceWarning, Solution, Status

TOLERANCE = 1e-8


def solve_svm(
    features: Tensor,
    labels: Tensor,
    regions: Tensor,
    target_mass: Tensor,
    lam: float = 0.1,
    *,
    C: float = 100.0,
    cell: Cell = "max",
    backend: Backend = "native",
    num_classes: int | None = None,
    label_shares: Tensor | None = None,
    tolerance: float = TOLERANCE,
) -> Solution:
    """Solve the λ-shift SVM (Mansour and Schain, (3)-(8)), differentiably in the features.

        minimise  C Σ_i T_i [(1−λ) Σ_v σ_iv l_iv + λ max_v l_iv] + ½‖w‖²

    where l_iv is the hinge loss of the source rows of region i with label v, or 0 if there are none.

    Args:
        features: The source rows, (N, D).
        labels: −1 or +1, (N,). With `num_classes`, class indices.
        regions: The region of each row, in [0, K), (N,).
        target_mass: T, the share of the target in each region, (K,).
        lam: λ, from 0 (the optimistic case) to 1 (the pessimistic case).
        C: The weight of the risk. The ordinary SVM's C is this one divided by N.
        cell: Whether l_iv is the largest (the paper's choice) or the mean loss of its rows.
        backend: "native" works on the features' device, or on the CPU if that lacks float64;
            "cvxpylayers" needs the extra `cvx`.
        num_classes: V, for Crammer and Singer's multiclass hinge. A class that has no rows in a region
            with target mass gets a weight of 0 and the largest bias that costs nothing.
        label_shares: σ, (K, V), if the target's differs from that of the rows; for ±1, −1 comes first. Each
            region's shares are rescaled over the labels that it has, which must be above 0.
        tolerance: The gap to aim for, as a share of the objective.

    >>> features, labels = torch.tensor([[-1.0], [3.0]]), torch.tensor([-1, 1])
    >>> solution = solve_svm(features, labels, torch.tensor([0, 1]), torch.tensor([0.5, 0.5]))
    >>> solution.weight, solution.bias, solution.status
    (tensor([0.5000]), tensor(-0.5000), 'optimal')
    """
    check_settings(lam=lam, C=C, cell=cell, backend=backend)
    features, labels, regions, mass, rows = _prepare(features, labels, regions, target_mass)
    check_classes(labels, num_classes)
    present, bins = labels[rows].long().unique(return_inverse=True)
    settings: dict[str, Any] = {"lam": lam, "C": C, "cell": cell}
    if label_shares is not None:
        sigma = torch.as_tensor(label_shares).detach().to(mass.device).double()
        columns = present.clamp(min=0)
        check_shares(sigma, (len(mass), num_classes or 2), regions[rows], columns[bins])
        settings["label_shares"] = sigma[:, columns]
    if num_classes is None:
        binary = BinarySVM(labels[rows].double(), bins, regions[rows], mass, **settings)
        return _solve(binary, features, rows, backend, tolerance)

    program = MulticlassSVM(bins, bins, regions[rows], mass, **settings)
    solution = _solve(program, features, rows, backend, tolerance)
    if len(present) == num_classes:
        return solution
    weight, bias = solution.weight, solution.bias
    lowest = ((features[rows] * weight[bins]).sum(1) + bias[bins]).min()
    weight = weight.new_zeros(num_classes, weight.shape[1]).index_copy(0, present, weight)
    bias = (lowest - 1).to(bias.dtype).repeat(num_classes).index_put((present,), bias)
    return replace(solution, weight=weight, bias=bias)


def solve_ridge(
    features: Tensor,
    labels: Tensor,
    regions: Tensor,
    target_mass: Tensor,
    lam: float = 0.1,
    *,
    C: float = 100.0,
    cell: Cell = "max",
    backend: Backend = "native",
    label_bins: int = 4,
    tolerance: float = TOLERANCE,
) -> Solution:
    """Solve λ-shift ridge regression (Mansour and Schain, (19)-(22)), differentiably in the features.

        minimise  C Σ_i T_i [(1−λ) Σ_v σ_iv l_iv + λ max_v l_iv]² + ½‖w‖²

    where l_iv is the absolute error of the source rows of region i whose label lies in bin v. The range
    of the labels is cut into `label_bins` bins of equal width. The other arguments are `solve_svm`'s.
    """
    data = features, labels, regions, target_mass
    return _regress(Ridge, data, label_bins, backend, tolerance, lam=lam, C=C, cell=cell)


def solve_lasso(
    features: Tensor,
    labels: Tensor,
    regions: Tensor,
    target_mass: Tensor,
    lam: float = 0.1,
    *,
    C: float = 100.0,
    cell: Cell = "max",
    label_bins: int = 4,
    tolerance: float = TOLERANCE,
) -> Solution:
    """Solve `solve_ridge`'s program with ‖w‖₁ in place of ½‖w‖². It needs the extra `cvx`."""
    data = features, labels, regions, target_mass
    return _regress(Lasso, data, label_bins, "cvxpylayers", tolerance, lam=lam, C=C, cell=cell)


def _regress(
    kind: type[Ridge], data: Any, label_bins: int, backend: Backend, tolerance: float, **settings: Any
) -> Solution:
    check_settings(backend=backend, **settings)
    if label_bins < 1:
        raise ValueError(f"label_bins must be at least 1, but is {label_bins}.")
    features, labels, regions, mass, rows = _prepare(*data)
    labels = labels.double()
    edges = torch.linspace(*labels.aminmax(), label_bins + 1, dtype=labels.dtype, device=labels.device)
    labels = labels[rows]
    bins, centre = torch.bucketize(labels, edges[1:-1], right=True), labels.median()
    program = kind(labels - centre, bins, regions[rows], mass, **settings)
    solution = _solve(program, features, rows, backend, tolerance)
    return replace(solution, bias=(solution.bias + centre).to(solution.bias.dtype))


def _prepare(features: Tensor, labels: Tensor, regions: Tensor, target_mass: Tensor) -> tuple[Tensor, ...]:
    """Check the data and bring them to one device. Also return the rows whose region has target mass."""
    features = torch.as_tensor(features)
    features = features.to(float64_device(features.device))
    labels, regions = (torch.as_tensor(x, device=features.device).detach() for x in (labels, regions))
    mass = target_mass.to(features.device) if isinstance(target_mass, Tensor) else target_mass
    mass = torch.as_tensor(mass, dtype=torch.float64, device=features.device).detach()
    check_data(features, labels, regions, mass)
    rows = mass[regions.long()].nonzero()[:, 0]
    if not len(rows):
        raise ValueError("No region holds both source rows and target mass: use fewer, larger regions.")
    return features, labels, regions.long(), mass, rows


def _solve(program: Program, features: Tensor, rows: Tensor, backend: Backend, tolerance: float) -> Solution:
    if not 0 < tolerance < 1:
        raise ValueError(f"tolerance must lie between 0 and 1, but is {tolerance}.")
    # The bias is not penalised, so centring changes nothing but the conditioning.
    used = features if len(rows) == len(features) else features[rows]
    centre = used.detach().mean(0, dtype=torch.float64)
    design = torch.nn.functional.pad(used, (0, 1), value=1).double()
    design[:, :-1] -= centre

    duals, gap = centre.new_zeros(len(features)), 0.0
    if program.is_trivial():
        theta = 0 * design[:1]
        theta[0, -1] += program.labels[0]
        objective, collapsed = 0 * theta.sum(), True
    else:
        theta, index, z = (solve_native if backend == "native" else solve_layer)(program, design, tolerance)
        if program.num_scores > 1:
            theta = torch.cat([theta[:, :-1], theta[:, -1:] - theta[:, -1].mean()], 1)
        objective = program.risk(design @ theta.T) + program.penalty(theta[:, :-1])
        with torch.no_grad():
            duals[rows] = sum_by(index // program.num_sides, z, len(rows))
            gap = abs(float(objective) - program.dual_value(design, index, z))
            collapsed = _is_collapsed(program, float(objective), theta, gap)

    accurate = gap <= max(100 * tolerance, 1e-6) * float(objective.detach())
    if not accurate:
        cause = f"The solver stopped at a gap of {gap:.1e} in an objective of {float(objective.detach()):.3g}"
        warnings.warn(f"{cause}: standardise the features, or lower C.", ConvergenceWarning, stacklevel=3)
    if collapsed:
        cause = "The program has collapsed: no weights beat a constant predictor, so those given are noise."
        remedy = "Lower lam, use more or purer regions, or pass cell='mean'."
        warnings.warn(f"{cause} {remedy}", CollapseWarning, stacklevel=3)
    dtype = torch.promote_types(features.dtype, torch.float32)
    weight, bias = theta[:, :-1].to(dtype), (theta[:, -1] - theta[:, :-1] @ centre).to(dtype)
    if not isinstance(program, MulticlassSVM):
        weight, bias = weight[0], bias[0]
    status: Status = "optimal" if accurate else "inaccurate"
    return Solution(weight, bias, objective, duals, gap, status, program.unsupported_mass, collapsed)


def _is_collapsed(program: Program, objective: float, theta: Tensor, gap: float) -> bool:
    """Whether the best constant predictor is as good, to a millionth of the objective."""
    noise = 1e-6 * objective
    # By strong convexity the optimum beats any constant by ½‖w‖², so a large w settles it.
    if not program.lasso and float(program.penalty(theta[:, :-1])) > 4 * (noise + gap):
        return False
    ones = theta.new_ones(len(program.labels), 1)
    if float(program.risk(ones * theta[:, -1])) <= objective + noise:
        return True
    constant, _, _ = solve_native(program, ones, TOLERANCE)
    return float(program.risk(ones @ constant.T)) <= objective + noise
