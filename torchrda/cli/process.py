"""How a command meets its process: signals, the console's encoding, and the exit status."""

import codecs
import io
import os
import re
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

TOLERANCE_MISSED, BAD_INPUT, FAULT, INTERRUPTED, TERMINATED = 1, 2, 3, 130, 143
SPELT = {"λ": "lambda", "δ": "delta", "σ": "sigma", "→": "->", "−": "-", "‖": "|"}
_FLAGS = re.compile(
    r"`(out|overwrite|resume|plugin|seed|rows|tolerance|prediction|probabilities|checkpoint_every"
    r"|device|methods|seeds|threshold|costs|by|min_recall|min_precision|(data|model|bound|trainer)\.\w+)`"
)


def _spell(error: Any) -> tuple[str, int]:
    lacking = error.object[error.start : error.end]
    return "".join(SPELT.get(each, ascii(each)[1:-1]) for each in lacking), error.end


codecs.register_error("torchrda.spell", _spell)


def _say(message: str) -> None:
    """Print a problem, with each setting that it names in backticks spelt as a flag."""
    if "`" in message:
        from torchrda.runs.keys import name_keys

        message = _FLAGS.sub(lambda x: "--" + x[1].replace("min_", "min-"), name_keys(message))
    print(message, file=sys.stderr)


@contextmanager
def _console() -> Iterator[None]:
    """Each warning is said once, any text can be printed, and SIGTERM unwinds as Ctrl-C does."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="torchrda.spell")
    owns_signals = threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGTERM, lambda *_: sys.exit(TERMINATED)) if owns_signals else None
    try:
        with warnings.catch_warnings():
            say_once = cache(_say)
            warnings.showwarning = lambda text, *_, **__: say_once(f"warning: {text}")
            yield
    finally:
        if before is not None:
            signal.signal(signal.SIGTERM, before)


def exit_status(command: Callable[[], int], *, hint: str) -> int:
    """Run `command`. However it fails, say why, and return neither 0 nor the status of a missed tolerance."""
    try:
        with _console():
            return command()
    except KeyboardInterrupt:
        message, status = f"\nInterrupted.{hint}", INTERRUPTED
    except (ValueError, TypeError, OSError, ImportError) as error:
        if os.environ.get("TORCHRDA_DEBUG"):
            traceback.print_exc()
        cause = (str(error).strip() or type(error).__name__).splitlines()[-1]
        message, status = f"error: {cause.removeprefix('ValueError: ')}", BAD_INPUT
    except (Exception, SystemExit) as error:
        code = error.code if isinstance(error, SystemExit) else FAULT
        if code == 0:  # --help
            raise
        message, status = f"\nTerminated.{hint}", TERMINATED
        if code != TERMINATED:
            message = f"{traceback.format_exc()}error: torchrda failed unexpectedly, for the reason above."
            status = FAULT
    _say(message)
    return status
