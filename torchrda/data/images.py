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
from tqdm.auto import tqdm

if TYPE_CHECKING:
    from torch import Tensor

SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
THUMBNAIL_SIZE = 96


class Images:
    """A map-style data set of uint8 tensors (C, H, W).

    Args:
        items: Paths of files, or uint8 arrays (H, W) or (H, W, C).
        shape: The (C, H, W) that every image is given, with C 1 or 3. By default they have the first
            image's size, and are grey if a sample of them is.
    """

    def __init__(self, items: Sequence[Any] | np.ndarray, shape: Sequence[int] | None = None) -> None:
        self.items, self._shape = items, shape

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> "Tensor":
        import torch

        channels, height, width = self.shape
        image = _decode(self.items[index], max(height, width)).convert("L" if channels == 1 else "RGB")
        pixels = np.array(image.resize((width, height), Image.Resampling.BICUBIC))
        return torch.from_numpy(pixels.reshape(height, width, channels)).permute(2, 0, 1)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The (C, H, W) of every image."""
        if self._shape is not None:
            return tuple(self._shape)
        sample = np.unique(np.linspace(0, len(self) - 1, 16).astype(int))
        grey = all(_decode(self.items[index], 32).mode == "L" for index in sample)
        width, height = _decode(self.items[0]).size
        return (1 if grey else 3, height, width)

    def shaped(self, shape: Sequence[int]) -> "Images":
        """The same images, converted and resized to `shape`, (C, H, W)."""
        return Images(self.items, shape)

    def take(self, indices: np.ndarray) -> "Images":
        """The images at `indices`."""
        return Images([self.items[index] for index in indices], self._shape)

    def keys(self) -> list[str]:
        """A hash of each image's content, whatever its name."""
        return [_digest(item) for item in tqdm(self.items, desc="Hashing images", unit="image", delay=2)]

    def thumbnail(self, index: int) -> bytes:
        """A small JPEG of one image."""
        image, buffer = _decode(self.items[index], THUMBNAIL_SIZE), io.BytesIO()
        image.thumbnail((THUMBNAIL_SIZE, THUMBNAIL_SIZE))
        image.info.clear()
        image.save(buffer, "JPEG", quality=85)
        return buffer.getvalue()


def image_files(paths: list[Path]) -> Images:
    """The images at `paths`, once the header of each has been read: most broken files are found here."""
    for path in tqdm(paths, desc="Checking images", unit="image", delay=2):
        with _opened(path):
            pass
    return Images([path.absolute() for path in paths])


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


def _decode(item: Any, size: int | None = None) -> Image.Image:
    """An upright grey or RGB image. A JPEG much larger than `size` is decoded at a fraction of its own."""
    if isinstance(item, np.ndarray):
        return _grey_or_rgb(Image.fromarray(item))
    with _opened(item) as image:
        if size:
            image.draft(None, (2 * size, 2 * size))
        return _grey_or_rgb(ImageOps.exif_transpose(image))


def _grey_or_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255, not scale them
        pixels = np.nan_to_num(np.asarray(image, np.float32))
        scale = 1 / 257 if image.mode != "F" else 255 if pixels.max() <= 1 else 1
        return Image.fromarray((pixels * scale).round().clip(0, 255).astype(np.uint8))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


def _digest(item: Any) -> str:
    if isinstance(item, np.ndarray):
        return hashlib.sha256(str(item.shape).encode() + item.tobytes()).hexdigest()
    with Path(item).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
