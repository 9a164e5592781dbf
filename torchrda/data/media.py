"""The kinds of input in which each row is a file."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torchrda.data import images, recordings
from torchrda.data.domain import Kind
from torchrda.data.image_files import image_files


class Medium(NamedTuple):
    """Images, or recordings.

    Attributes:
        unreadable: The endings of like files that must first be converted to the `formats`.
        read: From paths to `Domain.inputs`.
    """

    kind: Kind
    noun: str
    suffixes: tuple[str, ...]
    unreadable: tuple[str, ...]
    formats: str
    read: Callable[[list[Path]], Any]


_PICTURES = ".heic", ".heif", ".avif", ".dcm", ".svg", ".cr2", ".nef", ".dng", ".jp2"
_SOUNDS = ".mp3", ".m4a", ".aac", ".ogg", ".opus", ".wma", ".aif", ".aiff", ".amr"
MEDIA = (
    Medium("images", "image", images.SUFFIXES, _PICTURES, "JPEG or PNG", image_files),
    Medium(
        "recordings", "recording", recordings.SUFFIXES, _SOUNDS, "WAV or FLAC", recordings.recording_files
    ),
)
FILE_KINDS = [medium.kind for medium in MEDIA]
SUFFIXES = tuple(suffix for medium in MEDIA for suffix in medium.suffixes)


def medium_of(names: Sequence[str]) -> Medium:
    """The one to which most of the files of these `names` belong."""
    lower = [name.lower() for name in names]
    return max(MEDIA, key=lambda x: sum(name.endswith(x.suffixes + x.unreadable) for name in lower))
