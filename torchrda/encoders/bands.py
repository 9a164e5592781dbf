"""Fixed features of pictures with any number of bands."""

import math
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from torchrda._statistics import random_ranks
from torchrda.encoders.base import BATCH_VALUES, Encoder
from torchrda.encoders.inputs import Mapped, require_kind, row_shape
from torchrda.encoders.levels import MeasuredRows, levels_of, scaled
from torchrda.encoders.relevance import relevant_columns

_LARGEST = 256  # larger pictures are shrunk to this side, unless a size is given
_SCALES, _WAVES = 4, 3
_FLOOR = 1e-3  # of the span of a band's levels; below it a band counts as flat
_JUDGED_ROWS = 2000  # that show which features are relevant


class Bands(Encoder):
    """Describes each band by its values, its texture and its layout. It has no weights.

    A gain and an offset of a band only move or stretch each feature, which is what the alignment undoes.

    Args:
        shape: The (bands, height, width) of a picture.
        columns: The features to keep. By default all.
    """

    geometry = "signals"
    levels: list[list[float]]

    def __init__(
        self, shape: Sequence[int], levels: list[list[float]], columns: list[int] | None = None
    ) -> None:
        super().__init__()
        self.shape, self.levels, self.columns = tuple(shape), levels, columns
        self.batch_rows = min(max(BATCH_VALUES // math.prod(shape), 1), self.batch_rows)
        self.out_features = self(torch.zeros(1, *shape)).shape[1]

    @classmethod
    def fit(cls, source: Any, size: int | None, labels: Tensor | None) -> Self:
        """Take the levels from the `source`, and keep the features that bear on its `labels`.

        Among hundreds of features, the few of one telling band would not decide which rows are neighbours.
        """
        require_kind(source, "images", "dataset", encoder="bands")
        if len(shape := row_shape(source)) != 3:
            raise ValueError(f"The encoder 'bands' takes pictures (bands, H, W), not rows of shape {shape}.")
        levels = levels_of(source)
        whole = cls((len(levels[0]), *(size or min(side, _LARGEST) for side in shape[1:])), levels)
        if labels is None:
            return whole
        classes = torch.zeros(len(labels)).long() if labels.is_floating_point() else labels
        rows = random_ranks(classes, torch.Generator().manual_seed(0)).argsort(stable=True)[:_JUDGED_ROWS]
        judged = Mapped(rows.tolist(), whole.dataset(source).__getitem__)
        with torch.random.fork_rng(devices=[]):  # a data set may augment its rows
            features = torch.from_numpy(whole._encode(source, judged, range(len(rows))))
        return cls(whole.shape, whole.levels, relevant_columns(features, labels[rows]) or None)

    def spec(self) -> dict[str, Any]:
        return {"type": "bands", "shape": list(self.shape), "levels": self.levels, "columns": self.columns}

    def dataset(self, inputs: Any) -> Any:
        return MeasuredRows(inputs, self.levels, self.shape[1:], "bands")

    def forward(self, batch: Tensor) -> Tensor:
        pictures = scaled(batch, self.levels)
        pictures = pictures - (mean := _mean(pictures))[..., None]
        deviation = _mean(pictures.square()).sqrt() + _FLOOR
        standard = pictures / deviation[..., None]
        parts = [mean, deviation.log(), *_tails(standard), _layout(standard), *_textures(pictures, deviation)]
        parts.append(_mean(standard * standard.roll(1, 1)))  # the correlation with the band before
        features = torch.cat(parts, 2).flatten(1)
        return features if self.columns is None else features[:, self.columns]


def _mean(pictures: Tensor) -> Tensor:
    return pictures.mean((2, 3))[..., None]


def _tails(standard: Tensor) -> list[Tensor]:
    """How skewed and how peaked the values are, and the two extremes."""
    extremes = torch.stack([standard.amin((2, 3)), standard.amax((2, 3))], 2)
    return [_mean(standard * standard.abs()), _mean(standard.abs()), extremes]


def _layout(standard: Tensor) -> Tensor:
    """Where the band is bright: the slowest terms of its cosine transform, less the constant one."""
    down, across = (
        (torch.pi * torch.outer(torch.arange(side) + 0.5, torch.arange(_WAVES)) / side).cos().to(standard)
        / side
        for side in standard.shape[2:]
    )
    return (down.T @ standard @ across).flatten(2)[..., 1:]


def _textures(pictures: Tensor, deviation: Tensor) -> list[Tensor]:
    """At each scale, how much neighbouring pixels differ, and how that depends on the direction."""
    parts = []
    for _ in range(min(_SCALES, int(math.log2(min(pictures.shape[2:]))))):
        (a, b), (c, d) = ((x[..., :-1], x[..., 1:]) for x in (pictures[:, :, :-1], pictures[:, :, 1:]))
        across, down, falling, rising = (
            (_mean(x.abs()) + _FLOOR).log() for x in (a - b, a - c, a - d, b - c)
        )
        straight, slanted = (across + down) / 2, (falling + rising) / 2
        parts += [straight, straight - deviation.log(), across - down, falling - rising, straight - slanted]
        pictures = avg_pool2d(pictures, 2)
    return parts
