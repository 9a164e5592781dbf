"""Drawings of signals, with a lane for each channel."""

import math
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from torchrda.report.figures import BOUND, MUTED, RULE
from torchrda.report.waves import Wave

WIDTH, HEIGHT = 600, 200  # of a lane, in the units of its points
_LANES, _SMALL_LANES, _STEPS, _TICKS = 16, 8, 200, 4
_STRAYS = 0.03  # the share of rows that may leave the scale, so that one outburst does not flatten the rest
_REACH = 0.15  # the scale grows by up to this share at each end, to take such rows in
_QUIET, _TALL = 6, 2  # a row that fills under 1/6 of its scale is enlarged too, if it has at most 2 lanes
_SHORTER, _LONGER = 10, 4  # by these factors a row may differ in duration and still share the time axis


class Lane(NamedTuple):
    """One channel of one row. Its numbers are written out.

    Attributes:
        points: Those of an SVG polyline.
        enlarged: The same on a scale of its own, if the row is too quiet to make out on the shared one.
        zero: The height of 0, or of the lane's edge that is nearest to it.
        low, high: The ends of the scale.
        mean, spread: The mean and the standard deviation.
        peak: The furthest value beyond the scale, if there is one.
    """

    points: str
    enlarged: str
    zero: int
    low: str
    high: str
    mean: str
    spread: str
    peak: str | None


class Trace(NamedTuple):
    """The first lanes of a row, and its time axis.

    Attributes:
        channels: How many the row has.
        span: The length of the axis, in the unit of `Wave.duration`.
        end: Where the row ends on it, from 0 to `WIDTH`.
        ticks: The place of each, from 0 to 1, and its number.
    """

    lanes: list[Lane]
    channels: int
    span: float
    end: int
    ticks: list[tuple[float, str]]


class Scale(NamedTuple):
    """What all rows share, so that a quiet row looks quiet and a short one short.

    Attributes:
        low, high, step: For each lane, its ends and the power of ten to which they are rounded.
        span: The length of the time axis.
    """

    low: np.ndarray
    high: np.ndarray
    step: np.ndarray
    span: float

    @classmethod
    def of(cls, waves: Iterable[Wave]) -> Self:
        """One that fits nearly all `waves`."""
        ends = ((x.values[:_LANES].min(1), x.values[:_LANES].max(1), x.duration) for x in waves)
        lows, highs, durations = map(np.array, zip(*ends, strict=True))
        low = np.quantile(lows, _STRAYS, axis=0, method="lower")
        high = np.quantile(highs, 1 - _STRAYS, axis=0, method="higher")
        reach = _REACH * (high - low)
        low, high = -_furthest(-lows, -low, reach), _furthest(highs, high, reach)
        room = np.where(high > low, 0, np.where(high, np.abs(high), 1))  # for a channel that never moves
        low, high = low - room, high + room
        step = 10 ** np.floor(np.log10((high - low) / 8))
        span = durations[durations <= _LONGER * np.median(durations)].max()
        return cls(np.floor(low / step) * step, np.ceil(high / step) * step, step, float(span))

    def trace(self, wave: Wave) -> Trace:
        """A row that is far longer or shorter than the others gets a time axis of its own."""
        span = self.span if self.span / _SHORTER <= wave.duration <= self.span else wave.duration
        end = round(WIDTH * wave.duration / span)
        channels = zip(wave.values, self.low, self.high, self.step, strict=False)
        lanes = [_lane(*each, end, len(wave.values) <= _TALL) for each in channels]
        power = 10 ** math.floor(math.log10(span / _TICKS))
        gap = next(each * power for each in (1, 2, 5, 10) if span < _TICKS * each * power)
        ticks = [(time / span, _written(time, gap)) for time in gap * np.arange(int(span / gap) + 1)]
        return Trace(lanes, len(wave.values), span, end, ticks)


def small_picture(trace: Trace) -> bytes:
    """A square SVG image of the first lanes, without numbers."""
    lanes, side = trace.lanes[:_SMALL_LANES], WIDTH
    parts = [
        f'<g transform="scale(1 {side / HEIGHT / len(lanes):.4f}) translate(0 {HEIGHT * place})">'
        + f'<path d="M0,0H{side}" stroke="{RULE}"/>' * bool(place)
        + f'<polyline points="{lane.enlarged}" stroke="{BOUND}" opacity=".2"/>' * bool(lane.enlarged)
        + f'<polygon points="0,{lane.zero} {lane.points} {trace.end},{lane.zero}" fill="{BOUND}" '
        f'opacity=".15"/><polyline points="{lane.points}" stroke="{BOUND}"/></g>'
        for place, lane in enumerate(lanes)
    ]
    if trace.channels > len(lanes):
        note = f"{len(lanes)} of {trace.channels} channels"
        parts.append(f'<text x="8" y="44" font-size="48" fill="{MUTED}">{note}</text>')
    style = "<style>*{vector-effect:non-scaling-stroke;stroke-linejoin:round;font-family:sans-serif}</style>"
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {side} {side}" fill="none">'
    return f"{head}{style}{''.join(parts)}</svg>".encode()


def _furthest(values: np.ndarray, usual: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """The largest of each column of `values` that is within `reach` of the `usual`."""
    return np.asarray(np.where(values <= usual + reach, values, usual).max(0))


def _lane(values: np.ndarray, low: float, high: float, step: float, end: int, tall: bool) -> Lane:
    drawn, steps = values, max(_STEPS * end // WIDTH, 1)
    if len(values) > 2 * steps:  # each step keeps its lowest and highest value, and so every peak
        starts = np.arange(steps) * len(values) // steps
        drawn = np.stack([each.reduceat(values, starts) for each in (np.minimum, np.maximum)], 1).ravel()
    beyond, spread = np.maximum(drawn - high, low - drawn), values.std()
    is_quiet = tall and 0 < np.ptp(drawn) < (high - low) / _QUIET
    return Lane(
        points=_points(drawn, low, high, end),
        enlarged=_points(drawn, drawn.min(), drawn.max(), end) if is_quiet else "",
        zero=round(HEIGHT * np.clip(high / (high - low), 0, 1)),
        low=_written(low, step),
        high=_written(high, step),
        mean=_written(values.mean(), step / 10),
        spread=_written(spread, spread / 10) if np.ptp(drawn) else "0",
        peak=_written(drawn[beyond.argmax()], step / 10) if beyond.max() > step / 10 else None,
    )


def _points(values: np.ndarray, low: float, high: float, end: int) -> str:
    heights = HEIGHT * (high - values.clip(low, high)) / (high - low)
    return " ".join(
        f"{x:.0f},{y:.0f}" for x, y in zip(np.linspace(0, end, len(values)), heights, strict=True)
    )


def _written(value: float, step: float) -> str:
    """With the digits that tell multiples of `step` apart."""
    return f"{round(float(value), -math.floor(math.log10(step) + 1e-9)) + 0.0:.15g}".replace("-", "−")
