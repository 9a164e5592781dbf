"""Fixed features of sensor windows."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool1d, conv1d

from torchrda._modules import exporting
from torchrda._pooling import mean_near
from torchrda._privacy import SUMMARY_ROWS
from torchrda._statistics import thinned
from torchrda._windows import MOST_VALUES, SHORTEST, as_windows, check_alike, check_size
from torchrda.encoders.base import Encoder
from torchrda.encoders.inputs import Mapped, require_kind, row_shape
from torchrda.encoders.origin import Origin, centred, centred_rows, exact, origin_of

_KERNELS, _DILATIONS, _MOST_MIXED = 32, 6, 9
_QUANTILES, _BANDS, _FEWEST_BANDS = 9, 128, 8
_FLOOR = 1e-3  # of a channel's usual size; below it a band counts as silent


class ChannelScale(nn.Module):
    """Gives each channel of the source the mean 0 and a mean size of 1."""

    centre: Tensor
    size: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(channels, 1))
        self.register_buffer("size", torch.ones(channels, 1))

    def fit(self, windows: Tensor) -> Self:
        centre = windows.double().mean((0, 2))[:, None]
        size = (windows - centre).abs().mean((0, 2))[:, None]
        self.centre, self.size = centre.float(), size.where(size > 1e-30, 1).float()
        return self

    def forward(self, batch: Tensor) -> Tensor:
        return (batch - self.centre) / self.size


class Signals(Encoder):
    """Describes a window by its levels, its shapes and its spectrum, wherever in it they occur.

    The levels are each channel's quantiles. The shapes are the shares of the time in which random dilated
    convolutions exceed a threshold, as in Dempster, Schmidt and Webb's MiniRocket (KDD 2021). The spectrum is
    the logarithm of each channel's amplitude in bands of equal width.
    """

    geometry = "signals"
    kernels: Tensor
    thresholds: Tensor

    def __init__(self, shape: Sequence[int], origin: Origin = None) -> None:
        super().__init__()
        self.origin = origin
        self.shape = channels, length = tuple(shape)
        widest = max((length - 1) // (2 * (SHORTEST - 1)), 1)  # a kernel spans at most half of the window
        self.dilations = sorted({int(x) for x in np.geomspace(1, widest, _DILATIONS)})
        self.ranks = [round(x * (length - 1)) for x in np.linspace(0.02, 0.98, _QUANTILES).tolist()]
        self.band = math.ceil(length // 2 / max(_BANDS // channels, _FEWEST_BANDS))
        self.scale = ChannelScale(channels)
        self.register_buffer("kernels", torch.zeros(len(self.dilations), _KERNELS, channels, SHORTEST))
        self.register_buffer("thresholds", torch.zeros(len(self.dilations), _KERNELS, 1))
        bands = math.ceil(length // 2 / self.band)
        self.out_features = self.thresholds.numel() + channels * (_QUANTILES + bands)
        self.batch_rows = min(max(MOST_VALUES // (max(channels, _KERNELS) * length), 1), self.batch_rows)

    @classmethod
    def fit(cls, source: Any) -> "Signals":
        """Draw the kernels, and take the scale and the thresholds from the `source`. It needs no labels."""
        windows, origin = sample_windows(source, "signals")
        encoder, generator = cls(windows.shape[1:], origin), torch.Generator().manual_seed(0)
        windows = encoder.scale.fit(windows)(windows)
        windows = thinned(windows, max(encoder.batch_rows // 2, 2 * SUMMARY_ROWS))

        def draw(size: int) -> Tensor:
            return torch.rand(len(encoder.dilations), _KERNELS, size, generator=generator)

        channels = windows.shape[1]
        taps = torch.where(draw(SHORTEST).argsort() < SHORTEST // 3, 2.0, -1.0)  # they add up to 0
        mixed = draw(channels).argsort() < ((min(channels, _MOST_MIXED) + 1) ** draw(1)).floor()
        encoder.kernels = mixed[..., None] * taps[:, :, None]
        for index, share in enumerate(0.1 + 0.8 * draw(1)):
            responses = encoder._responses(windows, index)
            values = responses.transpose(0, 1).flatten(1).sort().values
            quantiles = values.gather(1, (share * values.shape[1]).long())
            nearest = responses.gather(2, (responses - quantiles).abs().argmin(2, keepdim=True))
            encoder.thresholds[index] = mean_near(nearest[..., 0], quantiles.T).T  # of five different windows
        # Coarsely rounded signals often hit a threshold exactly, and rounding would then decide.
        encoder.thresholds += _FLOOR / 10
        return encoder

    def spec(self) -> dict[str, Any]:
        return {"type": "signals", "shape": list(self.shape)} | (
            {"origin": self.origin} if self.origin else {}
        )

    def dataset(self, inputs: Any) -> Any:
        rows = _windows(inputs, "signals")
        check_alike(rows[0].shape, self.shape, "these rows")
        return centred_rows(rows, self.origin)

    def forward(self, batch: Tensor) -> Tensor:
        windows = self.scale(as_windows(batch, "The batch")).float().clamp(-1e12, 1e12)
        shapes = [(self._responses(windows, i) > x).float().mean(2) for i, x in enumerate(self.thresholds)]
        # In float32, ONNX Runtime's transform errs by more than the floor unless the length is a power of 2.
        waves = torch.fft.rfft(windows.double() if exporting() else windows, norm="ortho")
        power = torch.view_as_real(waves).float()[:, :, 1:].square().sum(3)
        spectrum = (avg_pool1d(power, self.band, ceil_mode=True).sqrt() + _FLOOR).log()
        return torch.cat([windows.sort().values[..., self.ranks].flatten(1), *shapes, spectrum.flatten(1)], 1)

    def _responses(self, windows: Tensor, index: int) -> Tensor:
        return conv1d(windows, self.kernels[index], dilation=self.dilations[index])


def sample_windows(inputs: Any, encoder: str) -> tuple[Tensor, Origin]:
    """As many evenly spaced rows as are quickly looked at, (N, channels, length), centred on their origin."""
    rows = _windows(inputs, encoder)
    check_size(rows[0].shape, "the source")
    picked = thinned(torch.arange(len(rows)), min(MOST_VALUES // math.prod(row_shape(inputs)), 1000))
    windows = np.stack([rows[row] for row in picked.tolist()])
    origin = origin_of(windows)
    return torch.from_numpy(centred(windows, origin)).float(), origin


def _windows(inputs: Any, encoder: str) -> Any:
    """The rows as (channels, length), in their own precision."""
    if require_kind(inputs, "features", "dataset", encoder=encoder) == "features":
        return as_windows(inputs, "The array")
    return Mapped(inputs, lambda row: as_windows(exact(row)[None], "A batch of one row")[0])
