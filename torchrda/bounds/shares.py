"""The worst error rate if the classes look as they did, and only their shares have changed.

Let C_yr be the chance that a row of class y is predicted as r, and π the target's class shares. Then the
target's error is 1 − Σ π_y C_yy, and the share of its rows that are predicted as r is q_r = Σ π_y C_yr. The
held-out rows give a lower limit L on each C_yr, and the target's predictions an upper limit Q on each q_r. If
all of them hold, π is a solution of Σ π_y L_yr ≤ Q_r, and a linear program finds the worst one. If there is
no solution, the predictions refute the assumption.

That lets every class be unlucky at once. So there is also a limit U on the error of all held-out rows, whose
class shares are σ. With e_y = 1 − C_yy it says that Σ σ_y e_y ≤ U, and the program heeds it through
π_y e_y ≤ P_y e_y, where P_y is the largest share that class y can have.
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

        It fails with probability at most `level`. Half of that is spent on the diagonal of C, and a sixth
        each on the rest of C, on Q and on U.
        """
        from scipy.optimize import linprog

        count, sizes = len(self.predicted), self.confusion.sum(1)
        eye, zeros, shares = np.eye(count), np.zeros((count, count)), sizes / sizes.sum()

        def limit(rows: Any, total: Any, units: Any, part: Any) -> Floats:
            """On the share of these `rows` in a `total`, which is worth so many independent `units`."""
            units = np.maximum(units, 1)
            return mean_limit(rows * units / np.maximum(total, 1), units, part * level, binary=binary)

        parts = np.where(eye, 1 / 2, 1 / (6 * (count - 1))) / count
        low = 1 - limit(sizes - self.confusion.T, sizes, sizes // self.block, parts)  # L, transposed
        high = limit(self.predicted, self.predicted.sum(), target_units, 1 / (6 * count))
        units = sizes.sum() // (1 if binary else self.block.sum())
        pooled = limit(sizes.sum() - self.confusion.trace(), sizes.sum(), units, 1 / 6)
        most = np.minimum(MOST_GROWTH * shares, (high[:, None] / low.clip(min=1e-9)).min(0))
        # The unknowns are π, e and the products π_y e_y, whose sum is the error.
        inequalities = [
            [low, zeros, zeros],
            [-eye * (1 - low), zeros, eye],
            [zeros, -eye * most, eye],
            [0 * shares, shares, 0 * shares],
        ]
        gains, total = np.repeat([[0, 0, -1], [1, 0, 0]], count, 1)
        ranges = [(0, x) for x in (*most, *np.ones(2 * count))]
        found = linprog(
            gains, np.block(inequalities), [*high, *np.zeros(2 * count), pooled], [total], [1], ranges
        )
        return float(np.clip(-found.fun, 0, 1)) if found.success else None
