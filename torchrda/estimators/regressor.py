"""The default method for regression, on arrays."""

from typing import Any, ClassVar, Self

import numpy as np
import torch
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from torchrda.estimators.target import whole
from torchrda.functional import check_lam
from torchrda.losses.regression import DEFAULT_LAM
from torchrda.losses.regression_head import RegressionHead
from torchrda.regions import ReweightedRegions
from torchrda.regions.rows import capped


class LambdaShiftRegressor(RegressorMixin, BaseEstimator):
    """A linear model that minimises the λ-shift risk of the squared error, over k-means regions.

    Columns are standardised and the ridge penalty is chosen on the source, so there is nothing to tune.

    Args:
        lam: λ, the share of a region's labels that may differ in the target.
        guard: Whether to fall back toward the source-only fit where the domains barely overlap.

    Attributes:
        decisions_: What the guard did and why, in plain words.
        coef_, intercept_: The model, in the units of `X` and `y`.

    >>> X = np.linspace(0, 1, 400)[:, None]
    >>> model = LambdaShiftRegressor().fit(X, X[:, 0] ** 2, X_target=X[300:])
    >>> model.coef_.round()  # the slope where the target lies; over the whole source it is 1
    array([2.])
    """

    # With metadata routing on, a Pipeline hands these over without a call to set_fit_request.
    __metadata_request__fit: ClassVar = {"X_target": True, "X_labelled": True, "y_labelled": True}

    def __init__(self, lam: float = DEFAULT_LAM, *, guard: bool = True) -> None:
        self.lam = lam
        self.guard = guard

    def fit(
        self, X: Any, y: Any, X_target: Any = None, *, X_labelled: Any = None, y_labelled: Any = None
    ) -> Self:
        """Fit to the source `X`, `y` for use on `X_target`; without that, to the source alone.

        Args:
            X_labelled, y_labelled: A few labelled rows of the target.
        """
        check_lam(self.lam)
        if (X_labelled is None) != (y_labelled is None):
            raise ValueError("Give both X_labelled and y_labelled, or neither.")
        X, y = validate_data(self, X, y, accept_sparse="csr", y_numeric=True)
        X_target, X_labelled = whole(X_target, "X_target", X), whole(X_labelled, "X_labelled", X)
        y_labelled = whole(y_labelled, "y_labelled", X)
        if X_target is not None:
            X_target = validate_data(self, X_target, accept_sparse="csr", reset=False)
        own = len(y)
        if X_labelled is not None:
            rows, labels = validate_data(
                self, X_labelled, y_labelled, accept_sparse="csr", y_numeric=True, reset=False
            )
            X = sparse.vstack([X, rows], "csr") if sparse.issparse(X) else np.vstack([X, rows])
            y = np.concatenate([y, labels])
        level, unit = y.mean(dtype=np.float64), y.std(dtype=np.float64) or 1.0
        labels = torch.as_tensor((y - level) / unit, dtype=torch.float32)
        X = capped(X, labels)
        regions = ReweightedRegions(guard=self.guard).fit(X, labels, X_target, labelled=len(y) - own)
        head = RegressionHead()
        head.fit(regions.embed(X), labels, regions, lam=self.lam)
        with torch.no_grad():
            self.coef_ = unit * (regions.basis @ (head.whitening @ head.weight)).double().numpy()
            at_mean = level + unit * head(torch.zeros_like(head.mean)[None]).item()
        self.intercept_ = at_mean - regions.mean.numpy() @ self.coef_
        self.decisions_ = regions.decisions
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The prediction for each row of `X`."""
        check_is_fitted(self)
        return validate_data(self, X, accept_sparse="csr", reset=False) @ self.coef_ + self.intercept_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
