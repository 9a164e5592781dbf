"""The default method for regression, on arrays."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from sklearn.base import RegressorMixin
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted

from torchrda._modules import evaluating
from torchrda._statistics import sum_by, thinned
from torchrda.encoders.plain import Identity
from torchrda.estimators.base import MethodEstimator
from torchrda.functional import check_choice
from torchrda.losses.regression import REGRESSION_LAM
from torchrda.methods.base import Domains
from torchrda.shift.gain_offset import GainOffset
from torchrda.space.components import Components


@dataclass(kw_only=True, eq=False, repr=False)
class LambdaShiftRegressor(RegressorMixin, MethodEstimator):
    """A linear model and boosted trees, which minimise the λ-shift risk of the squared error over regions.

    Columns are standardised and the ridge penalty is chosen on the source, so there is nothing to tune.

    Args:
        lam: λ, the share of a region's labels that may differ in the target.
        guard: Whether to weigh aligning, and to hold back the reweighting where the domains barely overlap.
        random_state, estimator, options, trees, alignment, regions, num_regions: As in
            `LambdaShiftClassifier`, as are its attributes.

    Attributes:
        coef_, intercept_: The model of the target's rows or, if trees or an `estimator` count, the linear
            model nearest to it. They apply to the encoder's features, if X is more than numbers.

    >>> X = np.linspace(0, 1, 400)[:, None]
    >>> model = LambdaShiftRegressor().fit(X, X[:, 0] ** 2, X_target=X[300:])
    >>> model.coef_.round()  # the slope where the target lies; over the whole source it is 1
    array([2.])
    """

    lam: float = field(default=REGRESSION_LAM, kw_only=False)

    def _labels(self, y: np.ndarray, *, reset: bool) -> torch.Tensor:
        y = y.astype(np.float64)
        if reset:  # standardised before they are rounded to float32
            self._level, self._unit = y.mean(), y.std() or 1.0
        return torch.tensor((y - self._level) / self._unit, dtype=torch.float32)

    def _standardised(self, scores: torch.Tensor) -> torch.Tensor:
        return (scores - self._level) / self._unit

    def _fitted(self, domains: Domains) -> None:
        body, slopes = self.predictor_.body, self.predictor_.head.slopes().detach()
        if isinstance(body, Components):
            slopes = body.scale * sum_by(body.columns, body.basis @ slopes, len(body.scale))
        mean = getattr(body, "centre", torch.zeros(self.predictor_.encoder.out_features))
        with evaluating(self.predictor_):
            at_mean = self._level + self._unit * self.predictor_.head(body(mean[None])).item()
        coef = self._unit * slopes.double().numpy()
        self.coef_, self.intercept_ = coef, at_mean - mean.numpy() @ coef
        if isinstance(bridge := self.predictor_.alignment, GainOffset):
            gain, centre, offset = (x.double().numpy() for x in (bridge.gain, bridge.centre, bridge.offset))
            self.coef_, self.intercept_ = coef * gain, self.intercept_ + (offset - gain * centre) @ coef
        if self.predictor_.flexible is not None:
            self._add_nearest_line(domains)
        if not self._signals and (origin := self.predictor_.encoder.origin):
            self.intercept_ -= origin @ self.coef_

    def _add_nearest_line(self, domains: Domains) -> None:
        """Add the linear part of what the flexible model adds to the predictions for the target."""
        part = "target" if self.outcome_.adapted and domains.target is not None else "source"
        features = self.predictor_.encoder.encode(getattr(domains, part))
        some = thinned(torch.arange(features.shape[0]))
        rows, given = features[some.numpy()], domains.given(part, some, torch.device("cpu"))
        found = self.predictor_._over(self.predictor_.scores, rows, "target", given)
        rest = self._level + self._unit * found.double().numpy() - rows @ self.coef_ - self.intercept_
        scale = StandardScaler(with_mean=False).fit(rows)
        line = Ridge().fit(scale.transform(rows), rest)
        self.coef_ += line.coef_ / scale.scale_
        self.intercept_ += line.intercept_

    def predict(self, X: Any, *, domain: str = "target") -> np.ndarray:
        """The prediction for each row of `X`. The `domain` "source" turns off any alignment."""
        check_is_fitted(self, "coef_")
        check_choice("domain", domain, "source", "target")
        if self.predictor_.alignment is not None or self.predictor_.flexible is not None:
            return self._scores(X, domain).numpy() * self._unit + self._level
        rows, encoder = self._rows(X), self.predictor_.encoder
        features = rows if isinstance(encoder, Identity) else encoder.encode(rows)
        return features @ self.coef_ + self.intercept_
