"""The shape of signals: each row holds (channels, length) values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

SHORTEST, MOST_CHANNELS, MOST_VALUES = 9, 1024, 2**26
SIGNALS_HINT = "If these are signals, use the config signals.yaml, or set `signals` to true."


def as_windows(rows: Any, name: str) -> Any:
    """An array of (rows, channels, length) or of (rows, length), as the former."""
    if rows.ndim not in (2, 3):
        raise ValueError(
            f"{name} has shape {tuple(rows.shape)}. Signals are (rows, channels, length) or (rows, length)."
        )
    return rows[:, None] if rows.ndim == 2 else rows


def unpadded(row: Any) -> Any:
    """An array (channels, length) without the zeros at its end. One of nothing but zeros keeps its length."""
    return row[:, : row.shape[1] - row.any(0)[::-1].argmax()]


def at_rate(row: np.ndarray, given: float, rate: int) -> np.ndarray:
    """A row (channels, length) that has `given` samples a second, with `rate` of them, in float32."""
    if given != rate:
        from scipy.signal import resample_poly

        # Padded by its mean, so that an offset gives no click.
        row = resample_poly(row, rate, max(round(given), 1), axis=1, padtype="mean")
    return np.ascontiguousarray(row, np.float32)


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


def check_channels(shape: Sequence[int], channels: int, name: str) -> None:
    """Refuse windows of this (channels, length) if the source's have another number of `channels`."""
    if shape[0] != channels:
        swapped = "The axes seem to be swapped: save X.transpose(0, 2, 1)."
        raise ValueError(
            f"The signals of {name} have {shape[0]:,} channels, but the source's have {channels:,}. "
            + (swapped if shape[1] == channels else "Give the same channels, in the same order.")
        )


def check_alike(shape: Sequence[int], wanted: Sequence[int], name: str) -> None:
    """For an encoder of one fixed length, refuse windows of another (channels, length) than the source's."""
    check_channels(shape, wanted[0], name)
    if shape[1] != wanted[1]:
        raise ValueError(
            f"The signals of {name} have the length {shape[1]:,}, but the source's have {wanted[1]:,}, and "
            "this model takes no other. Cut windows of the same length, at the same sampling rate."
        )
