"""Images that are decoded when they are needed."""

import hashlib
import io
import warnings
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageOps

from torchrda._files import file_digest
from torchrda._progress import progress
from torchrda.data.bands import counted, glance
from torchrda.data.decoding import decode, grey_or_rgb, is_deep, opened, picture, pillow_bands
from torchrda.data.tiff import is_tiff, read_bands, read_layout

if TYPE_CHECKING:
    from torch import Tensor

SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
THUMBNAIL_SIZE = 96
LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # Pillow's weights of red, green and blue


class Images:
    """A map-style data set of uint8 tensors (C, H, W) or, for pictures of measurements, of their `values`.

    Args:
        items: Paths of files, or arrays (H, W) or (H, W, C) of uint8, float32 fractions or measurements.
        shape: The (C, H, W) that every image is given, with C 1 or 3. By default they have the first
            image's size, and are grey if a sample of them is.
        precise: Give float32 fractions from 0 to 1, for images that have more than 8 bits.
        bands: Their number, if the pictures are measurements, whose values have no black and no white.
    """

    def __init__(
        self,
        items: Sequence[Any] | np.ndarray,
        shape: Sequence[int] | None = None,
        *,
        precise: bool = False,
        bands: int | None = None,
    ) -> None:
        self.items, self._shape, self.precise, self.bands = items, shape, precise, bands

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> "Tensor":
        import torch

        if self.bands:
            return torch.from_numpy(self.values(index))
        channels, height, width = self.shape
        size, bicubic = (width, height), Image.Resampling.BICUBIC
        image = decode(self._item(index), max(size))
        if isinstance(image, np.ndarray):
            image = image @ LUMA[:, None] if image.shape[2] > channels else image
            planes = [np.array(Image.fromarray(x).resize(size, bicubic)) for x in image.transpose(2, 0, 1)]
            pixels = torch.from_numpy(np.stack(planes).clip(0, 1)).expand(channels, -1, -1)
            return pixels if self.precise else (255 * pixels).round().byte()
        resized = np.array(image.convert("L" if channels == 1 else "RGB").resize(size, bicubic))
        pixels = torch.from_numpy(resized.reshape(height, width, channels)).permute(2, 0, 1)
        return pixels / 255 if self.precise else pixels

    def _item(self, index: int) -> Any:
        """Fractions that are not `precise` were bytes, and become bytes again."""
        item = self.items[index]
        if isinstance(item, np.ndarray) and item.dtype.kind == "f" and not self.precise:
            return np.rint(item * np.float32(255)).astype(np.uint8)
        return item

    def values(self, index: int, wanted: int | None = None) -> np.ndarray:
        """One picture's own numbers in float32, (bands, height, width), at its own size.

        An ordinary image file is grey or RGB, unless it is a TIFF with the `wanted` number of bands.
        """
        if isinstance(item := self.items[index], np.ndarray):
            pixels = item
        elif is_tiff(item) and (self.bands or ((own := read_layout(item)).plain and own.bands == wanted)):
            pixels = read_bands(item).transpose(1, 2, 0)
        else:
            with opened(item) as image:
                upright = ImageOps.exif_transpose(image)
                pixels = np.asarray(upright if is_deep(upright) else grey_or_rgb(upright))
        with np.errstate(over="ignore"):
            return np.array(np.atleast_3d(pixels).transpose(2, 0, 1), np.float32, order="C")

    def white(self) -> float:
        """The fraction of the full range that nearly all images stay within: 1/16 for 12 bits saved as 16."""
        if self.bands or not self.precise:
            return 1.0
        sample = (decode(self.items[index]) for index in sample_of(len(self)))
        peak = np.quantile([x.max() if isinstance(x, np.ndarray) else 1 for x in sample], 0.9, method="lower")
        return float(2 ** np.ceil(np.log2(peak or 1, dtype=float)))

    def named(self, index: int = 0) -> str:
        """What a message calls one picture."""
        return "Each picture" if isinstance(item := self.items[index], np.ndarray) else f"The image {item}"

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The (C, H, W) of every image. Pictures of measurements may have other sizes than the first's."""
        if self._shape is not None:
            return tuple(self._shape)
        if self.bands:
            return self.values(0).shape
        grey = all(picture(self.items[index], 32).mode == "L" for index in sample_of(len(self)))
        width, height = picture(self.items[0]).size
        return (1 if grey else 3, height, width)

    def shaped(self, shape: Sequence[int]) -> "Images":
        """The same images as photographs, converted and resized to `shape`, (C, H, W)."""
        if self.bands:
            _check_as_photograph(self)
        return Images(self.items, shape, precise=self.precise)

    def take(self, indices: np.ndarray) -> "Images":
        """The images at `indices`."""
        return Images([self.items[x] for x in indices], self._shape, precise=self.precise, bands=self.bands)

    def keys(self) -> list[str]:
        """A hash of each image's content, whatever its name."""
        rows = progress(range(len(self)), "Hashing images", unit="image")
        return [_digest(self._item(row)) + "f" * self.precise for row in rows]

    def thumbnail(self, index: int, size: int = THUMBNAIL_SIZE) -> bytes:
        """A small JPEG of one image."""
        item, buffer = self._item(index), io.BytesIO()
        image = Image.fromarray(glance(self.values(index))) if self.bands else picture(item, size)
        image.thumbnail((size, size))
        image.info.clear()
        image.save(buffer, "JPEG", quality=85)
        return buffer.getvalue()


def joined_images(parts: Sequence[Images]) -> Images:
    """The images of all `parts` in turn."""
    items, bands = [x for part in parts for x in part.items], next((x.bands for x in parts if x.bands), None)
    return Images(items, precise=any(part.precise for part in parts), bands=bands)


def check_same_bands(source: Images, other: Images, name: str) -> None:
    """Refuse pictures that an encoder of the `source` could not read whole."""
    if source.bands or other.bands:
        found = len(other.values(0, wanted := len(source.values(0))))
        if wanted != found and (other.bands or (wanted, found) != (3, 1)):
            raise ValueError(
                f"{other.named()} of {name} has {counted(found)}, but the source's have {wanted}. Give the "
                "same bands, in the same order."
            )


def sample_of(count: int) -> list[int]:
    """A few evenly spaced indices below `count`."""
    return np.unique(np.linspace(0, count - 1, 16).astype(int)).tolist()


def _check_as_photograph(images: Images) -> None:
    """An encoder of photographs takes measurements only if they are a photograph too, and says so."""

    def legible(item: Any) -> bool:
        if isinstance(item, np.ndarray):
            return images.bands == 4 and (item.dtype == np.uint8 or 0 <= item.min() <= item.max() <= 1)
        return not is_tiff(item) or pillow_bands(item, read_layout(item)) > 0

    cause = f"has {counted(images.bands or 0)} of measurements, but the source's pictures are ordinary images"
    if (odd := next((row for row, item in enumerate(images.items) if not legible(item)), None)) is not None:
        raise ValueError(
            f"{images.named(odd)} {cause}: grey or in colour, from 0 to 255 or 0 to 1, and without gaps. "
            "Give both alike, or fit a new run on such pictures."
        )
    warnings.warn(
        f"Each picture {cause}. So it is read as one: it is cut to the range from black to white, and a band "
        "beyond grey or the three colours is taken for transparency or left out.",
        stacklevel=2,
    )


def _digest(item: Any) -> str:
    if isinstance(item, np.ndarray):
        return hashlib.sha256(str(item.shape).encode() + item.tobytes()).hexdigest()
    return file_digest(Path(item))
