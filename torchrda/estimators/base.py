"""What our estimators share: how they take the target's rows, and their door to the methods."""

from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from torchrda._sentences import describe
from torchrda.data.arrays import from_arrays
from torchrda.data.labels import check_class_count
from torchrda.data.one_target import axes
from torchrda.encoders.origin import centred, origin_of
from torchrda.encoders.plain import Identity
from torchrda.encoders.signals import Signals
from torchrda.estimators.passing import check_transformed, one_target, whole
from torchrda.methods.base import Domains
from torchrda.methods.settings import choose_method, complete, make_predictor, warn_of_unused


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


def _weighted(domains: Domains, sample_weight: Any) -> Domains:
    count = len(domains.labels)
    weights = np.full(count, sample_weight) if isinstance(sample_weight, Real) else sample_weight
    weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (count,) or weights.min() < 0:
        raise ValueError(f"sample_weight must hold a number of 0 or more for each of the {count} rows of X.")
    if not len(kept := np.flatnonzero(weights)):
        raise ValueError("sample_weight is zero for every row. Give some a weight above zero.")
    domains = domains._replace(sample_weight=torch.tensor(weights / weights.max()).float().clamp(min=1e-12))
    parts = "source", "labels", "groups", "sample_weight"
    return domains.map(lambda rows: rows[kept], parts) if len(kept) < count else domains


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

    guard: bool = True
    random_state: Any = 0
    alignment: str | None = "auto"
    regions: str = "learned"
    num_regions: int = 64
    trees: bool = True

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

        An `X` of (rows, channels, length) holds signals, which are encoded as in a run.

        Args:
            X_target: Unlabelled target rows. Without them, the same method runs on the source alone.
            groups: With several source domains, the name of each row's domain. Each then counts equally.
            X_labelled: A few target rows whose labels, `y_labelled`, are known.
            sample_weight: How much each source row counts. A row with the weight 0 is left out.
        """
        check_transformed(self, X_target=X_target, X_labelled=X_labelled, y_labelled=y_labelled)
        given = {field.name: getattr(self, field.name) for field in fields(self)}
        seed, settings = given.pop("random_state"), complete(given | {"source_only": X_target is None})
        seed = int(seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31 - 1))
        if (X_labelled is None) != (y_labelled is None):
            raise ValueError("X_labelled and y_labelled belong together: pass both or neither.")
        self._signals = axes(X) == 3
        X = _windows(X, "X") if self._signals else X
        if self._signals and X.shape[1] > X.shape[2]:
            raise ValueError(
                f"X has shape {tuple(X.shape)}, but signals are (rows, channels, length), with no more "
                "channels than their length. If the axes are swapped, pass X.transpose(0, 2, 1)."
            )
        X, y = validate_data(self, X, y, accept_sparse="csr", allow_nd=self._signals)
        encoder = Signals.fit(X) if self._signals else _Features(X.shape[1:], origin_of(X))
        groups = None if groups is None else torch.tensor(np.unique(groups, return_inverse=True)[1])
        if groups is not None and len(groups) != len(y):
            raise ValueError(f"groups must have one entry for each of {len(y)} rows, but has {len(groups)}.")
        domains = Domains(X, self._labels(y, reset=True), one_target(X_target, X), groups)
        domains = domains if sample_weight is None else _weighted(domains, sample_weight)
        if X_labelled is not None:
            pair = whole(X_labelled, "X_labelled", X), np.ravel(whole(y_labelled, "y_labelled", X))
            rows, labels = validate_data(
                self, *pair, accept_sparse="csr", allow_nd=self._signals, reset=False
            )
            domains = domains._replace(labelled=rows, labelled_labels=self._labels(labels, reset=False))

        classes = self.classes_.tolist() if hasattr(self, "classes_") else None
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            predictor = make_predictor(settings, encoder, classes)
        warn_of_unused(settings, predictor)
        method = choose_method(settings, classes, frozen=True, seed=seed)
        outcome = method.fit(predictor, domains.map(self._rows, ("target",)))
        self.predictor_, self.outcome_ = predictor, outcome
        self.decisions_, self.lam_ = describe(outcome.findings, classes), outcome.lam
        self._fitted()
        return self

    def _rows(self, X: Any) -> Any:
        if self._signals:  # the encoder compares their shape with the source's
            return from_arrays(
                _windows(X, "these rows"), None, "X", labelled=False, signals="channels_first"
            ).inputs
        return super()._rows(X)

    def _fitted(self) -> None:
        """Set any further attributes."""

    def _scores(self, X: Any, domain: str) -> torch.Tensor:
        check_is_fitted(self, "predictor_")
        return self.predictor_.predict(self._rows(X), domain=domain).double()
