"""The default method, on arrays."""

from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from torchrda.estimators.target import whole
from torchrda.functional import check_lam
from torchrda.losses.linear_head import LinearHead
from torchrda.regions import LearnedRegions
from torchrda.regions.rows import chunks


class LambdaShiftClassifier(ClassifierMixin, BaseEstimator):
    """A λ-shift hinge head on `LearnedRegions`. A sparse `X` gets the defaults for counts and text.

    Args:
        lam: λ, from 0 to 1. "auto" takes the share of target rows that are expected not to have their
            region's label, 0.2 at most.
        guard: Fall back toward a source model as far as adapting is likely to hurt.
        random_state: Fixes every random choice.

    Attributes:
        classes_: The labels, in the order of the columns of `predict_proba`.
        decisions_: What the guard did and why, in plain words.
        lam_: The λ that was used.

    >>> X, y = [[0.0], [1.0], [8.0], [9.0]], ["low", "low", "high", "high"]
    >>> LambdaShiftClassifier().fit(X, y, X_target=[[2.0], [3.0], [10.0]]).predict([[2.5]]).tolist()
    ['low']
    """

    # With metadata routing on, a Pipeline hands these over without a call to set_fit_request.
    __metadata_request__fit: ClassVar = {"X_target": True, "X_labelled": True, "y_labelled": True}

    def __init__(
        self, lam: float | Literal["auto"] = "auto", *, guard: bool = True, random_state: Any = 0
    ) -> None:
        self.lam = lam
        self.guard = guard
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any,
        X_target: Any = None,
        *,
        groups: Any = None,
        X_labelled: Any = None,
        y_labelled: Any = None,
    ) -> Self:
        """Learn from the source rows `X` and their labels `y`.

        Args:
            X_target: Unlabelled target rows. Without them, the same recipe runs on the source alone.
            groups: With several source domains, the name of each row's domain. Each then counts equally.
            X_labelled: A few target rows whose labels, `y_labelled`, are known.
        """
        if not isinstance(self.lam, str):
            check_lam(self.lam)
        elif self.lam != "auto":
            raise ValueError(f"lam must be a number between 0 and 1 or 'auto', but is {self.lam!r}.")
        if (X_labelled is None) != (y_labelled is None):
            raise ValueError("X_labelled and y_labelled belong together: pass both or neither.")
        X, y = validate_data(self, X, y, accept_sparse="csr")
        X_target, X_labelled = whole(X_target, "X_target", X), whole(X_labelled, "X_labelled", X)
        y_labelled = whole(y_labelled, "y_labelled", X)
        check_classification_targets(y)
        self.classes_, indices = np.unique(y, return_inverse=True)
        labels, labelled = torch.as_tensor(indices), None
        if X_target is not None:
            X_target = self._rows(X_target)
        if X_labelled is not None:
            labelled = self._rows(X_labelled), self._indices(y_labelled)
        if groups is not None:
            groups = np.unique(groups, return_inverse=True)[1]

        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        self.regions_ = LearnedRegions(guard=self.guard, seed=seed)
        self.regions_.fit(X, labels, X_target, groups=groups, labelled=labelled)
        self.decisions_ = self.regions_.decisions
        self.lam_ = self.regions_.lam if self.lam == "auto" else self.lam
        source = self.regions_.embed(X)
        target = self.regions_.embed(X_target) if self.regions_.adapted else source[:0]
        self.head_ = LinearHead(len(self.classes_))
        self.head_.fit(source, self.regions_.source_labels, target, self.regions_.fitted, lam=self.lam_)
        return self

    @torch.no_grad()
    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`, (N, V)."""
        check_is_fitted(self)
        scores = self.regions_.embed(self._rows(X))
        probabilities = np.empty(scores.shape)
        for index in chunks(len(scores)):
            probabilities[index] = self.head_(scores[index]).double().softmax(1).numpy()
        return probabilities

    def predict(self, X: Any) -> np.ndarray:
        """The label of each row, seen in `fit` or not."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def _rows(self, X: Any) -> Any:
        return validate_data(self, X, accept_sparse="csr", reset=False)

    def _indices(self, labels: Any) -> list[int]:
        known = {label: index for index, label in enumerate(self.classes_.tolist())}
        try:
            return [known[label] for label in np.ravel(labels).tolist()]
        except KeyError as error:
            raise ValueError(
                f"y_labelled holds {error}, which y does not: use the source's labels."
            ) from None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
