"""Mehrotra's predictor-corrector method, on a working set that changes as it runs.

Few constraints are active at the solution. After each step the method admits those that have come near
and drops those whose dual has faded. A constraint is dropped at most once, so the set settles, and the
method stops only when *all* constraints hold.
"""

import torch
from torch import Tensor

from torchrda.solvers.newton import Primal, factor
from torchrda.solvers.programs import Program
from torchrda.solvers.start import cold_start, warm_start
from torchrda.solvers.working_set import Iterate, WorkingSet

MAX_ITERATIONS = 200
PATIENCE = 15  # steps without a better point, once rounding may be the cause
EAGER = 20  # steps after which the working set only grows, and by half whenever a constraint is violated
NEAR = 0.7  # admit a constraint whose slack is below this share of the typical slack
FADED = 0.03  # drop one whose dual is below this share of the mean dual


def minimise(program: Program, features: Tensor, tolerance: float) -> Iterate:
    """Return the best point found. It is optimal to the relative `tolerance` unless rounding forbids.

    Args:
        features: Centred, in float64, with a last column of ones, (N, D+1).
    """
    best = point = _start(program, features)
    least, found = torch.inf, 0
    dropped = features.new_zeros(len(features) * program.num_sides, dtype=torch.bool)
    for iteration in range(MAX_ITERATIONS):
        risks = program.region_risks(point.t, point.u)
        slopes = program.slopes(risks)
        objective = abs(float(slopes @ risks)) / program.power + float(point.theta[:, :-1].norm()) ** 2 / 2
        negligible, price = 0.1 * tolerance * objective, float(slopes.norm(1))
        if iteration and len(point.work.index) < len(dropped):
            point = _revise(point, features, dropped, negligible / price, eager=iteration > EAGER)
        dual, primal, error = _residuals(point, slopes, price, objective)
        if error < 0.9 * least * objective or error <= tolerance * objective:
            best, least, found = point, error / objective, iteration
        if not error > tolerance * objective or (least < 1e-6 and iteration > found + PATIENCE):
            break
        try:
            point = _step(point, dual, primal, negligible)
        except torch.linalg.LinAlgError:
            break
    return best


def _start(program: Program, features: Tensor) -> Iterate:
    # Under the cell mean the iterations grow with the rows, unless a solve on a sample leads the way.
    if program.cell == "mean" and len(features) > max(3000, 8 * program.num_scores * features.shape[1]):
        rows, sample = program.sample(8)
        if 4 * len(rows) < len(features) and not sample.is_trivial():
            return warm_start(program, features, minimise(sample, features[rows], 1e-2))
    return cold_start(program, features)


def _residuals(
    point: Iterate, slopes: Tensor, price: float, objective: float
) -> tuple[Primal, Tensor, float]:
    """The dual and the primal residual, and how far from optimal they and the gap may leave the objective.

    `slopes` is the objective's derivative in each region's risk, and `price` their sum.
    """
    work, program = point.work, point.work.program
    r_theta, (r_t, r_u) = work.combine(point.z[: len(work.index)]), work.transpose(point.z)
    r_weight = r_theta[:, :-1].sub_(point.theta[:, :-1])
    r_t.addcmul_(slopes.index_select(0, program.group_region), program.group_share, value=-1)
    r_u -= slopes
    shortfall = work.apply(work.scores(point.theta), point.t, point.u).neg_()
    shortfall[: len(work.index)].add_(work.margins)
    error = (
        float(point.s @ point.z)
        + float(r_weight.norm()) ** 2 / 2
        + float(r_theta[:, -1].norm(1)) * program.unit
        + float(torch.cat([r_t, r_u]).abs_() @ torch.cat([point.t, point.u]).abs_().add_(objective / price))
        + price * max(float(shortfall.max()), 0)
    )
    return (r_theta, r_t, r_u), shortfall.add_(point.s), error


def _step(point: Iterate, dual: Primal, primal: Tensor, least_gap: float) -> Iterate:
    s, z = point.s, point.z
    newton, gap = factor(point.work, z / s), float(s @ z)

    def direction(aim: Tensor) -> tuple[float, Primal, Tensor, Tensor]:
        """The longest step, up to 1, that keeps s and z positive; then dx, ds and dz."""
        dx, moved, dz = newton.solve(dual, aim)
        ds = moved.sub_(primal)
        return 0.999 / max(-float((ds / s).min()), -float((dz / z).min()), 0.999), dx, ds, dz

    def products(step: float) -> Tensor:
        return s.add(ds, alpha=step).mul_(z.add(dz, alpha=step))

    aim = primal - s
    step, dx, ds, dz = direction(aim)
    centre = max(gap * (float(products(step).sum()) / gap) ** 3, least_gap) / len(s)
    # In full, the second-order term overshoots after a short predictor step.
    step, dx, ds, dz = direction(aim.addcdiv_(centre - step * ds * dz, z))
    if step < 0.7:  # Gondzio's corrector pulls in the products that would block a longer step
        trial = products(min(1, 1.3 * step + 0.25))
        pull = (trial.clamp(0.1 * centre, 10 * centre) - trial).clamp_(min=-10 * centre)
        if (corrected := direction(aim.addcdiv_(pull, z)))[0] > step:
            step, dx, ds, dz = corrected
    old = point.theta, point.t, point.u, s, z
    return Iterate(point.work, *(a.add(b, alpha=step) for a, b in zip(old, (*dx, ds, dz), strict=True)))


def _revise(point: Iterate, features: Tensor, dropped: Tensor, negligible: float, *, eager: bool) -> Iterate:
    """Update the working set and `dropped`. The worst violation is always admitted, unless `negligible`."""
    work, program, n = point.work, point.work.program, len(point.work.index)
    s, z = point.s[:n], point.z[:n]
    violations = program.violations(features @ point.theta.T)
    slacks = (point.t.index_select(0, program.row_group)[:, None] - violations).view(-1)
    mean_dual, mean_product = float(z.mean()), float(s @ z) / n
    typical = mean_product / mean_dual

    kept = (z > FADED * mean_dual) | (slacks[work.index] < typical / FADED) | dropped[work.index] | eager
    # Near the end, only violated constraints are admitted: each newcomer upsets the dual residual.
    limit = NEAR * typical if typical > 1e-3 * program.unit else -negligible
    slacks.index_fill_(0, work.index, torch.inf)
    near = (slacks < (torch.inf if eager and slacks.min() < -negligible else limit)).nonzero()[:, 0]
    if not len(near) and int(kept.sum()) > 0.9 * n:
        return point
    if len(near) > n // 2 + 16:
        near = near[slacks[near].topk(n // 2 + 16, largest=False, sorted=False).indices]
    dropped[work.index[~kept]] = True

    slacks = slacks[near]
    new_s = slacks.abs().clamp_(min=2 * typical)
    new_z = (mean_product / new_s).maximum((slacks < 0) * z.new_tensor(0.1 * mean_dual))
    work = WorkingSet(program, features, torch.cat([work.index[kept], near]))
    s, z = torch.cat([s[kept], new_s, point.s[n:]]), torch.cat([z[kept], new_z, point.z[n:]])
    return Iterate(work, point.theta, point.t, point.u, s, z)
