"""The learned metric in which the classes' clusters are sought."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import solve_triangular
from torch.nn.functional import normalize, pad

from torchrda._statistics import sum_by


class Moments(NamedTuple):
    """Weighted sums over labelled rows: of 1 (V,) and of x (V, D) by class, and of x xᵀ (D, D)."""

    mass: Tensor
    total: Tensor
    square: Tensor

    @classmethod
    def of(cls, rows: Tensor, labels: Tensor, weights: Tensor, num_classes: int) -> "Moments":
        weighted = rows * weights[:, None]
        mass, total = (sum_by(labels, values, num_classes) for values in (weights, weighted))
        return cls(mass.double(), total.double(), (weighted.T @ rows).double())

    def merged(self, other: "Moments") -> "Moments":
        return Moments(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))

    def means(self) -> Tensor:
        return self.total / self.mass[:, None]

    def within(self) -> Tensor:
        """The covariance within classes."""
        return (self.square - self.total.T @ self.means()) / self.mass.sum()


def noisiness(source: Moments) -> Tensor:
    """The noise of each principal component, over its class signal, (D,).

    Fisher's F, the variance between classes over that within them, is 1 for pure noise. Averaged over
    components of like rank, it tells where the class signal ends. Inflating each variance by 1 / (F − 1) is
    Wiener's filter, and takes the place of choosing a number of components.
    """
    count, classes = source.mass.sum(), len(source.mass)
    between = source.mass @ (source.means() - source.total.sum(0) / count).square() / (classes - 1)
    within = source.within().diagonal().clamp(min=1e-8) * count / (count - classes).clamp(min=1)
    rank = torch.arange(1, len(within) + 1).to(within).log()
    ratio = (-10 * (rank[:, None] - rank).square()).softmax(1) @ (between / within)
    return 1 / (ratio - 1).clamp(min=0.03)


class Metric(NamedTuple):
    """Whitens by the covariance within classes and keeps the span of the class means."""

    projection: Tensor
    origin: Tensor

    @classmethod
    def learn(cls, moments: Moments, ridge: float, inflation: Tensor) -> "Metric":
        """Each variance grows by `ridge` times their mean, and by its own `inflation`."""
        within, means = moments.within(), moments.means()
        variances, centre = within.diagonal(), means.mean(0)
        added = ridge * variances.mean() + inflation * variances + 1e-5
        root = torch.linalg.cholesky(within + added.diag())
        span = solve_triangular(root, (means - centre).T, upper=False)
        span = torch.linalg.svd(span, full_matrices=False).U[:, : len(means) - 1]
        projection = solve_triangular(root.T, span, upper=True)
        return cls(projection.float(), (centre @ projection).float())

    def points(self, rows: Tensor) -> Tensor:
        """Unit vectors. A constant coordinate keeps lengths apart where the means span only a line."""
        return normalize(pad(rows @ self.projection - self.origin, (0, 1), value=1.0))
