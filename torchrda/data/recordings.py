"""WAV and FLAC files, which are decoded when they are needed."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from torchrda._files import file_digest
from torchrda._progress import progress
from torchrda._windows import SHORTEST, at_rate, check_size

SUFFIXES = (".wav", ".wave", ".flac")
_STRAYS = 0.1  # the share of a domain's files that may have a lower rate without deciding for all
# libsndfile reads what there is of a WAV file, and only notes that the header promised more bytes.
_MISMATCH = re.compile(r"^data : (\d+) \(should be (\d+)\)", re.MULTILINE)
_UNKNOWN = 2**30  # a larger promise is the placeholder of a program that streamed the file


class Header(NamedTuple):
    """What a file says of itself. Its `rate` is in samples a second, and its `length` in samples."""

    path: Path
    rate: int
    channels: int
    length: int


@dataclass(frozen=True, eq=False)
class Recordings:
    """A map-style data set of float32 arrays (channels, length), each of its own length.

    Full scale is 1. Zeros at either end of a file are padding, and are left out.

    Attributes:
        rate, channels: What every recording is converted to.
    """

    files: Sequence[Header]
    rate: int
    channels: int

    @classmethod
    def of(cls, *domains: Sequence[Header]) -> Self:
        """All files, in a form in which none shows how it was saved: at the lowest rate that is common."""
        rates = (np.quantile([x.rate for x in each], _STRAYS, method="lower") for each in domains)
        files = [file for each in domains for file in each]
        counts = [file.channels for file in files]
        channels = min(counts) if max(counts) <= 2 else np.bincount(counts).argmax()
        return cls(files, int(min(rates)), int(channels))

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> np.ndarray:
        file = self.files[index]
        with _opened(file.path) as sound:
            samples = sound.read(dtype="float32", always_2d=True).T
        if not np.isfinite(samples).all():
            raise ValueError(f"The recording {file.path} has a NaN or infinite value. Mend or remove it.")
        heard = samples.any(0)
        samples = samples[:, heard.argmax() : len(heard) - heard[::-1].argmax()]
        if file.channels != self.channels:
            samples = samples.mean(0, keepdims=True).repeat(self.channels, 0)
        return at_rate(samples, file.rate, self.rate)

    def allows(self, channels: int) -> bool:
        """Whether the recordings, as they are read now, can be converted to so many."""
        return _convertible(self.channels, channels)

    def check_channels(self, channels: int) -> None:
        """Refuse files that cannot be given so many."""
        for file in self.files:
            if not _convertible(file.channels, channels):
                raise ValueError(
                    f"The recording {file.path} has {file.channels} channels, but the encoder takes "
                    f"{channels}. Give every file the same channels, in the same order."
                )

    def resampled(self, rate: int, channels: int) -> Self:
        """The same recordings at this `rate`, and with so many `channels`."""
        self.check_channels(channels)
        for file in self.files:
            shape = channels, max(file.length * rate // file.rate, SHORTEST)
            check_size(shape, f"{file.path} at {rate:,} Hz")
        return replace(self, rate=rate, channels=channels)

    def joined(self, *others: "Recordings") -> "Recordings":
        """These recordings, and then the `others`."""
        return Recordings.of(self.files, *(each.files for each in others))

    def take(self, indices: np.ndarray) -> Self:
        """The recordings at `indices`."""
        return replace(self, files=[self.files[index] for index in indices])

    def keys(self) -> list[str]:
        """A hash of each file's content, whatever its name."""
        return [file_digest(file.path) for file in progress(self.files, "Hashing recordings", unit="file")]


def recording_files(paths: list[Path]) -> Recordings:
    """The recordings at `paths`, once the header of each has been read: most broken files are found here."""
    files = []
    for path in progress(paths, "Checking recordings", unit="file"):
        with _opened(path) as sound:
            files.append(Header(path.absolute(), sound.samplerate, sound.channels, sound.frames))
            sizes = _MISMATCH.search(sound.extra_info)
        if sizes and int(sizes[2]) < 0.99 * int(sizes[1]) < _UNKNOWN:
            raise ValueError(f"The recording {path} is broken: its end is missing. Replace or remove it.")
        if (length := files[-1].length) == sys.maxsize:
            raise ValueError(f"The recording {path} does not give its length. Save it again, to a file.")
        if length < SHORTEST:
            raise ValueError(f"The recording {path} holds only {length} samples. Replace or remove it.")
        check_size((files[-1].channels, length), str(path))
    found = Recordings.of(files)
    return found.resampled(found.rate, found.channels)


def _convertible(given: int, wanted: int) -> bool:
    """Of two numbers of channels. Mono and stereo are converted into each other."""
    return given == wanted or max(given, wanted) <= 2


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import soundfile

    try:
        with path.open("rb") as file, soundfile.SoundFile(file) as sound:
            yield sound
    except FileNotFoundError as error:
        raise FileNotFoundError(
            f"The recording {path} does not exist. Restore it, or leave it out."
        ) from error
    except soundfile.SoundFileError as error:
        raise ValueError(
            f"The recording {path} is broken, or is no WAV or FLAC file. Replace or remove it."
        ) from error
