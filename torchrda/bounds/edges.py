"""Where to cut a score into ranges.

The same row scores a little differently in another batch or on another processor. So values are rounded to a
fine grid, and each edge keeps a step away from the value that placed it. A range is [edge, next edge).
"""

import numpy as np

from torchrda.bounds.limits import Floats

_FEW_VALUES = 20
_ROUNDING = 2e-5  # of a typical score; float32 models differ by about a tenth of that


def quantile_edges(scores: Floats, levels: Floats) -> Floats:
    """An edge just below each of these quantiles."""
    step, grid = _on_grid(scores)
    return step * (np.quantile(grid, levels, method="higher") - 1)


def cut_points(target_scores: Floats, ranges: int) -> Floats:
    """The edges of regions. They may not depend on the source rows that certify.

    A value that many rows share gets a region to itself, as does each of only a few distinct values: in a
    wider region the two domains could mix such values differently. Source rows beyond the target's range
    fall into regions that carry no target mass, so they cannot vouch for rows unlike them.
    """
    step, grid = _on_grid(target_scores)
    values, counts = np.unique(grid, return_counts=True)
    if len(values) <= min(_FEW_VALUES, len(grid) / 2):
        shared = values
    else:
        shared = values[counts >= max(3, len(grid) / _FEW_VALUES)]  # rounding alone makes pairs
    around = step * np.concatenate([shared - 1, shared + 1, values[-1:] + 1])
    return np.union1d(quantile_edges(target_scores, np.arange(ranges) / ranges), around)


def _on_grid(scores: Floats) -> tuple[float, Floats]:
    size = np.median(np.abs(scores)) or np.abs(scores).max() or 1.0
    step = min(_ROUNDING * size, np.ptp(scores) / 1000 or np.inf)
    return step, np.round(scores / step)
