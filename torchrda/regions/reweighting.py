"""Regions for regression, and how far the source may be reweighted over them."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from torchrda._precision import on_float64_device
from torchrda.functional import shares
from torchrda.regions.base import Partition, Regions
from torchrda.regions.kmeans import KMeansRegions
from torchrda.regions.rows import Rows, chunks, read, sliceable

MAX_WEIGHT = 10.0  # how many times its share a region's source rows may stand for
# Where reweighting starts and where it is complete: in coverage, and in standard deviations beyond chance.
COVERAGE, EVIDENCE = (0.5, 0.8), (2.0, 4.0)
MAX_REGIONS = 64
ROWS_PER_REGION = 8  # source rows, on average and at least
MAX_COMPONENTS = 512
REGION_COMPONENTS = 32  # the leading ones, in which the regions lie
SAMPLE = 20_000  # rows from which the components are found
ROWS_PER_COEFFICIENT = 10  # the most that the source counts for, beside labelled target rows


class Reweighting(NamedTuple):
    """The outcome of `reweight`.

    Attributes:
        weights: For the source rows of each region, (K,). Their mean over the source is 1.
        coverage: The share of the target that source rows can stand for without exceeding MAX_WEIGHT.
        trust: How much of the way from the source's region shares to the target's the weights go.
    """

    weights: Tensor
    coverage: Tensor
    trust: Tensor


def reweight(source_counts: Tensor, target_counts: Tensor, *, guard: bool) -> Reweighting:
    """The weights T / S that give the source the target's mass in each region, from counts of rows, (K,).

    The guard caps them, and shrinks them toward 1 for two reasons. Where the source covers little of the
    target, its few rows there are outliers, not stand-ins. And a difference between S and T that
    sampling alone could explain is noise.

    >>> reweight(torch.tensor([75, 25]), torch.tensor([25, 75]), guard=False).weights
    tensor([0.3333, 3.0000])
    >>> reweight(torch.tensor([99, 1]), torch.tensor([1, 99]), guard=True).weights
    tensor([1., 1.])
    """
    source, target = shares(source_counts), shares(target_counts)
    covered = target.minimum(MAX_WEIGHT * source)
    mass, coverage = (covered if guard else target * (source > 0)), covered.sum()
    trust = (mass.sum() > 0).to(mass.dtype)
    if guard:
        evidence = _ramp(_deviations(source_counts, target_counts), *EVIDENCE)
        trust = evidence * _ramp(coverage, *COVERAGE)
    ratio = mass / (mass.sum() * source).clamp(min=1e-12)
    return Reweighting(1 + trust * (ratio - 1), coverage, trust)


def _deviations(source_counts: Tensor, target_counts: Tensor) -> Tensor:
    """How many standard deviations Pearson's χ² lies above its mean for two samples of one distribution."""
    pooled, gaps = shares(source_counts + target_counts), shares(target_counts) - shares(source_counts)
    rows, others = source_counts.sum(), target_counts.sum()
    statistic = (gaps.square() / pooled.clamp(min=1e-12)).sum() * rows * others / (rows + others)
    freedom = ((pooled > 0).sum() - 1).clamp(min=1)
    return (statistic - freedom) / (2 * freedom).sqrt()


def _ramp(value: Tensor, start: float, end: float) -> Tensor:
    return ((value - start) / (end - start)).clamp(0, 1)


class ReweightedRegions(Regions):
    """k-means regions on the principal components of frozen features, with a weight for each.

    Args:
        guard: Whether to shrink the weights where they are likely to do harm.

    Attributes:
        fitted: The `Partition` of the rows that it was fitted on.
        weights: Of the source rows of each region, (K + 1,). The last region is the labelled target rows.
        decisions: What the guard did and why, in plain words.
    """

    mean: Tensor
    basis: Tensor
    weights: Tensor

    def __init__(self, *, guard: bool = True) -> None:
        super().__init__()
        self.guard, self.num_regions = guard, MAX_REGIONS + 1
        self.kmeans = KMeansRegions()
        self.decisions: list[str] = []
        for name in ("mean", "basis", "weights"):
            self.register_buffer(name, torch.empty(0))

    @torch.no_grad()
    def fit(self, source: Rows, labels: Tensor, target: Rows | None, *, labelled: int = 0) -> Self:
        """Place and weigh the regions. The `labels` take no part, and without a `target` all weights are 1.

        Args:
            labelled: How many of the last rows of `source` are labelled rows of the target.
        """
        if target is not None and target.shape[1] != source.shape[1]:
            raise ValueError(
                f"The source has {source.shape[1]} features, but the target has {target.shape[1]}. "
                "Compute both in the same way."
            )
        with on_float64_device(self):
            self._fit_components(sliceable(source))
        left = self._leading(source)
        right = left[:0] if target is None else self._leading(target)
        own = len(left) - labelled
        self.kmeans.num_regions = min(max(own // ROWS_PER_REGION, 1), MAX_REGIONS)
        self.kmeans.fit(left[:own], labels, right)
        self.fitted = Partition(self.kmeans(left), self.kmeans(right))
        self.fitted.source[own:] = MAX_REGIONS
        counts = [each.bincount(minlength=self.num_regions) for each in self.fitted[:2]]
        counts[0][-1] = 0
        found = reweight(*counts, guard=self.guard)
        self.weights = found.weights
        self.decisions = [] if target is None else [self._describe(found, counts[0])]
        if labelled:
            share = labelled / (labelled + min(own, ROWS_PER_COEFFICIENT * (self.basis.shape[1] + 1)))
            self.weights *= (1 - share) * len(left) / own
            self.weights[-1] = share * len(left) / labelled
            self.decisions.append(f"The {labelled} labelled target rows carry {share:.0%} of the weight.")
        return self

    def embed(self, features: Rows) -> Tensor:
        """The principal components of the standardised `features`, (N, D) → (N, at most 512)."""
        return self._project(features, self.basis)

    def forward(self, features: Rows) -> Tensor:
        return self.kmeans(self._leading(features))

    def _leading(self, features: Rows) -> Tensor:
        return self._project(features, self.basis[:, :REGION_COMPONENTS])

    def _project(self, features: Rows, basis: Tensor) -> Tensor:
        features = sliceable(features)
        scores = basis.new_empty(features.shape[0], basis.shape[1])
        for chunk in chunks(len(scores)):
            rows = read(features, chunk, basis.device)
            scores[chunk] = rows @ basis - self.mean @ basis if rows.is_sparse else (rows - self.mean) @ basis
        return scores

    def _fit_components(self, source: Rows) -> None:
        generator, device = torch.Generator().manual_seed(0), self.mean.device
        rows = read(source, torch.randperm(source.shape[0], generator=generator)[:SAMPLE].sort()[0], device)
        self.mean = rows.new_zeros(rows.shape[1], layout=torch.strided)
        scale = torch.ones_like(self.mean)
        if not rows.is_sparse:
            # Columns of 0 and 1 keep their scale: standardised, a rare category would outweigh all else.
            deviation, self.mean = (each.float() for each in torch.std_mean(rows.double(), 0, correction=0))
            scale = torch.where(((rows == 0) | (rows == 1)).all(0), 1, 1 / deviation).where(deviation > 0, 0)
            rows = (rows - self.mean) * scale
        # Subspace iteration. It loses nothing where there are at most MAX_COMPONENTS rows or columns.
        basis = torch.randn(rows.shape[1], min(MAX_COMPONENTS, *rows.shape), generator=generator).to(device)
        for _ in range(3):
            basis = torch.linalg.qr(rows.t() @ (rows @ basis))[0]
        scores = (rows @ basis).double()
        self.basis = scale[:, None] * basis @ torch.linalg.eigh(scores.T @ scores)[1].flip(1).float()

    def _describe(self, found: Reweighting, counts: Tensor) -> str:
        covers = f"The source covers {found.coverage:.0%} of the target"
        if self.guard and found.coverage <= COVERAGE[0]:
            return (
                f"{covers}: the domains barely overlap. Reweighting would rest on a few unusual rows, so the "
                "source was left as it is, and the predictions extrapolate."
            )
        if found.trust == 0 and found.coverage > 0:
            return "The domains differ no more than chance explains, so the source was left as it is."
        effective = counts.sum().square() / (counts * found.weights.square()).sum()
        return (
            f"{covers}, and was reweighted {found.trust:.0%} of the way toward it. "
            f"Its {counts.sum()} rows now count as about {effective:.0f}."
        )
