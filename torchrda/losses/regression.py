"""The λ-shift loss for regression."""

import copy

import torch
from torch import Tensor, nn

from torchrda.functional import (
    Cell,
    cell_counts,
    cell_statistics,
    check_cell,
    check_lam,
    lambda_shift_risk,
    shares,
)
from torchrda.losses.checks import check_features, check_finite, check_indices, check_rows
from torchrda.losses.gather import gather_rows
from torchrda.losses.memory import Memory
from torchrda.regions import KMeansRegions, Regions
from torchrda.regions.reweighting import Reweighting, reweight

DEFAULT_LAM = 0.0  # larger values gain little in benchmarks/regression.py, and can lose much
MAX_GIVEN_REGIONS = 2**24
REFRESH = 10  # calls between two updates of the regions


class LambdaShiftRegressionLoss(nn.Module):
    """The λ-shift risk of the squared error, a drop-in replacement for `nn.MSELoss`.

        Σ_i T_i · [(1−λ) Σ_v σ_iv l_iv + λ max_v l_iv]

    Region i has target mass T_i. The labels are cut into bins v of equal size; σ_iv is the share of bin v
    among the region's source rows, and l_iv their squared error. Under DDP the rows of all ranks count.

    Args:
        lam: λ, the share of a region's labels that may have moved to its worst bin.
        regions: By default 32 k-means regions, which follow the features as they are trained.
        bins: The number of label bins.
        cell: Whether l_iv is the "mean" or, as in the paper, the "max" over the cell's rows.
        guard: Whether T is shrunk toward the source's mass where the domains barely overlap.
        memory: Recent rows of each domain from which the regions and T are estimated.
        validate: False skips the check of the values, which waits for the device.

    Attributes:
        terms: For logging, the last call's "risk" and plain "squared_error"; where it found the weights
            itself, also the guard's "coverage" and "trust".

    >>> criterion = LambdaShiftRegressionLoss(lam=0.5, bins=2)
    >>> labels, regions = torch.tensor([1.0, 3.0]), torch.tensor([0, 0])
    >>> criterion(torch.zeros(2), labels, torch.zeros(2), source_regions=regions, target_regions=regions)
    tensor(7.)
    """

    def __init__(
        self,
        lam: float = DEFAULT_LAM,
        *,
        regions: Regions | None = None,
        bins: int = 4,
        cell: Cell = "mean",
        guard: bool = True,
        memory: int = 1024,
        validate: bool = True,
    ) -> None:
        super().__init__()
        check_lam(lam)
        check_cell(cell)
        if bins < 1 or memory < 0:
            raise ValueError(f"bins must be at least 1 and memory at least 0, but are {bins} and {memory}.")
        self.lam, self.bins, self.cell, self.guard, self.validate = lam, bins, cell, guard, validate
        self.regions = KMeansRegions(32) if regions is None else regions
        features, indices = torch.empty(0, 0), torch.empty(0, dtype=torch.long)
        self.source_memory = Memory(memory, features=features, regions=indices, labels=torch.empty(0))
        self.target_memory = Memory(memory, features=features, regions=indices)
        self.steps = 0  # training calls that used `regions`
        self.terms: dict[str, Tensor] = {}

    def forward(
        self,
        source_predictions: Tensor,
        source_labels: Tensor,
        target_predictions: Tensor | None = None,
        *,
        source_features: Tensor | None = None,
        target_features: Tensor | None = None,
        source_regions: Tensor | None = None,
        target_regions: Tensor | None = None,
        region_weights: Tensor | None = None,
    ) -> Tensor:
        """The risk, as a scalar. Predictions and labels are (N,) or (N, 1).

        The regions lie in the space of the features, (N, D) and (M, D), or else in that of the predictions.
        Or give each row's region: `source_regions` with either `target_regions`, or `region_weights` (K,),
        the ratio of target to source mass.
        """
        check_features(source_features, target_features)
        check_rows(
            "source",
            predictions=source_predictions,
            labels=source_labels,
            features=source_features,
            regions=source_regions,
        )
        if (source_regions is None) != (target_regions is None and region_weights is None):
            raise ValueError("source_regions goes with either target_regions or region_weights.")
        source, target = source_features, target_features
        if source is None and source_regions is None:
            if target_predictions is None:
                raise ValueError("Give target_predictions, or the features or regions of both domains.")
            source, target = source_predictions, target_predictions
        dtype = torch.promote_types(source_predictions.dtype, torch.float32)
        rows = [
            None if x is None else x.detach().to(dtype).unsqueeze(-1).flatten(1) for x in (source, target)
        ]
        predictions, labels, left, right, regions, placed = gather_rows(
            _column(source_predictions).to(dtype),
            _column(source_labels).to(dtype),
            *rows,
            source_regions,
            target_regions,
        )
        if not len(labels):
            raise ValueError("The source batch is empty. Give it at least one row.")
        if self.validate:
            check_finite(source_predictions=predictions, source_labels=labels)
            check_finite(source_features=left, target_features=right)
            count = MAX_GIVEN_REGIONS if region_weights is None else len(region_weights)
            check_indices("source_regions", regions, 0, count)
            check_indices("target_regions", placed, 0, count)
        if self.source_memory["labels"].device != labels.device:
            self.to(labels.device)
        self.terms = {}
        with torch.autocast(predictions.device.type, enabled=False):
            known_labels = self.source_memory.joined("labels", labels)
            if region_weights is None:
                if regions is None:
                    regions, found = self._learned(left, known_labels, right)
                else:
                    found = self._given(regions, placed)
                region_weights = found.weights
                self.terms = {"coverage": found.coverage, "trust": found.trust}
            errors = (predictions - labels).square()
            risk = self._risk(errors, regions, self._bins(labels, known_labels), region_weights)
        self.terms |= {"risk": risk.detach(), "squared_error": errors.detach().mean()}
        if self.training and source_regions is None:
            self.source_memory.push(labels=labels, features=left)
            self.target_memory.push(features=right)
            self.steps += 1
        elif self.training and placed is not None:
            self.source_memory.push(labels=labels, regions=regions)
            self.target_memory.push(regions=placed)
        return risk

    def _risk(self, errors: Tensor, regions: Tensor, bins: Tensor, weights: Tensor) -> Tensor:
        # T is the weight times the batch's own source mass, so that a small batch gives no biased estimate.
        cells = cell_statistics(errors, regions, bins, num_regions=len(weights), num_labels=self.bins)
        mass = weights * shares(cells.count.sum(1), errors.dtype)
        return lambda_shift_risk(cells.losses(self.cell), cells.label_shares, mass, self.lam)

    def _bins(self, labels: Tensor, known: Tensor) -> Tensor:
        places = torch.arange(1, self.bins, device=labels.device) * len(known) // self.bins
        return torch.bucketize(labels.detach().contiguous(), known.sort()[0][places], right=True)

    def _learned(self, source: Tensor, labels: Tensor, target: Tensor) -> tuple[Tensor, Reweighting]:
        left, right = (
            self.source_memory.joined("features", source),
            self.target_memory.joined("features", target),
        )
        regions = self.regions
        if self.training and (self.steps < REFRESH or self.steps % REFRESH == 0):
            regions.update(left, labels, right, progress=float(self.steps > REFRESH))
        elif not self.steps:  # evaluation before any training must leave no trace
            regions = copy.deepcopy(regions).fit(left, labels, right)
        indices = regions(left)
        return indices[len(left) - len(source) :], self._reweight(
            indices, regions(right), regions.num_regions
        )

    def _given(self, source: Tensor, target: Tensor) -> Reweighting:
        left = self.source_memory.joined("regions", source.long())
        right = self.target_memory.joined("regions", target.long())
        return self._reweight(left, right, int(torch.cat([left, right]).max()) + 1)

    def _reweight(self, source: Tensor, target: Tensor, count: int) -> Reweighting:
        left, right = (cell_counts(each, torch.zeros_like(each), count, 1)[:, 0] for each in (source, target))
        return reweight(left, right, guard=self.guard)

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.steps)

    def set_extra_state(self, state: Tensor) -> None:
        self.steps = int(state)


def _column(values: Tensor) -> Tensor:
    if values.ndim == 0 or values.numel() != len(values):
        raise ValueError(
            f"Predictions and labels must have the shape (N,) or (N, 1), not {tuple(values.shape)}."
        )
    return values.reshape(-1)
