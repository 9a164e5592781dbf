"""The paper's programs as scikit-learn estimators."""

import copy
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data
from torch import Tensor

from torchrda.estimators.base import classes_of
from torchrda.estimators.passing import check_transformed, one_target, whole
from torchrda.functional import Cell, region_mass
from torchrda.regions import KMeansRegions, Regions
from torchrda.solvers import Solution, solve_lasso, solve_ridge, solve_svm
from torchrda.solvers.checks import Backend


@dataclass(kw_only=True, eq=False, repr=False)
class _ProgramEstimator(BaseEstimator):
    """Places the regions, solves a program, and scores rows with its solution."""

    # With metadata routing on, a Pipeline hands these over without a call to set_fit_request.
    __metadata_request__fit: ClassVar = {"X_target": True, "source_regions": True, "target_regions": True}

    lam: float = field(default=0.1, kw_only=False)
    C: float = 100.0
    cell: Cell = "mean"
    regions: int | Regions = 16

    def _encode(self, y: np.ndarray) -> Tensor:
        return torch.tensor(y.astype(np.float64))

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        X_target: ArrayLike | None = None,
        *,
        source_regions: ArrayLike | None = None,
        target_regions: ArrayLike | None = None,
    ) -> Self:
        """Fit on the source rows `X`, `y` for the target rows `X_target`, by default the source's own.

        To use regions of your own, pass the name or number of each source row's and each target row's
        region in place of `X_target`.
        """
        check_transformed(self, X_target=X_target)
        rows, y = validate_data(self, X, y, dtype=np.float64)
        source, labels = torch.tensor(np.ascontiguousarray(rows)), self._encode(np.asarray(y))
        X_target = one_target(X_target, rows)
        target_regions = whole(target_regions, "target_regions", rows)
        if source_regions is None and target_regions is None:
            if X_target is not None:
                rows = validate_data(self, X_target, dtype=np.float64, reset=False)
            target = torch.tensor(np.ascontiguousarray(rows))
            regions = self.regions
            regions = copy.deepcopy(regions) if isinstance(regions, Regions) else KMeansRegions(regions)
            index, placed, _ = regions.fit(source, labels, target).partition(source, labels, target)
            mass = region_mass(placed[placed >= 0], regions.num_regions, dtype=torch.float64)
        else:
            index, mass = _given_regions(source_regions, target_regions)
        settings = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "regions"}
        self.solution_ = self._solver(source, labels, index, mass, **settings)
        self.coef_, self.intercept_ = self.solution_.weight.numpy(), self.solution_.bias.numpy()
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The prediction for each row."""
        check_is_fitted(self)
        return validate_data(self, X, dtype=np.float64, reset=False) @ self.coef_.T + self.intercept_


def _given_regions(source: Any, target: Any) -> tuple[Tensor, Tensor]:
    """The index of each source row's region, and T."""
    if np.ndim(source) != 1 or np.ndim(target) != 1:
        raise ValueError("Pass both source_regions and target_regions, each with one value for each row.")
    source, target = (check_array(names, dtype=None, ensure_2d=False) for names in (source, target))
    names, index = np.unique(np.concatenate([source, target]), return_inverse=True)
    regions = torch.tensor(index)
    return regions[: len(source)], region_mass(regions[len(source) :], len(names), dtype=torch.float64)


@dataclass(kw_only=True, eq=False, repr=False)
class LambdaShiftSVC(ClassifierMixin, _ProgramEstimator):
    """The λ-shift SVM, for two classes or more.

    Args:
        lam, C, cell, backend: As in `torchrda.solvers.solve_svm`. The paper's program is `cell="max"`.
        regions: The number of k-means regions, or unfitted regions such as `GridRegions(16)`.

    Attributes:
        coef_: (1, D) for two classes, else (V, D).
        intercept_: (1,) or (V,).
        solution_: The `Solution`, with each source row's dual weight and the unsupported target mass.

    >>> X, y = [[-2.0], [-1.0], [1.0], [2.0]], ["no", "no", "yes", "yes"]
    >>> LambdaShiftSVC(regions=2).fit(X, y, X_target=[[-1.5], [3.0]]).predict([[4.0]]).tolist()
    ['yes']
    """

    backend: Backend = "native"

    def _encode(self, y: np.ndarray) -> Tensor:
        self.classes_ = classes_of(y)
        return torch.tensor(self.classes_.searchsorted(y))

    def _solver(self, features: Tensor, labels: Tensor, *data: Any, **settings: Any) -> Solution:
        if len(self.classes_) > 2:
            return solve_svm(features, labels, *data, **settings, num_classes=len(self.classes_))
        solution = solve_svm(features, 2 * labels - 1, *data, **settings)
        return replace(solution, weight=solution.weight[None], bias=solution.bias[None])

    def decision_function(self, X: ArrayLike) -> np.ndarray:
        """For two classes the score of the second, (N,); else the score of each, (N, V)."""
        scores = super().predict(X)
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: ArrayLike) -> np.ndarray:
        scores = self.decision_function(X)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(1)]


@dataclass(kw_only=True, eq=False, repr=False)
class LambdaShiftRidge(RegressorMixin, _ProgramEstimator):
    """λ-shift ridge regression.

    Args:
        lam, C, cell, label_bins, backend: As in `torchrda.solvers.solve_ridge`.
        regions: The number of k-means regions, or unfitted regions such as `GridRegions(16)`.

    Attributes:
        coef_, intercept_: (D,) and ().
        solution_: The `Solution`.
    """

    label_bins: int = 4
    backend: Backend = "native"
    _solver = staticmethod(solve_ridge)


@dataclass(kw_only=True, eq=False, repr=False)
class LambdaShiftLasso(RegressorMixin, _ProgramEstimator):
    """`LambdaShiftRidge` with the penalty ‖w‖₁. It needs the extra `cvx`."""

    label_bins: int = 4
    _solver = staticmethod(solve_lasso)
