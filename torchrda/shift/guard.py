"""The guard: how far a method may trust the target, decided without target labels.

It asks whether classes are clusters, whether the domains differ and overlap, and whether class shares have
changed. What it can use to answer depends on the method: all rows, recent batches, or counts by region.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn.functional import normalize

from torchrda._modules import DataSizedModule
from torchrda._statistics import sum_by
from torchrda.functional import region_mass, row_counts, shares
from torchrda.shift.class_shares import bias_toward, estimate_class_shares
from torchrda.shift.evidence import domains_differ, excess_chi_square, nearest_mean_kappa, ramp
from torchrda.shift.findings import Finding, finding
from torchrda.shift.source_model import SourceModel

_CLUSTERS_BELOW = 0.08  # two Gaussian classes with this overlap lie 2.8 standard deviations apart
_FAR = 5.0  # between the domains' means, in root-mean-square radii of the source
# Where trust starts and where it is full.
_KAPPA = 0.5, 0.8  # Cohen's κ of the nearest class mean
_EXPLAINED = 0.7, 0.9  # the part of the gap between the domains that new class shares explain
_COVERAGE = 0.5, 0.8
_EVIDENCE = 2.0, 4.0  # standard deviations beyond chance
_MAX_WEIGHT = 10.0  # how many times its share a region's source rows may stand for


@dataclass(frozen=True)
class Plan:
    """How to place regions on frozen features. The defaults are no guard at all."""

    metric: bool = True  # whether to learn one; if not, the source model decides alone
    adapt: bool = True  # whether to use the unlabelled rows
    admit: bool = True  # whether they join the regions, or only help to find the components
    smoothing: float = 0.65  # how far a target row moves toward its neighbours; at 0 no clusters are sought
    ridge: float = 0.1  # added to the covariance within classes, in units of its mean variance
    source_weight: float = 0.0  # of the source model's logits in the regions' scores
    share_weight: float = 0.0  # how firmly the regions' target mass is held to `class_shares`
    class_shares: Tensor | None = None  # their estimate for the target, (V,)
    findings: tuple[Finding, ...] = ()

    def bias(self, logits: Tensor) -> Tensor:
        """What to add to the target's `logits`, (M, V) → (V,)."""
        if self.class_shares is None:
            return logits.new_zeros(logits.shape[1])
        return bias_toward(logits, self.class_shares, self.share_weight)


def make_plan(model: SourceModel, source: Tensor, target: Tensor, cosine: bool, generator: Generator) -> Plan:
    """Judge the source `model` and the `target` rows, of which there may be none. Tables are not `cosine`."""
    classes, clustered = len(model.bias), model.overlap < _CLUSTERS_BELOW
    weak = model.error > 0.85 * (1 - 1 / classes)
    if weak or not (cosine or clustered):
        found = finding("weak_source" if weak else "overlap_in_table", error=model.error)
        return Plan(metric=False, adapt=False, source_weight=1.0, findings=(found,))

    confusion = model.error / (classes - 1)  # how often a class is taken for a given other, on average
    plan = Plan(adapt=False, ridge=Plan.ridge + 4 * confusion, source_weight=min(20 * confusion, 1.0))
    if not len(target):
        return plan
    if (target.mean(0) - source.mean(0)).norm() > _FAR * source.var(0).sum().sqrt():
        return replace(plan, findings=(finding("far_apart"),))
    if not domains_differ(source, target, cosine=cosine, generator=generator):
        return replace(plan, adapt=True, admit=False, findings=(finding("same_domain"),))

    logits, before = model.logits(target), model.class_shares
    # EM moves more slowly the more the classes overlap.
    estimates = [estimate_class_shares(logits, before, steps=1 if clustered else 3)]
    if not clustered:  # being held to the estimate must not undo a change that the source model already sees
        estimates.append(region_mass(logits.argmax(1), classes, dtype=logits.dtype))
    after = max(estimates, key=lambda each: float((each - before).abs().sum()))
    found = finding("clusters" if clustered else "overlap", error=model.error, overlap=model.overlap)
    smoothing = Plan.smoothing * (1 - confusion / (2 * _CLUSTERS_BELOW)) if clustered else 0.0
    plan = replace(plan, adapt=True, smoothing=smoothing, findings=(found,))
    return replace(plan, share_weight=20 * confusion, class_shares=after)


class RunningGuard(DataSizedModule):
    """The guard of a loss, which sees only recent batches and never waits for the device.

    Attributes:
        trust: It falls to 0 if the nearest class mean often mislabels source rows. Pushing target rows toward
            confident labels would then spread errors.
        share_shift: It rises to 1 if the source's class means, mixed in the predicted shares, land on the
            target's mean.
        class_weights: They start equal, since early predictions say little. They move halfway, in logarithms,
            to the predicted shares, so that neither a rare class nor a common one takes its neighbours' rows;
            and the rest of the way as `share_shift` rises.
    """

    trust: Tensor
    share_shift: Tensor
    class_weights: Tensor

    def __init__(self, num_classes: int) -> None:
        equal = torch.full((num_classes,), 1 / num_classes)
        super().__init__(trust=torch.ones(()), share_shift=torch.zeros(()), class_weights=equal)

    @torch.no_grad()
    def update(self, source: Tensor, labels: Tensor, target: Tensor, beliefs: Tensor, done: float) -> None:
        """Judge features, and the target rows' probabilities, `beliefs` (M, V). `done` grows from 0 to 1."""
        predicted, centre = beliefs.mean(0), source.mean(0)
        source, gap = source - centre, target.mean(0) - centre
        counts = row_counts(labels, len(predicted))
        means = sum_by(labels, source, len(predicted)) / counts.clamp(min=1)[:, None]
        self.trust = ramp(nearest_mean_kappa(source, labels, means, counts), *_KAPPA)
        unexplained = (gap - predicted @ means).square().sum() / gap.square().sum()
        self.share_shift = ramp(1 - unexplained, *_EXPLAINED)
        power = self.share_shift + (1 - self.share_shift) * min(done, 0.5)
        self.class_weights = normalize(predicted**power, p=1, dim=0)

    def strengths(self) -> dict[str, Tensor]:
        """A factor for each term on the target. The regions assume the source's class shares."""
        return {"target": self.trust * (1 - self.share_shift), "confusion": self.trust}

    def findings(self) -> list[Finding]:
        """Those of the last update."""
        found = [finding("reduced_strength", trust=self.trust)] if self.trust < 0.9 else []
        found += [finding("shares_explain_shift")] if self.share_shift > 0.5 else []
        return found or [finding("full_strength")]


class Reweighting(NamedTuple):
    """The outcome of `reweight`."""

    weights: Tensor  # for the source rows of each region, (K,); their mean over the source is 1
    coverage: Tensor  # the share of the target that source rows can stand for, each at most ten times
    trust: Tensor  # how far the weights go from the source's region shares toward the target's

    def finding(self, source_counts: Tensor) -> Finding:
        if self.trust == 0:
            code = "no_shift" if self.coverage > _COVERAGE[0] else "low_coverage"
            return finding(code, coverage=self.coverage)
        rows = source_counts.sum().round().long()
        effective = rows**2 / (source_counts * self.weights.square()).sum()
        return finding("reweighted", coverage=self.coverage, trust=self.trust, rows=rows, effective=effective)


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
    covered = target.minimum(_MAX_WEIGHT * source)
    mass, coverage = (covered if guard else target * (source > 0)), covered.sum()
    trust = (mass.sum() > 0).to(mass.dtype)
    if guard:
        trust = ramp(excess_chi_square(source_counts, target_counts), *_EVIDENCE) * ramp(coverage, *_COVERAGE)
    ratio = mass / (mass.sum() * source).clamp(min=1e-12)
    return Reweighting(1 + trust * (ratio - 1), coverage, trust)
