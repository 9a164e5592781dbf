"""The flexible model beside a frozen method's smooth one: our trees, or a model of the user's own."""

import torch
from torch import Tensor

from torchrda._modules import DataSizedModule
from torchrda.space.reach import Reach
from torchrda.space.trees import Trees


class Flexible(DataSizedModule):
    """Features → the columns that it adds to the head's input. The target's rows set `gain`.

    Attributes:
        trees: They are empty for a model of the user's own, whose scores are *given* beside the features.
        reach: Measures how much of what it adds to the smooth model is lost in a target.
        merit: Its weight against the smooth model on rows like the source's, from 0 to 1.
        errors: Its mixture's squared error on held-out rows, at evenly spaced weights from 0 to 1.
        edge: The variance of what it adds to the smooth model's scores, as a share of its own.
        scale: The factor that calibrates a classifier's logits.
        gain: The factor from its scores to the columns.
    """

    merit: Tensor
    errors: Tensor
    edge: Tensor
    scale: Tensor
    gain: Tensor

    def __init__(self) -> None:
        super().__init__("errors", **{name: torch.ones(()) for name in ("merit", "edge", "scale", "gain")})
        self.trees, self.reach = Trees(), Reach()

    @property
    def own(self) -> bool:
        return not len(self.trees.bias)

    def nearness(self, features: Tensor) -> float:
        """The part of its merit that it keeps in a target, from 0 to 1.

        What it adds is a signal, and unrelated scores take the place of the lost share: noise of twice the
        variance. The weight is the signal's part of both. To be cautious, the noise is reckoned on the whole
        of its scores, so a model that adds little loses its weight soon.
        """
        signal = float(self.edge) * (1 - (loss := self.reach.loss(features)))
        return max(signal / (signal + 2 * loss), 1e-6)

    def cost(self, weight: float) -> float:
        """The factor by which the squared error on the source's rows grows, from its merit to a `weight`."""
        if not len(errors := self.errors):
            return 1.0
        best, lowered = (errors[round(x * (len(errors) - 1))] for x in (float(self.merit), weight))
        return float((lowered + 1e-6) / (best + 1e-6))

    def scores(self, features: Tensor, given: Tensor | None) -> Tensor:
        """(N, V) log probabilities, or (N, 1) numbers."""
        if self.own and given is None:
            raise TypeError("This model needs the scores of your own estimator. Use the estimator's predict.")
        found = self.trees(features) if given is None else given.to(self.gain)
        return found.log_softmax(1) if found.shape[1] > 1 else found

    def forward(self, features: Tensor, given: Tensor | None = None) -> Tensor:
        return self.gain * self.scores(features, given)
