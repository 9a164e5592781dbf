"""Which checkpoint a `ModelCheckpoint` has kept. It may pass over the look with the lowest score."""

from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint


class KeptCheckpoint:
    """Follows, during one fit, the `trainer`'s first `ModelCheckpoint` that monitors this `metric`.

    No callback hears of a checkpoint that holds only weights, so this watches what the saver calls its best.
    """

    def __init__(self, trainer: Trainer, metric: str) -> None:
        savers = (each for each in trainer.checkpoint_callbacks if isinstance(each, ModelCheckpoint))
        self._saver = next((each for each in savers if each.monitor == metric), None)
        self._trainer, self._known = trainer, self._best()
        self.step: int | None = None  # at which it last changed in this fit

    @property
    def exists(self) -> bool:
        return bool(self._saver and self._saver.best_model_path)

    @property
    def due(self) -> bool:
        """Whether the saver counts steps, and will read the metric after this one."""
        every = self._saver._every_n_train_steps if self._saver else 0
        step = self._trainer.global_step
        return every > 0 and step % every == 0 and not self._trainer.fit_loop._should_accumulate()

    def newly_kept(self) -> int | None:
        """The step of any checkpoint that was kept since the last call. Ask before the model changes."""
        if (best := self._best()) == self._known:
            return None
        self._known, self.step = best, self._trainer.global_step
        return self.step

    def _best(self) -> Any:
        return self._saver and (self._saver.best_model_path, self._saver.best_model_score)
