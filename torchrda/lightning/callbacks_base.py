"""What the monitors share: one pass over two domains that leaves the run as it was."""

import math
import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import move_data_to_device
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor, distributed, nn
from torch.utils import data

from torchrda._modules import evaluating
from torchrda.shift.alignment import reading

Data = data.DataLoader | data.Dataset | Tensor | Sequence[Tensor]
Columns = list[Tensor]
Forward = Callable[[nn.Module, Any], Tensor]

_BATCH_SIZE = 128


class DomainMonitor(Callback):
    """Looks at the model after each validation, and after each epoch that did not end with one.

    A subclass says what to `compute` on a batch and what to `measure` from all rows.
    """

    essential: tuple[str, ...] = ()  # logged as NaN for a model that has diverged

    def __init__(self, source: Data, target: Data, forward: Forward | None, name: str) -> None:
        self._source, self._target = _EachRowOnce(source, "source"), _EachRowOnce(target, "target")
        self.forward: Forward = forward or operator.call
        self.name = name
        self._looked_at: int | None = None

    @property
    def state_key(self) -> str:
        return self._generate_state_key(name=self.name)

    def compute(self, module: LightningModule, inputs: Any) -> list[Tensor]:
        """The outputs for one batch, each with one entry a row."""
        raise NotImplementedError

    def measure(self, trainer: Trainer, source: Columns, labels: Tensor, target: Columns) -> dict[str, float]:
        """The values to log, from the outputs for all rows."""
        raise NotImplementedError

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._looked_at = None

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            self._look(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._looked_at != trainer.global_step:
            self._look(trainer, pl_module)

    def _look(self, trainer: Trainer, module: LightningModule) -> None:
        self._looked_at = trainer.global_step
        with torch.inference_mode(False), torch.no_grad(), isolate_rng():
            with evaluating(module), _first_ranks_buffers(trainer, module):
                *source, labels = self._outputs(trainer, module, labelled=True)
                target = self._outputs(trainer, module, labelled=False)
            if all(output.isfinite().all() for output in source + target):
                values = self.measure(trainer, source, labels, target)
            else:
                warnings.warn(f"The model gives NaN or infinity, so '{self.name}' is NaN.", stacklevel=1)
                values = dict.fromkeys(self.essential, math.nan)
        module.log_dict({f"{self.name}/{key}": value for key, value in values.items()}, sync_dist=True)

    def _outputs(self, trainer: Trainer, module: LightningModule, *, labelled: bool) -> list[Tensor]:
        """Each rank computes its share of one domain, and all get every row once, in order."""
        batches = []
        for batch in (self._source if labelled else self._target).loader(trainer):
            inputs, *rest = batch if isinstance(batch, tuple | list) else [batch]
            if labelled and not rest:
                raise ValueError("source must give pairs of (inputs, labels), but gives inputs alone.")
            inputs = trainer.precision_plugin.convert_input(move_data_to_device(inputs, module.device))
            domain = "source" if labelled else "target"
            with trainer.precision_plugin.forward_context(), reading(module, domain):
                outputs = self.compute(module, inputs)
            if not all(isinstance(output, Tensor) for output in outputs):
                raise TypeError("The module must give one tensor; else pass forward=lambda module, x: ...")
            batches.append([part.cpu() for part in outputs + rest[:labelled]])
        if trainer.world_size > 1:
            ranks: list[Any] = [None] * trainer.world_size
            distributed.all_gather_object(ranks, batches)
            batches = [batch for rank in ranks for batch in rank]
        return [torch.cat(parts) for parts in zip(*batches, strict=True)]


class _EachRowOnce:
    """The rows of a domain, without a loader's shuffling, padding and dropped last batch."""

    def __init__(self, given: Data, name: str) -> None:
        if isinstance(given, Tensor | tuple):
            tensors = [torch.as_tensor(part) for part in (given if isinstance(given, tuple) else [given])]
            if len({len(part) for part in tensors}) != 1:
                raise ValueError(f"The inputs and labels of {name} must have equally many rows.")
            given = data.TensorDataset(*tensors)
        self.given = given if isinstance(given, data.DataLoader) else data.DataLoader(given, _BATCH_SIZE)  # type: ignore[arg-type]
        sampler = self.given.sampler
        whole = isinstance(sampler, data.SequentialSampler | data.RandomSampler | data.DistributedSampler)
        if self.given.batch_size is None or not (whole or isinstance(sampler, data.SubsetRandomSampler)):
            raise TypeError(
                f"{name} must be a map-style Dataset, tensors, or a DataLoader with a standard sampler, so "
                "that each row counts once; pass the Dataset or a Subset of it."
            )
        self.indices = range(len(self.given.dataset)) if whole else sorted({int(i) for i in sampler.indices})  # type: ignore[arg-type, attr-defined]
        if not self.indices:
            raise ValueError(f"{name} has no rows; give the monitor some rows of each domain.")

    def loader(self, trainer: Trainer) -> data.DataLoader:
        """This rank's share."""
        size = math.ceil(len(self.indices) / trainer.world_size)
        share = self.indices[trainer.global_rank * size :][:size]
        kept = {name: getattr(self.given, name) for name in ("collate_fn", "num_workers", "worker_init_fn")}
        return data.DataLoader(self.given.dataset, self.given.batch_size, sampler=share, **kept)


@contextmanager
def _first_ranks_buffers(trainer: Trainer, module: nn.Module) -> Iterator[None]:
    """Ranks differ in their batch-norm statistics. Borrow those of the first, whose model is saved."""
    buffers = list(module.buffers()) if trainer.world_size > 1 else []
    kept = [buffer.data for buffer in buffers]
    if buffers:
        first = trainer.strategy.broadcast([own.cpu() for own in kept])
        for buffer, shared in zip(buffers, first, strict=True):
            buffer.data = shared.to(buffer.device)
    try:
        yield
    finally:
        for buffer, own in zip(buffers, kept, strict=True):
            buffer.data = own
