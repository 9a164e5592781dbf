"""What lies between the encoder and the logits, and how it is trained."""

from typing import Any

import torch
from torch import Tensor, nn

from torchrda._precision import FullPrecision
from torchrda.encoders import Encoder
from torchrda.lightning.batches import Batch, Batches
from torchrda.lightning.datamodule import DomainDataModule
from torchrda.lightning.settings import ModelSettings


class Recipe(FullPrecision):
    """Regions, head and loss for one way of training. `LambdaShiftModule` calls its methods in order.

    Attributes:
        steps: The length of training that suits it.
        batch_size: Likewise.
        batches: The training rows, once it is prepared.
        decisions: What the guard did and why, in plain words.
    """

    steps: int
    batch_size: int
    batches: Batches
    criterion: Any
    head: nn.Module

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.settings = settings
        self.decisions: list[str] = []

    @property
    def dtype(self) -> torch.dtype:
        """That of its weights, which half precision leaves alone."""
        return next(self.parameters()).dtype

    def prepare(self, encoder: Encoder, data: DomainDataModule) -> None:
        """Do what needs all rows before training, and set `batches`."""
        raise NotImplementedError

    def schedule(self, batches: int) -> None:
        """Learn how many batches training has."""

    def optimizers(self, encoder: Encoder, steps: int) -> Any:
        """What `configure_optimizers` returns."""
        raise NotImplementedError

    def loss(self, encoder: Encoder, batch: Batch) -> Tensor:
        """The loss of one batch."""
        raise NotImplementedError

    def finish(self, encoder: Encoder, data: DomainDataModule) -> None:
        """Do what needs all rows after training. Of the weights, it changes the head's alone."""

    def forward(self, features: Any) -> Tensor:
        """The logits (N, V), or for regression the predictions (N,), of the encoder's `features`."""
        raise NotImplementedError
