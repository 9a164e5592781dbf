"""The methods' door to Lightning."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from torchrda._modules import evaluating, take
from torchrda._precision import HALF
from torchrda.data.datasets import as_inputs
from torchrda.data.rows import RowForm
from torchrda.encoders.base import Encoder
from torchrda.encoders.building import build_encoder, restore_encoder
from torchrda.encoders.origin import centred
from torchrda.encoders.several import SeveralInputs, explaining_missing_inputs
from torchrda.encoders.vision import Dinov2, ImageEncoder, default_encoder
from torchrda.lightning.datamodule import Centred, DomainDataModule
from torchrda.methods import Predictor, saving
from torchrda.methods.base import BUILT_IN
from torchrda.methods.batches import Batch
from torchrda.methods.settings import complete, make_predictor, method_of, warn_of_unused
from torchrda.methods.upgrading import upgrade

_ENCODER, _BODY, _HEAD = (f"predictor.{part}." for part in ("encoder", "body", "head"))


class LambdaShiftModule(LightningModule):
    """A model that adapts to the target of a `DomainDataModule`, from which it takes its shapes and classes.

    With a frozen encoder, features are computed once and cached, regions are learned from all rows, and only
    the head is trained. Fine-tuning starts from that solution, and fits it again as the encoder moves.
    Otherwise the loss learns the regions while the whole model trains.

    Args:
        encoder: "auto" (by the kind of input), a timm model's name, "dinov2", "cnn", "mlp", "identity",
            "table", "tfidf", "signals", "bands", "sentence", a sentence model's hub name, or a module from a
            batch to features. If the rows have several inputs, it gets those of a dict by name, and those
            of a tuple in order.
        settings: Those of a config's `model` section, such as `freeze`, `lam` and `head`.

    Attributes:
        predictor: The model itself, as a plain module that needs no Lightning.

    >>> from lightning.pytorch import Trainer
    >>> model, data = LambdaShiftModule(), DomainDataModule("demo/source", "demo/target")
    >>> Trainer(max_steps=20, barebones=True, devices=1).fit(model, data)
    >>> model.predict(data.target.inputs).shape
    torch.Size([1000, 5])
    """

    predictor: Predictor
    _unfinished = False  # from the start of a fit until the head is calibrated or solved

    def __init__(self, encoder: str | nn.Module = "auto", **settings: Any) -> None:
        super().__init__()
        self.settings = complete(settings)
        # In a dict, so that the modules among them stay out of the state_dict.
        self._aside: dict[str, Any] = {"encoder": encoder}
        name = encoder if isinstance(encoder, str) else "module"
        self.save_hyperparameters({"encoder": name, **self.settings})

    @property
    def encoder(self) -> Encoder:
        return self.predictor.encoder

    @property
    def classes(self) -> list[Any] | None:
        """The labels as the user wrote them, in the order of the logits. None for regression."""
        return self.predictor.labels

    def build(self, data: DomainDataModule) -> None:
        """Make the encoder and the head for `data`, unless that is done. `Trainer.fit` calls it."""
        if data.target is None and not self.settings["source_only"]:
            raise ValueError("The data have no target. Give one, or set `source_only` to train without it.")
        if not hasattr(self, "predictor"):
            target = None if self.settings["source_only"] else data.target
            inputs = data.source.inputs, None if target is None else target.inputs
            size, trains = self.settings["image_size"], self.settings["freeze"] is False
            if self._aside["encoder"] == "auto":
                self._aside["encoder"] = default_encoder(inputs[0], size, trains=trains) or "auto"
            if self._aside["encoder"] == "auto" and data.source.kind == "text":  # TF-IDF has nothing to train
                self._aside["encoder"] = "sentence" if trains or self.settings["fine_tune"] else "tfidf"
            if self._aside["encoder"] == "auto" and (data._signals or data.source.kind == "signals"):
                self._aside["encoder"] = "cnn" if trains and data.source.kind != "recordings" else "signals"
            encoder = self._aside["encoder"]
            labels = None if data.classes and encoder != "bands" else data.labels(data.source)
            if _is_own(encoder) and data.source.kind == "dataset":
                form = data.source.inputs.form
                encoder = (
                    SeveralInputs.around(encoder, inputs[0]) if form.names or form.count > 1 else encoder
                )
            with explaining_missing_inputs():
                encoder = build_encoder(encoder, *inputs, image_size=size, labels=labels, rate=data._rate)
            self.predictor = make_predictor(self.settings, encoder, data.classes)
            sizes = {"batch_size": data.batch_size, "target_batch_size": data.target_batch_size}
            warn_of_unused(self.settings | sizes, self.predictor, images=data.source.kind == "images")
        elif data.classes != self.predictor.classes:
            raise ValueError("This model was built for other classes than the data's. Make a new one.")
        self.predictor.origin = data._origin

    def setup(self, stage: str) -> None:
        if stage == "fit":
            if not isinstance(data := getattr(self.trainer, "datamodule", None), DomainDataModule):
                raise TypeError("A LambdaShiftModule trains on a DomainDataModule: pass one to Trainer.fit.")
            self.build(data)
            if self.trainer.precision == "16-true" and not self.predictor.frozen:
                raise ValueError("Adam underflows in 16-true precision. Use 16-mixed or bf16-true.")
            self.to(self.trainer.strategy.root_device)
            self._start(data, self.settings)

    def _start(self, data: DomainDataModule, settings: dict[str, Any]) -> None:
        self._method = method_of(self.predictor, settings, data.seed)
        self._training = self._method.start(self.predictor, data._domains(settings["source_only"]))
        if (
            self._training.declined
            and self._aside["encoder"] == "tfidf"
            and settings["alignment"] in BUILT_IN
        ):
            outcome = self.predictor.outcome  # the target must not even choose the vocabulary
            self.predictor.encoder = build_encoder("tfidf", data.source.inputs)
            self._start(data, settings | {"source_only": True})
            self.predictor.outcome = outcome
        self._unfinished = True

    def configure_optimizers(self) -> Any:
        steps, method = self.trainer.estimated_stepping_batches, self._method
        steps = int(steps) if 0 < steps < float("inf") else method.steps
        criterion = method.criterion(self._training, steps * self.trainer.accumulate_grad_batches)
        if state := self._aside.pop("resumed", None):
            criterion.load_state_dict(state)
        self._aside["criterion"] = criterion.to(self.device)
        optimizer = method.optimizer(self.predictor, criterion)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: method.rate(step / steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if isinstance(batch, Batch) and self.dtype in HALF:  # Lightning has rounded every float in it
            batches = self._training.batches
            if self.predictor.frozen:
                return batches[[batch.source_rows, batch.target_rows]]
            return batch._replace(labels=batches.labels[batch.source_rows])
        return batch

    def on_train_batch_start(self, batch: Batch, batch_index: int) -> None:
        self._method.refresh(self._training, self._aside["criterion"])

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        # Augmentation and dropout draw from a stream of this batch's own, so a resumed run repeats them.
        part, on_gpu = batch_index % self.trainer.accumulate_grad_batches, self.device.type == "cuda"
        seed = hash((self._method.seed, self.global_step, part, self.global_rank))
        with torch.random.fork_rng([self.device] if on_gpu else [], device_type="cuda"):
            (torch.cuda if on_gpu else torch.default_generator).manual_seed(seed)
            loss = self._method.loss(self._training, criterion := self._aside["criterion"], batch)
        if (self.global_step + 1) % max(self.trainer.log_every_n_steps, 1) == 0:  # type: ignore[attr-defined]
            self.log("loss", loss, prog_bar=True, batch_size=1)
            self.log_dict({f"loss/{name}": term for name, term in criterion.terms.items()}, batch_size=1)
        return loss

    def on_train_end(self) -> None:
        if self._unfinished:
            self._finish()
            self._unfinished = False

    on_fit_end = on_train_end  # Lightning skips its loop when it resumes from the last step

    def _finish(self) -> None:
        with torch.inference_mode(False), evaluating(self):
            self._method.finish(self._training, self._aside["criterion"])

    @contextmanager
    def _as_saved(self) -> Iterator[dict[str, Any]]:
        """For a while, be the model that a checkpoint holds. Give the state that training goes on with."""
        if not self._unfinished:
            yield {}
            return
        training = deepcopy(self._changing(self._portable(self.state_dict())))
        try:
            self._finish()
            yield training
        finally:
            self.load_state_dict(training, strict=False)

    def _changing(self, state: dict[str, Any]) -> dict[str, Any]:
        """Take what `_finish` may change out of a `state`."""
        prefix = "predictor." if self.predictor.tuned else _HEAD
        return take(state, prefix, prefix)

    def forward(self, batch: Any) -> Tensor:
        """The logits (N, V), or for regression the predictions (N,), of a batch of target inputs."""
        return self.predictor(batch)

    def predict_step(self, batch: Any) -> Tensor:
        """The same for `Trainer.predict`, whose data module has prepared tables and text too."""
        rows = batch.rows if isinstance(batch, Centred) else centred(batch, self.encoder.origin)
        return self.predictor.outputs(rows)

    def predict(self, inputs: Any, *, domain: str = "target") -> Tensor:
        """The same for all `Domain.inputs`, as `Predictor.predict` gives it."""
        if isinstance(encoder := self.encoder, SeveralInputs) and not isinstance(inputs, Tensor | np.ndarray):
            inputs = as_inputs(inputs, RowForm(names=encoder.names, count=encoder.count))
        return self.predictor.predict(inputs, domain=domain)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Save the model as it would be if training ended now, and beside it what training goes on with."""
        checkpoint["state_dict"] = state = self._portable(checkpoint["state_dict"])
        if "criterion" in self._aside:
            checkpoint["criterion"] = self._aside["criterion"].state_dict()
        if self._unfinished:
            self._changing(state)
            with self._as_saved() as training:
                state.update(deepcopy(self._changing(self._portable(self.state_dict()))))
            checkpoint["training_head"] = {  # the encoder is among it only if the guard has put it back
                name: x
                for name, x in training.items()
                if not (name.startswith(_ENCODER) and torch.equal(x, state[name]))
            }
        checkpoint.update(saving.blueprint(self.predictor))

    def _portable(self, state: dict[str, Any]) -> dict[str, Any]:
        take(state, _ENCODER)
        state.update(take(self.encoder.portable_state(), "", _ENCODER))
        return state

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        upgrade(checkpoint)
        self._rebuild(checkpoint)
        if self._unfinished and self.trainer.state.fn == "fit":
            state, training = checkpoint["state_dict"], checkpoint.get("training_head", {})
            state.update(training)
            self._aside["resumed"] = checkpoint.get("criterion")
            if checkpoint.get("outdated_body"):
                # A frozen method has just fitted its body anew, and its batches are in that body's terms.
                parts = "predictor.alignment.", "predictor.flexible.", _BODY, _HEAD
                for part in parts:
                    take(state, part)
                state.update({name: x for name, x in self.state_dict().items() if name.startswith(parts)})
                self._aside["resumed"] = (
                    None if self.classes and self.predictor.frozen else self._aside["resumed"]
                )

    def _rebuild(self, saved: Mapping[str, Any]) -> None:
        if not hasattr(self, "predictor"):
            encoder, spec = self._aside["encoder"], saved["encoder"]
            if _is_own(encoder) and "inputs" in spec:
                encoder = SeveralInputs(encoder, out_features=spec["out_features"], **spec["inputs"])
            self.predictor = saving.rebuild(saved, self.settings, encoder)
        self._take_up_encoder(saved["encoder"])
        if self.predictor.tuned and not saved["tuned"]:  # it goes on as it began, end to end
            self.predictor = saving.rebuild(saved, self.settings, self.encoder)
            if self._unfinished:
                self.setup("fit")
        front = saved["encoder"].get("front", saved["encoder"])
        if (saved.get("origin", 0.0), front.get("origin")) != (self.predictor.origin, self.encoder.origin):
            raise ValueError(
                "The checkpoint's model subtracts other offsets from its inputs or labels than this one. "
                "Open it with load_from_checkpoint, or train anew."
            )
        if not (self._unfinished and saved.get("outdated_body")):
            saving.take_parts(self.predictor, saved)
        if not self._unfinished:
            self.predictor.outcome = saving.saved_outcome(saved)
            if saved["encoder"]["type"] == "tfidf":  # `_start` may have changed it in another process
                self.predictor.encoder = restore_encoder(saved["encoder"])

    def _take_up_encoder(self, spec: Mapping[str, Any]) -> None:
        """Go on with a checkpoint's image encoder, where an earlier release made another of the same data."""

        def start_with(encoder: str | Encoder) -> None:
            self._aside["encoder"] = encoder
            del self.predictor
            self.setup("fit")

        automatic = self.hparams["encoder"] == "auto" and isinstance(self.encoder, Dinov2)
        if self._unfinished and automatic and spec["type"] == "timm":
            start_with(spec["architecture"])
        if isinstance(encoder := self.encoder, ImageEncoder) and encoder.white != spec.get("white", 1):
            encoder.white = spec.get("white", 1)
            if self._unfinished:
                start_with(encoder)

    def state_dict(self, *args: Any, **options: Any) -> Any:
        # Under ddp_fork and ddp_spawn this is all that returns to the caller, whose model was never built.
        state = super().state_dict(*args, **options)
        if hasattr(self, "predictor") and hasattr(state, "_metadata"):
            state._metadata["torchrda"] = saving.blueprint(self.predictor)
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **options: Any) -> Any:
        if blueprint := getattr(state_dict, "_metadata", {}).get("torchrda"):
            upgrade(saved := blueprint | {"state_dict": state_dict, "hyper_parameters": self.settings})
            self._rebuild(saved)
        return super().load_state_dict(state_dict, *args, **options)


def _is_own(encoder: Any) -> bool:
    return isinstance(encoder, nn.Module) and not isinstance(encoder, Encoder)
