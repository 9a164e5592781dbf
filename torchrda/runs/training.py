"""Training one model of a run, in a way that can be resumed."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning.fabric.plugins import TorchCheckpointIO
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch import Callback, LightningModule, Trainer, seed_everything
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from torchrda.lightning import DomainDataModule, LambdaShiftModule
from torchrda.runs.config import Config, trainer_options
from torchrda.runs.folder import load_checkpoint, save_checkpoint

Curves = dict[str, tuple[list[int], list[float]]]


class _AtomicIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        save_checkpoint(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return load_checkpoint(Path(path))


class _Progress(Callback):
    """Records the training curves, and saves checkpoints that know which run they belong to."""

    def __init__(self, path: Path, every: int, identity: Config) -> None:
        self.path, self.every, self.identity = path, every, identity
        self.curves: Curves = {}
        self.ended = False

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

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.ended = True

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


def train(
    model: LambdaShiftModule, data: DomainDataModule, settings: Config, checkpoint: Path, *, resume: bool
) -> tuple[Trainer, Curves]:
    """Fit `model`, going on from `checkpoint` if `resume` is set and there is one."""
    sizes = [len(data.source), len(data.target)]
    identity = {**{name: settings[name] for name in ("seed", "data", "model")}, "rows": sizes}
    progress = _Progress(checkpoint, settings["checkpoint_every"], identity)
    resume = resume and checkpoint.exists()
    if resume and load_checkpoint(checkpoint)["callbacks"][progress.state_key]["identity"] != identity:
        raise ValueError(f"{checkpoint} comes from other data or settings. Restore them, or use --overwrite.")
    seed_everything(settings["seed"], verbose=False)
    model.build(data)
    options: dict[str, Any] = {"logger": False, "devices": 1, "log_every_n_steps": 10}
    options |= trainer_options(settings)
    if "max_epochs" not in options:
        options.setdefault("max_steps", model.recipe.steps)
    callbacks = [progress, *_listed(options.pop("callbacks", None))]
    if options.get("enable_progress_bar", True):
        callbacks.append(_Bar("Source-only model" if model.settings.source_only else "Adapted model"))
    plugins = [_AtomicIO(), *_listed(options.pop("plugins", None))]
    with _quiet():
        try:
            options = {"enable_checkpointing": False, "enable_model_summary": False} | options
            trainer = Trainer(callbacks=callbacks, plugins=plugins, **options)
        except MisconfigurationException as error:
            raise ValueError(f"Check the trainer settings: {' '.join(str(error).split())}") from error
        trainer.fit(model, data, ckpt_path=checkpoint if resume else None)
    model.to(trainer.strategy.root_device)
    if (
        not progress.ended
    ):  # Lightning skips its loop, and so this hook, if the checkpoint was the last step's
        model.on_train_end()
    return trainer, progress.curves


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
