"""Which columns moved, by a summary of the source's that gives no row away.

A column's *shift* is the share of the target's values that would have to change for it to be distributed as
the source's is: the total variation distance, less what chance gives. Numbers are sorted into bins for that,
and a gap is one more bin. So a gain, an offset, new gaps and new categories all count on one scale.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchrda._pooling import sorted_pools, without_lone_values
from torchrda._privacy import SUMMARY_ROWS

_LEVELS = torch.tensor([0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97])
_SHOWN = {"low": 1, "median": 5, "high": 9}  # places among the levels
_CATEGORIES = 20  # the commonest have a bin each, and the others share one


class Columns(NamedTuple):
    """Each column is an array of float64 numbers with NaN for a gap, or of texts with "" for one.

    Attributes:
        edges: By name, quantiles of a column's numbers, each a mean of five or more; or its categories.
        shares: By name, the share of the rows in each bin. The last is that of gaps.
        rows: The number of rows behind them.
    """

    edges: dict[str, list[Any]]
    shares: dict[str, list[float]]
    rows: int

    @classmethod
    def of(cls, columns: Mapping[str, np.ndarray]) -> "Columns":
        edges = {name: _edges(values) for name, values in columns.items()}
        shares = {name: _shares(values, edges[name]).tolist() for name, values in columns.items()}
        return cls(edges, shares, len(next(iter(columns.values()))))

    def compare(self, columns: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
        """The `name`, `shift`, `source` and `target` of each that the source has; most shifted first."""
        found = [self._compared(name, values) for name, values in columns.items() if name in self.edges]
        return sorted(found, key=lambda each: -each["shift"])

    def _compared(self, name: str, values: np.ndarray) -> dict[str, Any]:
        edges, before = self.edges[name], np.array(self.shares[name])
        after = _shares(values, edges)
        both = (self.rows * before + len(values) * after) / (self.rows + len(values))
        chance = np.sqrt(2 / np.pi * both * (1 - both) * (1 / self.rows + 1 / len(values)))
        source, target = {"gaps": before[-1].item()}, {"gaps": after[-1].item()}
        if values.dtype == object:  # the category whose share changed most; None stands for all rare ones
            most = int(np.abs(after - before)[:-1].argmax())
            for side, shares in (source, before), (target, after):
                side |= {"category": [*edges, None][most], "share": shares[most].item()}
        else:
            for side, quantiles in (source, edges), (target, _edges(values)):
                side |= {key: quantiles[place] if quantiles else None for key, place in _SHOWN.items()}
        shift = max((np.abs(after - before) - chance).sum() / 2, 0.0) / (1 - min(chance.sum() / 2, 0.5))
        return {"name": name, "shift": min(float(shift), 1.0), "source": source, "target": target}


def _edges(values: np.ndarray) -> list[Any]:
    if values.dtype == object:
        common = Counter(values[values != ""]).most_common(_CATEGORIES)
        return [category for category, count in common if count >= SUMMARY_ROWS]
    numbers: Tensor = torch.from_numpy(values[np.isfinite(values)])
    if len(numbers) < 2 * SUMMARY_ROWS:
        return []
    ordered = without_lone_values(numbers[:, None])[:, 0].sort().values
    pools, means = sorted_pools(ordered, len(ordered) // SUMMARY_ROWS)
    return means[pools[(_LEVELS * len(ordered)).long()]].tolist()


def _shares(values: np.ndarray, edges: list[Any]) -> np.ndarray:
    """A number at an edge has a bin of its own, since many rows may share it."""
    if values.dtype == object:
        places = {category: place for place, category in enumerate(edges)} | {"": len(edges) + 1}
        bins, count = np.array([places.get(each, len(edges)) for each in values]), len(edges) + 2
    else:
        rounding, count = 1e-6 * np.ptp(edges or 0) + 1e-14 * np.abs(edges).max(initial=0), 2 * len(edges) + 2
        bins = np.searchsorted(edges, values - rounding) + np.searchsorted(edges, values + rounding, "right")
        bins[~np.isfinite(values)] = count - 1
    return np.bincount(bins, minlength=count) / len(values)
