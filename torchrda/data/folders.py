"""Folders of images."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from torchrda._privacy import RowWarning
from torchrda.data.domain import Domain
from torchrda.data.images import SUFFIXES, image_files

CLUTTER = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")
UNREADABLE = (".heic", ".heif", ".avif", ".dcm", ".svg", ".cr2", ".nef", ".dng", ".jp2")


def read_folder(folder: Path, *, labelled: bool) -> Domain:
    """The images below `folder`, in the order of their paths. Its subfolders name the classes."""
    files = sorted(_walk(folder, frozenset()), key=lambda path: path.parts)
    if others := [path for path in files if path.suffix.lower() in UNREADABLE]:
        rest = "were left out. Convert them to JPEG or PNG."
        kept = f"{len(others)} files of formats such as {others[0].suffix.lower()} {rest}"
        warnings.warn(RowWarning(f"{len(others)} files such as {others[0]} {rest}", kept), stacklevel=2)
    paths = [path for path in files if path.suffix.lower() in SUFFIXES]
    if not paths:
        raise ValueError(f"The folder {folder} holds no images. Give a folder of images, or one data file.")
    relative = [path.relative_to(folder) for path in paths]
    skip = int(all(path.parts[0].lower() == "images" for path in relative))  # as in Office-31
    labels = np.array([path.parts[skip] if len(path.parts) > skip + 1 else "" for path in relative])
    if labelled and (labels == "").any():
        raise ValueError(
            f"The image {paths[np.argmax(labels == '')]} has no label. Put each image in a subfolder named "
            "after its class, or give a list of paths and labels."
        )
    ids = np.array([path.as_posix() for path in relative])
    return Domain(image_files(paths), ids, labels if (labels != "").any() else None, "images", str(folder))


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    """The visible files below `folder`. Links are followed, but not in circles."""
    if (real := folder.resolve()) in above:
        return
    for path in folder.iterdir():
        if not path.name.startswith(".") and path.name not in CLUTTER:
            yield from _walk(path, above | {real}) if path.is_dir() else [path]
