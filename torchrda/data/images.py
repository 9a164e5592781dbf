"""Images that are decoded when they are needed."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageOps

from torchrda._progress import progress

if TYPE_CHECKING:
    from torch import Tensor

SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
THUMBNAIL_SIZE = 96
LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # Pillow's weights of red, green and blue


class Images:
    """A map-style data set of uint8 tensors (C, H, W).

    Args:
        items: Paths of files, or arrays (H, W) or (H, W, C) of uint8 or of float32 fractions.
        shape: The (C, H, W) that every image is given, with C 1 or 3. By default they have the first
            image's size, and are grey if a sample of them is.
        precise: Give float32 fractions from 0 to 1, for images that have more than 8 bits.
    """

    def __init__(
        self, items: Sequence[Any] | np.ndarray, shape: Sequence[int] | None = None, *, precise: bool = False
    ) -> None:
        self.items, self._shape, self.precise = items, shape, precise

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> "Tensor":
        import torch

        channels, height, width = self.shape
        size, bicubic = (width, height), Image.Resampling.BICUBIC
        image = _decode(self.items[index], max(size))
        if isinstance(image, np.ndarray):
            image = image @ LUMA[:, None] if image.shape[2] > channels else image
            planes = [np.array(Image.fromarray(x).resize(size, bicubic)) for x in image.transpose(2, 0, 1)]
            pixels = torch.from_numpy(np.stack(planes).clip(0, 1)).expand(channels, -1, -1)
            return pixels if self.precise else (255 * pixels).round().byte()
        resized = np.array(image.convert("L" if channels == 1 else "RGB").resize(size, bicubic))
        pixels = torch.from_numpy(resized.reshape(height, width, channels)).permute(2, 0, 1)
        return pixels / 255 if self.precise else pixels

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The (C, H, W) of every image."""
        if self._shape is not None:
            return tuple(self._shape)
        sample = np.unique(np.linspace(0, len(self) - 1, 16).astype(int))
        grey = all(_picture(self.items[index], 32).mode == "L" for index in sample)
        width, height = _picture(self.items[0]).size
        return (1 if grey else 3, height, width)

    def shaped(self, shape: Sequence[int]) -> "Images":
        """The same images, converted and resized to `shape`, (C, H, W)."""
        return Images(self.items, shape, precise=self.precise)

    def take(self, indices: np.ndarray) -> "Images":
        """The images at `indices`."""
        return Images([self.items[index] for index in indices], self._shape, precise=self.precise)

    def keys(self) -> list[str]:
        """A hash of each image's content, whatever its name."""
        return [_digest(x) + "f" * self.precise for x in progress(self.items, "Hashing images", unit="image")]

    def thumbnail(self, index: int, size: int = THUMBNAIL_SIZE) -> bytes:
        """A small JPEG of one image."""
        image, buffer = _picture(self.items[index], size), io.BytesIO()
        image.thumbnail((size, size))
        image.info.clear()
        image.save(buffer, "JPEG", quality=85)
        return buffer.getvalue()


def image_files(paths: list[Path]) -> Images:
    """The images at `paths`, once the header of each has been read: most broken files are found here."""
    precise = False
    for path in progress(paths, "Checking images", unit="image"):
        with _opened(path) as image:
            precise |= _is_deep(image)
    return Images([path.absolute() for path in paths], precise=precise)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=FORMATS) as image:
            yield image
    except FileNotFoundError as error:
        raise FileNotFoundError(f"The image {path} does not exist. Restore it, or leave it out.") from error
    except Image.DecompressionBombError as error:
        raise ValueError(f"The image {path} has too many pixels. Shrink or remove it.") from error
    except PermissionError:
        raise
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise ValueError(f"The image {path} is broken, or is no image. Replace or remove it.") from error


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _decode(item: Any, size: int | None = None) -> Image.Image | np.ndarray:
    """An upright grey or RGB image or, if it has more than 8 bits, its fractions (H, W, 1 or 3).

    A JPEG much larger than `size` is decoded at a fraction of its own.
    """
    if isinstance(item, np.ndarray) and item.dtype.kind == "f":
        pixels = np.atleast_3d(item)
        return pixels[..., :3] * pixels[..., 3:] + (1 - pixels[..., 3:]) if pixels.shape[2] == 4 else pixels
    if isinstance(item, np.ndarray):
        return _grey_or_rgb(Image.fromarray(item))
    with _opened(item) as image:
        if size:
            image.draft(None, (2 * size, 2 * size))
        if not _is_deep(upright := ImageOps.exif_transpose(image)):
            return _grey_or_rgb(upright)
        pixels = np.nan_to_num(np.asarray(upright, np.float32))
        white = 65535 if upright.mode != "F" else 1 if pixels.max() <= 1 else 255
        return (pixels[..., None] / white).clip(0, 1)


def _picture(item: Any, size: int | None = None) -> Image.Image:
    """The image in 8 bits, to look at. A deeper one is brightened to fill them."""
    if isinstance(image := _decode(item, size), np.ndarray):
        pixels = np.rint(image / (image.max() or 1) * 255).astype(np.uint8)
        return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return image


def _grey_or_rgb(image: Image.Image) -> Image.Image:
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


def _digest(item: Any) -> str:
    if isinstance(item, np.ndarray):
        return hashlib.sha256(str(item.shape).encode() + item.tobytes()).hexdigest()
    with Path(item).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
