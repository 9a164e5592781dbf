"""The space in which a frozen classifier compares rows, and which its head reads."""

from typing import Self

import torch
from torch import Generator, Tensor

from torchrda._matrix import pick
from torchrda._modules import DataSizedModule
from torchrda._neighbours import Neighbours
from torchrda._pooling import without_lone_values
from torchrda._statistics import unit_rows
from torchrda.space.components import Components
from torchrda.space.flexibility import KernelFeatures, choose_flexibility
from torchrda.space.geometry import choose_geometry

_HALF_COSINE = 16  # with so many columns, a table's rows are compared half by their direction
_NEAR_COMPONENTS = 128  # in which neighbours are sought; the later ones hold mostly noise
_WHITENING_RIDGE = 0.3  # of the mean variance, lest components of pure noise be blown up
_C = 10.0  # scikit-learn's inverse penalty, for rows of about unit length


class Space(DataSizedModule):
    """Features → scaling → principal components → any kernel features → whitening.

    `fit` also sets three plain values, which only the rest of that fit needs.

    Attributes:
        geometry: What the features were taken to be.
        cosine: How far rows are compared by their direction alone, from 0 to 1.
        C: The inverse penalty that suits a logistic regression on the projected rows.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self) -> None:
        super().__init__("mean", "deviation")
        self.components, self.kernel = Components(), KernelFeatures()

    def fit(self, rows: Tensor, labels: Tensor, weights: Tensor, geometry: str, generator: Generator) -> Self:
        """The first of the dense or sparse `rows` have `labels`. The first of those are the source's."""
        count = len(weights)
        self.geometry = choose_geometry(rows, labels[:count]) if geometry == "auto" else geometry
        classes, few = int(labels.max()) + 1, len(labels) - count
        self.components.fit(rows, count, self.geometry, generator, classes=classes, labelled=few)
        reduced, self.cosine, self.C = self.components(rows), 1.0, _C
        if not self.components.cosine:
            self.kernel, self.C = choose_flexibility(reduced[:count], labels[:count], weights, generator)
            self.cosine = len(self.components.columns) / (len(self.components.columns) + _HALF_COSINE)
        # Beside the scaling's own mean, one that held a lone value in full would give it away.
        capped = self.project(without_lone_values(pick(rows, torch.arange(count).to(labels))))
        capped = torch.cat([capped, self.kernel(reduced[count:])])
        variance, self.mean = torch.var_mean(capped, 0, correction=0)
        self.deviation = (variance + _WHITENING_RIDGE * variance.mean()).sqrt().clamp(min=1e-6)
        return self

    def project(self, features: Tensor) -> Tensor:
        """Dense or sparse features as rows with a mean squared length of about 1."""
        return self.kernel(self.components(features))

    def whiten(self, rows: Tensor) -> Tensor:
        """Projected rows as the head reads them. No column has a variance above 1."""
        return (rows - self.mean) / self.deviation

    def forward(self, features: Tensor) -> Tensor:
        return self.whiten(self.project(features))

    def points(self, rows: Tensor) -> Tensor:
        """Projected rows as distances are taken between them."""
        return unit_rows(rows, self.cosine)[:, :_NEAR_COMPONENTS]

    def neighbours(self, rows: Tensor, count: int, generator: Generator) -> Neighbours:
        """The graph that links each projected row with the nearest others."""
        return Neighbours(self.points(rows), count, generator)
