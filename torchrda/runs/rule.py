"""How a run's classifier gets from probabilities to a decision, if not by the likeliest class."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchrda.data.columns import listed
from torchrda.data.labels import label_indices
from torchrda.data.options import as_list

ByClass = Mapping[Any, float] | Sequence[str] | str | None  # {"ill": 0.8}, or "ill=0.8"


class Rule(NamedTuple):
    """Plain values, by the index of the class. One of them is empty.

    Attributes:
        threshold: The probability from which one class is chosen. Below it, the likeliest other one is.
        costs: That of missing a row of each class, where it is not 1. The least expected cost decides.
    """

    threshold: dict[int, float]
    costs: dict[int, float]

    @classmethod
    def of(cls, threshold: ByClass, costs: ByClass, classes: list[Any] | None) -> "Rule | None":
        """From the user's settings. None if there are none."""
        rule = cls(by_class("threshold", threshold, classes), by_class("costs", costs, classes))
        if len(rule.threshold) + bool(rule.costs) > 1:
            raise ValueError("Give a `threshold` for one class, or else `costs`, which may name several.")
        if not all(0 < each < 1 for each in rule.threshold.values()):
            raise ValueError("`threshold` is a probability above 0 and below 1. Write 20% as 0.2.")
        if not all(0 < each < math.inf for each in rule.costs.values()):
            raise ValueError("Each of the `costs` must be above 0. A class that is not named has the cost 1.")
        return rule if any(rule) else None

    def decide(self, logits: Tensor) -> Tensor:
        """(N, V) → (N,)."""
        chances, classes = logits.softmax(1), range(logits.shape[1])
        if self.costs:
            return (chances * chances.new_tensor([self.costs.get(x, 1.0) for x in classes])).argmax(1)
        ((label, least),) = self.threshold.items()
        others = logits.clamp(min=-1e30) + logits.new_tensor(
            [-math.inf if x == label else 0 for x in classes]
        )
        # A table's 0.2 is at the threshold 0.2, whatever its logarithm did to it.
        return torch.where(chances[:, label] >= least * (1 - 1e-12), label, others.argmax(1))

    def describe(self, classes: list[Any]) -> dict[str, Any]:
        """As it stands in `metrics.json` and in an exported model."""
        parts = ((name, part) for name, part in self._asdict().items() if part)
        return {name: {str(classes[x]): value for x, value in part.items()} for name, part in parts}


def by_class(name: str, given: ByClass, classes: list[Any] | None) -> dict[int, float]:
    """The numbers of the setting `name`, by the index of their class."""
    if given is None or (isinstance(given, Mapping | list | tuple) and not given):
        return {}
    if classes is None:
        raise ValueError(f"`{name}` is about classes, and a regression has none. Leave it out.")
    pairs = (
        given.items() if isinstance(given, Mapping) else (str(x).rpartition("=")[::2] for x in as_list(given))
    )
    found: dict[int, float] = {}
    for label, number in pairs:
        if (index := int(label_indices([label], classes)[0])) < 0:
            cause = f"names {label!r}, which is no class" if label != "" else "needs a class and a number"
            example = f"CLASS={number if label != '' or str(number)[:1].isdigit() else 0.5}"
            raise ValueError(
                f"`{name}` {cause}. The classes are {listed([*map(str, classes)])}; write {example}."
            )
        if index in found:
            raise ValueError(f"`{name}` names the class {label!r} twice. Keep one.")
        try:
            found[index] = float(number)
        except (TypeError, ValueError):
            raise ValueError(f"`{name}` has {number!r} for {label!r}. Give a number, such as 0.8.") from None
    return found
