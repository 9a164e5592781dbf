"""The frozen classifier's fitted candidates, and fitting them again without any missing classes."""

from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchrda._neighbours import averaged_sample
from torchrda.methods.candidates import View
from torchrda.methods.rules import Known, Rules
from torchrda.shift.class_shares import missing_classes
from torchrda.shift.findings import Finding
from torchrda.shift.source_model import SourceModel
from torchrda.shift.weighing import Evidence, Setting

_ROUNDS = 2


class Fitted(NamedTuple):
    """A view, and what its rules are fitted to. `target` is the unlabelled rows as it shows them."""

    view: View
    model: SourceModel
    known: Known
    target: Tensor
    evidence: tuple[Evidence, ...] = ()
    findings: tuple[Finding, ...] = ()

    def set_rules(self, rules: Rules, follow: bool) -> None:
        """Fit the view's source rule and, if it is to `follow` the clusters, its other rule."""
        self.view.rules[0] = rules.source_rule(self.model, self.known, self.target)
        if follow:
            self.view.rules[1] = rules.cluster_rule(self.model, self.known, self.target)


class Mixture(NamedTuple):
    """All views, with a row of `weights` for the rules of each."""

    fitted: list[Fitted]
    weights: Tensor
    setting: Setting
    rules: Rules
    findings: tuple[Finding, ...]

    @property
    def heaviest(self) -> Fitted:
        return self.fitted[int(self.weights.sum(1).argmax())]

    def mind_missing(self, points: Tensor, shares: Tensor, seen: Tensor, trust: float) -> Tensor:
        """Find the classes that the target lacks, (V,), and refit the rules so that those attract no rows.

        A class that has drawn the rows of another may hide until the others have gone, so this is repeated.

        Args:
            points: The target's rows, as distances are taken between them.
            shares, trust: As in `missing_classes`.
            seen: The classes of any labelled target rows, which cannot be missing.
        """
        counting = [(x, own) for x, own in zip(self.fitted, self.weights.tolist(), strict=True) if any(own)]
        rules = self.rules
        for _ in range(_ROUNDS):
            chances: Any = sum(
                weight * rule.embed(each.target).softmax(1)
                for each, own in counting
                for weight, rule in zip(own, each.view.rules, strict=False)
            )
            logits = averaged_sample(points, (chances + 1e-12).log(), len(shares), rules.generator)[1]
            missing = (missing_classes(logits, shares, trust) | rules.missing).index_fill(0, seen, False)
            if torch.equal(missing, rules.missing):
                break
            rules = replace(rules, missing=missing)
            for each, own in counting:
                each.set_rules(rules, len(own) > 1)
        return rules.missing
