"""Arrays, in memory and in NumPy or svmlight files."""

import io
import warnings
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from torchrda._windows import SIGNALS_HINT, as_windows, check_size
from torchrda.data.bands import bands_come_last, check_bands, is_alpha
from torchrda.data.domain import Domain, row_numbers
from torchrda.data.images import Images, sample_of

MAX_FEATURES = 2**24
CHUNK = 2**22  # numbers checked at a time
UNREADABLE = (ValueError, EOFError, zipfile.BadZipFile, zlib.error, NotImplementedError)


def read_npz(path: Path, *, labelled: bool, signals: Any = None) -> Domain:
    """An archive of `X`, of `y` if labelled, and perhaps of `groups`."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            names = archive.files
            inputs = archive["X"] if "X" in names else None
            groups = archive["groups"] if "groups" in names else None
            try:
                labels = archive["y"] if "y" in names else None
            except UNREADABLE:
                if labelled:
                    raise
                labels = None
    except UNREADABLE as error:
        raise _unreadable(path) from error
    if inputs is None or (labelled and labels is None):
        raise ValueError(
            f"{path} holds {names}, but no {'X' if inputs is None else 'y'}. "
            "Save it with numpy.savez(path, X=features, y=labels)."
        )
    domain = from_arrays(inputs, labels, str(path), labelled=labelled, signals=signals)
    if groups is not None and groups.size != len(domain):
        raise ValueError(f"{path} has {len(domain)} rows, but {groups.size} groups. Give one for each row.")
    return domain if groups is None else replace(domain, groups=groups.ravel().astype(str))


def read_npy(path: Path, *, labelled: bool, signals: Any = None) -> Domain:
    """A memory-mapped NAME.npy, whose labels are in NAME.labels.npy."""
    beside, labels = path.with_suffix(".labels.npy"), None
    try:
        labels = np.array(_mapped(beside))
    except FileNotFoundError:
        if labelled:
            raise FileNotFoundError(f"{path} has no labels. Save them beside it as {beside.name}.") from None
    except ValueError:
        if labelled:
            raise
    return from_arrays(_mapped(path), labels, str(path), labelled=labelled, signals=signals)


def read_svmlight(path: Path, *, labelled: bool, signals: Any = None) -> Domain:
    """Lines of `label index:value ...`. Index i is always column i, so that all files agree."""
    from sklearn.datasets import load_svmlight_file

    lines = path.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines()
    rows = [words for line in lines if (words := line.partition(b"#")[0].split(maxsplit=1))]
    # Labels are kept from scikit-learn, which would demand them and turn them into floats.
    labels = [b"" if b":" in words[0] else words.pop(0) for words in rows]
    content = io.BytesIO(b"\n".join(b" ".join([b"0", *words]) for words in rows))
    try:
        inputs = load_svmlight_file(content, zero_based=True)[0]
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{path} must have lines of 'label index:value ...', but: {error}") from error
    names = np.array([label.decode(errors="replace") for label in labels], str)
    return from_arrays(inputs, names if any(labels) else None, str(path), labelled=labelled, signals=signals)


def from_arrays(inputs: Any, labels: Any, name: str, *, labelled: bool, signals: Any = None) -> Domain:
    """Features (N, D), dense or sparse; images (N, H, W), (N, H, W, C) or (N, C, H, W); or `signals`."""
    sparse = hasattr(inputs, "tocsr")
    if isinstance(inputs, list) and len({np.shape(row) for row in inputs}) > 1:
        remedy = "Pad short signals at the end with zeros." if signals else "Give them one."
        raise ValueError(f"The rows of {name} differ in shape. {remedy}")
    if not sparse:
        inputs = as_array(inputs)
    if inputs.dtype.kind not in "biuf":
        raise ValueError(f"The features of {name} must be numbers, not {inputs.dtype}. Or give a table.")
    if 0 in inputs.shape:
        raise ValueError(f"{name} is empty: its shape is {inputs.shape}. Give it rows and features.")
    if signals and not sparse:
        inputs = _signals(inputs, name, signals)
    if inputs.ndim not in (2, 3, 4):
        raise ValueError(f"{name} has shape {inputs.shape}. Give it the shape (rows, features), or images.")
    if inputs.shape[1] > MAX_FEATURES:
        raise ValueError(f"{name} has {inputs.shape[1]:,} features. Reduce them to at most {MAX_FEATURES:,}.")
    if sparse:
        from scipy.sparse import csr_matrix

        inputs = csr_matrix(inputs)
    if inputs.ndim < 4:  # in a picture, such a value means no data
        _check_finite(inputs, name)
    ids, labels = row_numbers(inputs.shape[0]), check_labels(labels, inputs.shape[0], name, labelled=labelled)
    if signals and not sparse:
        return Domain(inputs, ids, labels, "signals", name)
    if inputs.ndim > 2:
        return Domain(_images(inputs, name), ids, labels, "images", name)
    return Domain(inputs, ids, labels, "sparse" if sparse else "features", name)


def as_array(values: Any) -> np.ndarray:
    """An array from a tensor on any device, or from anything that NumPy takes."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if "bfloat16" in str(values.dtype) else values
    return np.asanyarray(values)


def check_labels(labels: Any, rows: int, name: str, *, labelled: bool) -> np.ndarray | None:
    """One label for each row. Unfit labels are an error if they are needed, and else are set aside."""
    if labels is None:
        return None
    labels = as_array(labels)
    if labels.shape in ((rows,), (rows, 1), (1, rows)):
        labels = labels.ravel()
        return np.char.decode(labels, errors="replace") if labels.dtype.kind == "S" else labels
    if labelled:
        raise ValueError(f"{name} has {rows} rows, but labels of shape {labels.shape}. Give one for each.")
    return None


def _mapped(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="c")
    except UNREADABLE as error:
        raise _unreadable(path) from error


def _unreadable(path: Path) -> ValueError:
    return ValueError(
        f"{path} is damaged, or holds pickled objects, which are never loaded. "
        "Save it again with NumPy, as arrays of numbers or of dtype str."
    )


def _check_finite(inputs: Any, name: str) -> None:
    if inputs.dtype.kind != "f":
        return
    sparse = hasattr(inputs, "indptr")
    values = inputs.data[:, None] if sparse else inputs
    step = max(CHUNK // int(np.prod(values.shape[1:])), 1)
    for start in range(0, len(values), step):
        with np.errstate(over="ignore"):
            finite = np.isfinite(values[start : start + step].astype(np.float32, copy=False))
        if not finite.all():
            row = start + np.argwhere(~finite)[0, 0]
            row = np.searchsorted(inputs.indptr, row, "right") - 1 if sparse else row
            what, mend = ("feature", "Mend") if inputs.ndim == 2 else ("value", "Fill the gap,")
            raise ValueError(f"Row {row} of {name} has a NaN or infinite {what}. {mend} or remove the row.")


def _signals(values: np.ndarray, name: str, layout: Any) -> np.ndarray:
    windows = as_windows(values, name)
    if layout == "channels_last" and values.ndim == 3:
        windows = windows.transpose(0, 2, 1)
    if layout is True and windows.shape[1] > windows.shape[2]:
        raise ValueError(
            f"{name} has shape {values.shape}, which would be {values.shape[1]} channels of length "
            f"{values.shape[2]}, so the axes seem to be swapped. Save X.transpose(0, 2, 1), or set `signals` "
            "to channels_last if all files are like this. If the shape is right, set it to channels_first."
        )
    check_size(windows.shape[1:], name)
    return windows


def _images(pixels: np.ndarray, name: str) -> Images:
    if pixels.ndim == 3:
        if (images := _ordinary(pixels)) is None:
            raise ValueError(
                f"The images of {name} range from {pixels.min():g} to {pixels.max():g}. Give whole numbers "
                "from 0 to 255 or fractions from 0 to 1; or, if these are features, flatten them to (rows, "
                f"features). Pictures of one band in any unit are X[:, None]. {SIGNALS_HINT}"
            )
        return images
    pixels = _bands_last(pixels, name)
    bands = pixels.shape[3]
    images = _ordinary(pixels[..., 0] if bands == 1 else pixels) if bands in (1, 3, 4) else None
    if images is None:
        check_bands((bands, *pixels.shape[1:3]), f"Each picture of {name}")
        return Images(pixels, precise=True, bands=bands)
    if bands == 4:
        planes = [images.items[index][..., 3] for index in sample_of(len(images))]
        images.bands = None if is_alpha(planes, 255 if planes[0].dtype == np.uint8 else 1) else bands
    return images


def _bands_last(pixels: np.ndarray, name: str) -> np.ndarray:
    """(N, H, W, C). An end of 1, 3 or 4 is a photograph's colours, unless it is a side of a square patch."""
    shape = first, middle, last = pixels.shape[1:]
    if 1 < middle <= 4 < max(first, last) and middle in (first, last):
        at_end = first == middle
    elif first in (1, 3) or last in (1, 3, 4):
        at_end = last in (1, 3) or first not in (1, 3)
    else:
        at_end = bands_come_last(shape)
        bands, sides = (last, shape[:2]) if at_end else (first, shape[1:])
        if first == last or (sides[0] != sides[1] and 2 * bands > min(sides)):
            warnings.warn(
                f"The shape {pixels.shape} leaves it open where the bands are. It was read as {bands} "
                f"bands of {sides[0]} × {sides[1]} pixels. If that is wrong, swap the axes, or crop the "
                "pictures to squares.",
                stacklevel=2,
            )
    return pixels if at_end else pixels.transpose(0, 2, 3, 1)


def _ordinary(pixels: np.ndarray) -> Images | None:
    """The images, if the `pixels` are whole numbers from 0 to 255 or fractions from 0 to 1."""
    if pixels.dtype == np.uint8:
        return Images(pixels)
    low, high = float(pixels.min()), float(pixels.max())
    if not 0 <= low <= high <= 255 or (high > 1 and pixels.dtype.kind == "f" and (pixels % 1).any()):
        return None
    if high > 1:
        return Images(pixels.astype(np.uint8))
    scaled = pixels * np.float32(255)
    were_bytes = np.allclose(np.rint(scaled), scaled, rtol=1e-3, atol=0)
    return Images(pixels.astype(np.float32, copy=False), precise=not were_bytes)
