"""Encoder, regions and head as one LightningModule."""

import dataclasses
from collections.abc import Mapping
from contextlib import nullcontext
from copy import deepcopy
from typing import Any, Self

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from torchrda._precision import HALF, never_half
from torchrda.encoders import Encoder, build_encoder, restore_encoder
from torchrda.encoders.base import evaluating
from torchrda.lightning.batches import Batch
from torchrda.lightning.datamodule import DomainDataModule
from torchrda.lightning.end_to_end import EndToEndClassifier, EndToEndRegressor
from torchrda.lightning.frozen import FrozenClassifier, FrozenRegressor
from torchrda.lightning.recipe import Recipe
from torchrda.lightning.settings import ModelSettings

FORMAT_VERSION = 2
_HEAD = "recipe.head."


class LambdaShiftModule(LightningModule):
    """A model that adapts to the target of a `DomainDataModule`, from which it takes its shapes and classes.

    With a frozen encoder, features are computed once and cached, regions are learned from all rows, and only
    the head is trained. Otherwise the loss learns the regions while the whole model trains.

    Args:
        encoder: "auto" (by the kind of input), a timm model's name, "dinov2", "cnn", "mlp", "identity",
            "table", "tfidf", "sentence", a sentence model's hub name, or a module from a batch to features.
        settings: The fields of `ModelSettings`, such as `freeze`, `lam` and `head`.

    Attributes:
        classes: The labels as the user wrote them, in the order of the logits. None for regression.

    >>> from lightning.pytorch import Trainer
    >>> model, data = LambdaShiftModule(), DomainDataModule("demo/source", "demo/target")
    >>> Trainer(max_steps=20, barebones=True, devices=1).fit(model, data)
    >>> model.predict(data.target.inputs).shape
    torch.Size([1000, 5])
    """

    encoder: Encoder
    recipe: Recipe
    classes: list[Any] | None
    _unfinished = False  # from the start of a fit until the head is calibrated or solved

    def __init__(self, encoder: str | nn.Module = "auto", **settings: Any) -> None:
        super().__init__()
        self.settings = ModelSettings(**settings)
        self._wanted = [encoder]  # in a list, so that a module does not enter the state_dict twice
        # Plain values only, since a checkpoint must load with weights_only=True.
        plain = {
            name: getattr(v, "item", lambda v=v: v)() for name, v in dataclasses.asdict(self.settings).items()
        }
        self.save_hyperparameters({"encoder": encoder if isinstance(encoder, str) else "module", **plain})

    def build(self, data: DomainDataModule) -> None:
        """Make the encoder and the head for `data`, unless that is done. `Trainer.fit` calls it."""
        if not hasattr(self, "recipe"):
            target = None if self.settings.source_only else data.target.inputs
            labels = data.labels(data.source) if data.classes is None else None
            encoder = build_encoder(
                self._wanted[0],
                data.source.inputs,
                target,
                image_size=self.settings.image_size,
                labels=labels,
            )
            self._assemble(encoder, data.classes)
        elif data.classes != self.classes:
            raise ValueError("This model was built for other classes than the data's. Make a new one.")

    def _assemble(self, encoder: Encoder, classes: list[Any] | None) -> None:
        settings, width = self.settings, encoder.out_features
        frozen = settings.freeze
        if frozen is None:
            frozen = encoder.pretrained and encoder.spec()["type"] != "module"
        if frozen and settings.augment:
            raise ValueError("A frozen encoder sees each image once, so augment needs freeze=false.")
        if classes is None and settings.head == "qp":
            raise ValueError("The QP head is a classifier. For exact regression use LambdaShiftRidge.")
        self.encoder = encoder.requires_grad_(False).train() if frozen else encoder.train()
        self.classes, self.frozen = classes, frozen
        once = frozen and settings.regions == "learned" and not settings.literal
        if classes is None:
            self.recipe = (
                FrozenRegressor(settings) if once else EndToEndRegressor(settings, width, frozen=frozen)
            )
        elif once:
            self.recipe = FrozenClassifier(settings, len(classes))
        else:
            self.recipe = EndToEndClassifier(settings, width, len(classes), frozen=frozen)

    @property
    def _data(self) -> DomainDataModule:
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, DomainDataModule):
            raise TypeError("A LambdaShiftModule trains on a DomainDataModule: pass one to Trainer.fit.")
        return data

    def setup(self, stage: str) -> None:
        if stage == "fit":
            self.build(self._data)
            if self.trainer.precision == "16-true" and not self.frozen:
                raise ValueError(
                    "Adam's statistics underflow in 16-true precision. Use 16-mixed or bf16-true."
                )
            self.to(self.trainer.strategy.root_device)
            self.recipe.prepare(self.encoder, self._data)
            self._unfinished = True

    def configure_optimizers(self) -> Any:
        steps = self.trainer.estimated_stepping_batches
        steps = int(steps) if 0 < steps < float("inf") else self.recipe.steps
        self.recipe.schedule(steps * self.trainer.accumulate_grad_batches)
        return self.recipe.optimizers(self.encoder, steps)

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if isinstance(batch, Batch) and self.dtype in HALF:  # Lightning has rounded every float in it
            batches = self.recipe.batches
            if self.frozen:
                return batches[[batch.source_rows, batch.target_rows]]
            return batch._replace(labels=batches.labels[batch.source_rows])
        return batch

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        # Augmentation and dropout draw from a stream of this batch's own, so a resumed run repeats them.
        part, on_gpu = batch_index % self.trainer.accumulate_grad_batches, self.device.type == "cuda"
        seed = hash((self._data.seed, self.global_step, part, self.global_rank))
        with torch.random.fork_rng([self.device] if on_gpu else [], device_type="cuda"):
            (torch.cuda if on_gpu else torch.default_generator).manual_seed(seed)
            loss = self.recipe.loss(self.encoder, batch)
        if (self.global_step + 1) % max(self.trainer.log_every_n_steps, 1) == 0:  # type: ignore[attr-defined]
            self.log("loss", loss, prog_bar=True, batch_size=1)
            self.log_dict(
                {f"loss/{name}": term for name, term in self.recipe.criterion.terms.items()}, batch_size=1
            )
        return loss

    def on_train_end(self) -> None:
        self._finish()
        self._unfinished = False

    def on_fit_end(self) -> None:
        if self._unfinished:  # Lightning skips its loop when it resumes from the last step
            self.on_train_end()

    def _finish(self) -> None:
        with torch.inference_mode(False), evaluating(self):
            self.recipe.finish(self.encoder, self._data)

    def forward(self, batch: Tensor) -> Tensor:
        """The logits (N, V), or for regression the predictions (N,), of a batch of inputs."""
        with evaluating(self.encoder) if self.frozen else nullcontext():
            return self.recipe(self.encoder(batch))

    @torch.no_grad()
    def predict(self, inputs: Any) -> Tensor:
        """The same for all the `inputs` of a domain, in evaluation mode and through the feature cache."""
        with evaluating(self):
            return self.recipe(self.encoder.encode(inputs)).float().cpu()

    def _blueprint(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, "encoder": self.encoder.spec(), "classes": self.classes}

    def _rebuild(self, blueprint: Mapping[str, Any]) -> None:
        check_format(blueprint)
        if not hasattr(self, "recipe"):
            own = self._wanted[0]
            if not isinstance(own, Encoder):
                own = restore_encoder(blueprint["encoder"], own if isinstance(own, nn.Module) else None)
            self._assemble(own, blueprint["classes"])

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Save the model as it would be if training ended now, and beside it the head to train on with."""
        checkpoint.update(self._blueprint())
        weights = {f"encoder.{name}": each for name, each in self.encoder.portable_state().items()}
        state = checkpoint["state_dict"]
        for name in [name for name in state if name.startswith("encoder.") and name not in weights]:
            del state[name]
        state.update(weights)
        if self._unfinished:
            head = self.recipe.head
            checkpoint["training_head"] = deepcopy(head.state_dict(prefix=_HEAD))
            self._finish()
            state.update(deepcopy(head.state_dict(prefix=_HEAD)))
            self.load_state_dict(checkpoint["training_head"], strict=False)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._rebuild(checkpoint)
        if self._unfinished and self.trainer.state.fn == "fit":
            checkpoint["state_dict"].update(checkpoint.get("training_head", {}))

    def state_dict(self, *args: Any, **options: Any) -> Any:
        # Under ddp_fork and ddp_spawn this is all that returns to the caller, whose model was never built.
        state = super().state_dict(*args, **options)
        if hasattr(self, "recipe") and hasattr(state, "_metadata"):
            state._metadata["torchrda"] = self._blueprint() | {"decisions": self.recipe.decisions}
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **options: Any) -> Any:
        if blueprint := getattr(state_dict, "_metadata", {}).get("torchrda"):
            self._rebuild(blueprint)
            self.recipe.decisions = blueprint["decisions"]
        return super().load_state_dict(state_dict, *args, **options)

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        # Half precision is for an encoder that trains. A frozen one would no longer match its features.
        return super()._apply(never_half(fn) if getattr(self, "frozen", False) else fn, recurse)


def check_format(checkpoint: Any) -> None:
    """Refuse what is no checkpoint of this or an earlier release."""
    version = checkpoint.get("format_version") if isinstance(checkpoint, dict) else None
    if not isinstance(version, int):
        raise ValueError("This checkpoint was not written by torchrda. Give the folder of a run.")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This checkpoint has format {version}, but torchrda reads up to {FORMAT_VERSION}. Upgrade it."
        )
