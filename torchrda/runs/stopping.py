"""Ending training on SIGTERM or Ctrl-C with the right status, on one device or several."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException

TERMINATED = 128 + signal.SIGTERM


class StopTogether(Callback):
    """On several devices, SIGTERM to any rank stops all of them after the same step.

    It replaces Lightning's handler, which starts a broadcast wherever the signal lands, and hangs if another
    rank is in another exchange. Lightning restores the earlier handler when training ends.
    """

    signalled = False

    def on_train_start(self, trainer: Trainer, *args: Any) -> None:
        if trainer.world_size > 1 and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, lambda *_: setattr(self, "signalled", True))

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        self._stop_if_signalled(trainer)

    def on_fit_end(self, trainer: Trainer, *args: Any) -> None:
        self._stop_if_signalled(trainer)

    def _stop_if_signalled(self, trainer: Trainer) -> None:
        # Lightning's own flag counts too: it does not look at it after the last step.
        if trainer.strategy.reduce_boolean_decision(self.signalled or trainer.received_sigterm, all=False):
            # The first rank speaks for all. Lightning would kill it if another one failed before it.
            raise SystemExit(TERMINATED if trainer.is_global_zero else 0)


@contextmanager
def true_exits() -> Iterator[None]:
    """Lightning ends on SIGTERM as if all were well, and on Ctrl-C with status 1 and that signal ignored."""
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SIGTERMException:
        raise SystemExit(TERMINATED) from None
    except SystemExit as error:
        if not isinstance(error.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, on_interrupt)
        raise error.__context__ from None
