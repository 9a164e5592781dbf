"""Signals as their encoders take them: rows of (channels, length), from arrays, data sets or files."""

import warnings
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from torchrda._statistics import thinned
from torchrda._windows import as_windows, check_size, unpadded
from torchrda.encoders.inputs import Mapped, kind_of, require_kind
from torchrda.encoders.origin import Origin, centred, exact, origin_of

# A fit looks at so many rows, and in each at so many values, but at no shorter piece than the last.
_SAMPLE_ROWS, _SAMPLE_VALUES, _SAMPLE_LENGTH = 256, 2**16, 256


class ChannelScale(nn.Module):
    """Gives each channel of the source the mean 0 and a mean size of 1."""

    centre: Tensor
    size: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(channels, 1))
        self.register_buffer("size", torch.ones(channels, 1))

    def fit(self, rows: list[Tensor]) -> Self:
        """Each of the `rows` counts alike, however long it is."""
        centre = torch.stack([row.double().mean(1, keepdim=True) for row in rows]).mean(0)
        size = torch.stack([(row - centre).abs().mean(1, keepdim=True) for row in rows]).mean(0)
        self.centre, self.size = centre.float(), size.where(size > 1e-30, 1).float()
        return self

    def forward(self, batch: Tensor) -> Tensor:
        return (batch - self.centre) / self.size


def wave_rows(inputs: Any, encoder: str) -> Any:
    """The rows as arrays (channels, length), in their own precision."""
    kind = require_kind(inputs, "features", "recordings", "dataset", encoder=encoder)
    if kind == "dataset":
        return Mapped(inputs, lambda row: as_windows(exact(row)[None], "A batch of one row")[0])
    return as_windows(inputs, "The array") if kind == "features" else inputs


def sample_waves(inputs: Any, encoder: str) -> tuple[list[Tensor], Origin, int]:
    """The middle of evenly spaced rows, less padding and origin; that origin; and the usual length."""
    rows, pieces, lengths = wave_rows(inputs, encoder), [], []
    if kind_of(inputs) != "recordings":
        check_size(rows[0].shape, "the source")
    for index in thinned(torch.arange(len(rows)), _SAMPLE_ROWS).tolist():
        channels, length = (row := unpadded(exact(rows[index]))).shape
        cut = max(length - max(_SAMPLE_VALUES // channels, _SAMPLE_LENGTH), 0) // 2
        pieces.append(np.array(row[:, cut : length - cut]))
        lengths.append(length)
    origin = origin_of(np.concatenate([x[:, :: 1 + x.shape[1] // 64] for x in pieces], 1).T[..., None])
    usual = int(float(f"{np.median(lengths):.2g}"))  # a round number, which is no one row's
    return [torch.from_numpy(centred(x, origin).astype(np.float32)) for x in pieces], origin, usual


def as_fitted(inputs: Any, encoder: str, rate: float | None, channels: int) -> Any:
    """The `wave_rows` for an encoder that was fitted on files at this `rate`, or with None on arrays.

    Arrays have no fixed scale, and need not have a rate, so no model takes both kinds.
    """
    rows = wave_rows(inputs, encoder)
    if (kind_of(inputs) == "recordings") != bool(rate):
        wanted = "WAV or FLAC files" if rate else "arrays"
        raise ValueError(f"This model was fitted on {wanted}. Give these signals as {wanted} too.")
    if rate and any(file.rate < rate for file in rows.files):
        warnings.warn(
            f"Some recordings have a sampling rate below the model's {rate:,} Hz, so they lack the highest "
            "frequencies that it reads. Save all files at one rate, and fit again.",
            stacklevel=3,
        )
    return rows.resampled(rate, channels) if rate else rows
