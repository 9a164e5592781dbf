"""The shape of signals: each row is a window of (channels, length) values."""

from collections.abc import Sequence
from typing import Any

SHORTEST, MOST_CHANNELS, MOST_VALUES = 9, 1024, 2**22
SIGNALS_HINT = "If these are signals, use the config signals.yaml, or set `signals` to true."


def as_windows(rows: Any, name: str) -> Any:
    """An array of (rows, channels, length) or of (rows, length), as the former."""
    if rows.ndim not in (2, 3):
        raise ValueError(
            f"{name} has shape {tuple(rows.shape)}. Signals are (rows, channels, length) or (rows, length)."
        )
    return rows[:, None] if rows.ndim == 2 else rows


def check_size(shape: Sequence[int], name: str) -> None:
    """Refuse windows of this (channels, length) if they are beyond the limits."""
    channels, length = shape
    if length < SHORTEST:
        raise ValueError(
            f"The signals of {name} have the length {length}, and at least {SHORTEST} is needed. Check that "
            "time is the last axis, or flatten the rows and give them as features."
        )
    if channels > MOST_CHANNELS or channels * length > MOST_VALUES:
        raise ValueError(
            f"A row of {name} has {channels:,} channels of length {length:,}. The limits are "
            f"{MOST_CHANNELS:,} channels and {MOST_VALUES:,} values. Cut the recordings into shorter windows."
        )


def check_alike(shape: Sequence[int], wanted: Sequence[int], name: str) -> None:
    """Refuse windows of another (channels, length) than the source's."""
    if tuple(shape) == tuple(wanted):
        return
    remedy = "Cut windows of the same length, at the same sampling rate."
    if tuple(shape[::-1]) == tuple(wanted):
        remedy = "The axes seem to be swapped: save X.transpose(0, 2, 1)."
    elif shape[0] != wanted[0]:
        remedy = "Give the same channels, in the same order."
    raise ValueError(
        f"The signals of {name} have (channels, length) = {tuple(shape)}, but the source's have "
        f"{tuple(wanted)}. {remedy}"
    )
