"""Where the interior-point method begins. Neither start needs to be feasible."""

import torch
from torch import Tensor

from torchrda._statistics import sum_by
from torchrda.solvers.newton import Cholesky, add_gram
from torchrda.solvers.programs import Program, max_by
from torchrda.solvers.working_set import Iterate, WorkingSet


def cold_start(program: Program, features: Tensor) -> Iterate:
    """Begin at a least-squares fit, with equal duals on the constraints that are worst there."""
    theta = _least_squares(program, features)
    scores = features @ theta.T

    # The gap starts at the least objective of a few multiples of the fit. On separable rows that is far
    # below C, which saves a third of the iterations.
    penalty = float(program.penalty(theta[:, :-1]))
    bound, multiple = min((float(program.risk(k * scores)) + k**2 * penalty, k) for k in (1, 2.5, 6))
    work = _nearest(program, features, program.violations(multiple * scores), per_loss=1)
    product = 2 * bound / sum(work.bands)
    slopes = program.slopes(torch.full_like(program.cost, (bound / float(program.cost.sum())) ** 0.5))
    rows = theta.new_full((len(work.index),), product / program.unit)
    cells = _spread(program, slopes)
    groups = _group_costs(work, slopes, cells).index_add_(0, work.groups, rows, alpha=-1)
    z = torch.cat([rows, groups, cells]).clamp_(min=rows[0])
    s = product / z
    _, t, cell_slacks = s.split(work.bands)
    return Iterate(work, theta, t, max_by(program.cell_region, cell_slacks, program.num_regions), s, z)


def warm_start(program: Program, features: Tensor, coarse: Iterate) -> Iterate:
    """Begin at the solution for a sample of each cell, with every row centred. For the cell mean only."""
    scores = features @ coarse.theta.T
    violations = program.violations(scores)
    work = _nearest(program, features, violations, per_loss=1.5)
    cells = coarse.z[-program.num_cells :]
    slopes = sum_by(program.cell_region, cells, program.num_regions)
    cells = cells.lerp(_spread(program, slopes), 0.3)

    # With μ = product and v = worst, t solves μ / t + μ / (t − v) = the row's cost.
    product = float(program.risk(scores) + program.penalty(coarse.theta[:, :-1])) / len(features)
    worst, ease = violations.amax(1), product / _group_costs(work, slopes, cells)
    t = worst.relu() + ease + ease**2 / (ease.hypot(worst / 2) + worst.abs() / 2)
    pulls = sum_by(program.group_cell, work.pull * t, program.num_cells)
    u = 1.1 * max_by(program.cell_region, pulls, program.num_regions) + product / slopes
    s = torch.cat([t[work.groups] - violations.view(-1)[work.index], t]).clamp_(min=0.5 * ease.min())
    slacks, duals = torch.cat([s, u[program.cell_region] - pulls]), torch.cat([product / s, cells])
    return Iterate(work, coarse.theta, t, u, slacks, duals)


def _least_squares(program: Program, features: Tensor) -> Tensor:
    """A rough fit to a sample of the rows, (Q, D+1)."""
    sample = slice(None, None, 1 + len(features) // (8 * features.shape[1] + 1000))
    rows, wanted = features[sample], program.ideal_scores()[sample]
    narrow = rows.shape[1] <= len(rows)
    basis = rows if narrow else rows.T
    gram = rows.new_zeros(basis.shape[1], basis.shape[1])
    add_gram(gram, basis, rows.new_ones(len(basis)))
    gram.diagonal().add_(0.1 * gram.diagonal().mean())
    factored = Cholesky(gram)
    fit = factored.backward(factored.forward(rows.T @ wanted if narrow else wanted))
    return (fit if narrow else rows.T @ fit).T.contiguous()


def _nearest(program: Program, features: Tensor, violations: Tensor, *, per_loss: float) -> WorkingSet:
    """The constraints nearest to their group's loss: `per_loss` for each group that has one, and spares."""
    losses = max_by(program.row_group, violations.amax(1), program.num_groups)
    spares = 3 * min(program.num_scores * features.shape[1], len(features)) // 2 + 16
    size = int(per_loss * (losses > 0).sum()) + spares
    if size >= 0.8 * violations.numel():
        return WorkingSet(program, features, torch.arange(violations.numel(), device=features.device))
    distances = (losses[program.row_group, None] - violations).view(-1)
    return WorkingSet(program, features, distances.topk(size, largest=False, sorted=False).indices)


def _spread(program: Program, slopes: Tensor) -> Tensor:
    """Duals that divide each region's slope equally among its cells."""
    return (slopes / program.cell_region.bincount())[program.cell_region]


def _group_costs(work: WorkingSet, slopes: Tensor, cells: Tensor) -> Tensor:
    """What the duals of each group's constraints must add up to."""
    program = work.program
    return slopes[program.group_region] * program.group_share + work.pull * cells[program.group_cell]
