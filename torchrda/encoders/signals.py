"""Fixed features of sounds, vibrations, motion and other signals."""

import math
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torchrda._windows import as_windows, check_channels
from torchrda.encoders.base import Encoder
from torchrda.encoders.inputs import kind_of
from torchrda.encoders.origin import Origin, centred_rows
from torchrda.encoders.waves import ChannelScale, as_fitted, sample_waves

_QUANTILES, _PARTS = 9, 6
_FINE, _COARSE = 128, 16  # bands, over all channels
_LONG, _SHORT = 8, 3  # frames, in roots of the usual length: so their length and their number grow alike
_LOUDNESS = 1 / 3  # perceived loudness grows with about this power of the energy (Stevens 1957)
_FLOOR = 1e-4  # of a row's mean energy; below it a band or a frame counts as silent
_SILENT = 1e-7  # of a channel's usual energy. The ONNX exporter would take a sum with 1e-8 for one with 0.


def equal_shares(mass: Tensor, count: int, weights: Tensor) -> Tensor:
    """The matrix (..., count, K) that gives a mean, by `weights`, over each of `count` runs of equal `mass`.

    >>> equal_shares(torch.tensor([2.0, 1.0, 1.0, 0.0]), 2, torch.ones(4))
    tensor([[1.0000, 0.0000, 0.0000, 0.0000],
            [0.0000, 0.5000, 0.5000, 0.0000]])
    """
    share = (mass / mass.sum(-1, keepdim=True))[..., None, :]
    ends, starts = share.cumsum(-1), torch.arange(count, device=mass.device)[:, None] / count
    inside = (ends.minimum(starts + 1 / count) - (ends - share).maximum(starts)).clamp(min=0)
    weights = weights[..., None, :] * inside / share.clamp(min=1e-12) * (share > 0)
    return weights / weights.sum(-1, keepdim=True)


class Spectrogram(torch.nn.Module):
    """The energy in each of the `bands`, in frames that overlap by half, over the row's mean energy."""

    window: Tensor
    bands: Tensor

    def __init__(self, frame: float, bands: int) -> None:
        super().__init__()
        self.step = max(round(frame / 2), 2)
        self.size = 2 ** math.ceil(math.log2(2 * self.step))  # ONNX Runtime's transform errs at other sizes
        window = torch.hann_window(2 * self.step)
        self.register_buffer("window", window / window.norm(), persistent=False)
        self.register_buffer("bands", torch.zeros(min(bands, self.step), self.size // 2))

    def fit(self, rows: list[Tensor]) -> None:
        """Cut bands halfway between equal widths and equal loudness in the `rows`.

        So they follow what was recorded, at any rate, yet leave room for what only the target has.
        """
        total = torch.full((self.size // 2,), _FLOOR)
        for row in rows:
            frames, used = self.frames((row - row.mean(1, keepdim=True))[None], torch.tensor([row.shape[1]]))
            total += _mean(self._energy(frames, used), used).pow(_LOUDNESS / 2).mean((0, 1))
        self.bands = equal_shares(total, len(self.bands), torch.ones_like(total))

    def frames(self, waves: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The frames (N, C, T, K) of `waves` that are 0 past their `lengths`, and which count, (N, T)."""
        frames = pad(waves, (self.step, 2 * self.step)).unfold(2, 2 * self.step, self.step)
        centres = self.step * torch.arange(frames.shape[2], device=waves.device)
        return frames, (centres < lengths[:, None]).to(waves.dtype)

    def forward(self, frames: Tensor, used: Tensor) -> Tensor:
        return self._energy(frames, used) @ self.bands.T

    def _energy(self, frames: Tensor, used: Tensor) -> Tensor:
        padded = pad(frames * self.window, (0, self.size - 2 * self.step))
        energy = torch.view_as_real(torch.fft.rfft(padded))[..., 1:, :].square()
        energy = energy[..., 0] + energy[..., 1]
        usual = _mean(energy, _loudness(energy, used)).mean((1, 2)) + _SILENT
        return energy / usual[:, None, None, None]


def _loudness(energy: Tensor, used: Tensor) -> Tensor:
    """Of each frame that is `used`, (N, T)."""
    return (energy + _SILENT).pow(_LOUDNESS).mean((1, 3)) * used


def _audible(energy: Tensor, used: Tensor) -> Tensor:
    """How much each frame counts, (N, T): 1 well above the floor, and next to nothing below it."""
    level = energy.mean((1, 3)) + _SILENT
    return used * level / (level + _FLOOR)


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    """Of `values` (N, C, T, K), over the frames."""
    return ((weights / weights.sum(1, keepdim=True))[:, None, None] @ values)[:, :, 0]


class Signals(Encoder):
    """Describes a row of any length by its levels, its spectrum, its course and its duration.

    The levels are each channel's quantiles, and the spectrum is the mean logarithm of its energy in narrow
    bands. For the course, the row is cut into parts of equal loudness, so that its pace hardly
    matters. Each part gives how its level and its energy in wide bands differ from those of the other parts.
    Zeros at the end of a row are padding, and have no effect.

    Args:
        length: That of a usual row of the source, which sets the length of the frames.
        rate: To which files are converted. None for a model of arrays.
    """

    geometry, any_length = "signals", True
    padding: Tensor

    def __init__(self, channels: int, length: int, rate: int | None = None, origin: Origin = None) -> None:
        super().__init__()
        self.shape, self.rate, self.origin = (channels, length), rate, origin
        self.ragged = rate is not None
        self.scale = ChannelScale(channels)
        self.fine = Spectrogram(_LONG * length**0.5, max(_FINE // channels, 8))
        self.coarse = Spectrogram(_SHORT * length**0.5, max(_COARSE // channels, 1))
        self.register_buffer("padding", -torch.tensor(origin or [[0.0]]), persistent=False)
        course = _PARTS * (len(self.coarse.bands) + 1)
        self.out_features = channels * (_QUANTILES + len(self.fine.bands) + course) + 1

    @classmethod
    def fit(cls, source: Any) -> Self:
        """Take the scale and the bands from the `source`. It needs no labels."""
        rate = source.rate if kind_of(source) == "recordings" else None
        rows, origin, length = sample_waves(source, "signals")
        encoder = cls(len(rows[0]), length, rate, origin)
        encoder.scale.fit(rows)
        for spectrogram in encoder.fine, encoder.coarse:
            spectrogram.fit([*map(encoder.scale, rows)])
        return encoder

    def spec(self) -> dict[str, Any]:
        sizes = dict(zip(("channels", "length"), self.shape, strict=True))
        return {"type": "signals", **sizes, "rate": self.rate, "origin": self.origin}

    def dataset(self, inputs: Any) -> Any:
        rows = as_fitted(inputs, "signals", self.rate, self.shape[0])
        if self.rate is None:
            check_channels(rows[0].shape, self.shape[0], "these rows")
        return centred_rows(rows, self.origin)

    def forward(self, batch: Tensor) -> Tensor:
        batch = as_windows(batch, "The batch").float()
        places = torch.arange(batch.shape[2], device=batch.device)
        lengths = ((batch != self.padding).any(1) * places).amax(1) + 1
        inside = (places < lengths[:, None])[:, None]
        waves = self.scale(batch).clamp(-1e12, 1e12)

        shares = torch.tensor(np.linspace(0.02, 0.98, _QUANTILES), dtype=waves.dtype, device=waves.device)
        ranks = (shares * (lengths[:, None] - 1)).round().long()[:, None].expand(-1, waves.shape[1], -1)
        levels = waves.where(inside, torch.inf).sort().values.gather(2, ranks)

        waves = (waves - (waves * inside).sum(2, keepdim=True) / lengths[:, None, None]) * inside
        frames, used = self.fine.frames(waves, lengths)
        energy = self.fine(frames, used)
        spectrum = _mean((energy + _FLOOR).log(), _audible(energy, used))

        frames, used = self.coarse.frames(waves, lengths)
        energy = self.coarse(frames, used)
        values = torch.cat([(energy + _FLOOR).log(), frames.mean(3, keepdim=True)], 3)
        audible = _audible(energy, used)
        parts = equal_shares(_loudness(energy, audible), _PARTS, audible)[:, None] @ values
        course = parts - parts.mean(2, keepdim=True)

        # In quarter octaves, so that a window whose last value happens to be 0 does not stand out.
        duration = (4 * (lengths[:, None] / self.shape[1]).log2()).round()
        return torch.cat([levels.flatten(1), spectrum.flatten(1), course.flatten(1), duration], 1)
