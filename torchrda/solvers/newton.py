"""The Newton system of an interior-point step, factored in whichever of two orders is cheaper.

    H·dx − Gᵀ·dz = r        x = (θ, t, u); H is the Hessian of the objective
    G·dx + dz / D = e       D = z / s, each constraint's dual over its slack

Adding a constant to all the biases of a multiclass program changes nothing, so H also holds (Σb)²/2.
"""

import torch
from torch import Tensor

from torchrda._statistics import sum_by
from torchrda.solvers.working_set import WorkingSet

MAX_SIZE = 16_000  # of a factored matrix, which then takes 2 GB

Primal = tuple[Tensor, Tensor, Tensor]


def factor(work: WorkingSet, D: Tensor) -> "RowSpace | WeightSpace":
    """Factor the system in the cheaper order. Its `solve(r, e)` then returns dx, G·dx and dz."""
    program = work.program
    n, p = len(work.index), program.num_scores * work.features.shape[1]
    coupled = program.num_scores + program.num_groups
    rest = coupled + program.num_regions
    outer_products = min(n, len(program.labels)) + program.num_cells + program.num_regions
    by_weights = 1.3 * outer_products * p**2 + p**3 / 3
    by_rows = n**3 / 3 + n**2 * coupled + 2 * n * coupled**2 + rest**3 / 3
    if (max(n, rest) if by_rows < by_weights else p) > MAX_SIZE:
        raise ValueError(
            f"The program has {p:,} weights and {n:,} active constraints, but one of the two must stay "
            f"under {MAX_SIZE:,}: reduce the features, for instance by PCA."
        )
    return RowSpace(work, D) if by_rows < by_weights else WeightSpace(work, D)


class Cholesky:
    """A Cholesky factor. Where rounding has made the matrix indefinite, its diagonal is raised."""

    def __init__(self, matrix: Tensor) -> None:
        for jitter in (1e-15, 1e-13, 1e-11, 1e-9, 1e-6):
            matrix.diagonal().mul_(1 + jitter)
            self.upper, failed = torch.linalg.cholesky_ex(matrix, upper=True)  # reads the upper half only
            if not failed:
                return
        raise torch.linalg.LinAlgError("The Newton system is singular.")

    def forward(self, columns: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.upper.T, columns, upper=False)

    def backward(self, columns: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.upper, columns, upper=True)

    def solve(self, vector: Tensor) -> Tensor:
        return self.backward(self.forward(vector.reshape(-1, 1)))[:, 0]


def add_gram(matrix: Tensor, rows: Tensor, weights: Tensor) -> None:
    """Add rowsᵀ·diag(weights)·rows to the upper half of `matrix`, in strips, as torch has no syrk."""
    width = max(48, len(matrix) // 8)
    height = 1024 if rows.is_cpu else len(rows)  # so that each strip finds the rows in the cache
    for block, scales in zip(rows.split(height), weights[:, None].split(height), strict=True):
        for start in range(0, len(matrix), width):
            strip = block[:, start : start + width] * scales
            matrix[start : start + width, start:].addmm_(strip.T, block[:, start:])


class WeightSpace:
    """Eliminates t and u, one small block per region, and factors a matrix of the size of θ.

    Each constraint acts as a spring of stiffness D, so the blocks reduce by the rules for springs in
    parallel and in series. What is left is AᵀDA, and one correction of rank one for each cell and region.
    """

    def __init__(self, work: WorkingSet, D: Tensor) -> None:
        self.work, self.D = work, D
        program = work.program
        self.D_rows, floors, cells = D.split_with_sizes(work.bands)
        self.stiffness = floors.index_add(0, work.groups, self.D_rows)  # of each t
        self.give = work.pull / self.stiffness
        self.springs = 1 / (1 / cells).index_add_(0, program.group_cell, work.pull * self.give)
        self.region_springs = sum_by(program.cell_region, self.springs, program.num_regions)

        Q, width = program.num_scores, work.features.shape[1]
        matrix = D.new_zeros(Q * width, Q * width)
        if program.cell == "max":
            coefficients = work.coefficients
            sums = work.sums(work.groups, self.D_rows, program.num_cells)
            weights, scale = self.springs * self.give**2 - 1 / self.stiffness, self.give
        else:  # a group is one row, so eliminating its t only shifts the row's coefficients
            totals = sum_by(work.groups, self.D_rows[:, None] * work.coefficients, program.num_groups)
            shifts = totals / (self.stiffness + (self.stiffness * floors).sqrt())[:, None]
            coefficients = work.coefficients - shifts[work.groups]
            pulls = self.D_rows * self.give[work.groups]
            sums = work.sums(program.group_cell[work.groups], pulls, program.num_cells)
            weights, scale = self.springs, torch.ones_like(self.springs)
        self._add_rows(matrix, coefficients)
        centres = sum_by(program.cell_region, (self.springs * scale)[:, None] * sums, program.num_regions)
        corrections = [(sums, weights), (centres, -1 / self.region_springs)]

        if program.power == 2:  # the square of each region's risk adds one rank to its block
            self.response = self._solve_linear(program.group_share, torch.ones_like(program.cost))
            self.softness = 1 / (2 * program.cost) + program.region_risks(*self.response)
            pulls = self.D_rows * self.response[0][work.groups]
            risks = work.sums(program.group_region[work.groups], pulls, program.num_regions)
            corrections.append((risks, 1 / self.softness))
        add_gram(matrix, *map(torch.cat, zip(*corrections, strict=True)))

        matrix.diagonal().view(Q, width)[:, :-1] += 1
        if Q > 1:
            biases = matrix[width - 1 :: width, width - 1 :: width]
            biases += biases.diagonal().mean()
        self.cholesky = Cholesky(matrix)

    def _add_rows(self, matrix: Tensor, coefficients: Tensor) -> None:
        """Add Σ D·(c ⊗ x)(c ⊗ x)ᵀ to the upper half of `matrix`."""
        if coefficients.shape[1] == 1:
            add_gram(matrix, self.work.features, self.D_rows * coefficients[:, 0] ** 2)
            return
        features, position = self.work.distinct  # the constraints of one row share its x·xᵀ
        width, weighted = features.shape[1], self.D_rows[:, None] * coefficients
        for score, strip in enumerate(matrix.split(width)):
            mixes = sum_by(position, weighted[:, score, None] * coefficients[:, score:], len(features))
            strip[:, score * width :].addmm_(features.T, (mixes[:, :, None] * features[:, None]).flatten(1))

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
        forces = self.D * e
        r_t, r_u = (a + b for a, b in zip(r[1:], work.transpose(forces), strict=True))
        t, _ = self._solve_blocks(r_t, r_u)
        forces = forces[: len(work.index)] - self.D_rows * t.index_select(0, work.groups)
        theta = self.cholesky.solve(r[0] + work.combine(forces)).view_as(r[0])
        scores = work.scores(theta)
        t, u = self._solve_blocks(r_t.index_add(0, work.groups, self.D_rows * scores, alpha=-1), r_u)
        moved = work.apply(scores, t, u)
        return (theta, t, u), moved, self.D * (e - moved)


class RowSpace:
    """Eliminates the weights, and factors a matrix of the size of the working set, then one for (b, t, u).

    It is chosen only when the working set is not much larger than θ. Eliminating t into the first matrix
    as well would be cheaper, but adds entries of order 1 / gap to it, and the last steps then stall.
    """

    def __init__(self, work: WorkingSet, D: Tensor) -> None:
        program, n = work.program, len(work.index)
        Q, G = program.num_scores, program.num_groups
        self.work, self.D_rows, self.D_rest, self.sizes = work, D[:n], D[n:], [Q, G, program.num_regions]
        (kernel, G_rows), (self.G_rest, sparse, hessian) = work.dense, program.dense
        matrix = kernel.clone()
        matrix.diagonal().add_(1 / D[:n])
        self.rows = Cholesky(matrix)
        self.coupling = self.rows.forward(G_rows)
        matrix = torch.addmm(hessian, sparse, self.D_rest[:, None] * self.G_rest)
        matrix[: Q + G, : Q + G].addmm_(self.coupling.T, self.coupling)
        if Q > 1:
            matrix[:Q, :Q] += matrix.diagonal()[:Q].mean()
        self.rest = Cholesky(matrix)

    def solve(self, r: Primal, e: Tensor) -> tuple[Primal, Tensor, Tensor]:
        work, (n, coupled) = self.work, self.coupling.shape
        r_weights = r[0].clone()
        r_weights[:, -1] = 0
        half = self.rows.forward((e[:n] - work.scores(r_weights))[:, None])[:, 0]
        right = torch.cat([r[0][:, -1], r[1], r[2]]).addmv_(self.G_rest.T, self.D_rest * e[n:])
        right[:coupled].addmv_(self.coupling.T, half)
        rest = self.rest.solve(right)
        dz = self.rows.backward(half.addmv_(self.coupling, rest[:coupled], alpha=-1)[:, None])[:, 0]
        bias, t, u = rest.split_with_sizes(self.sizes)
        theta = r_weights.add_(work.combine(dz))
        theta[:, -1] = bias
        moved = torch.cat([e[:n] - dz / self.D_rows, self.G_rest @ rest])
        return (theta, t, u), moved, torch.cat([dz, self.D_rest * (e[n:] - moved[n:])])
