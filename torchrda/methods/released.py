"""The forward pass of the frozen classifier that formats 1 and 8 hold. Nothing fits one any more.

It mixes the probabilities of up to four rules: two for the rows as they are, and two for aligned rows.
"""

from typing import Any

import torch
from torch import Tensor, nn

from torchrda._modules import DataSizedModule
from torchrda._precision import float64
from torchrda._statistics import unit_rows
from torchrda.regions.metric import Metric
from torchrda.shift.gain_offset import GainOffset
from torchrda.shift.novelty import Novelty
from torchrda.space.components import Components
from torchrda.space.flexibility import KernelFeatures


class _Rule(DataSizedModule):
    def __init__(self) -> None:
        super().__init__("projection", "origin", "prototypes", "weight", "bias", cosine=torch.zeros(()))

    def forward(self: Any, rows: Tensor) -> Tensor:
        points = Metric(self.projection, self.origin).points(unit_rows(rows, self.cosine))
        linear = (float64(rows) @ float64(self.weight).T).to(rows.dtype).to(rows.device)
        return points @ self.prototypes.T + linear + self.bias


class _View(DataSizedModule):
    def __init__(self) -> None:
        super().__init__(weights=torch.tensor([1.0, 0.0]))
        self.alignment, self.rules = GainOffset(), nn.ModuleList([_Rule(), _Rule()])


class ReleasedMixture(nn.Module):
    """Features → logits. Only target rows are aligned, so it must be told their `domain`."""

    def __init__(self) -> None:
        super().__init__()
        self.components, self.kernel, self.novelty = Components(), KernelFeatures(), Novelty()
        self.views: Any = nn.ModuleList([_View()])
        self.novelty.alignment = GainOffset()

    def _reduce(self, features: Tensor, alignment: Any, domain: str) -> Tensor:
        return self.components(alignment(features) if domain == "target" else features)

    def screen(self, features: Tensor, domain: str) -> tuple[Tensor, Tensor]:
        return self.novelty(self._reduce(features, self.novelty.alignment, domain))

    def forward(self, features: Tensor, domain: str) -> Tensor:
        found = []
        for view in self.views:
            rows = self.kernel(self._reduce(features, view.alignment, domain))
            found += [
                (x, rule(rows)) for x, rule in zip(view.weights, view.rules, strict=True) if len(rule.bias)
            ]
        if len(found) == 1:
            return found[0][1]
        return torch.stack([weight.log() + scores.log_softmax(1) for weight, scores in found]).logsumexp(0)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        count = sum(name.startswith(f"{prefix}views.") and name.endswith(".weights") for name in state_dict)
        if count:
            self.views = nn.ModuleList(_View() for _ in range(count)).to(self.components.scale.device)
        super()._load_from_state_dict(state_dict, prefix, *args)
