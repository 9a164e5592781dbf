"""The forward pass of the signal features that format 8 holds. Nothing fits them any more."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d, conv1d

from torchrda._modules import exporting
from torchrda._windows import as_windows, check_alike
from torchrda.encoders.base import Encoder
from torchrda.encoders.origin import Origin, centred_rows
from torchrda.encoders.waves import ChannelScale, as_fitted


class ReleasedSignals(Encoder):
    """Quantiles, the shares of time in which random convolutions exceed a threshold, and a log spectrum."""

    geometry = "signals"
    kernels: Tensor
    thresholds: Tensor

    def __init__(self, shape: Sequence[int], origin: Origin = None) -> None:
        super().__init__()
        self.origin = origin
        self.shape = channels, length = tuple(shape)
        self.dilations = sorted({int(x) for x in np.geomspace(1, max((length - 1) // 16, 1), 6)})
        self.ranks = [round(x * (length - 1)) for x in np.linspace(0.02, 0.98, 9).tolist()]
        self.band = math.ceil(length // 2 / max(128 // channels, 8))
        self.scale = ChannelScale(channels)
        self.register_buffer("kernels", torch.zeros(len(self.dilations), 32, channels, 9))
        self.register_buffer("thresholds", torch.zeros(len(self.dilations), 32, 1))
        self.out_features = self.thresholds.numel() + channels * (9 + math.ceil(length // 2 / self.band))
        self.batch_rows = min(max(2**17 // length, 1), self.batch_rows)

    def spec(self) -> dict[str, Any]:
        return {"type": "releasedsignals", "shape": list(self.shape), "origin": self.origin}

    def dataset(self, inputs: Any) -> Any:
        rows = as_fitted(inputs, "signals", None, self.shape[0])
        check_alike(rows[0].shape, self.shape, "these rows")
        return centred_rows(rows, self.origin)

    def forward(self, batch: Tensor) -> Tensor:
        windows = self.scale(as_windows(batch, "The batch")).float().clamp(-1e12, 1e12)
        shapes = [
            (conv1d(windows, self.kernels[index], dilation=gap) > self.thresholds[index]).float().mean(2)
            for index, gap in enumerate(self.dilations)
        ]
        # In float32, ONNX Runtime's transform errs by more than the floor unless the length is a power of 2.
        waves = torch.fft.rfft(windows.double() if exporting() else windows, norm="ortho")
        power = torch.view_as_real(waves).float()[:, :, 1:].square().sum(3)
        spectrum = (avg_pool1d(power, self.band, ceil_mode=True).sqrt() + 1e-3).log()
        return torch.cat([windows.sort().values[..., self.ranks].flatten(1), *shapes, spectrum.flatten(1)], 1)
