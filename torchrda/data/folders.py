"""Folders of images or of recordings."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from torchrda._privacy import RowWarning
from torchrda.data.domain import Domain
from torchrda.data.media import SUFFIXES, medium_of

CLUTTER = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


def read_folder(folder: Path, *, labelled: bool, signals: bool = False) -> Domain:
    """The images or recordings below `folder`, in the order of their paths. Subfolders name the classes."""
    files = sorted(_walk(folder, frozenset()), key=lambda path: path.parts)
    medium = medium_of([".wav"] if signals else [path.name for path in files])
    paths = [path for path in files if path.suffix.lower() in medium.suffixes]
    for suffixes, remedy in (
        (medium.unreadable, f"Convert them to {medium.formats}."),
        ({*SUFFIXES} - {*medium.suffixes} if paths else (), f"The folder was read as one of {medium.kind}."),
    ):
        if others := [path for path in files if path.suffix.lower() in suffixes]:
            rest = f"were left out. {remedy}"
            kept = f"{len(others)} files of formats such as {others[0].suffix.lower()} {rest}"
            warnings.warn(RowWarning(f"{len(others)} files such as {others[0]} {rest}", kept), stacklevel=2)
    if not paths:
        wanted = "WAV or FLAC files" if signals else "images, and no WAV or FLAC files"
        raise ValueError(f"The folder {folder} holds no {wanted}. Give a folder of those, or one data file.")
    relative = [path.relative_to(folder) for path in paths]
    skip = int({path.parts[0].lower() for path in relative} in ({medium.kind}, {"audio"}))  # as in Office-31
    labels = np.array([path.parts[skip] if len(path.parts) > skip + 1 else "" for path in relative])
    if labelled and (labels == "").any():
        raise ValueError(
            f"The {medium.noun} {paths[np.argmax(labels == '')]} has no label. Put each {medium.noun} in a "
            "subfolder named after its class, or give a table of paths and labels."
        )
    ids = np.array([path.as_posix() for path in relative])
    return Domain(medium.read(paths), ids, labels if (labels != "").any() else None, medium.kind, str(folder))


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    """The visible files below `folder`. Links are followed, but not in circles."""
    if (real := folder.resolve()) in above:
        return
    for path in folder.iterdir():
        if not path.name.startswith(".") and path.name not in CLUTTER:
            yield from _walk(path, above | {real}) if path.is_dir() else [path]
