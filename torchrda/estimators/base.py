"""What our estimators share: how they take the target's rows, and their door to the methods."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self, cast

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import Tags, _safe_indexing, check_array, check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from torchrda._sentences import describe
from torchrda.data import ReadOptions
from torchrda.data.arrays import from_arrays
from torchrda.data.labels import check_class_count
from torchrda.data.one_target import axes
from torchrda.encoders.base import Encoder
from torchrda.encoders.building import build_encoder
from torchrda.encoders.origin import centred, origin_of
from torchrda.encoders.plain import Identity
from torchrda.encoders.signals import Signals
from torchrda.estimators.frames import Frames
from torchrda.estimators.own import OwnModel
from torchrda.estimators.passing import check_transformed, one_target, whole
from torchrda.methods.base import PARTS, Domains
from torchrda.methods.settings import choose_method, complete, make_predictor, warn_of_unused
from torchrda.shift.findings import finding


def classes_of(y: np.ndarray) -> np.ndarray:
    check_classification_targets(y)
    if len(classes := np.unique(y)) < 2:
        raise ValueError("y holds only one class: give source rows of at least two.")
    check_class_count(len(classes), "y", "If it holds amounts, use a regressor.")
    return classes


def _windows(X: Any, name: str) -> Any:
    """Nested lists as an array."""
    try:
        return np.asarray(X) if isinstance(X, list | tuple) else X
    except ValueError as error:
        raise ValueError(f"The signals of {name} differ in shape. Cut or pad them to one length.") from error


def _checked_weights(sample_weight: Any, count: int) -> np.ndarray:
    weights = np.full(count, sample_weight) if isinstance(sample_weight, Real) else sample_weight
    weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (count,) or weights.min() < 0:
        raise ValueError(f"sample_weight must hold a number of 0 or more for each of the {count} rows of X.")
    if not weights.any():
        raise ValueError("sample_weight is zero for every row. Give some a weight above zero.")
    return weights


class SparseEstimator(BaseEstimator):
    """Takes dense or sparse rows."""

    def _rows(self, X: Any) -> Any:
        return validate_data(self, X, accept_sparse="csr", reset=False)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class _Features(Identity):
    def encode(self, inputs: Any) -> Any:
        return centred(inputs, self.origin)  # mostly uncopied, since the methods read them in chunks


@dataclass(kw_only=True, eq=False, repr=False)
class MethodEstimator(SparseEstimator):
    """Fits the method that its arguments choose, as a run would."""

    # With metadata routing on, a Pipeline hands these over without a call to set_fit_request.
    __metadata_request__fit: ClassVar = {"X_target": True, "X_labelled": True, "y_labelled": True}

    _signals = False  # whether X had three axes
    _frames = _own = cast(Any, None)  # how DataFrames are read if X was one, and the user's own model

    guard: bool = True
    random_state: Any = 0
    alignment: str | None = "auto"
    regions: str = "learned"
    num_regions: int = 64
    trees: bool = True
    estimator: Any = None
    options: ReadOptions | None = None

    def _labels(self, y: np.ndarray, *, reset: bool) -> torch.Tensor:
        raise NotImplementedError

    def fit(
        self,
        X: Any,
        y: Any,
        X_target: Any = None,
        *,
        groups: Any = None,
        X_labelled: Any = None,
        y_labelled: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Learn from the source rows `X` and their labels `y`.

        A DataFrame may have categories, dates and gaps. An `X` of (rows, channels, length) holds signals.
        Both are encoded as in a run.

        Args:
            X_target: Unlabelled target rows. Without them, the same method runs on the source alone.
            groups: With several source domains, the name of each row's domain. Each then counts equally.
            X_labelled: A few target rows whose labels, `y_labelled`, are known.
            sample_weight: How much each source row counts. A row with the weight 0 is left out.
        """
        check_transformed(self, X_target=X_target, X_labelled=X_labelled, y_labelled=y_labelled)
        given = {
            x.name: getattr(self, x.name) for x in fields(self) if x.name not in ("estimator", "options")
        }
        seed, settings = given.pop("random_state"), complete(given | {"source_only": X_target is None})
        seed = int(seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31 - 1))
        if (X_labelled is None) != (y_labelled is None):
            raise ValueError("X_labelled and y_labelled belong together: pass both or neither.")
        if self.estimator is not None and self.regions != "learned":
            raise ValueError("`estimator` needs the default method. Leave `regions` at 'learned'.")
        source, y = self._source(X, y, X_target=X_target, X_labelled=X_labelled)
        X = X if self._frames else source
        groups = None if groups is None else torch.tensor(np.unique(groups, return_inverse=True)[1])
        if groups is not None and len(groups) != len(y):
            raise ValueError(f"groups must have one entry for each of {len(y)} rows, but has {len(groups)}.")
        domains = Domains(X, self._labels(y, reset=True), one_target(X_target, X), groups)
        if X_labelled is not None:
            few, truth = whole(X_labelled, "X_labelled", X), np.ravel(whole(y_labelled, "y_labelled", X))
            truth = check_array(truth, ensure_2d=False, dtype=None, input_name="y_labelled")
            check_consistent_length(few, truth)
            domains = domains._replace(labelled=few, labelled_labels=self._labels(truth, reset=False))
        raw, domains = domains, domains.map(self._rows, PARTS[1:])._replace(source=source)
        encoder, classes = self._encoder(domains), self.classes_.tolist() if is_classifier(self) else None
        if sample_weight is not None:
            weights = _checked_weights(sample_weight, len(y))
            domains = domains._replace(
                sample_weight=torch.tensor(weights / weights.max()).float().clamp(min=1e-12)
            )
            if not weights.all():
                kept = partial(_safe_indexing, indices=np.flatnonzero(weights))
                parts = "source", "labels", "groups", "sample_weight"
                domains, raw, y = domains.map(kept, parts), raw.map(kept, parts[:1]), kept(y)

        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            predictor = make_predictor(settings, encoder, classes)
        warn_of_unused(settings, predictor)
        self._own = self.estimator_ = None
        if self.estimator is not None:
            scores = self._fit_own(raw, domains, y, encoder, seed)
            unseen = bool(self._frames and self._frames.hides_text(X, encoder))
            domains = domains._replace(scores=scores, unseen=unseen)
        outcome = choose_method(settings, classes, frozen=True, seed=seed).fit(predictor, domains)
        if self._own and self._own.encoded:
            outcome = outcome._replace(findings=(*outcome.findings, finding("own_encoded")))
        self.predictor_, self.outcome_ = predictor, outcome
        self.decisions_, self.lam_ = describe(outcome.findings, classes), outcome.lam
        self._fitted(domains)
        return self

    def _source(self, X: Any, y: Any, **others: Any) -> tuple[Any, np.ndarray]:
        """The inputs of the source's rows, and its labels. This decides how later rows are read."""
        self._signals = axes(X) == 3
        self._frames = Frames(X, self.options, others) if isinstance(X, pd.DataFrame) else None
        if self._frames and not self._frames.plain:
            y = validate_data(self, y=y)
            check_consistent_length(validate_data(self, X, skip_check_array=True), y)
            return self._frames.first(X), y
        if self.options is not None:
            raise ValueError("`options` says how to read a DataFrame, but X is none. Leave it out.")
        X = _windows(X, "X") if self._signals else X
        if self._signals and X.shape[1] > X.shape[2]:
            raise ValueError(
                f"X has shape {tuple(X.shape)}, but signals are (rows, channels, length), with no more "
                "channels than their length. If the axes are swapped, pass X.transpose(0, 2, 1)."
            )
        return validate_data(self, X, y, accept_sparse="csr", allow_nd=self._signals)

    def _rows(self, X: Any) -> Any:
        """The inputs of any other rows."""
        if self._signals:  # the encoder compares their shape with the source's
            return from_arrays(
                _windows(X, "these rows"), None, "X", labelled=False, signals="channels_first"
            ).inputs
        X = self._frames.inputs(X) if self._frames else X
        return X if self._frames and not self._frames.plain else super()._rows(X)

    def _encoder(self, domains: Domains) -> Encoder:
        if self._signals:
            return Signals.fit(domains.source)
        if self._frames and not self._frames.plain:
            numbers = None if is_classifier(self) else domains.labels
            return build_encoder("auto", domains.source, domains.target, labels=numbers)
        return _Features(domains.source.shape[1:], origin_of(domains.source))

    def _fit_own(
        self, raw: Domains, domains: Domains, y: np.ndarray, encoder: Encoder, seed: int
    ) -> dict[str, Any]:
        """Fit the user's estimator on the `raw` rows or else on the features, and give its scores."""
        self._own = OwnModel(self.estimator, self.classes_ if is_classifier(self) else None, seed)

        def forms() -> Iterator[Domains]:
            yield raw.map(self._frames.for_own_model) if self._frames else domains
            if self._frames or self._signals:
                yield domains.map(encoder.encode)

        uneven = domains.sample_weight is not None or domains.groups is not None
        weights = domains.source_weights().double().numpy() if uneven else None
        parts = ({x: getattr(each, x) for x in PARTS if getattr(each, x) is not None} for each in forms())
        scores = self._own.fit(parts, y, weights, seed)
        self.estimator_ = self._own.fitted
        return {part: self._standardised(x) for part, x in scores.items()}

    def _standardised(self, scores: torch.Tensor) -> torch.Tensor:
        """The `scores` of the user's estimator, in the terms of `_labels`."""
        return scores

    def _fitted(self, domains: Domains) -> None:
        """Set any further attributes."""

    def _scores(self, X: Any, domain: str) -> torch.Tensor:
        check_is_fitted(self, "predictor_")
        rows, given = self._rows(X), None
        if self._own:
            if self._own.encoded:
                read = self.predictor_.encoder.encode(rows)
            else:
                read = self._frames.for_own_model(X) if self._frames else rows
            given = self._standardised(self._own.scores(read))
        return self.predictor_.predict(rows, domain=domain, given=given).double()
