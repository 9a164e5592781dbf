"""The worst error rate if the classes look as they did, and only their shares have changed.

A *cell* is a predicted class and a range of the margin. Let J_yr be the chance that a target row is of class
y and falls into cell r. The target's rows show its column sums. If each class looks as it did, the held-out
source rows of class y show its row y, up to a factor. The error is the sum of J over the cells that predict
another class than y.

The limit is the largest error of any J whose log-likelihood lies within log(1 / level) of the best: a profile
likelihood. That threshold is Chernoff's, which is exact for a single share even when no row is wrong. For
several shares it is an approximation, which the tests check by simulation. If even the best J fits the counts
badly, the rows refute the assumption.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from torchrda.bounds.edges import quantile_edges
from torchrda.bounds.limits import Floats

MOST_GROWTH = 10  # without it, a class with one held-out row could be the whole target
_CELLS = 8  # about so many; more would be too sparse to test the fit
_MOST_RATIO = 20  # target rows for each source row; more add next to nothing, and slow the search
_REFUTING = 0.1  # the part of the level at which the fit is tested
_STARTS = 3  # of the search; one for each class finds hardly more


class Rows(NamedTuple):
    """The predicted class of each row, and its margin, (N,)."""

    predicted: Any
    margins: Floats


@dataclass(frozen=True, eq=False)
class ClassCounts:
    """What a change of class shares is judged by. Each of V predicted classes has B neighbouring cells.

    Attributes:
        confusion: The held-out source rows by their class and their cell, (V, V B).
        predicted: The target rows by their cell, (V B,).
        block: For each class, the most rows that one group has in it, (V,). It is 1 for independent rows.
    """

    confusion: Floats
    predicted: Floats
    block: Floats

    @classmethod
    def of(cls, labels: Any, source: Rows, target: Rows, block: Floats) -> "ClassCounts":
        """The cells of a predicted class hold equally many target rows, unless their margins tie."""
        count = len(block)
        edges = np.full((count, (bands := max(_CELLS // count, 1)) - 1), np.inf)
        for label in np.unique(target.predicted):
            own = target.margins[target.predicted == label]
            edges[label] = quantile_edges(own, np.arange(1, bands) / bands)
        first, second = (
            bands * rows.predicted + (rows.margins[:, None] >= edges[rows.predicted]).sum(1)
            for rows in (source, target)
        )
        confusion = np.bincount(count * bands * labels + first, minlength=count**2 * bands).reshape(count, -1)
        return cls(confusion.astype(float), np.bincount(second, minlength=count * bands).astype(float), block)

    def by_class(self) -> tuple[Floats, Floats]:
        """The `confusion` and the `predicted` rows by their predicted class alone, (V, V) and (V,)."""
        count = len(self.block)
        return self.confusion.reshape(count, count, -1).sum(2), self.predicted.reshape(count, -1).sum(1)

    def to_dict(self) -> dict[str, Any]:
        return {name: values.astype(int).tolist() for name, values in vars(self).items()}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "ClassCounts":
        return cls(**{name: np.array(values, float) for name, values in saved.items()})

    @lru_cache(1)  # noqa: B019 (a certificate and its copies ask in turn)
    def errors(self, level: float, target_units: int) -> tuple[float, float] | None:
        """The likeliest expected error, and its upper limit. None if no class shares explain the target."""
        likelihood = _Likelihood.of(self, target_units)
        best = likelihood.search(start := likelihood.start())
        least = likelihood.misfit(best)[0]
        if special.chdtrc(max(start.shape[1] - 1, 1), 2 * least) < _REFUTING * level:
            return None
        allowed, missed = least - np.log((1 - _REFUTING) * level), (start * likelihood.wrong).sum(1)
        # The likelihood may have several peaks. So each search starts from more errors in one weak class.
        leaning = np.eye(len(start))[np.argsort(-missed / start.sum(1))[:_STARTS], :, None] * likelihood.wrong
        found = (likelihood.search(best + start * (0.01 + 2 * each), allowed) for each in leaning)
        errors = [float(each[likelihood.wrong].sum()) for each in (best, *found)]
        return errors[0], min(max(errors), 1)


class _Likelihood(NamedTuple):
    """Counts of independent rows, for the classes and cells that have any."""

    source: Floats
    target: Floats
    wrong: Any

    @classmethod
    def of(cls, counts: ClassCounts, target_units: int) -> "_Likelihood":
        source, count = counts.confusion / counts.block[:, None], len(counts.block)
        target = counts.predicted / counts.predicted.sum() * min(target_units, _MOST_RATIO * source.sum())
        wrong = np.arange(len(target)) // (len(target) // count) != np.arange(count)[:, None]
        kept = np.ix_(source.any(1), cells := source.any(0) | (target > 0))
        return cls(source[kept], target[cells], wrong[kept])

    def start(self) -> Floats:
        padded = self.source + 0.5 / len(self.target)
        return padded / padded.sum()

    def misfit(self, joint: Floats) -> tuple[float, Floats]:
        """How far the log-likelihood of `joint` lies below a perfect fit's, and the gradient of that."""
        ratios, cells = (self.source.sum(1) / joint.sum(1))[:, None], joint.sum(0)
        value = special.rel_entr(self.source, ratios * joint).sum()
        value += special.rel_entr(self.target, self.target.sum() * cells).sum()
        return value, ratios - self.source / joint - self.target / cells

    def search(self, start: Floats, allowed: float | None = None) -> Floats:
        """The J of the least misfit or, if some is `allowed`, of the largest error.

        The unknowns are square roots of counts, in which the likelihood is about equally curved everywhere.
        """
        from scipy.optimize import minimize

        rows, count = self.source.sum(), len(start)
        classes = np.eye(count).repeat(start.shape[1], 1)
        spare = MOST_GROWTH * self.source.sum(1)[:, None] / rows - classes  # J times it is room to grow

        def joint(roots: Floats) -> Floats:
            return (squares := roots**2 + 1e-12) / squares.sum()

        def by_roots(slopes: Floats, roots: Floats) -> Floats:
            return 2 * roots * (slopes - (slopes @ joint(roots))[..., None]) / (roots @ roots)

        def misfit(roots: Floats) -> tuple[float, Floats]:
            value, slopes = self.misfit(joint(roots).reshape(start.shape))
            return value, by_roots(slopes.ravel(), roots)

        def accuracy(roots: Floats) -> tuple[float, Floats]:
            right = rows * ~self.wrong.ravel()
            return right @ joint(roots), by_roots(right, roots)

        limits = [(lambda x: spare @ joint(x), lambda x: by_roots(spare, x))]
        if allowed is not None:
            limits.append((lambda x: allowed - misfit(x)[0], lambda x: -misfit(x)[1]))
        found = minimize(
            misfit if allowed is None else accuracy,
            np.sqrt(rows * start / start.sum()).ravel(),
            jac=True,
            method="SLSQP",
            constraints=[{"type": "ineq", "fun": value, "jac": slopes} for value, slopes in limits],
            options={"ftol": 1e-4, "maxiter": 500},
        )
        return joint(found.x).reshape(start.shape)
