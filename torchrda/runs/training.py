"""Training one model of a run, in a way that can be resumed."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning.fabric.plugins import TorchCheckpointIO
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.accelerators import MPSAccelerator
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from torchrda._files import WriteError
from torchrda._progress import bars_shown
from torchrda.data.content import digest
from torchrda.data.options import as_list
from torchrda.encoders.vision import RESNET
from torchrda.lightning import DomainDataModule, LambdaShiftModule
from torchrda.methods.baselines import OURS
from torchrda.methods.saving import FORMAT_VERSION
from torchrda.methods.settings import method_of
from torchrda.methods.upgrading import format_of, upgrade
from torchrda.runs.checkpoints import load_tensors, save_checkpoint, saved_identity
from torchrda.runs.config import Config, trainer_options
from torchrda.runs.stopping import StopTogether, true_exits

Curves = dict[str, tuple[list[int], list[float]]]


class _AtomicIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        try:
            save_checkpoint(checkpoint, Path(path))
        except WriteError as error:
            raise WriteError(f"{error} To go on from the last checkpoint, add `resume`.") from error

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return load_tensors(Path(path))


class _Progress(Callback):
    """Records the training curves, and saves checkpoints that know which run they belong to."""

    def __init__(self, path: Path, every: int, identity: Config) -> None:
        self.path, self.every, self.identity = path, every, identity
        self.curves: Curves = {}

    def on_train_batch_end(self, trainer: Trainer, module: LightningModule, *args: Any) -> None:
        step = trainer.global_step
        if (args[-1] + 1) % trainer.accumulate_grad_batches and not trainer.is_last_batch:
            return
        if step % max(trainer.log_every_n_steps, 1) == 0:  # type: ignore[attr-defined]
            for name, value in trainer.callback_metrics.items():
                steps, values = self.curves.setdefault(name, ([], []))
                steps.append(step)
                values.append(float(value))
        if step % self.every == 0:
            trainer.save_checkpoint(self.path, weights_only=False)

    def state_dict(self) -> dict[str, Any]:
        return {"identity": self.identity, "curves": self.curves}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.curves = state_dict["curves"]


class _Bar(TQDMProgressBar):
    def __init__(self, title: str) -> None:
        super().__init__(refresh_rate=10)
        self.title = title

    def on_train_epoch_start(self, trainer: Trainer, *args: Any) -> None:
        super().on_train_epoch_start(trainer, *args)
        self.train_progress_bar.set_description(self.title)


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence Lightning's notices and its advice on choices that the user has not made."""
    loggers = [logging.getLogger(f"lightning.{part}") for part in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", module=r"lightning\.|copyreg")
        try:
            for logger in loggers:
                logger.setLevel(logging.WARNING)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


def identity_of(settings: Config, data: DomainDataModule) -> Config:
    """What must be the same for a run to go on: the settings that shape the model, and the rows' content."""
    domains = [data.source, data.held_out, data.target, data.labelled_target]
    content = digest(each for each in domains if each is not None)
    named = {name: settings[name] for name in ("seed", "data", "model")}
    return named | {"rows": [len(data.source), len(data.target or ())], "content": content}


def resumed(path: Path) -> Config:
    """The checkpoint of an unfinished run, in today's format."""
    upgrade(checkpoint := load_tensors(path))
    return checkpoint


def _goes_on(model: LambdaShiftModule, path: Path) -> bool:
    """A frozen method takes seconds, so what an earlier release began of one is fitted anew."""
    if format_of(saved := load_tensors(path)) == FORMAT_VERSION:
        return True
    if model.predictor.frozen:
        return False
    front = model.encoder.spec().get("front", {})
    if front.get("type") in ("table", "tfidf") and saved["encoder"]["front"] != front:
        raise ValueError(
            f"{path} was trained on another reading of the columns or words, by an earlier release. "
            "Start anew with `overwrite`."
        )
    return True


def check_identity(checkpoints: list[Path], identity: Config) -> None:
    """Refuse checkpoints of another run. One of an earlier format may know fewer settings."""
    for path in filter(Path.exists, checkpoints):
        saved = saved_identity(resumed(path))
        if saved is None:
            raise ValueError(f"{path} was not written by a run. Move it away, or change `out`.")
        saved["model"].setdefault("method", OURS)
        if saved["model"]["encoder"] == "auto" and identity["model"]["encoder"] == RESNET:  # a release's
            saved["model"]["encoder"] = RESNET
        now = identity | {part: {x: identity[part][x] for x in saved[part]} for part in ("data", "model")}
        if changed := [part for part in saved if saved[part] != now.get(part)]:
            causes = dict.fromkeys(("rows", "content"), "the rows or their labels")
            causes["encoder"] = "the encoder's weights"
            cause = causes.get(changed[0], f"the settings of {changed[0]}")
            raise ValueError(
                f"{path} comes from other data or settings: {cause} have changed. Restore them, or "
                "use `overwrite`."
            )


def train(
    model: LambdaShiftModule,
    data: DomainDataModule,
    settings: Config,
    checkpoint: Path,
    identity: Config,
    plugins: list[Any],
    *,
    resume: bool,
) -> tuple[Trainer, Curves]:
    """Fit a built `model`, going on from `checkpoint` if `resume` is set and there is one."""
    progress = _Progress(checkpoint, settings["checkpoint_every"], identity)
    start = checkpoint if resume and checkpoint.exists() and _goes_on(model, checkpoint) else None
    options: dict[str, Any] = {"logger": False, "devices": 1, "log_every_n_steps": 10}
    options |= trainer_options(settings)
    if options.get("accelerator", "auto") == "auto" and MPSAccelerator.is_available():
        options["accelerator"] = "cpu"  # Apple's GPU is untested, so it is used only on request
    if "max_epochs" not in options:
        options.setdefault("max_steps", method_of(model.predictor, model.settings).steps)
    callbacks = [progress, StopTogether(), *as_list(options.pop("callbacks", None))]
    options["enable_progress_bar"] = bars_shown(sys.stdout)
    if options["enable_progress_bar"]:
        callbacks.append(_Bar("Source alone" if model.settings["source_only"] else "With the target"))
    plugins = [_AtomicIO(), *plugins, *as_list(options.pop("plugins", None))]
    with _quiet():
        try:
            options = {"enable_checkpointing": False, "enable_model_summary": False} | options
            trainer = Trainer(callbacks=callbacks, plugins=plugins, **options)
        except MisconfigurationException as error:
            raise ValueError(f"Check the trainer settings: {' '.join(str(error).split())}") from error
        with true_exits():
            trainer.fit(model, data, ckpt_path=start)
    model.to(trainer.strategy.root_device, torch.float32)  # as it will be when the run is loaded
    return trainer, progress.curves
