"""Pictures of measurements, with any number of bands: which axis holds them, and whether one is an alpha."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

MOST_BANDS, MOST_VALUES = 1024, 2**30
_CRISP = 0.5  # the least share of an alpha's pixels that are wholly clear or wholly opaque


def check_bands(shape: Sequence[int], name: str) -> None:
    """Refuse a picture of this (bands, height, width) if it is beyond the limits."""
    if shape[0] > MOST_BANDS or math.prod(shape) > MOST_VALUES:
        raise ValueError(
            f"{name} has {shape[0]:,} bands of {shape[1]:,} × {shape[2]:,} pixels. The limits are "
            f"{MOST_BANDS:,} bands and {MOST_VALUES:,} values. Merge bands, or cut it into tiles."
        )


def counted(bands: int) -> str:
    return f"{bands:,} band{'s' * (bands != 1)}"


def bands_come_last(shape: Sequence[int]) -> bool:
    """Whether a picture's three axes are (height, width, bands).

    The bands are the end that leaves a square, or far more nearly one than the other does; else the shorter.

    >>> [bands_come_last(shape) for shape in [(20, 16, 13), (13, 64, 48), (9, 12, 200), (200, 9, 9)]]
    [True, False, True, False]
    """
    first, middle, last = shape
    if_last, if_first = (max(side / middle, middle / side) for side in (first, last))
    clear = middle in (first, last) or max(if_last / if_first, if_first / if_last) > 2
    return if_last < if_first if clear else last < first


def is_alpha(planes: Iterable[np.ndarray], opaque: float) -> bool:
    """Whether this band of some pictures is transparency, which is mostly all or nothing.

    A file's own word is not enough, since common writers mark any fourth band as an alpha.
    """
    solid, clear = np.mean([[(plane == opaque).mean(), (plane == 0).mean()] for plane in planes], 0)
    return bool(solid > clear / 100 and solid + clear >= _CRISP)


def glance(values: np.ndarray) -> np.ndarray:
    """Bytes (H, W, 3) to look at. Red, green and blue each show a third of the bands, all stretched alike."""
    values = np.ma.masked_invalid(values)
    if len(values) != 3:  # three are colours, whose balance is kept
        deviation = values.std((1, 2), keepdims=True)
        values = (values - values.mean((1, 2), keepdims=True)) / np.ma.where(deviation > 0, deviation, 1)
    values = values[[0, -1, -1]] if len(values) < 3 else values
    colours = np.ma.stack([values[part].mean(0) for part in np.array_split(np.arange(len(values)), 3)], 2)
    low, high = np.quantile(colours.compressed(), [0.01, 0.99]) if colours.count() else (0, 1)
    return np.rint(255 * ((colours - low) / (high - low or 1)).filled(0).clip(0, 1)).astype(np.uint8)
