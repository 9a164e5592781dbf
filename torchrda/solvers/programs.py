"""The λ-shift programs, in the one form that both back ends solve.

    minimise    Σ_i C·T_i · r_i^power + penalty(w)
    subject to  r_i = (1−λ) Σ_v σ_iv l_iv + λ max_v l_iv
                l_iv = the mean of t over the groups of the cell
                t_g ≥ 0,  t_g ≥ margin_c − coefficient_c · (W x_j + b)   for each constraint c of a row j of g

A *group* is the rows that share a loss variable: a whole cell under the cell max, one row under the cell
mean. Each row has R constraints (its *sides*) on its Q scores.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from torchrda import functional
from torchrda._statistics import sum_by
from torchrda.functional import Cell, binary_hinge, cell_counts, multiclass_hinge


def max_by(index: Tensor, values: Tensor, size: int) -> Tensor:
    """The largest of the `values` that share an `index`, but at least 0."""
    return values.new_zeros(size).scatter_reduce_(0, index, values, "amax")


class Program(ABC):
    """All of a program but the features. Every region in it has source rows and a positive cost.

    Args:
        labels: What the loss compares the scores with, (N,).
        bins: The label's index, which with the region makes the cell, (N,).
        regions: Indices into `mass`, (N,).
        mass: T, in float64. Regions without rows are left out.
        label_shares: σ by region and bin, in float64. By default it is counted from the rows.
    """

    power = 1  # of each region's risk
    lasso = False
    num_scores = 1
    num_sides = 1
    unit = 1.0  # the size of a typical loss

    def __init__(
        self,
        labels: Tensor,
        bins: Tensor,
        regions: Tensor,
        mass: Tensor,
        *,
        lam: float,
        C: float,
        cell: Cell,
        label_shares: Tensor | None = None,
    ) -> None:
        self.labels, self.bins, self.lam, self.cell = labels, bins, lam, cell
        self.num_bins = int(bins.max()) + 1
        used, self.regions = regions.unique(return_inverse=True)
        self.cost = C * mass[used]
        self.unsupported_mass = float(mass.index_fill(0, used, 0).sum())
        keys = self.regions * self.num_bins + bins
        cells, row_cell, cell_size = keys.unique(return_inverse=True, return_counts=True)
        self.cell_region = cells // self.num_bins
        if cell == "max":
            self.row_group, self.group_cell = row_cell, torch.arange(len(cells), device=cells.device)
            self.group_weight = mass.new_ones(len(cells))
        else:
            self.row_group, self.group_cell = torch.arange(len(labels), device=cells.device), row_cell
            self.group_weight = 1 / cell_size.double()[row_cell]
        self.group_region = self.cell_region[self.group_cell]
        counts = cell_counts(self.regions, bins, len(used), self.num_bins)
        weights = counts.double() if label_shares is None else label_shares[used] * (counts > 0)
        self.label_shares = weights / weights.sum(1, keepdim=True)
        share = self.label_shares.flatten()[cells]
        self.group_share = (1 - lam) * share[self.group_cell] * self.group_weight  # ∂r/∂t outside the max
        self.num_groups, self.num_cells, self.num_regions = len(self.group_cell), len(cells), len(used)

    @abstractmethod
    def losses(self, scores: Tensor) -> Tensor:
        """The loss of each row, (N,), from its scores, (N, Q)."""

    @abstractmethod
    def violations(self, scores: Tensor) -> Tensor:
        """margin − coefficient · scores for every constraint, (N, R)."""

    @abstractmethod
    def constraints(self, rows: Tensor, sides: Tensor) -> tuple[Tensor, Tensor]:
        """The coefficients, (n, Q), and margins, (n,), of some constraints."""

    def ideal_scores(self) -> Tensor:
        """Scores that have no loss, (N, Q)."""
        return self.labels[:, None]

    def is_trivial(self) -> bool:
        """Whether all labels are equal, so that a constant has no loss."""
        return bool((self.labels == self.labels[0]).all())

    def sample(self, stride: int) -> tuple[Tensor, Self]:
        """One in `stride` of the rows of each cell, rounded up, and the program on them."""
        cells, order = self.group_cell[self.row_group].sort(stable=True)
        ranks = torch.arange(len(cells), device=cells.device) - torch.searchsorted(cells, cells)
        rows = order[ranks % stride == 0]
        data = self.labels[rows], self.bins[rows], self.regions[rows], self.cost
        return rows, type(self)(*data, lam=self.lam, C=1, cell=self.cell, label_shares=self.label_shares)

    def region_risks(self, t: Tensor, u: Tensor) -> Tensor:
        """r, from the groups' losses t and from u = λ max_v l_iv."""
        return u.index_add(0, self.group_region, self.group_share * t)

    def slopes(self, risks: Tensor) -> Tensor:
        """The derivative of the objective in r."""
        return self.cost if self.power == 1 else 2 * self.cost * risks

    def risk(self, scores: Tensor) -> Tensor:
        """The objective without the penalty."""
        shape = {"num_regions": self.num_regions, "num_labels": self.num_bins}
        cells = functional.cell_statistics(self.losses(scores), self.regions, self.bins, **shape)
        risks = functional.worst_case_loss(cells.losses(self.cell), self.label_shares, lam=self.lam)
        return self.cost @ risks**self.power

    def penalty(self, weight: Tensor) -> Tensor:
        return weight.abs().sum() if self.lasso else weight.square().sum() / 2

    def dual_value(self, features: Tensor, index: Tensor, duals: Tensor) -> float:
        """The dual objective, given the `duals` of the constraints `index`."""
        rows = index // self.num_sides
        coefficients, margins = self.constraints(rows, index % self.num_sides)
        weight = sum_by(rows, duals[:, None] * coefficients, len(features)).T @ features[:, :-1]
        return float(duals @ margins - (0 if self.lasso else self.penalty(weight)))

    def all_constraints(self) -> tuple[Tensor, Tensor, Tensor]:
        """The row, coefficients and margin of every constraint, row by row."""
        index = torch.arange(len(self.labels) * self.num_sides, device=self.labels.device)
        rows = index // self.num_sides
        return rows, *self.constraints(rows, index % self.num_sides)

    @cached_property
    def dense(self) -> tuple[Tensor, Tensor, Tensor]:
        """On (b, t, u): the constraints t ≥ 0 and u ≥ λ·l, their sparse transpose, and the Hessian."""
        Q, G, K = self.num_scores, self.num_groups, self.num_regions
        groups, cells, regions = (torch.arange(n, device=self.cost.device) for n in (G, self.num_cells, K))
        constraints = self.cost.new_zeros(G + self.num_cells, Q + G + K)
        constraints[groups, Q + groups] = 1
        constraints[G + self.group_cell, Q + groups] = -self.lam * self.group_weight
        constraints[G + cells, Q + G + self.cell_region] = 1
        risks = self.cost.new_zeros(K, Q + G + K)
        risks[self.group_region, Q + groups] = self.group_share
        risks[regions, Q + G + regions] = 1
        hessian = (risks.T * (2 * (self.power - 1) * self.cost)) @ risks
        return constraints, constraints.T.to_sparse(), hessian


class BinarySVM(Program):
    """Labels are ±1."""

    def losses(self, scores: Tensor) -> Tensor:
        return binary_hinge(scores[:, 0], self.labels)

    def violations(self, scores: Tensor) -> Tensor:
        return 1 - self.labels[:, None] * scores

    def constraints(self, rows: Tensor, sides: Tensor) -> tuple[Tensor, Tensor]:
        return self.labels[rows, None], self.cost.new_ones(len(rows))


class MulticlassSVM(Program):
    """Crammer and Singer's hinge: labels are indices, and a row has a side for each rival class."""

    def __init__(self, labels: Tensor, bins: Tensor, regions: Tensor, mass: Tensor, **settings: Any) -> None:
        super().__init__(labels, bins, regions, mass, **settings)
        self.num_scores, self.num_sides = self.num_bins, self.num_bins - 1
        sides = torch.arange(self.num_sides, device=labels.device)
        self.rivals = sides + (sides >= labels[:, None])
        self.identity = torch.eye(self.num_scores, dtype=mass.dtype, device=mass.device)

    def losses(self, scores: Tensor) -> Tensor:
        return multiclass_hinge(scores, self.labels)

    def ideal_scores(self) -> Tensor:
        return self.identity[self.labels] - 1 / self.num_scores

    def violations(self, scores: Tensor) -> Tensor:
        return scores.gather(1, self.rivals) + (1 - scores.gather(1, self.labels[:, None]))

    def constraints(self, rows: Tensor, sides: Tensor) -> tuple[Tensor, Tensor]:
        own = self.identity.index_select(0, self.labels[rows])
        return own - self.identity.index_select(0, self.rivals[rows, sides]), self.cost.new_ones(len(rows))


class Ridge(Program):
    """The absolute error, whose two sides are the label above and below the score."""

    power = 2
    num_sides = 2

    def __init__(self, labels: Tensor, bins: Tensor, regions: Tensor, mass: Tensor, **settings: Any) -> None:
        super().__init__(labels, bins, regions, mass, **settings)
        self.unit = float(labels.std(correction=0))

    def losses(self, scores: Tensor) -> Tensor:
        return (self.labels - scores[:, 0]).abs()

    def violations(self, scores: Tensor) -> Tensor:
        errors = self.labels[:, None] - scores
        return torch.cat([errors, -errors], 1)

    def constraints(self, rows: Tensor, sides: Tensor) -> tuple[Tensor, Tensor]:
        signs = 1 - 2 * sides.double()
        return signs[:, None], signs * self.labels[rows]

    def dual_value(self, features: Tensor, index: Tensor, duals: Tensor) -> float:
        """Includes −Σ B_i² / 4CT_i, for the least B_i of which a λ-shift of σ_i covers each cell's duals."""
        groups = sum_by(self.row_group[index // self.num_sides], duals, self.num_groups) / self.group_weight
        cells, shape = self.regions * self.num_bins + self.bins, (self.num_regions, self.num_bins)
        need = max_by(cells, groups[self.row_group], shape[0] * shape[1]).view(shape)
        order = (need / self.label_shares).nan_to_num(-1).argsort(1, descending=True)
        limits = self.lam + (1 - self.lam) * self.label_shares.gather(1, order).cumsum(1)
        B = (need.gather(1, order).cumsum(1) / limits).amax(1)
        return super().dual_value(features, index, duals) - float((B**2 / (4 * self.cost)).sum())


class Lasso(Ridge):
    lasso = True
