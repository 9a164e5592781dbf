"""Numbers that stand for a missing value, such as −200 and 9999."""

import re
import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from torchrda._privacy import SUMMARY_ROWS, WORD_ROWS, RowWarning
from torchrda.data.columns import listed

# Nines, −1, repeated digits, negative round numbers, and the ends of whole numbers of 16 and 32 bits.
SENTINEL = re.compile(
    r"-?9{2,}(\.9+)?|-9(\.9+)?|-1|-?9{2,}[0-8]|-?([1-8])\3{2,}|-[1-9]0{2,}|-?3276[78]|65535|-?214748364[78]"
)
NEAREST = 10  # distinct values, whose spread shows how wide a gap may be by chance


def usual_range(values: np.ndarray) -> list[float]:
    """Round limits of a column, or none. They leave out the most extreme rows, and so give away no row."""
    values = values[~np.isnan(values) & ~np.isin(values, sentinels(values, []))]
    if len(values) < 2 * SUMMARY_ROWS:
        return []
    low, high = np.sort(values)[[SUMMARY_ROWS - 1, -SUMMARY_ROWS]].tolist()
    if not 0 < high - low < np.inf:
        return []
    step = 10 ** np.floor(np.log10(high - low))
    return [float(step * np.floor(low / step)), float(step * np.ceil(high / step))]


def sentinels(values: np.ndarray, usual: Sequence[float]) -> list[float]:
    """The least and the greatest of the `values`, if it is written like such a mark and stands apart.

    One that repeats must leave a gap wider than the values nearest to it span. Any other must leave a gap
    wider than all values span, or be the only one below zero. The source's `usual` range stands in for the
    rows that a small batch lacks.
    """
    ends = np.fmin.reduce(values), np.fmax.reduce(values)
    if not (suspects := sorted({float(x) for x in ends if SENTINEL.fullmatch(f"{x:.15g}")})):
        return []
    others = values[~np.isnan(values) & ~np.isin(values, suspects)]
    others = np.concatenate([others, np.linspace(usual[0], usual[1], NEAREST) if usual else []])
    if len(others) < NEAREST or len(others := np.unique(others)) < 2:
        return []
    found = []
    for suspect in suspects:
        outward = others if suspect > others[0] else -others[::-1]
        gap = (suspect if suspect > others[0] else -suspect) - outward[-1]
        near = outward[-NEAREST:] if (values == suspect).sum() >= WORD_ROWS else outward
        if gap > np.ptp(near) or (suspect <= -99 and others[0] >= 0):
            found.append(suspect)
    return found


def warn_of_sentinels(
    columns: Mapping[str, np.ndarray], usual: Mapping[str, Sequence[float]], name: str
) -> None:
    """Name each such number and its columns. Only the user knows whether it is a measurement."""
    found: dict[float, list[str]] = {}
    for key, values in columns.items():
        for mark in sentinels(values, usual.get(key, [])):
            found.setdefault(mark, []).append(key)
    for mark, keys in found.items():
        rows = int(np.any([columns[key] == mark for key in keys], axis=0).sum())
        rest = (
            f"stands apart from the other numbers of {listed(keys)}, in {rows:,} of its rows. It was read "
            "as a measurement. If it marks a missing value, name it in `missing`."
        )
        shown = f"In {name}, {mark:.15g} {rest}"
        kept = shown if rows >= SUMMARY_ROWS else f"In {name}, a number {rest}"
        warnings.warn(RowWarning(shown, kept), stacklevel=2)
