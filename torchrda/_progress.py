"""Progress bars, which appear in a terminal or a notebook and never in a log file."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

DELAY = 2  # seconds of work before a bar appears
_WANTED: ContextVar[bool | None] = ContextVar("progress_bars", default=None)


@contextmanager
def progress_bars(wanted: bool | None) -> Iterator[None]:
    """Turn all bars on or off. With None, it depends on where they would go."""
    token = _WANTED.set(wanted)
    try:
        yield
    finally:
        _WANTED.reset(token)


def bars_shown(stream: Any = None) -> bool:
    """Whether to draw a bar on `stream`, by default standard error."""
    if (wanted := _WANTED.get()) is not None:
        return wanted
    stream = stream or sys.stderr
    return "ipykernel" in sys.modules or (stream is not None and stream.isatty())


def progress(steps: Any, title: str, **options: Any) -> Any:
    """A tqdm bar that appears if the work takes long."""
    from tqdm.auto import tqdm

    return tqdm(steps, title, delay=DELAY, disable=not bars_shown(), **options)
