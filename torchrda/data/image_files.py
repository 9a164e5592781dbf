"""Checking image files, and telling photographs from pictures of measurements."""

import warnings
from collections import Counter
from pathlib import Path

import numpy as np

from torchrda._privacy import RowWarning
from torchrda._progress import progress
from torchrda.data.bands import counted, is_alpha
from torchrda.data.decoding import GREY, is_deep, opened, pillow_bands
from torchrda.data.images import Images, sample_of
from torchrda.data.tiff import Layout, is_tiff, read_bands, read_layout


def image_files(paths: list[Path]) -> Images:
    """The images at `paths`, once the header of each has been read: most broken files are found here."""
    precise, layouts, counts, foreign = False, {}, {}, False
    for path in progress(paths, "Checking images", unit="image"):
        if is_tiff(path):
            layouts[path] = layout = read_layout(path)
            counts[path] = layout.bands
            if pillow_bands(path, layout) < layout.bands:
                foreign = True
                continue
        with opened(path) as image:
            precise |= is_deep(image)
            counts.setdefault(path, 1 if is_deep(image) or image.mode in GREY else 3)
    _warn_of_strays(layouts)
    bands = _shared_count(counts) if foreign or _are_measurements(layouts, len(counts)) else None
    return Images([path.absolute() for path in paths], precise=precise, bands=bands)


def _are_measurements(layouts: dict[Path, Layout], count: int) -> bool:
    """Whether the TIFF files among so many, which Pillow reads, would lose something as photographs."""
    plain = {path: layout for path, layout in layouts.items() if layout.plain}
    if extra := [path for path, layout in plain.items() if layout.bands in (2, 4)]:
        sample = [extra[index] for index in sample_of(len(extra))]
        return not is_alpha((read_bands(x)[-1] / (256 ** plain[x].dtype.itemsize - 1) for x in sample), 1)
    if len(plain) == count and all(x.bands == 3 and x.dtype.itemsize > 1 for x in plain.values()):
        return True
    unsure = {path: x.dtype for path, x in plain.items() if x.dtype.kind in "if" or x.marked}
    return len(plain) == count and not all(_is_grey(read_bands(path), x) for path, x in unsure.items())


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
