"""The regions of the frozen methods, as modules of their own. `torchrda.regions` exports them.

Rows may be tensors, arrays, memory maps or sparse matrices. They are read in chunks onto the module's device.
"""

from typing import Any, Self

import torch
from torch import Tensor

from torchrda._matrix import Matrix, check_matrix, map_rows
from torchrda._precision import device_of
from torchrda._sentences import describe
from torchrda.methods.base import Domains
from torchrda.methods.candidates import Candidates
from torchrda.methods.components import Components
from torchrda.methods.frozen_classifier import FrozenClassifier
from torchrda.methods.frozen_regressor import MAX_REGIONS, REGION_COMPONENTS, FrozenRegressor
from torchrda.methods.saving import upgrade_regions
from torchrda.regions import KMeansRegions, Partition, Regions
from torchrda.shift.alignment import reading


class _OfMethod(Regions):
    def __init__(self, body: Any, guard: bool) -> None:
        super().__init__()
        self.body, self.guard = body, guard
        self.decisions: list[str] = []

    def embed(self, features: Matrix) -> Tensor:
        """Any rows, seen or not, as the method's head gets them: region scores or principal components."""
        if not (width := len(getattr(self.body, "components", self.body).scale)):
            raise ValueError("These regions are not placed yet: call fit first.")
        return map_rows(self.body, check_matrix(features, "features", width, least=0), device_of(self))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        upgrade_regions(state_dict, prefix, f"{prefix}body.")
        super()._load_from_state_dict(state_dict, prefix, *args)


class LearnedRegions(_OfMethod):
    """The regions of `LambdaShiftClassifier`, one for each class. `guard` and `seed` are as there.

    Attributes:
        fitted: The regions of the rows that `fit` was given.
        source_labels: For a head: the given ones or, if labelled target rows overruled them, the regions.
        adapted: Whether the unlabelled rows had a part in placing them.
        decisions: What the guard did and why, in plain words.
        lam: The λ that "auto" stands for.

    >>> source, labels = torch.tensor([[0.0], [1.0], [8.0], [9.0]]), torch.tensor([0, 0, 1, 1])
    >>> LearnedRegions().fit(source, labels, source + 2).fitted.target
    tensor([0, 0, 1, 1])
    """

    def __init__(self, *, guard: bool = True, seed: int = 0) -> None:
        super().__init__(Candidates(), guard)
        self.seed = seed

    @property
    def num_regions(self) -> int:  # type: ignore[override]
        return self.body.num_classes

    def fit(
        self, source: Matrix, labels: Any, target: Matrix, *, groups: Any = None, labelled: Any = None
    ) -> Self:
        """Place the regions. `target` may be None, and `labelled` is a pair of target rows and labels."""
        domains = Domains(source, labels, target, groups, *labelled or ())
        width = check_matrix(source, "source").shape[1]
        domains = domains.map(lambda rows: check_matrix(rows, "target", width))
        domains = domains.map(lambda values: _indices(values, source.shape[0]), ("labels", "groups"))
        domains = domains.map(lambda values: _indices(values, labelled[0].shape[0]), ("labelled_labels",))
        outcome = FrozenClassifier(guard=self.guard, seed=self.seed).place(self.body, domains, "auto")
        self.adapted, self.lam, self.decisions = outcome.adapted, outcome.lam, describe(outcome.findings)
        self.fitted = self.partition(source, labels, target)
        overruled = "source_overruled" in dict(outcome.findings)
        self.source_labels = self.fitted.source if overruled else domains.labels.to(device_of(self))
        return self

    def forward(self, features: Matrix) -> Tensor:
        return self.embed(features).argmax(1)

    def partition(self, source: Matrix, labels: Tensor, target: Matrix) -> Partition:
        with reading(self, "source"):
            regions, pure = self(source), torch.eye(self.num_regions, device=device_of(self))
        return Partition(regions, regions[:0] if target is None else self(target), pure)


class ReweightedRegions(_OfMethod):
    """The k-means regions of `LambdaShiftRegressor`, with a weight for each. `guard` is as there.

    Attributes:
        fitted, decisions: As in `LearnedRegions`.
        weights: Of the source rows of each region, (K + 1,). The last region is the labelled target rows.
    """

    def __init__(self, *, guard: bool = True) -> None:
        super().__init__(Components(), guard)
        self.num_regions, self.kmeans = MAX_REGIONS + 1, KMeansRegions()
        self.register_buffer("weights", torch.empty(0))

    def fit(self, source: Matrix, labels: Tensor, target: Matrix, *, labelled: int = 0) -> Self:
        """Place and weigh the regions, without `labels`. The last `labelled` source rows are the target's."""
        source, ones = check_matrix(source, "source"), torch.ones(source.shape[0] - labelled)
        target = None if target is None else check_matrix(target, "target", source.shape[1], least=0)
        method, labels = FrozenRegressor(guard=self.guard), torch.zeros(source.shape[0])
        found = method.weigh(self.body, source, labels, ones, target)[1]
        self.kmeans, self.fitted, self.weights, self.decisions = *found[:3], describe(found.outcome.findings)
        for each in self.body.basis, self.kmeans.centres:  # here a column has the variance 1, not a row
            each.mul_(self.body.scale.count_nonzero().sqrt())
        return self

    def forward(self, features: Matrix) -> Tensor:
        return self.kmeans(self.embed(features)[:, :REGION_COMPONENTS])


def _indices(values: Any, count: int) -> Tensor:
    indices = values.cpu() if isinstance(values, Tensor) else torch.tensor(values)
    if indices.shape != (count,) or indices.is_floating_point() or indices.min() < 0:
        raise ValueError(f"labels and groups need one entry for each of {count} rows: an index from 0.")
    return indices.long()
