"""Mehrotra's predictor-corrector method, on a working set that changes as it runs.

Few constraints are active at the solution. After each step the method admits those that have come near
and drops those whose dual has faded. A constraint is dropped at most once, so the set settles, and the
method stops only when *all* constraints hold.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchrda.solvers.newton import factor
from torchrda.solvers.programs import Program, sum_by
from torchrda.solvers.working_set import WorkingSet

MAX_ITERATIONS = 200
PATIENCE = 25  # steps without a better point before giving up
NEAR = 0.7  # admit a constraint whose slack is below this share of the typical slack
FADED = 0.03  # drop one whose dual is below this share of the mean dual


@dataclass(frozen=True)
class Iterate:
    """A point with the slacks s and duals z of its working set. θ is (Q, D+1), the bias last."""

    work: WorkingSet
    theta: Tensor
    t: Tensor
    u: Tensor
    s: Tensor
    z: Tensor


def minimise(program: Program, features: Tensor, tolerance: float) -> Iterate:
    """Return the best point found. It is optimal to the relative `tolerance` unless rounding forbids.

    Args:
        features: Centred, in float64, with a last column of ones, (N, D+1).
    """
    best = point = _start(program, features)
    least, found = torch.inf, 0
    dropped = features.new_zeros(len(features) * program.num_sides, dtype=torch.bool)
    for iteration in range(MAX_ITERATIONS):
        overshoot = 0.0
        if iteration and len(point.work.index) < len(dropped):
            point, overshoot = _revise(point, features, dropped)
        dual, primal, error = _residuals(point, overshoot)
        if error < least:
            best, least, found = point, error, iteration
        if not error > tolerance or (least < 1e-4 and iteration > found + PATIENCE):
            break
        try:
            point = _step(point, dual, primal)
        except torch.linalg.LinAlgError:
            break
    return best


def _start(program: Program, features: Tensor) -> Iterate:
    """Begin at a rough least-squares fit, with the constraints that are worst there."""
    sample = slice(None, None, 1 + len(features) // (8 * features.shape[1] + 1000))
    rows, wanted = features[sample], program.ideal_scores()[sample]
    narrow = rows.shape[1] <= len(rows)
    gram = rows.T @ rows if narrow else rows @ rows.T
    gram.diagonal().add_(0.1 * gram.diagonal().mean())
    lower = torch.linalg.cholesky(gram)
    fit = (
        torch.cholesky_solve(rows.T @ wanted, lower)
        if narrow
        else rows.T @ torch.cholesky_solve(wanted, lower)
    )
    theta = fit.T.contiguous()

    violations = program.violations(features @ fit)
    worst = theta.new_zeros(program.num_groups).scatter_reduce_(
        0, program.row_group, violations.amax(1), "amax"
    )
    size = int((worst > 0).sum()) + 3 * min(theta.numel(), len(features)) // 2 + 16
    if size < 0.8 * violations.numel():
        distance = (worst[program.row_group, None] - violations).view(-1)
        index = distance.topk(size, largest=False, sorted=False).indices
    else:
        index = torch.arange(violations.numel(), device=features.device)
    work = WorkingSet(program, features, index)

    t = worst + program.unit
    pulls = sum_by(program.group_cell, work.pull * t, program.num_cells)
    u = torch.zeros_like(program.cost).scatter_reduce_(0, program.cell_region, pulls, "amax") + program.unit
    s = work.apply(work.scores(theta), t, u)
    s[: len(index)] -= work.margins
    slopes = program.slopes(program.region_risks(t, u))
    return Iterate(work, theta, t, u, s, 10 * program.unit * slopes.sum() / len(s) / s)


def _residuals(point: Iterate, overshoot: float) -> tuple[tuple[Tensor, Tensor, Tensor], Tensor, float]:
    """The dual and the primal residual, and how far from optimal they may leave the objective, relatively."""
    work, program = point.work, point.work.program
    weight = point.theta[:, :-1]
    risks = program.region_risks(point.t, point.u)
    slopes = program.slopes(risks)
    r_theta, r_t, r_u = work.transpose(point.z)
    r_theta[:, :-1] -= weight
    r_t.addcmul_(slopes.index_select(0, program.group_region), program.group_share, value=-1)
    r_u -= slopes
    primal = point.s - work.apply(work.scores(point.theta), point.t, point.u)
    primal[: len(work.index)] += work.margins

    objective = float(slopes @ risks) / program.power + float(weight.norm()) ** 2 / 2
    error = (
        float(point.s @ point.z)
        + float(r_theta[:, :-1].norm()) ** 2 / 2
        + float(torch.cat([r_theta[:, -1], r_t, r_u]).norm(1)) * program.unit
        + float(slopes.sum()) * max(overshoot, float((primal - point.s).max()))
    )
    return (r_theta, r_t, r_u), primal, error / objective


def _reach(point: Iterate, ds: Tensor, dz: Tensor) -> float:
    """The longest step that keeps s and z positive."""
    return 1 / max(-float((ds / point.s).min()), -float((dz / point.z).min()), 1e-9)


def _step(point: Iterate, dual: tuple[Tensor, Tensor, Tensor], primal: Tensor) -> Iterate:
    s, z = point.s, point.z
    newton, gap = factor(point.work, z / s), float(s @ z)
    aim = primal - s
    _, moved, dz = newton.solve(dual, aim)
    ds = moved - primal
    step = min(1, _reach(point, ds, dz))
    centring = (float(s.add(ds, alpha=step) @ z.add(dz, alpha=step)) / gap) ** 3

    # Scaling the second-order term by the predictor's step saves a third of the iterations.
    dx, moved, dz = newton.solve(dual, aim.addcdiv_(centring * gap / len(s) - step * ds * dz, z))
    ds = moved - primal
    step = min(1, 0.995 * _reach(point, ds, dz))
    old = point.theta, point.t, point.u, s, z
    return Iterate(point.work, *(a.add(b, alpha=step) for a, b in zip(old, (*dx, ds, dz), strict=True)))


def _revise(point: Iterate, features: Tensor, dropped: Tensor) -> tuple[Iterate, float]:
    """Update the working set and `dropped`. Also return the largest violation outside the old set."""
    work, program, n = point.work, point.work.program, len(point.work.index)
    s, z = point.s[:n], point.z[:n]
    violations = program.violations(features @ point.theta.T)
    slacks = (point.t.index_select(0, program.row_group)[:, None] - violations).view(-1)
    mean_dual, mean_product = float(z.mean()), float(s @ z) / n
    typical = mean_product / mean_dual

    kept = (z > FADED * mean_dual) | (slacks[work.index] < typical / FADED) | dropped[work.index]
    near = (slacks.index_fill_(0, work.index, torch.inf) < NEAR * typical).nonzero()[:, 0]
    if not len(near) and int(kept.sum()) > 0.9 * n:
        return point, 0.0
    if len(near) > n // 2 + 16:
        near = near[slacks[near].topk(n // 2 + 16, largest=False, sorted=False).indices]
    dropped[work.index[~kept]] = True

    slacks = slacks[near]
    new_s = slacks.abs().clamp_(min=typical)
    new_z = (mean_product / new_s).maximum((slacks < 0) * z.new_tensor(0.1 * mean_dual))
    work = WorkingSet(program, features, torch.cat([work.index[kept], near]))
    s, z = torch.cat([s[kept], new_s, point.s[n:]]), torch.cat([z[kept], new_z, point.z[n:]])
    return Iterate(work, point.theta, point.t, point.u, s, z), -float(slacks.min()) if len(near) else 0.0
