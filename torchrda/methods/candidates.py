"""The body of the frozen classifier: several candidate models, whose probabilities are mixed."""

from typing import Any

import torch
from torch import Tensor, nn

from torchrda._modules import DataSizedModule
from torchrda.methods.components import Components
from torchrda.methods.flexibility import KernelFeatures
from torchrda.regions.clusters import ClusterRegions
from torchrda.shift.gain_offset import GainOffset
from torchrda.shift.novelty import Novelty


class View(DataSizedModule):
    """One way to read the target's columns, and the two candidates that classify them.

    Attributes:
        alignment: It changes nothing in the view of the rows as they are.
        rules: The source model, and the regions that follow the target's clusters.
        weights: Theirs, (2,). Over all views they add up to 1. A rule with the weight 0 may be empty.
    """

    weights: Tensor

    def __init__(self, alignment: GainOffset | None = None) -> None:
        super().__init__(weights=torch.tensor([1.0, 0.0]))
        self.alignment = alignment or GainOffset()
        self.rules: Any = nn.ModuleList(ClusterRegions(torch.empty(0, 0), torch.empty(0)) for _ in range(2))

    def settle(self, weights: Tensor, classes: Tensor, count: int) -> None:
        """Take the rules' `weights`, and empty those that do not count. See `ClusterRegions.numbered`."""
        self.weights = nn.functional.pad(weights, (0, 2 - len(weights))).to(classes.device)
        pairs = zip(self.weights, self.rules, View().to(classes.device).rules, strict=True)
        self.rules = nn.ModuleList(
            rule.numbered(classes, count) if weight else empty for weight, rule, empty in pairs
        )


class Candidates(nn.Module):
    """Features → each view's alignment → components → each rule's scores → the logits of their mixture."""

    def __init__(self) -> None:
        super().__init__()
        self.components, self.kernel = Components(), KernelFeatures()
        self.views: Any = nn.ModuleList([View()])
        self.novelty = Novelty()

    @property
    def num_classes(self) -> int:
        return max(rule.num_regions for rule in self.views[0].rules)

    def project(self, features: Tensor, alignment: GainOffset | None = None) -> Tensor:
        """The rows as the rules get them."""
        return self.kernel(self.reduce(features, alignment))

    def reduce(self, features: Tensor, alignment: GainOffset | None = None) -> Tensor:
        """The rows' principal components."""
        return self.components(
            alignment(features) if alignment is not None and alignment.active else features
        )

    def screen(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The log odds that each row is of no known class, and its group among such rows or −1."""
        return self.novelty(self.reduce(features, self.novelty.alignment))

    def candidates(self, features: Tensor) -> list[tuple[Tensor, Tensor]]:
        """The weight and the scores of each rule that counts."""
        found = []
        for view in self.views:
            rows = self.project(features, view.alignment)
            found += [
                (x, rule.embed(rows))
                for x, rule in zip(view.weights, view.rules, strict=True)
                if rule.num_regions
            ]
        return found

    def forward(self, features: Tensor) -> Tensor:
        if len(found := self.candidates(features)) == 1:
            return found[0][1]
        return torch.stack([weight.log() + scores.log_softmax(1) for weight, scores in found]).logsumexp(0)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        count = sum(name.startswith(f"{prefix}views.") and name.endswith(".weights") for name in state_dict)
        if count:
            self.views = nn.ModuleList(View() for _ in range(count)).to(self.components.scale.device)
        super()._load_from_state_dict(state_dict, prefix, *args)
