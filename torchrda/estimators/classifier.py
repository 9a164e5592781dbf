"""The default method, on arrays."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from sklearn.base import ClassifierMixin

from torchrda.estimators.base import MethodEstimator, classes_of
from torchrda.losses.terms import RowLoss
from torchrda.methods.base import Domains
from torchrda.space.geometry import Geometry


@dataclass(kw_only=True, eq=False, repr=False)
class LambdaShiftClassifier(ClassifierMixin, MethodEstimator):
    """A linear head, trained on the λ-shift hinge risk over regions that are learned from both domains.

    Args:
        lam: λ, from 0 to 1: the share of a region's rows that may have its worst label. "auto" is 0.1,
            or 0 if the domains cannot be told apart.
        guard: Whether to heed the evidence on the shift. If not, the regions always follow the clusters,
            and `alignment="auto"` never aligns.
        random_state: Fixes every random choice. A whole number means the same as a run's `seed`.
        geometry: What `X` holds: the columns of a "table", an "embedding", "counts", or measures of
            "signals". "auto" takes the one of the first three in which source rows lie nearest to others of
            their class, and the last for an `X` of three axes.
        class_weight: As in scikit-learn: a weight for each label, or "balanced", which makes the classes
            count equally in the target.
        unknown: The label that `predict` gives to rows of no known class. Without it, every row gets one of
            the source's classes.
        estimator: A scikit-learn classifier of your own, to take the place of the trees: a Pipeline too, or a
            fitted one in a FrozenEstimator. It is weighed against the smooth model by the evidence.
        options: A `ReadOptions`, for what a DataFrame's cells leave open, such as which columns to drop.
        trees, row_loss, head, C, alignment, regions, num_regions: As in a config's `model` section.

    Attributes:
        classes_: The labels, in the order of the columns of `predict_proba`. Any `unknown` one is among them.
        decisions_: What was found and decided, in plain words. `outcome_` has the same as data.
        estimator_: The fitted copy of `estimator`, or None.
        lam_: The λ that was used.
        predictor_: The model, as a torch module. Its `head` is the trained linear layer.

    >>> X, y = [[0.0], [1.0], [8.0], [9.0]], ["low", "low", "high", "high"]
    >>> LambdaShiftClassifier().fit(X, y, X_target=[[2.0], [3.0], [10.0]]).predict([[2.5]]).tolist()
    ['low']
    """

    lam: float | Literal["auto"] = field(default="auto", kw_only=False)
    geometry: Geometry = "auto"
    class_weight: Literal["balanced"] | dict[Any, float] | None = None
    unknown: Any = None
    row_loss: RowLoss = "hinge"
    head: Literal["linear", "qp"] = "linear"
    C: float = 1.0

    def _labels(self, y: np.ndarray, *, reset: bool) -> torch.Tensor:
        self.classes_: np.ndarray = classes_of(y) if reset else self.classes_
        known = {label: index for index, label in enumerate(self.classes_.tolist())}
        try:
            return torch.tensor([known[label] for label in y.tolist()])
        except KeyError as error:
            raise ValueError(f"y_labelled holds {error}, which y does not: use y's labels.") from None

    def _fitted(self, domains: Domains) -> None:
        if self.unknown is not None:  # scikit-learn's metrics take the classes to be sorted
            alike = isinstance(self.unknown, str) == isinstance(self.classes_[0], str)
            labels = np.array(self.predictor_.labels, None if alike else object)
            self.classes_ = np.sort(labels) if alike else labels

    def _scores(self, X: Any, domain: str) -> torch.Tensor:
        scores, labels = super()._scores(X, domain), self.predictor_.labels or []
        return scores if self.unknown is None else scores[:, [*map(labels.index, self.classes_.tolist())]]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. `y` may mix numbers and text, as `unknown` does if it is not of the classes' type."""
        if self.unknown is None or self.classes_.dtype != object:
            return super().score(X, y, sample_weight)
        return float(np.average(self.predict(X) == np.ravel(np.array(y, object)), weights=sample_weight))

    def predict_proba(self, X: Any, *, domain: str = "target") -> np.ndarray:
        """The probability of each of `classes_`, (N, V). The `domain` "source" turns off any alignment."""
        return self._scores(X, domain).softmax(1).numpy()

    def predict(self, X: Any, *, domain: str = "target") -> np.ndarray:
        """The label of each row, seen in `fit` or not."""
        best = self._scores(X, domain).argmax(1).numpy()
        return self.classes_[best]
