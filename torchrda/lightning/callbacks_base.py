"""What the monitors share: one pass over two domains that leaves the run as it was."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import WeightAveraging
from lightning.pytorch.utilities import move_data_to_device
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor, distributed, nn

from torchrda._modules import evaluating
from torchrda.data.rows import RowForm
from torchrda.encoders.several import call, explaining_missing_inputs, output_named
from torchrda.lightning.module import LambdaShiftModule
from torchrda.lightning.monitored_rows import Data, EachRowOnce, labelled_parts, refuse_targets, target_inputs
from torchrda.methods import Predictor

Columns = list[Tensor]
Forward = Callable[[nn.Module, Any], Any]


def call_module(module: nn.Module, inputs: Any) -> Any:
    """Give the `module` several inputs as one argument or, if it cannot use that, as its `forward` asks."""
    if isinstance(inputs, Mapping | tuple | list):
        with suppress(TypeError, AttributeError, LookupError, ValueError):
            return module(inputs)
    with explaining_missing_inputs():
        return call(module, inputs)


class DomainMonitor(Callback):
    """Looks at the model after each validation, and after each epoch that did not end with one.

    A subclass says what to `compute` on a batch and what to `measure` from all rows.
    """

    essential: tuple[str, ...] = ()  # logged as NaN for a model that has diverged

    def __init__(
        self, source: Data, target: Data, forward: Forward | None, name: str, label: str | None = None
    ) -> None:
        self._source = EachRowOnce(source, "source")
        refuse_targets(target, self._source)
        self._target = EachRowOnce(target, "target")
        self.forward: Forward = forward or call_module
        self.name, self._label = name, label
        self._looked_at: int | None = None

    @property
    def state_key(self) -> str:
        return self._generate_state_key(name=self.name)

    def logits(self, module: nn.Module, inputs: Any) -> Any:
        """What the `module` gives for a batch, or the `logits` in it."""
        return output_named(self.forward(module, inputs), "logits")

    def compute(self, module: LightningModule, inputs: Any) -> list[Tensor]:
        """The outputs for one batch, each with one entry a row."""
        raise NotImplementedError

    def measure(self, trainer: Trainer, source: Columns, labels: Tensor, target: Columns) -> dict[str, float]:
        """The values to log, from the outputs for all rows."""
        raise NotImplementedError

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Go behind a `WeightAveraging`, so that a look finds its average up to date and not swapped in."""
        callbacks = list(trainer.callbacks)  # type: ignore[attr-defined]
        last = max(place for place, x in enumerate(callbacks) if x is self or isinstance(x, WeightAveraging))
        callbacks.insert(last, callbacks.pop(callbacks.index(self)))
        trainer.callbacks = callbacks  # type: ignore[attr-defined]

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
        self._log(trainer, module)

    def _log(self, trainer: Trainer, module: LightningModule, *, logger: bool | None = None) -> None:
        with torch.inference_mode(False), torch.no_grad(), isolate_rng(), _averaged(trainer, module):
            # The checkpoint of one of our own modules holds it as it would be if training ended now.
            as_saved = module._as_saved() if isinstance(module, LambdaShiftModule) else nullcontext()
            with as_saved, evaluating(module), _first_ranks_buffers(trainer, module):
                (*source, labels), form = self._outputs(trainer, module, None)
                target, _ = self._outputs(trainer, module, trainer.strategy.broadcast(form))
            if all(output.isfinite().all() for output in source + target):
                values = self.measure(trainer, source, labels, target)
            else:
                warnings.warn(f"The model gives NaN or infinity, so '{self.name}' is NaN.", stacklevel=1)
                values = dict.fromkeys(self.essential, math.nan)
        named = {f"{self.name}/{key}": value for key, value in values.items()}
        module.log_dict(named, logger=logger, sync_dist=True)

    def _outputs(self, trainer: Trainer, module: LightningModule, form: Any) -> tuple[Columns, RowForm]:
        """Each rank computes its share of one domain, and all get every row once, in order.

        That is the target if the source's `form` is given. Else it is the source, and its labels come last.
        """
        batches, labelled = [], form is None
        for batch in (self._source if labelled else self._target).loader(trainer):
            form = form or RowForm(self._label).learned(batch, batched=True)
            inputs, *labels = labelled_parts(batch, form) if labelled else [target_inputs(batch, form)]
            inputs = trainer.precision_plugin.convert_input(move_data_to_device(inputs, module.device))
            domain = "source" if labelled else "target"
            with trainer.precision_plugin.forward_context(), _telling(module, domain):
                outputs = self.compute(module, inputs)
            if not all(isinstance(output, Tensor) for output in outputs):
                raise TypeError(
                    "The module must give one tensor, or an object or dict with `logits`, and `features` one "
                    "tensor. Otherwise pass forward=lambda module, inputs: ..."
                )
            batches.append([part.cpu() for part in outputs + labels])
        if trainer.world_size > 1:
            ranks: list[Any] = [None] * trainer.world_size
            distributed.all_gather_object(ranks, batches)
            batches = [batch for rank in ranks for batch in rank]
        return [torch.cat(parts) for parts in zip(*batches, strict=True)], form


@contextmanager
def _telling(module: nn.Module, domain: str) -> Iterator[None]:
    """Pass the `domain` to any of our predictors in a `module`, however the user's function calls it."""
    with ExitStack() as hooks:
        for part in module.modules():
            if isinstance(part, Predictor):
                hook = part.register_forward_pre_hook(
                    lambda _, x, named: (x[:1], {"domain": domain}), with_kwargs=True
                )
                hooks.enter_context(hook)
        yield


@contextmanager
def _averaged(trainer: Trainer, module: LightningModule) -> Iterator[None]:
    """Under `WeightAveraging` a checkpoint holds the averaged weights. Borrow them as a validation does."""
    with ExitStack() as stack:
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(callback, WeightAveraging):
                callback.on_validation_epoch_start(trainer, module)
                stack.callback(callback.on_validation_epoch_end, trainer, module)
        yield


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
