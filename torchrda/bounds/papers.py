"""The bounds of the literature, as printed, for comparison with `certify`.

"The paper" is Mansour and Schain, *Robust Domain Adaptation*. "The talk" is Ben-David, *Theoretical Analysis
of Domain Adaptation* (2012). For a neural network most of these bounds are vacuous, and they say so.
"""

import math
from dataclasses import dataclass

from torchrda.bounds._inputs import Array, as_indices, as_losses, as_regions, check_delta, check_same_rows
from torchrda.bounds.certificate import DEFAULT_DELTA, is_vacuous
from torchrda.functional import cell_statistics, lambda_shift_risk, region_mass

__all__ = [
    "PaperBound",
    "hdh_bound",
    "lambda_shift_bound",
    "nearest_neighbour_bound",
    "robustness_bound",
    "sample_size_lower_bound",
    "weight_ratio_bound",
]


@dataclass(frozen=True)
class PaperBound:
    """A published bound.

    Attributes:
        terms: Its parts. A part that cannot be known is None.
        assumption: What must be true for it to hold.
        max_loss: The largest loss, M.
    """

    terms: dict[str, float | None]
    assumption: str
    max_loss: float = 1.0

    @property
    def value(self) -> float:
        """The sum of the known terms. It is not clipped, and with an unknown term the bound is higher."""
        return sum(term for term in self.terms.values() if term is not None)

    @property
    def vacuous(self) -> bool:
        """Whether the bound comes within 1% of the largest loss, or exceeds it, and so says nothing."""
        return is_vacuous(self.value, self.max_loss)


def robustness_bound(
    source_loss: float,
    *,
    source_rows: int,
    num_cells: int,
    epsilon: float,
    delta: float = DEFAULT_DELTA,
    max_loss: float = 1.0,
) -> PaperBound:
    """The paper's Theorem 1 (Xu and Mannor), on the expected *source* loss.

        L_S + ε + M √((2K ln 2 + 2 ln(1/δ)) / m)

    for a mean loss L_S on m = `source_rows` training rows, and K = `num_cells`.

    >>> robustness_bound(0.1, source_rows=795, num_cells=31 * 31, epsilon=0).vacuous
    True
    """
    _check_range(0, max_loss, source_loss=source_loss, epsilon=epsilon)
    sampling = _sampling_term(num_cells, source_rows, delta, max_loss)
    return PaperBound(
        {"source_loss": source_loss, "epsilon": epsilon, "sampling": sampling},
        "The loss is bounded, the cells were chosen without the rows, and within each cell the loss of any "
        "row differs from that of a training row by at most ε. It says nothing of another domain.",
        max_loss,
    )


def lambda_shift_bound(
    source_losses: Array,
    source_labels: Array,
    source_regions: Array,
    target_regions: Array,
    *,
    num_regions: int,
    num_classes: int,
    lam: float,
    epsilon: float,
    delta: float = DEFAULT_DELTA,
    max_loss: float = 1.0,
) -> PaperBound:
    """The paper's Theorem 2, on the expected target loss.

        ε + M √((2K ln 2 + 2 ln(1/δ)) / n) + Σ_i T_i [(1−λ) Σ_v σ_iv l_iv + λ max_v l_iv]

    for n target rows and K = `num_regions` × `num_classes`. l_iv is the largest source loss in a cell, and
    M where the cell is empty. The losses must lie in [0, `max_loss`], so clip a hinge loss.
    """
    _check_range(0, max_loss, epsilon=epsilon)
    losses = as_losses(source_losses, max_loss).double()
    labels = as_indices(source_labels, "source_labels", num_classes).to(losses.device)
    source, target = (x.to(losses.device) for x in as_regions(source_regions, target_regions, num_regions))
    check_same_rows(source_losses=losses, source_labels=labels, source_regions=source)
    cells = cell_statistics(losses, source, labels, num_regions=num_regions, num_labels=num_classes)
    mass = region_mass(target, num_regions, dtype=losses.dtype)
    risk = lambda_shift_risk(cells.losses("max"), cells.label_shares, mass, lam, empty_loss=max_loss)
    sampling = _sampling_term(num_regions * num_classes, len(target), delta, max_loss)
    return PaperBound(
        {"risk": float(risk), "epsilon": epsilon, "sampling": sampling},
        "The loss is bounded, the regions were chosen without the rows, and the target is a λ-shift of the "
        "source in each. ε covers both the loss's variation within a cell and the sampling error of σ.",
        max_loss,
    )


def hdh_bound(source_error: float, divergence: float, *, joint_error: float | None = None) -> PaperBound:
    """The talk's HΔH bound: source error + divergence + the least sum of both domains' errors in H.

    That `joint_error` needs target labels, so it is unknown unless you assume a value.
    `diagnostics.hdh_divergence` estimates the divergence.

    >>> hdh_bound(0.25, 0.5).terms
    {'source_error': 0.25, 'divergence': 0.5, 'joint_error': None}
    """
    _check_range(0, 1, source_error=source_error, divergence=divergence)
    _check_range(0, 2, joint_error=joint_error or 0)
    return PaperBound(
        {"source_error": source_error, "divergence": divergence, "joint_error": joint_error},
        "The model belongs to the class H, and the terms are exact, not estimates. The joint error of the "
        "best model in H cannot be known without target labels.",
    )


def weight_ratio_bound(source_error: float, ratio: float) -> PaperBound:
    """The talk's weight-ratio bound: source error / C, for C = `ratio`. It is infinite at C = 0.

    >>> weight_ratio_bound(0.1, 0.5).value
    0.2
    """
    _check_range(0, 1, source_error=source_error, ratio=ratio)
    return PaperBound(
        {"scaled_source_error": source_error / ratio if ratio else math.inf},
        "Both domains label each input alike, and the source's density is at least C times the target's at "
        "every point. A ratio measured over regions can be far above that of single points.",
    )


def nearest_neighbour_bound(
    *, best_error: float, slope: float, phi: float, dimension: int, ratio: float, source_rows: int
) -> float:
    """The talk's limit on the expected target error of the nearest-neighbour rule.

        2 opt + φ(L) + 4 L √d / C · m^(−1/(d+1))

    for opt = `best_error` on the target, L = `slope`, C = `ratio` and m = `source_rows`. It assumes inputs
    in the unit cube of d dimensions, covariate shift, and φ-probabilistic Lipschitzness.
    """
    _check_range(0, 1, best_error=best_error, phi=phi, ratio=ratio)
    _check_range(0, math.inf, slope=slope)
    _check_range(1, math.inf, dimension=dimension, source_rows=source_rows)
    if not ratio:
        return math.inf
    sampling = 4 * slope * math.sqrt(dimension) / ratio * source_rows ** (-1 / (dimension + 1))
    return 2 * best_error + phi + sampling


def sample_size_lower_bound(domain_size: float, *, epsilon: float, delta: float) -> float:
    """The talk's √((1 − 2(ε + δ)) |X|): with fewer source and target rows in all, no learner can promise
    an error of ε with probability 1 − δ, even at a weight ratio of ½ and a VC dimension of 1.

    >>> sample_size_lower_bound(2e6, epsilon=0.125, delta=0.125)
    1000.0
    """
    check_delta(delta)
    _check_range(1, math.inf, domain_size=domain_size)
    if not 0 <= epsilon < 0.5 - delta:
        raise ValueError(f"The bound needs epsilon ≥ 0 and epsilon + delta < 0.5, not {epsilon} + {delta}.")
    return math.sqrt((1 - 2 * (epsilon + delta)) * domain_size)


def _sampling_term(num_cells: int, rows: int, delta: float, max_loss: float) -> float:
    check_delta(delta)
    _check_range(1, math.inf, num_cells=num_cells, rows=rows)
    return max_loss * math.sqrt((2 * num_cells * math.log(2) - 2 * math.log(delta)) / rows)


def _check_range(low: float, high: float, **values: float) -> None:
    for name, value in values.items():
        if not low <= value <= high:
            raise ValueError(f"{name} must lie between {low} and {high}, but is {value}.")
