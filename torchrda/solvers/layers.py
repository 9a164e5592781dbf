"""The cvxpylayers back end: any program, written in CVXPY, solved by Clarabel on the CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchrda.solvers.programs import Program


def solve_layer(program: Program, features: Tensor, tolerance: float) -> tuple[Tensor, Tensor, Tensor]:
    """Return θ, (Q, D+1), and the constraints, as row · R + side, with their duals."""
    try:
        import cvxpy as cp
        from cvxpylayers.torch import CvxpyLayer
    except ImportError as error:
        remedy = 'In your checkout of torchrda, run: pip install -e ".[cvx]"'
        raise ImportError(f"This program needs cvxpylayers. {remedy}") from error

    # The layer's shapes and cells are fixed when it is built, so each call builds its own.
    parameter = cp.Parameter(tuple(features.shape))
    problem, theta = formulate(program, parameter)
    settings = {"tol_gap_abs": tolerance / 1e4, "tol_gap_rel": tolerance / 100, "tol_feas": tolerance / 100}
    # The iterative derivative is off by up to a few percent, but the direct one takes cubic time.
    size = len(features) * program.num_sides + 2 * (theta.size + program.num_groups)
    mode = {"mode": "dense" if size <= 1000 else "lsqr"} if features.requires_grad else {}
    variables = [theta, problem.constraints[0].dual_variables[0]]
    options = {"solve_method": "Clarabel", **settings, **mode}
    layer = CvxpyLayer(problem, [parameter], variables, solver_args=options)
    solution, duals = (value.to(features.device) for value in layer(features.cpu()))
    return solution, torch.arange(len(duals), device=features.device), duals.detach().relu()


def formulate(program: Program, features: Any) -> tuple[Any, Any]:
    """The CVXPY problem, whose first constraint is the rows', and its variable θ."""
    import cvxpy as cp
    from scipy.sparse import csr_array

    def matrix(values: Tensor, rows: Tensor, height: int) -> csr_array:
        """Sums its argument's entries, times `values`, by `rows`."""
        columns = np.arange(len(rows))
        return csr_array((values.cpu().numpy(), (rows.cpu().numpy(), columns)), shape=(height, len(rows)))

    rows, coefficients, margins = (value.cpu().numpy() for value in program.all_constraints())
    entry, score = coefficients.nonzero()
    places = entry, rows[entry] * program.num_scores + score
    pick = csr_array(
        (coefficients[entry, score], places), (len(rows), features.shape[0] * program.num_scores)
    )
    theta = cp.Variable((program.num_scores, features.shape[1]))
    t, u = cp.Variable(program.num_groups, nonneg=True), cp.Variable(program.num_regions)
    cells = matrix(program.lam * program.group_weight, program.group_cell, program.num_cells) @ t
    constraints = [
        pick @ cp.vec(features @ theta.T, order="C") + t[program.row_group.cpu().numpy()[rows]] >= margins,
        u[program.cell_region.cpu().numpy()] >= cells,
    ]
    if program.num_scores > 1:
        constraints.append(cp.sum(theta[:, -1]) == 0)
    risks = matrix(program.group_share, program.group_region, program.num_regions) @ t + u
    cost = program.cost.cpu().numpy()
    risk = cost @ risks if program.power == 1 else cp.sum_squares(cp.multiply(np.sqrt(cost), risks))
    penalty = cp.sum(cp.abs(theta[:, :-1])) if program.lasso else cp.sum_squares(theta[:, :-1]) / 2
    return cp.Problem(cp.Minimize(risk + penalty), constraints), theta
