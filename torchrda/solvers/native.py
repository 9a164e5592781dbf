"""The native back end: the interior-point method, differentiated through its optimality conditions."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from torchrda._statistics import sum_by
from torchrda.solvers.interior_point import minimise
from torchrda.solvers.newton import factor
from torchrda.solvers.programs import Program
from torchrda.solvers.working_set import Iterate


def solve_native(program: Program, features: Tensor, tolerance: float) -> tuple[Tensor, Tensor, Tensor]:
    """Return θ, (Q, D+1), and the working constraints, as row · R + side, with their duals."""
    with torch.inference_mode():  # less overhead on each small operation
        point = minimise(program, features.detach(), tolerance)
    index = point.work.index
    return _Implicit.apply(features, point), index.clone(), point.z[: len(index)].clone()


class _Implicit(torch.autograd.Function):
    """θ as a function of the features.

    Moving the features moves the constraint matrix A. With (dθ, dz) the solution of the Newton system
    whose right-hand side is the incoming gradient, the gradient in A is z·dθᵀ + dz·θᵀ.
    """

    @staticmethod
    def forward(ctx: Any, features: Tensor, point: Iterate) -> Tensor:
        ctx.point, ctx.rows = point, len(features)
        return point.theta.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        point: Iterate = ctx.point
        work, n = point.work, len(point.work.index)
        gradient = gradient.clone()
        if len(gradient) > 1:  # the biases are held to a sum of 0
            gradient[:, -1] -= gradient[:, -1].mean()
        right = gradient, torch.zeros_like(point.t), torch.zeros_like(point.u)
        (d_theta, _, _), _, dz = factor(work, point.z / point.s).solve(right, torch.zeros_like(point.z))
        duals, d_duals = (sum_by(work.rows, z[:n, None] * work.coefficients, ctx.rows) for z in (point.z, dz))
        return duals @ d_theta + d_duals @ point.theta, None
