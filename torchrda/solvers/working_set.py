"""The constraints that the interior-point method currently works with, as a linear map."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from torchrda._statistics import sum_by
from torchrda.solvers.programs import Program


class WorkingSet:
    """Some row constraints of a program, and all its others, as G·(θ, t, u) ≥ margin.

    θ is (Q, D+1), the weights with the bias last; t holds the loss of each group, and u is λ times the
    largest cell loss of each region. G has three bands:

        coefficient · θ x + t ≥ margin    for each chosen row constraint
        t ≥ 0                             for each group
        u − λ·l ≥ 0                       for each cell

    Args:
        features: With a last column of ones, (N, D+1).
        index: The chosen row constraints, as row · R + side.
    """

    def __init__(self, program: Program, features: Tensor, index: Tensor) -> None:
        self.program, self.source, self.index = program, features, index
        self.rows = index // program.num_sides
        self.coefficients, self.margins = program.constraints(self.rows, index % program.num_sides)
        self.features = features.index_select(0, self.rows)
        self.groups = program.row_group.index_select(0, self.rows)
        self.bands = [len(index), program.num_groups, program.num_cells]
        self.pull = program.lam * program.group_weight

    def scores(self, theta: Tensor) -> Tensor:
        """A·θ, the part of the first band that depends on θ."""
        if len(theta) == 1:
            return (self.features @ theta[0]) * self.coefficients[:, 0]
        return ((self.features @ theta.T) * self.coefficients).sum(1)

    def combine(self, z: Tensor) -> Tensor:
        """Aᵀ·z, shaped like θ."""
        return (self.coefficients.T * z) @ self.features

    def apply(self, scores: Tensor, t: Tensor, u: Tensor) -> Tensor:
        """G·(θ, t, u), given `scores` = A·θ."""
        program = self.program
        cells = u.index_select(0, program.cell_region)
        cells.index_add_(0, program.group_cell, self.pull * t, alpha=-1)
        return torch.cat([scores + t.index_select(0, self.groups), t, cells])

    def transpose(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The parts of Gᵀ·z on t and on u. `combine` gives that on θ."""
        program = self.program
        rows, groups, cells = z.split_with_sizes(self.bands)
        t = torch.addcmul(groups, self.pull, cells.index_select(0, program.group_cell), value=-1)
        u = sum_by(program.cell_region, cells, program.num_regions)
        return t.index_add_(0, self.groups, rows), u

    def sums(self, index: Tensor, weights: Tensor, size: int) -> Tensor:
        """The rows of A, times `weights`, added up by `index`: (size, Q·(D+1))."""
        Q = self.program.num_scores
        entry, score = self.coefficients.nonzero().T
        places, values = torch.stack([index[entry] * Q + score, entry]), self.coefficients[entry, score]
        shape = size * Q, len(index)
        spread = torch.sparse_coo_tensor(places, weights[entry] * values, shape, check_invariants=False)
        return (spread @ self.features).view(size, -1)

    @cached_property
    def distinct(self) -> tuple[Tensor, Tensor]:
        """The features of each row that has a constraint here, and each constraint's place among them."""
        rows, position = self.rows.unique(return_inverse=True)
        return self.source[rows], position

    @cached_property
    def dense(self) -> tuple[Tensor, Tensor]:
        """The weights' part of A·Aᵀ, and the first band of G on (b, t). For small working sets only."""
        program, plain = self.program, self.features[:, :-1]
        kernel = (plain @ plain.T).mul_(self.coefficients @ self.coefficients.T)
        groups = plain.new_zeros(program.num_groups, len(plain)).scatter_(0, self.groups[None], 1.0)
        return kernel, torch.cat([self.coefficients.T, groups]).T  # by columns, which LAPACK solves faster


@dataclass(frozen=True)
class Iterate:
    """A point with the slacks s and duals z of its working set. θ is (Q, D+1), the bias last."""

    work: WorkingSet
    theta: Tensor
    t: Tensor
    u: Tensor
    s: Tensor
    z: Tensor
