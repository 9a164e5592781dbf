"""The bands of a TIFF file, whether they are interleaved, planar, or have a page each."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from torchrda.data.bands import bands_come_last, check_bands

_SIGNATURES = b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"
_ORIENTATION, _NO_DATA = 274, 42113  # tags; the second is GDAL's
_PLAIN = 1, 2  # the photometric interpretations whose samples are the values themselves: grey and RGB


class Layout(NamedTuple):
    """What the headers of a TIFF file say.

    Attributes:
        pages: How many hold the bands.
        plain: Whether the samples are values, and no code such as a palette's indices or inks.
        strays: The number of smaller pages that are not marked as overviews.
        marked: Whether it names a value that stands for no data.
    """

    bands: int
    pages: int
    dtype: np.dtype
    plain: bool
    strays: int
    marked: bool


def is_tiff(item: Any) -> bool:
    """Whether this is the path of a TIFF file, whatever its name."""
    with suppress(FileNotFoundError, TypeError), Path(item).open("rb") as file:
        return file.read(4) in _SIGNATURES
    return False


def read_layout(path: Path) -> Layout:
    """The layout, once it is known that the file is whole and within the limits."""
    with _opened(path) as file:
        pages, strays = _pages(file)
        ends = (
            start + size for x in pages for start, size in zip(x.dataoffsets, x.databytecounts, strict=True)
        )
        if max(ends) > file.filehandle.size or any(page.dtype is None for page in pages):
            raise EOFError
        if _is_cut(file):
            raise EOFError
        first = pages[0]
        shape = (sum(x.samplesperpixel * x.imagedepth for x in pages), first.imagelength, first.imagewidth)
        shape = (shape[2], *shape[:2]) if _is_sliced(file, shape) else shape
        dtype = np.result_type(*(page.dtype for page in pages))
        layout = Layout(
            shape[0], len(pages), dtype, first.photometric in _PLAIN, strays, _NO_DATA in first.tags
        )
    check_bands(shape, f"The image {path}")
    if dtype.kind == "c":
        raise ValueError(f"The image {path} holds complex numbers. Save their amplitudes in its place.")
    return layout


def read_bands(path: Path) -> np.ndarray:
    """The upright values (bands, height, width) in float32. The file's mark for no data becomes NaN."""
    with _opened(path) as file:
        pages = _pages(file)[0]
        # The axes of a page are planes, depth, height, width and interleaved samples.
        parts = [np.moveaxis(page.asarray(squeeze=False, maxworkers=1), 4, 0) for page in pages]
        stored = np.concatenate([part.reshape(-1, *part.shape[3:]) for part in parts])
        stored = stored.transpose(2, 0, 1) if _is_sliced(file, stored.shape) else stored
        mark, turn = (pages[0].tags.valueof(tag) for tag in (_NO_DATA, _ORIENTATION))
    with np.errstate(over="ignore"):
        values = stored.astype(np.float32)
        with suppress(TypeError, ValueError):
            values[values == np.float32(mark)] = np.nan
    values = values.swapaxes(1, 2) if turn in (5, 6, 7, 8) else values
    return np.flip(values, (1,) * (turn in (3, 4, 7, 8)) + (2,) * (turn in (2, 3, 6, 7)))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import tifffile

    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # it logs the faults that are raised here
    try:
        with tifffile.TiffFile(path) as file:
            yield file
    except (PermissionError, FileNotFoundError, MemoryError):
        raise
    except Exception as error:  # each codec has errors of its own
        raise ValueError(f"The image {path} is broken, or is no image. Replace or remove it.") from error


def _pages(file: Any) -> tuple[list[Any], int]:
    """The largest pages that are no overviews or masks, and the number of smaller ones."""
    pages = [page for page in file.pages if not (page.is_reduced or page.is_mask)] or [file.pages[0]]
    if (file.imagej_metadata or {}).get("images", 0) > len(file.pages) * pages[0].samplesperpixel:
        raise EOFError
    largest = max(pages, key=lambda page: page.imagelength * page.imagewidth).shaped[2:4]
    whole = [page for page in pages if page.shaped[2:4] == largest]
    return whole, len(pages) - len(whole)


def _is_cut(file: Any) -> bool:
    """Whether the last page that is there names a next one."""
    file.filehandle.seek(file.pages.next_page_offset)
    return any(file.filehandle.read(file.tiff.offsetsize))


def _is_sliced(file: Any, shape: tuple[int, ...]) -> bool:
    """Whether each page is one row of pixels, which is how tifffile by default saves (H, W, bands)."""
    if not (shape[0] == shape[1] or shape[2] < min(shape[:2])) or not bands_come_last(shape):
        return False
    if file.pages[0].samplesperpixel > 1 or not file.is_shaped:
        return False
    return (file.series[0].axes, file.series[0].shape) == ("QYX", shape)
