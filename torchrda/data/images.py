"""Images that are decoded when they are needed."""

import hashlib
import io
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageOps

from torchrda._privacy import RowWarning
from torchrda._progress import progress
from torchrda.data.bands import counted, glance, is_alpha
from torchrda.data.tiff import Layout, is_tiff, read_bands, read_layout

if TYPE_CHECKING:
    from torch import Tensor

SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
THUMBNAIL_SIZE = 96
_PILLOW_SAMPLES = 6  # the most of which it reads any
_GREY = "1", "L", "LA"  # Pillow's modes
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
        image = _decode(self._item(index), max(size))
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
            with _opened(item) as image:
                upright = ImageOps.exif_transpose(image)
                pixels = np.asarray(upright if _is_deep(upright) else _grey_or_rgb(upright))
        with np.errstate(over="ignore"):
            return np.array(np.atleast_3d(pixels).transpose(2, 0, 1), np.float32, order="C")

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
        grey = all(_picture(self.items[index], 32).mode == "L" for index in sample_of(len(self)))
        width, height = _picture(self.items[0]).size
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
        image = Image.fromarray(glance(self.values(index))) if self.bands else _picture(item, size)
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


def image_files(paths: list[Path]) -> Images:
    """The images at `paths`, once the header of each has been read: most broken files are found here."""
    precise, layouts, counts, foreign = False, {}, {}, False
    for path in progress(paths, "Checking images", unit="image"):
        if is_tiff(path):
            layouts[path] = layout = read_layout(path)
            counts[path] = layout.bands
            if _pillow_bands(path, layout) < layout.bands:
                foreign = True
                continue
        with _opened(path) as image:
            precise |= _is_deep(image)
            counts.setdefault(path, 1 if _is_deep(image) or image.mode in _GREY else 3)
    _warn_of_strays(layouts)
    bands = _shared_count(counts) if foreign or _are_measurements(layouts, len(counts)) else None
    return Images([path.absolute() for path in paths], precise=precise, bands=bands)


def _pillow_bands(path: Path, layout: Layout) -> int:
    """How many of a TIFF file's bands Pillow reads."""
    if layout.pages > 1 or layout.bands > _PILLOW_SAMPLES:
        return 0
    try:
        with _opened(path) as image:
            return len(image.getbands())
    except ValueError as error:
        if isinstance(error.__cause__, Image.DecompressionBombError):
            raise
        return 0


def _are_measurements(layouts: dict[Path, Layout], count: int) -> bool:
    """Whether the TIFF files among so many, which Pillow reads, would lose something as photographs."""
    plain = {path: layout for path, layout in layouts.items() if layout.plain}
    if extra := [path for path, layout in plain.items() if layout.bands in (2, 4)]:
        sample = [extra[index] for index in sample_of(len(extra))]
        return not is_alpha((read_bands(x)[-1] / (256 ** plain[x].dtype.itemsize - 1) for x in sample), 1)
    if len(plain) == count and all(x.bands == 3 and x.dtype.itemsize > 1 for x in plain.values()):
        return True
    signed = {path: x.dtype for path, x in plain.items() if x.dtype.kind in "if"}
    return len(plain) == count and not all(_is_grey(read_bands(path), x) for path, x in signed.items())


def _is_grey(values: np.ndarray, dtype: np.dtype) -> bool:
    return bool(values.min() >= 0 and values.max() <= (255 if dtype.kind == "f" else 65535))


def _shared_count(counts: dict[Path, int]) -> int:
    usual = Counter(counts.values()).most_common(1)[0][0]
    if odd := next((path for path, count in counts.items() if count != usual), None):
        other = next(path for path, count in counts.items() if count == usual)
        raise ValueError(
            f"The image {odd} has {counted(counts[odd])}, but others, such as {other}, have {usual}. "
            "Give every picture the same bands, or remove it."
        )
    return usual


def _warn_of_strays(layouts: dict[Path, Layout]) -> None:
    if paths := [path for path, layout in layouts.items() if layout.strays]:
        rest = (
            "have smaller pages, which were taken for previews and left out. If those are bands, resample "
            "all bands to one size."
        )
        shown, kept = f"{len(paths)} files such as {paths[0]} {rest}", f"{len(paths)} TIFF files {rest}"
        warnings.warn(RowWarning(shown, kept), stacklevel=2)


def _check_as_photograph(images: Images) -> None:
    """An encoder of photographs takes measurements only if they are a photograph too, and says so."""

    def legible(item: Any) -> bool:
        if isinstance(item, np.ndarray):
            return images.bands == 4 and (item.dtype == np.uint8 or 0 <= item.min() <= item.max() <= 1)
        return not is_tiff(item) or _pillow_bands(item, read_layout(item)) > 0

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
    mode = "L" if image.mode in _GREY else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


def _digest(item: Any) -> str:
    if isinstance(item, np.ndarray):
        return hashlib.sha256(str(item.shape).encode() + item.tobytes()).hexdigest()
    with Path(item).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
