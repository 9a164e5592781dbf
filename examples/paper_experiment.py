"""The one-dimensional experiment of Mansour and Schain, "Robust Domain Adaptation", and its two figures.

    python examples/paper_experiment.py [figure.png]

Three Gaussians at −5, 0 and 5 have the labels +, − and +. The source draws them with probabilities
(0.4, 0.5, 0.1), and the target with (0.1, 0.5, 0.4).

What reproduces: among the separators of slope ±1, the one with the least λ-shift risk is about as good on
the target as the target's own best, for λ from 0.2 to 0.4. What does not: the SVM program itself, which is
free to choose the slope, mostly chooses 0, since a constant has a lower hinge loss than any of those
separators. Nor is that range of λ special: every λ does nearly as well, so the gain comes from weighting
the regions by their target mass.
"""

import sys
import warnings

import matplotlib.pyplot as plt
import torch

from torchrda.functional import binary_hinge, cell_statistics, lambda_shift_risk, region_mass
from torchrda.regions import GridRegions
from torchrda.solvers import CollapseWarning, solve_svm

SEEDS = 10
LAMS = [step / 10 for step in range(11)]
THRESHOLDS = torch.linspace(-15, 15, 121)


def draw(probabilities, rows):
    component = torch.multinomial(torch.tensor(probabilities), rows, replacement=True)
    mean, spread, label = torch.tensor([[-5.0, 5, 1], [0, 3, -1], [5, 5, 1]])[component].T
    return (mean + spread * torch.randn(rows))[:, None], label


def domains(seed, bins):
    """The source, the target, each source row's region, and T. Target labels only score the results."""
    torch.manual_seed(seed)
    source, target = draw([0.4, 0.5, 0.1], 1000), draw([0.1, 0.5, 0.4], 5000)
    grid = GridRegions(bins, limits=(-15, 15)).fit(*source, target[0])
    return source, target, grid(source[0]), region_mass(grid(target[0]), bins)


def separator_losses(x, labels):
    """The hinge loss of each row under each separator: first those of slope +1, then those of slope −1."""
    scores = x.T - THRESHOLDS[:, None]
    return binary_hinge(torch.cat([scores, -scores]), labels)


def scan(seed):
    """For every separator, its source loss, its target loss, and its λ-shift risk at each λ."""
    source, target, regions, mass = domains(seed, 64)
    losses = separator_losses(*source)
    cells = [cell_statistics(row, regions, source[1] > 0, num_regions=64, num_labels=2) for row in losses]
    risks = [[lambda_shift_risk(c.losses("max"), c.label_shares, mass, lam) for c in cells] for lam in LAMS]
    return losses.mean(1), separator_losses(*target).mean(1), torch.tensor(risks)


def summarise(scans):
    """The target loss of each seed's choice at each λ, and the mean of each domain's best separator."""
    chosen = torch.stack([target[risks.argmin(1)] for _, target, risks in scans])
    source_best = torch.stack([target[source.argmin()] for source, target, _ in scans]).mean()
    target_best = torch.stack([target.min() for _, target, _ in scans]).mean()
    return chosen, source_best, target_best


def count_collapses(bins, lam):
    problems = (domains(seed, bins) for seed in range(SEEDS))
    with warnings.catch_warnings(action="ignore", category=CollapseWarning):
        return sum(solve_svm(*source, regions, mass, lam).collapsed for source, _, regions, mass in problems)


def plot(first_scan, chosen, source_best, target_best, path):
    figure, axes = plt.subplots(1, 3, figsize=(13, 3.8), layout="constrained")
    source, target, risks = first_scan
    curves = [(source, "source loss", "k:"), (target, "target loss", "k-")]
    curves += [(risks[LAMS.index(lam)], f"λ-shift risk, λ = {lam}", "-") for lam in (0, 0.5, 1)]
    axes[1].sharey(axes[0])
    for values, label, style in curves:
        for side, (axis, half) in enumerate(zip(axes, values.chunk(2), strict=False)):
            (line,) = axis.plot(THRESHOLDS, half, style, label=label)
            if values.argmin() // len(THRESHOLDS) == side:
                axis.plot(THRESHOLDS[half.argmin()], half.min(), "o", color=line.get_color())
    for axis, slope in zip(axes, ["+1", "−1"], strict=False):
        axis.set(title=f"Slope {slope}, one seed (● marks the least)", xlabel="threshold")
    axes[0].set(ylabel="hinge loss", ylim=(0, 12))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower left", ncols=5)

    axes[2].plot(LAMS, chosen.mean(0), "o-", label="least λ-shift risk")
    axes[2].fill_between(LAMS, chosen.amin(0), chosen.amax(0), alpha=0.2)
    axes[2].axhline(source_best, color="k", linestyle=":", label="the source's best")
    axes[2].axhline(target_best, color="k", label="the target's best")
    axes[2].set(title=f"Mean and range of {SEEDS} seeds", xlabel="λ", ylabel="target hinge loss")
    axes[2].legend(loc="center left")
    figure.savefig(path, dpi=90)


def main(path="paper_experiment.png"):
    scans = [scan(seed) for seed in range(SEEDS)]
    chosen, source_best, target_best = summarise(scans)
    print(f"Target hinge loss at slope ±1, mean of {SEEDS} seeds")
    print(f"  the source's best separator  {source_best:.3f}")
    print(f"  the target's best separator  {target_best:.3f}")
    for lam, loss in zip(LAMS, chosen.mean(0), strict=True):
        print(f"  least risk at lam = {lam:.1f}      {loss:.3f}  ({loss / target_best - 1:+.1%})")

    print(f"Seeds of {SEEDS} in which the program with a free slope collapses to w = 0")
    for bins in (16, 64):
        print(
            f"  {bins} bins:",
            ", ".join(f"{count_collapses(bins, lam)} at lam = {lam}" for lam in (0, 0.1, 0.2, 1)),
        )
    plot(scans[0], chosen, source_best, target_best, path)
    print(f"The figures are in {path}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
