"""The guard of learned regions: how far to trust the target's clusters, decided without target labels."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from torchrda.regions.logistic import SourceModel

_CLUSTERS_BELOW = 0.08  # two Gaussian classes with this error lie 2.8 standard deviations apart
_VOICE, _PULL = 10.0, 20.0  # for each unit of overlap
_EM_STEPS = 2  # at convergence EM would read every error of the source model as a change of shares


@dataclass(frozen=True)
class Plan:
    """What the guard allows. The defaults are no guard at all.

    Attributes:
        adapt: Whether to use clusters. If not, the source model decides alone.
        smooth: Whether target rows are averaged with their neighbours.
        voice: The weight of the source model's logits in the regions' scores.
        pull: How firmly the regions' target mass is held to `class_shares`.
        class_shares: Their estimate for the target, (V,).
        decisions: The above in plain words.
    """

    adapt: bool = True
    smooth: bool = True
    voice: float = 0.0
    pull: float = 0.0
    class_shares: Tensor | None = None
    decisions: list[str] = field(default_factory=list)

    def bias(self, logits: Tensor) -> Tensor:
        """The bias b = pull · log(class_shares / mean softmax(logits + b)), as in unbalanced transport."""
        bias = logits.new_zeros(logits.shape[1])
        if self.class_shares is None or not len(logits):
            return bias
        floor = 0.01 / len(bias)
        for _ in range(10):
            found = (logits + bias).softmax(1).mean(0)
            bias = (
                (bias + ((self.class_shares + floor) / (found + floor)).log()) * self.pull / (1 + self.pull)
            )
        return bias


def estimate_class_shares(logits: Tensor, source_shares: Tensor) -> Tensor:
    """The target's class shares from the source model's `logits` there: Saerens et al.'s EM, cut short."""
    shares = logits.softmax(1).mean(0)
    for _ in range(_EM_STEPS):
        shares = (logits + (shares / source_shares).log()).softmax(1).mean(0)
    return shares


def make_plan(model: SourceModel, target: Tensor, *, is_table: bool) -> Plan:
    """Judge the source `model` and the `target` rows, of which there may be none.

    The *overlap* is the model's held-out error divided among the wrong classes: how often one class is
    taken for a given other. The larger it is, the less clusters say about where a class ends.
    """
    classes = len(model.bias)
    overlap = model.error / (classes - 1)
    clustered = overlap < _CLUSTERS_BELOW
    finding = f"A logistic model gets {model.error:.0%} of a class wrong on held-out source rows"
    if model.error > 0.85 * (1 - 1 / classes):
        reason = f"{finding}, little better than guessing."
        return Plan(adapt=False, decisions=[f"Did not adapt; kept the source model. {reason}"])
    if is_table and not clustered:
        reason = f"{finding}: the classes are not clusters, and with so few columns adapting could only move the threshold blindly."
        return Plan(adapt=False, decisions=[f"Did not adapt; kept the source model. {reason}"])
    if not len(target):
        return Plan(voice=_VOICE * overlap)
    if clustered:
        decisions = [f"Followed the target's clusters. {finding}, so any two classes are mostly apart."]
    else:
        decisions = [
            f"Adapted with caution: ignored neighbours and kept the source model's vote. {finding}, "
            "so the classes are not clusters."
        ]
    shares = estimate_class_shares(model.logits(target), model.class_shares)
    moved = float((shares - model.class_shares).abs().sum() / 2)
    action = "drew the regions gently toward" if clustered else "held the regions to"
    decisions.append(
        f"The target's class shares seem to differ from the source's by {moved:.0%} of the rows; {action} that estimate."
    )
    return Plan(True, clustered, _VOICE * overlap, _PULL * overlap, shares, decisions)
