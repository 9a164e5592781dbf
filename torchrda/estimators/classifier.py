"""The default method, on arrays."""

from typing import Any, Literal, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from torchrda.losses.linear_head import LinearHead
from torchrda.regions import LearnedRegions


class LambdaShiftClassifier(ClassifierMixin, BaseEstimator):
    """A λ-shift hinge head on learned regions."""

    def __init__(self, lam: float | Literal["auto"] = "auto", *, guard: bool = True) -> None:
        self.lam = lam
        self.guard = guard

    def fit(self, X: Any, y: Any, X_target: Any = None) -> Self:
        X, y = validate_data(self, X, y, accept_sparse="csr")
        if X_target is not None:
            X_target = validate_data(self, X_target, accept_sparse="csr", reset=False)
        self.classes_, indices = np.unique(y, return_inverse=True)
        labels = torch.as_tensor(indices)
        self.regions_ = LearnedRegions(guard=self.guard).fit(X, labels, X_target)
        self.lam_ = self.regions_.lam if self.lam == "auto" else self.lam
        source = self.regions_.embed(X)
        target = source[:0] if X_target is None else self.regions_.embed(X_target)
        self.head_ = LinearHead(len(self.classes_))
        self.head_.fit(source, labels, target, self.regions_.fitted, lam=self.lam_)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", reset=False)
        return self.head_(self.regions_.embed(X)).detach().double().softmax(1).numpy()

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]
