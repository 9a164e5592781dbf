"""Small drawings of signals."""

from typing import Any

import numpy as np

from torchrda.report.figures import BOUND, MUTED, RULE

_LANES, _SIDE, _STEPS, _SCALE_ROWS = 8, 400, 200, 200


class Traces:
    """Draws rows of (rows, channels, length) as SVG, with a lane for each of the first 8 channels.

    All rows share each channel's scale, so that a quiet row looks quiet.
    """

    def __init__(self, windows: Any) -> None:
        self.windows = windows
        sample = np.asarray(windows[:: 1 + len(windows) // _SCALE_ROWS, :_LANES], float)
        low, high = np.quantile(sample, [0.001, 0.999], axis=(0, 2))[..., None]
        self.middle, self.range = (low + high) / 2, np.where(high > low, high - low, 1)

    def __call__(self, row: int) -> bytes:
        values = np.asarray(self.windows[row, :_LANES], float)
        if values.shape[1] > 2 * _STEPS:  # each step keeps its lowest and highest value, and so every peak
            starts = np.arange(_STEPS) * values.shape[1] // _STEPS
            ends = (each.reduceat(values, starts, 1) for each in (np.minimum, np.maximum))
            values = np.stack([*ends], 2).reshape(len(values), -1)
        heights = 0.5 - 0.9 * ((values - self.middle) / self.range).clip(-0.55, 0.55)
        lane, places, parts = _SIDE / len(values), np.linspace(0, _SIDE, values.shape[1]), []
        for index, trace in enumerate(heights):
            points = " ".join(f"{x:.0f},{y:.1f}" for x, y in zip(places, lane * (index + trace), strict=True))
            parts += [f'<path d="M0,{lane * index:.0f}H{_SIDE}" stroke="{RULE}"/>'] * bool(index)
            parts.append(f'<polyline points="{points}" stroke="{BOUND}"/>')
        if (channels := self.windows.shape[1]) > _LANES:
            parts.append(
                f'<text x="4" y="18" font-size="20" fill="{MUTED}">{_LANES} of {channels} channels</text>'
            )
        style = 'fill="none" stroke-width="1.5" stroke-linejoin="round" font-family="sans-serif"'
        head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_SIDE} {_SIDE}" {style}>'
        return f"{head}{''.join(parts)}</svg>".encode()
