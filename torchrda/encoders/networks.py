"""Small networks to train from scratch, and the user's own."""

from typing import Any

import torch
from torch import Tensor, nn

from torchrda._modules import evaluating
from torchrda._precision import device_of
from torchrda.encoders.base import Encoder
from torchrda.encoders.inputs import Shape, unit_range
from torchrda.encoders.levels import scaled
from torchrda.encoders.waves import ChannelScale

WIDTH = 128  # of the features of both small networks


class Network(Encoder):
    """A `module` on the rows that a weightless encoder, `front`, prepares."""

    def __init__(self, name: str, front: Encoder, module: nn.Module, out_features: int = WIDTH) -> None:
        super().__init__()
        self.name, self.front, self.module, self.out_features = name, front, module, out_features
        self.pretrained, self.takes_tensors, self.origin = name == "module", front.takes_tensors, front.origin

    def spec(self) -> dict[str, Any]:
        return {"type": self.name, "front": self.front.spec(), "out_features": self.out_features}

    def dataset(self, inputs: Any) -> Any:
        return self.front.dataset(inputs)

    def forward(self, batch: Tensor) -> Tensor:
        return _apply(self.module, scaled(batch, self.front.levels))


def _apply(module: nn.Module, batch: Tensor) -> Tensor:
    batch, weight = unit_range(batch), next(module.parameters(), None)
    if batch.is_floating_point() and weight is not None:
        batch = batch.to(weight.dtype)
    features = module(batch)
    if not isinstance(features, Tensor):
        raise TypeError(f"The encoder must return one tensor of features, not a {type(features).__name__}.")
    return features.reshape(batch.shape[0], -1)


def wrap_module(module: nn.Module, front: Encoder, inputs: Any) -> Network:
    """The user's `module` as an encoder. One row of `inputs` reveals its width."""
    device = device_of(module)
    row = torch.as_tensor(front.dataset(inputs)[0]).to(device)
    try:
        with evaluating(module), torch.no_grad():
            width = _apply(module, row[None]).shape[1]
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
        raise ValueError(f"The encoder must take rows of shape {tuple(row.shape)}, but: {cause}") from error
    return Network("module", front, module, width)


def mlp(in_features: int) -> nn.Module:
    """Two hidden layers with batch norm."""
    return nn.Sequential(nn.Flatten(), *_dense(in_features, 256), *_dense(256, WIDTH))


def cnn(shape: Shape) -> nn.Module:
    """Two convolutions and a dense layer, with batch norm: 0.9M multiply-adds for a 16 × 16 grey image.

    A `shape` of (channels, length) gets a network for signals instead.
    """
    if len(shape) == 2:
        return _signal_cnn(*shape)
    if len(shape) != 3 or not 4 <= min(shape[1:]) <= max(shape[1:]) <= 128:
        raise ValueError(
            f"The encoder 'cnn' takes images (C, H, W) with sides of 4 to 128 pixels, not {shape}. "
            "Set the image size, or use another encoder."
        )
    channels, height, width = shape
    layers = *_convolution(channels, 24, 5), *_convolution(24, 48, 3), nn.Flatten()
    network = nn.Sequential(*layers, *_dense(48 * (height // 4) * (width // 4), WIDTH))
    return network.to(memory_format=torch.channels_last)


def _signal_cnn(channels: int, length: int) -> nn.Sequential:
    """Three convolutions, averaged over time. The first strides so that about 128 places are left."""
    stride, layers = max(length // 128, 1), list[nn.Module]([ChannelScale(channels)])
    for inputs, outputs, size, step in (channels, 24, 7 * stride, stride), (24, 48, 5, 1), (48, 64, 3, 1):
        convolution = nn.Conv1d(inputs, outputs, size, step, padding=size // 2, bias=False)
        layers += [convolution, nn.MaxPool1d(2), nn.BatchNorm1d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), *_dense(64, WIDTH))


def _convolution(in_channels: int, out_channels: int, size: int) -> list[nn.Module]:
    convolution = nn.Conv2d(in_channels, out_channels, size, padding=size // 2, bias=False)
    return [convolution, nn.MaxPool2d(2), nn.BatchNorm2d(out_channels), nn.ReLU()]


def _dense(in_features: int, out_features: int) -> list[nn.Module]:
    return [nn.Linear(in_features, out_features, bias=False), nn.BatchNorm1d(out_features), nn.ReLU()]
