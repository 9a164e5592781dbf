"""The regions of a frozen regression, and the weight that the target gives to each one's source rows."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from torchrda._matrix import Matrix, map_rows
from torchrda._statistics import sum_by
from torchrda.regions import KMeansRegions
from torchrda.regions.base import Partition
from torchrda.shift.findings import Finding, finding
from torchrda.shift.guard import reweight
from torchrda.space.components import Components

_MAX_REGIONS = 64  # and one more for the labelled target rows
_REGION_COMPONENTS = 32  # the leading ones, in which the regions lie
_ROWS_PER_REGION = 8  # source rows, on average and at least
_ROWS_PER_COEFFICIENT = 10  # the most that the source counts for, beside labelled target rows


class Weighting(NamedTuple):
    """The rows in each k-means region, the weight of its source rows, and whether the target counted."""

    partition: Partition
    weights: Tensor
    adapted: bool
    findings: tuple[Finding, ...]


@dataclass(frozen=True)
class Reweighter:
    """Its settings are those of a `Method`."""

    guard: bool
    seed: int

    def weigh(
        self, body: Components, rows: Tensor, weights: Tensor, target: Matrix, guessed: int
    ) -> Weighting:
        """Place regions among the `rows`. Those beyond the `weights` are labelled target rows."""
        weights, device = weights.to(rows.device), rows.device
        left, leading = rows[:, :_REGION_COMPONENTS], lambda x: body(x)[:, :_REGION_COMPONENTS].clone()
        right = left[:0] if target is None else map_rows(leading, target, device)
        found = self._weigh(left, weights, right)
        if len(right) and not found.adapted:  # the regions too must be those of the source alone
            found = self._weigh(left, weights, right[:0])._replace(findings=found.findings)
        if few := len(rows) - len(weights):
            share = few / (few + min(len(weights) - guessed, _ROWS_PER_COEFFICIENT * (rows.shape[1] + 1)))
            found.weights.mul_((1 - share) * len(rows) / len(weights))[-1] = share * len(rows) / few
            found = found._replace(
                findings=(*found.findings, finding("labelled_weight", rows=few, share=share))
            )
        return found

    def _weigh(self, source: Tensor, weights: Tensor, target: Tensor) -> Weighting:
        own = len(weights)
        regions = KMeansRegions(min(max(own // _ROWS_PER_REGION, 1), _MAX_REGIONS), seed=self.seed)
        partition = regions.fit(source[:own], weights, target).partition(source, weights, target)
        partition.source[own:] = _MAX_REGIONS
        counts = sum_by(partition.source[:own], weights, _MAX_REGIONS + 1)
        found = reweight(counts, partition.target.bincount(minlength=len(counts)), guard=self.guard)
        findings = (found.finding(counts),) if len(target) else ()
        return Weighting(partition, found.weights, bool(found.trust > 0), findings)
