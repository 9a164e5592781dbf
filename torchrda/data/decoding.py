"""Opening and decoding one image, through Pillow."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from torchrda.data.tiff import Layout

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_PILLOW_SAMPLES = 6  # the most of which it reads any
GREY = "1", "L", "LA"  # Pillow's modes


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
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


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def decode(item: Any, size: int | None = None) -> Image.Image | np.ndarray:
    """An upright grey or RGB image or, if it has more than 8 bits, its fractions (H, W, 1 or 3).

    A JPEG much larger than `size` is decoded at a fraction of its own.
    """
    if isinstance(item, np.ndarray) and item.dtype.kind == "f":
        pixels = np.atleast_3d(item)
        return pixels[..., :3] * pixels[..., 3:] + (1 - pixels[..., 3:]) if pixels.shape[2] == 4 else pixels
    if isinstance(item, np.ndarray):
        return grey_or_rgb(Image.fromarray(item))
    with opened(item) as image:
        if size:
            image.draft(None, (2 * size, 2 * size))
        if not is_deep(upright := ImageOps.exif_transpose(image)):
            return grey_or_rgb(upright)
        pixels = np.nan_to_num(np.asarray(upright, np.float32))
        white = 65535 if upright.mode != "F" else 1 if pixels.max() <= 1 else 255
        return (pixels[..., None] / white).clip(0, 1)


def picture(item: Any, size: int | None = None) -> Image.Image:
    """The image in 8 bits, to look at. A deeper one is brightened to fill them."""
    if isinstance(image := decode(item, size), np.ndarray):
        pixels = np.rint(image / (image.max() or 1) * 255).astype(np.uint8)
        return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return image


def grey_or_rgb(image: Image.Image) -> Image.Image:
    mode = "L" if image.mode in GREY else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


def pillow_bands(path: Path, layout: Layout) -> int:
    """How many of a TIFF file's bands Pillow reads."""
    if layout.pages > 1 or layout.bands > _PILLOW_SAMPLES:
        return 0
    try:
        with opened(path) as image:
            return len(image.getbands())
    except ValueError as error:
        if isinstance(error.__cause__, Image.DecompressionBombError):
            raise
        return 0
