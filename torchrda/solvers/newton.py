"""The Newton system of an interior-point step, factored in whichever of two orders is cheaper.

    H·dx − Gᵀ·dz = r        x = (θ, t, u); H is the Hessian of the objective
    G·dx + dz / D = e       D = z / s, each constraint's dual over its slack

Adding a constant to all the biases of a multiclass program changes nothing, so H also holds (Σb)²/2.
"""

from typing import Protocol

import torch
from torch import Tensor

from torchrda.solvers.programs import sum_by
from torchrda.solvers.working_set import WorkingSet

Primal = tuple[Tensor, Tensor, Tensor]


class Newton(Protocol):
    def solve(self, r: Primal, e: Tensor) -> tuple[Primal, Tensor, Tensor]:
        """Return dx, G·dx and dz."""


def factor(work: WorkingSet, D: Tensor) -> Newton:
    """Factor the system in the order that takes fewer operations."""
    program = work.program
    n, p = len(work.index), program.num_scores * work.features.shape[1]
    rest = program.num_scores + program.num_groups + program.num_regions
    by_weights = 1.5 * (n + program.num_cells) * p**2 + p**3 / 3
    by_rows = n**3 / 3 + n**2 * rest + 2 * (n + program.num_cells) * rest**2 + rest**3 / 3
    return RowSpace(work, D) if by_rows < by_weights else WeightSpace(work, D)


class Cholesky:
    """A Cholesky factor. Where rounding has made the matrix indefinite, its diagonal is raised."""

    def __init__(self, matrix: Tensor) -> None:
        for jitter in (1e-15, 1e-13, 1e-11, 1e-9, 1e-6):
            matrix.diagonal().mul_(1 + jitter)
            self.lower, failed = torch.linalg.cholesky_ex(matrix.T)  # LAPACK's layout; reads the upper half
            if not failed:
                return
        raise torch.linalg.LinAlgError("The Newton system is singular.")

    def forward(self, columns: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.lower, columns, upper=False)

    def backward(self, columns: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.lower.T, columns, upper=True)

    def solve(self, vector: Tensor) -> Tensor:
        return self.backward(self.forward(vector.reshape(-1, 1)))[:, 0]


def upper_gram(rows: Tensor) -> Tensor:
    """The upper half of rowsᵀ·rows. Torch has no symmetric product, so it is taken in strips."""
    size = rows.shape[1]
    gram = rows.new_zeros(size, size)
    width = max(64, size // 8)
    for start in range(0, size, width):
        gram[start : start + width, start:] = rows[:, start : start + width].T @ rows[:, start:]
    return gram


class WeightSpace:
    """Eliminates t and u, one small block per region, and factors a matrix of the size of θ.

    Each elimination replaces vectors by their distances from a weighted mean, so what is left is
    H + BᵀB, and B has a row for each row constraint, each cell and (for ridge) each region.
    """

    def __init__(self, work: WorkingSet, D: Tensor) -> None:
        self.work, self.D = work, D
        program = work.program
        self.D_rows, floors, cells = D.split_with_sizes(work.bands)
        self.stiffness = floors.index_add(0, work.groups, self.D_rows)  # of each t
        self.give = work.pull / self.stiffness
        self.springs = 1 / (1 / cells).index_add_(0, program.group_cell, work.pull * self.give)
        self.region_springs = sum_by(program.cell_region, self.springs, program.num_regions)

        n, (num_scores, width) = len(work.index), (program.num_scores, work.features.shape[1])
        B = D.new_empty(n + program.num_cells + (program.power - 1) * program.num_regions, num_scores * width)
        root = self.D_rows.sqrt()
        scaled = (root[:, None] * work.coefficients)[:, :, None]
        torch.mul(scaled, work.features[:, None], out=B[:n].view(n, num_scores, width))
        weighted = root[:, None] * B[:n]

        def by(index: Tensor, weights: Tensor, size: int) -> Tensor:
            return sum_by(index, totals * weights[:, None], size)

        used, position = work.groups.unique(return_inverse=True)
        totals = sum_by(position, weighted, len(used))
        shrink = 1 / (self.stiffness + (self.stiffness * floors).sqrt())
        torch.index_select(totals, 0, position, out=weighted)
        B[:n].addcmul_(weighted, (root * shrink[work.groups])[:, None], value=-1)

        means = by(program.group_cell[used], self.give[used], program.num_cells)
        centres = sum_by(program.cell_region, self.springs[:, None] * means, program.num_regions)
        means -= (centres / self.region_springs[:, None])[program.cell_region]
        torch.mul(means, self.springs.sqrt()[:, None], out=B[n : n + program.num_cells])

        if program.power == 2:  # the square of each region's risk adds one rank to its block
            self.response = self._solve_linear(program.group_share, torch.ones_like(program.cost))
            self.softness = 1 / (2 * program.cost) + program.region_risks(*self.response)
            risks = by(program.group_region[used], self.response[0][used], program.num_regions)
            B[n + program.num_cells :] = risks / self.softness.sqrt()[:, None]

        matrix = upper_gram(B)
        matrix.diagonal().view(num_scores, width)[:, :-1] += 1
        if num_scores > 1:
            biases = matrix[width - 1 :: width, width - 1 :: width]
            biases += biases.diagonal().mean()
        self.cholesky = Cholesky(matrix)

    def _solve_linear(self, r_t: Tensor, r_u: Tensor) -> tuple[Tensor, Tensor]:
        program = self.work.program
        free = sum_by(program.group_cell, self.give * r_t, program.num_cells)
        u = r_u.index_add(0, program.cell_region, self.springs * free) / self.region_springs
        forces = self.springs * (u.index_select(0, program.cell_region) - free)
        return torch.addcmul(r_t / self.stiffness, self.give, forces.index_select(0, program.group_cell)), u

    def _solve_blocks(self, r_t: Tensor, r_u: Tensor) -> tuple[Tensor, Tensor]:
        """Solve for t and u with θ held still."""
        program = self.work.program
        t, u = self._solve_linear(r_t, r_u)
        if program.power == 1:
            return t, u
        excess = program.region_risks(t, u) / self.softness
        return t - self.response[0] * excess[program.group_region], u - self.response[1] * excess

    def solve(self, r: Primal, e: Tensor) -> tuple[Primal, Tensor, Tensor]:
        work = self.work
        r_theta, r_t, r_u = (a + b for a, b in zip(r, work.transpose(self.D * e), strict=True))
        t, _ = self._solve_blocks(r_t, r_u)
        theta = self.cholesky.solve(r_theta - work.combine(self.D_rows * t[work.groups])).view_as(r_theta)
        scores = work.scores(theta)
        t, u = self._solve_blocks(r_t.index_add(0, work.groups, self.D_rows * scores, alpha=-1), r_u)
        moved = work.apply(scores, t, u)
        return (theta, t, u), moved, self.D * (e - moved)


class RowSpace:
    """Eliminates the weights, and factors a matrix of the size of the working set, then one for (b, t, u).

    It is chosen only when the working set is not much larger than θ.
    """

    def __init__(self, work: WorkingSet, D: Tensor) -> None:
        self.work = work
        n = len(work.index)
        self.D_rest = D[n:]
        (kernel, G_rows), (self.G_rest, hessian) = work.dense, work.program.dense
        matrix = kernel.clone()
        matrix.diagonal().add_(1 / D[:n])
        self.rows = Cholesky(matrix)
        self.coupling = self.rows.forward(G_rows)
        Q, G = work.program.num_scores, work.program.num_groups
        matrix = torch.addmm(hessian, self.coupling.T, self.coupling)
        cells = self.G_rest[G:]
        matrix.addmm_(cells.T * self.D_rest[G:], cells).diagonal()[Q : Q + G].add_(self.D_rest[:G])
        if Q > 1:
            matrix[:Q, :Q] += matrix.diagonal()[:Q].mean()
        self.rest = Cholesky(matrix)
        self.sizes = [Q, G, work.program.num_regions]

    def solve(self, r: Primal, e: Tensor) -> tuple[Primal, Tensor, Tensor]:
        work, n = self.work, len(self.coupling)
        r_weights = r[0].clone()
        r_weights[:, -1] = 0
        half = self.rows.forward((e[:n] - work.scores(r_weights))[:, None])[:, 0]
        right = torch.cat([r[0][:, -1], r[1], r[2]]).addmv_(self.coupling.T, half)
        rest = self.rest.solve(right.addmv_(self.G_rest.T, self.D_rest * e[n:]))
        dz = self.rows.backward(half.addmv_(self.coupling, rest, alpha=-1)[:, None])[:, 0]
        bias, t, u = rest.split_with_sizes(self.sizes)
        theta = r_weights.add_(work.combine(dz))
        theta[:, -1] = bias
        moved = work.apply(work.scores(theta), t, u)
        return (theta, t, u), moved, torch.cat([dz, self.D_rest * (e[n:] - moved[n:])])
