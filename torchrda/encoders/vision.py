"""Pretrained image encoders."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from torchrda.encoders.base import Encoder
from torchrda.encoders.hub import (
    Transformer,
    empty_transformer,
    fetching,
    load_config,
    load_transformer,
    refusal,
    try_out,
)
from torchrda.encoders.inputs import Mapped, kind_of, require_kind, row_shape, unit_range
from torchrda.encoders.levels import Levels, MeasuredRows, is_measured, levels_of, scaled

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
IMAGE_SIZE = 224
RESNET = "resnet50.a1_in1k"
_LEAST_FOR_DINOV2 = 112  # pixels; at half of that, its patches of 14 are too few, and ResNet-50 is better
FAINT = 0.1
_BEYOND = 1  # how far measurements may lie outside of black and white, for a network that never saw such


def default_encoder(source: Any, size: int | None, *, trains: bool) -> str | None:
    """The name that "auto" stands for, or None if the `source` inputs are no pictures."""
    if (kind := kind_of(source)) not in ("images", "dataset") or len(shape := row_shape(source)) != 3:
        return None
    if shape[0] not in (1, 3):
        return "cnn" if trains else "bands"
    side = (size or IMAGE_SIZE) if kind == "images" else min(shape[1:])  # a Dataset is not resized
    return "dinov2" if side >= _LEAST_FOR_DINOV2 else RESNET


def scale_of(source: Any, encoder: str) -> dict[str, Any]:
    """The `levels` or the `white` with which a pretrained `encoder` takes the `source`."""
    if require_kind(source, "images", "dataset", encoder=encoder) == "dataset":
        return {}
    if not is_measured(source):
        return {"white": source.white()}
    if source.bands not in (1, 3):
        raise ValueError(
            f"{source.named()} has {source.bands} bands, and the encoder {encoder!r} takes 1 or 3. Set the "
            "encoder to 'bands' or 'cnn', which read them all, or keep only three bands in the pictures."
        )
    return {"levels": levels_of(source)}


def _standardised(white: float, mean: Tensor, std: Tensor, fractions: Tensor) -> Tensor:
    """`white` becomes 1 first. An image that is brighter is scaled by its own peak, and so is not cut off."""
    if white != 1:
        fractions = fractions / fractions.amax((-3, -2, -1), keepdim=True).clamp(min=white)
    return (fractions - mean) / std


def _warn_if_faint(images: Any, white: float) -> None:
    brightest = max(float(images[row].max()) for row in range(0, len(images), 1 + len(images) // 16)) / white
    if brightest < FAINT:
        warnings.warn(
            f"These images reach only {brightest:.2g} of the model's white, so to it they are nearly black. "
            "Save source and target in the same range, and fit again.",
            stacklevel=2,
        )


class ImageEncoder(Encoder):
    """Resizes whole images to a square and normalises them. Floats are taken as already normalised.

    With `levels` it takes pictures of measurements instead, in their own units. `white` is that of a source
    whose images fill only a part of their range.
    """

    costly, geometry = True, "embedding"
    model: Any
    mean: Tensor
    std: Tensor

    def __init__(
        self, size: int, mean: Sequence[float], std: Sequence[float], levels: Levels = None, white: float = 1
    ) -> None:
        super().__init__()
        self.size, self.levels, self.white = size, levels, white
        self.register_buffer("mean", torch.tensor(mean).expand(3).reshape(3, 1, 1).clone())
        self.register_buffer("std", torch.tensor(std).expand(3).reshape(3, 1, 1).clone())

    def dataset(self, inputs: Any) -> Any:
        if self.levels:
            return MeasuredRows(inputs, self.levels, (self.size, self.size), self.spec()["type"])
        if require_kind(inputs, "images", "dataset", encoder=self.spec()["type"]) == "images":
            images = inputs.shaped((3, self.size, self.size))
            if not images.precise:
                return images
            _warn_if_faint(images, self.white)
            return Mapped(images, partial(_standardised, self.white, self.mean.cpu(), self.std.cpu()))
        if len(shape := row_shape(inputs)) != 3 or shape[0] not in (1, 3):
            raise ValueError(f"The Dataset must give images of shape (3, H, W), but gives {shape}.")
        return inputs

    def _sizes(self) -> dict[str, Any]:
        scale = {"levels": self.levels} if self.levels else {"white": self.white} if self.white != 1 else {}
        return {"size": self.size} | scale

    def tried(self, name: str) -> Self:
        """This encoder, if its model takes images of its size."""
        image = torch.zeros(1, 3, self.size, self.size, dtype=torch.uint8)
        try_out(self, name, image, f"images with an `image_size` of {self.size}")
        return self

    def standardise(self, fractions: Tensor) -> Tensor:
        """Pixels from 0 to 1, as the floats that `forward` takes."""
        return _standardised(self.white, self.mean, self.std, fractions)

    def normalise(self, batch: Tensor) -> Tensor:
        if self.levels:
            batch = self.standardise(scaled(batch, self.levels).clamp(-_BEYOND, 1 + _BEYOND))
        elif batch.dtype == torch.uint8:
            batch = self.standardise(unit_range(batch))
        return batch.expand(-1, 3, -1, -1).to(self.mean.dtype).contiguous(memory_format=torch.channels_last)


class Timm(ImageEncoder):
    """A timm model without its classifier."""

    def __init__(
        self, architecture: str, size: int, options: dict[str, Any], model: Any = None, **scale: Any
    ) -> None:
        import timm

        if not timm.is_model(architecture) or ":" in architecture:
            raise ValueError(f"This timm has no model {architecture!r}. Upgrade it: pip install -U timm.")
        model = timm.create_model(architecture, num_classes=0, **options) if model is None else model
        super().__init__(size, model.pretrained_cfg["mean"], model.pretrained_cfg["std"], **scale)
        self.architecture, self.options = architecture, options
        planar = all(each.ndim != 5 for each in model.parameters())  # a lambda layer convolves in 3-D
        self.model = model.to(memory_format=torch.channels_last) if planar else model
        self.out_features = getattr(model, "head_hidden_size", model.num_features)

    @classmethod
    def load(cls, name: str, size: int | None, **scale: Any) -> Self:
        import timm

        with fetching(name):
            config = timm.models.get_pretrained_cfg(name)
        fixed = bool(config and config.fixed_input_size)
        least = max(config.min_input_size[1:]) if config and config.min_input_size else 1
        if size and size < least:
            raise ValueError(f"The encoder {name!r} needs an `image_size` of at least {least}, not {size}.")
        options = {"img_size": size} if fixed and size else {}
        with fetching(name):
            model = timm.create_model(name, pretrained=True, num_classes=0, **options)
        size = size or (config.input_size[-1] if fixed else max(IMAGE_SIZE, least))
        return cls(name, size, options, model, **scale).tried(name)

    def spec(self) -> dict[str, Any]:
        return {"type": "timm", "architecture": self.architecture, "options": self.options} | self._sizes()

    def forward(self, batch: Tensor) -> Tensor:
        return self.model(self.normalise(batch))


class Dinov2(ImageEncoder, Transformer):
    """The class token of DINOv2."""

    def __init__(self, config: str, size: int, model: Any = None, **scale: Any) -> None:
        super().__init__(size, IMAGENET_MEAN, IMAGENET_STD, **scale)
        self.config = config
        self.model = empty_transformer(config) if model is None else model
        self.model.embeddings.mask_token.requires_grad_(False)  # unused, and DDP would wait for it
        self.out_features = self.model.config.hidden_size

    @classmethod
    def load(cls, name: str, size: int | None, **scale: Any) -> Self:
        config = load_config(name, "pixel_values")
        if not config.model_type.startswith("dinov2"):
            raise refusal(name, f"is a model of the type {config.model_type!r}, which is not DINOv2")
        model, saved = load_transformer(name, config)
        return cls(saved, size or IMAGE_SIZE, model, **scale).tried(name)

    def spec(self) -> dict[str, Any]:
        return {"type": "dinov2", "config": self.config} | self._sizes()

    def forward(self, batch: Tensor) -> Tensor:
        return self.model(pixel_values=self.normalise(batch)).pooler_output
