"""Encoders without weights."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from torchrda._windows import check_alike
from torchrda.encoders.base import Encoder
from torchrda.encoders.inputs import Mapped, kind_of, require_kind, row_shape, unit_range
from torchrda.encoders.levels import Levels, MeasuredRows, scaled
from torchrda.encoders.origin import Origin, centred, centred_rows


class Identity(Encoder):
    """Features as they are, and images as their pixels in [0, 1], or about so by the source's `levels`."""

    def __init__(self, shape: Sequence[int], origin: Origin = None, levels: Levels = None) -> None:
        super().__init__()
        self.shape, self.origin, self.levels = tuple(shape), origin, levels
        self.out_features = math.prod(shape)

    def spec(self) -> dict[str, Any]:
        scales = {"origin": self.origin, "levels": self.levels}
        return {"type": "identity", "shape": list(self.shape)} | {name: x for name, x in scales.items() if x}

    def dataset(self, inputs: Any) -> Any:
        if self.levels:
            return MeasuredRows(inputs, self.levels, self.shape[1:], "identity")
        kind = require_kind(inputs, "features", "sparse", "images", "dataset", encoder="identity")
        if kind == "images" and len(self.shape) == 3:
            return inputs.shaped(self.shape)
        if kind == "sparse" and len(self.shape) == 1:  # a file names only the columns that it uses
            inputs = inputs.tocsr().astype(np.float64 if self.origin else np.float32)
            inputs.resize(inputs.shape[0], self.out_features)
        if kind == "features" and len(self.shape) == 2 == len(row_shape(inputs)):
            check_alike(row_shape(inputs), self.shape, "these rows")
        if (shape := row_shape(inputs)) != self.shape:
            sizes = [" × ".join(map(str, each)) for each in (shape, self.shape)]
            raise ValueError(
                f"These rows have {sizes[0]} features, but the source's have {sizes[1]}. "
                "Prepare them as the source was prepared."
            )
        if kind == "sparse":
            return Mapped(centred(inputs, self.origin))
        return inputs if kind == "dataset" and not self.origin else centred_rows(inputs, self.origin)

    def forward(self, batch: Tensor) -> Tensor:
        return unit_range(scaled(batch, self.levels)).reshape(batch.shape[0], -1).float()

    def encode(self, inputs: Any) -> Any:
        if (kind := kind_of(inputs)) not in ("features", "sparse"):
            return super().encode(inputs)
        rows = self.dataset(inputs).rows
        if kind == "sparse":
            return rows
        return np.asarray(centred(inputs, self.origin), np.float32).reshape(len(inputs), -1)


class Vectoriser(Encoder):
    """An encoder that works outside torch: subclasses write `encode`, and `forward` passes its rows on."""

    takes_tensors = False

    def dataset(self, inputs: Any) -> Mapped:
        return Mapped(self.encode(inputs))

    def forward(self, batch: Tensor) -> Tensor:
        return batch
