"""Signals as sounds that a browser plays."""

import base64
import io
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from torchrda.report.waves import Wave

LOWEST_RATE = 500  # a slower signal holds hardly any pitch that a loudspeaker can make
_RATES = 8_000, 11_025, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000  # those of MP3
_PAGE_SECONDS = 1_200  # which take at most about 15 MB of a page
_FEWEST_SECONDS = 2
_LOUDNESS, _CLICKS, _MOST_CLIPPED = 0.6, 1e-3, 30


class Sound(NamedTuple):
    """The `address` of an embedded MP3 file, which holds the seconds from `start` to `stop` of `duration`."""

    address: str
    start: float
    stop: float
    duration: float

    @property
    def shortened(self) -> bool:
        """Whether some of the recording was left out."""
        return self.stop - self.start < self.duration


def longest_sound(durations: Sequence[float]) -> float:
    """The seconds to which the sounds of one page are cut. What short ones leave goes to the long ones."""
    ordered = np.sort(durations)
    shares = (_PAGE_SECONDS - ordered.cumsum() + ordered) / np.arange(len(ordered), 0, -1)
    return max(float(next(iter(shares[shares < ordered]), np.inf)), _FEWEST_SECONDS)


def sound_of(wave: Wave, longest: float) -> Sound | None:
    """The loudest `longest` seconds, in mono and as loud as any other. None if there is nothing to hear."""
    import soundfile
    from scipy.signal import resample_poly

    if wave.rate is None or wave.rate < LOWEST_RATE:
        return None
    samples, start = _mixed(wave.values), 0
    if wave.duration > longest:
        length, energy = int(longest * wave.rate), np.append(0, np.square(samples).cumsum())
        start = _loudest(energy[length:] - energy[:-length])
        samples = samples[start : start + length]
    stop = (start + len(samples)) / wave.rate
    rate = next((each for each in _RATES if each >= wave.rate), _RATES[-1])
    ratio = Fraction(rate / wave.rate).limit_denominator(1_000) or Fraction(1, 1_000)
    samples = resample_poly(samples, ratio.numerator, ratio.denominator)
    sizes = np.abs(samples)  # a click must not keep the rest quiet
    level = max(np.quantile(sizes, 1 - _CLICKS), sizes.max() / _MOST_CLIPPED) or 1
    soundfile.write(file := io.BytesIO(), (_LOUDNESS * samples / level).clip(-0.95, 0.95), rate, format="MP3")
    address = f"data:audio/mpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
    return Sound(address, start / wave.rate, stop, wave.duration)


def _mixed(values: np.ndarray) -> np.ndarray:
    """The mean of the channels about their levels or, if they cancel each other, the loudest."""
    centred = values - values.mean(1, keepdims=True)
    mixed, loudest = centred.mean(0), centred[centred.std(1).argmax()]
    return np.asarray(mixed if 2 * len(values) * mixed.std() > loudest.std() else loudest)


def _loudest(energies: np.ndarray) -> int:
    """The middle one of the starts that are about the loudest, so that an event is not at the very end."""
    starts = np.flatnonzero(energies >= 0.95 * energies.max())
    return int(starts[len(starts) // 2])
