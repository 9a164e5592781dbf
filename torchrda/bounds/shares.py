"""The worst error rate if the classes look as they did, and only their shares have changed.

Let C_yr be the chance that a row of class y is predicted as r, and π the target's class shares. Then the
target's error is 1 − Σ π_y C_yy, and the share of its rows that are predicted as r is q_r = Σ π_y C_yr. The
held-out rows give a lower limit L on each C_yr, and the target's predictions an upper limit Q on each q_r. If
all of them hold, π is a solution of Σ π_y L_yr ≤ Q_r, and a linear program finds the worst one. If there is
no solution, the predictions refute the assumption.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from torchrda.bounds.limits import Floats, mean_limit

MOST_GROWTH = 10  # without it, a class with one held-out row could be the whole target


@dataclass(frozen=True, eq=False)
class ClassCounts:
    """What a change of class shares is judged by.

    Attributes:
        confusion: The held-out source rows by their class and their prediction, (V, V).
        predicted: The target rows by their prediction, (V,).
        block: For each class, the most rows that one group has in it, (V,). It is 1 for independent rows.
    """

    confusion: Floats
    predicted: Floats
    block: Floats

    def to_dict(self) -> dict[str, Any]:
        return {name: values.astype(int).tolist() for name, values in vars(self).items()}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "ClassCounts":
        return cls(**{name: np.array(values, float) for name, values in saved.items()})

    def worst_error(self, level: float, target_units: int, *, binary: bool) -> float | None:
        """An upper limit on the expected error, or None if no class shares can explain the predictions.

        It fails with probability at most `level`. Most of that is spent on the diagonal of C.
        """
        from scipy.optimize import linprog

        count, sizes = len(self.predicted), self.confusion.sum(1, keepdims=True)
        units = np.maximum(sizes // self.block[:, None], 1)
        levels = level * np.where(np.eye(count), 2 / 3, 1 / (6 * (count - 1))) / count
        low = 1 - mean_limit(_part(sizes - self.confusion, sizes, units), units, levels, binary=binary)
        seen = _part(self.predicted, self.predicted.sum(), target_units)
        high = mean_limit(seen, target_units, level / (6 * count), binary=binary)
        allowed = [(0, MOST_GROWTH * share) for share in sizes[:, 0] / sizes.sum()]
        found = linprog(low.diagonal(), low.T, high, np.ones((1, count)), [1], allowed)
        return float(np.clip(1 - found.fun, 0, 1)) if found.success else None


def _part(rows: Floats, total: Any, units: Any) -> Floats:
    """So many `rows` of a `total`, as a part of its independent `units`."""
    return rows * units / np.maximum(total, 1)
