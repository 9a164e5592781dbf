"""Pretrained image encoders."""

import warnings
from collections.abc import Sequence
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
from torchrda.encoders.inputs import Mapped, require_kind, row_shape, unit_range

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
IMAGE_SIZE = 224
FAINT = 0.1


def _normalised(images: Any, mean: Tensor, std: Tensor) -> Mapped:
    """Images whose pixels are fractions, prepared as `ImageEncoder` prepares bytes."""
    from torchvision.transforms import Normalize

    brightest = max(float(images[row].max()) for row in range(0, len(images), 1 + len(images) // 16))
    if brightest < FAINT:
        cause = f"These images reach only {brightest:.2g} of white, which is nearly black to an encoder."
        warnings.warn(f"{cause} Scale source and target alike, to fill the range from 0 to 1.", stacklevel=2)
    return Mapped(images, Normalize(mean.flatten().tolist(), std.flatten().tolist()))


class ImageEncoder(Encoder):
    """Resizes whole images to a square and normalises them. Floats are taken as already normalised."""

    costly, geometry = True, "embedding"
    model: Any
    mean: Tensor
    std: Tensor

    def __init__(self, size: int, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.size = size
        self.register_buffer("mean", torch.tensor(mean).expand(3).reshape(3, 1, 1).clone())
        self.register_buffer("std", torch.tensor(std).expand(3).reshape(3, 1, 1).clone())

    def dataset(self, inputs: Any) -> Any:
        if require_kind(inputs, "images", "dataset", encoder=self.spec()["type"]) == "images":
            images = inputs.shaped((3, self.size, self.size))
            return _normalised(images, self.mean, self.std) if images.precise else images
        if len(shape := row_shape(inputs)) != 3 or shape[0] not in (1, 3):
            raise ValueError(f"The Dataset must give images of shape (3, H, W), but gives {shape}.")
        return inputs

    def tried(self, name: str) -> Self:
        """This encoder, if its model takes images of its size."""
        image = torch.zeros(1, 3, self.size, self.size, dtype=torch.uint8)
        try_out(self, name, image, f"images with an `image_size` of {self.size}")
        return self

    def standardise(self, fractions: Tensor) -> Tensor:
        """Pixels from 0 to 1, as the floats that `forward` takes."""
        return (fractions - self.mean) / self.std

    def normalise(self, batch: Tensor) -> Tensor:
        if batch.dtype == torch.uint8:
            batch = self.standardise(unit_range(batch))
        return batch.expand(-1, 3, -1, -1).to(self.mean.dtype).contiguous(memory_format=torch.channels_last)


class Timm(ImageEncoder):
    """A timm model without its classifier."""

    def __init__(self, architecture: str, size: int, options: dict[str, Any], model: Any = None) -> None:
        import timm

        if not timm.is_model(architecture) or ":" in architecture:
            raise ValueError(f"This timm has no model {architecture!r}. Upgrade it: pip install -U timm.")
        model = timm.create_model(architecture, num_classes=0, **options) if model is None else model
        super().__init__(size, model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
        self.architecture, self.options = architecture, options
        planar = all(each.ndim != 5 for each in model.parameters())  # a lambda layer convolves in 3-D
        self.model = model.to(memory_format=torch.channels_last) if planar else model
        self.out_features = getattr(model, "head_hidden_size", model.num_features)

    @classmethod
    def load(cls, name: str, size: int | None) -> Self:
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
        return cls(name, size, options, model).tried(name)

    def spec(self) -> dict[str, Any]:
        return {"type": "timm", "architecture": self.architecture, "size": self.size, "options": self.options}

    def forward(self, batch: Tensor) -> Tensor:
        return self.model(self.normalise(batch))


class Dinov2(ImageEncoder, Transformer):
    """The class token of DINOv2."""

    def __init__(self, config: str, size: int, model: Any = None) -> None:
        super().__init__(size, IMAGENET_MEAN, IMAGENET_STD)
        self.config = config
        self.model = empty_transformer(config) if model is None else model
        self.model.embeddings.mask_token.requires_grad_(False)  # unused, and DDP would wait for it
        self.out_features = self.model.config.hidden_size

    @classmethod
    def load(cls, name: str, size: int | None) -> Self:
        config = load_config(name, "pixel_values")
        if not config.model_type.startswith("dinov2"):
            raise refusal(name, f"is a model of the type {config.model_type!r}, which is not DINOv2")
        model, saved = load_transformer(name, config)
        return cls(saved, size or IMAGE_SIZE, model).tried(name)

    def spec(self) -> dict[str, Any]:
        return {"type": "dinov2", "config": self.config, "size": self.size}

    def forward(self, batch: Tensor) -> Tensor:
        return self.model(pixel_values=self.normalise(batch)).pooler_output
