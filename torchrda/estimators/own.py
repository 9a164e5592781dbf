"""A scikit-learn model of the user's own, which takes the place of the trees."""

import warnings
from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np
import torch
from sklearn import config_context
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import has_fit_parameter
from torch import Tensor

from torchrda.shift.source_model import held_out_folds

_LEAST = 1e-4  # a smaller probability, such as a forest's 0, counts as this
_SUREST = 10.0  # logits for each unit of a decision function; the calibration only ever lowers them

Parts = dict[str, Any]  # the rows of the source, the target and the labelled target


def last_step(estimator: Any) -> tuple[str, Any]:
    """Of pipelines within pipelines: how its arguments to `fit` begin, and the step itself."""
    prefix = ""
    while isinstance(estimator, Pipeline):
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    return prefix, estimator


def fit_weighted(estimator: Any, X: Any, y: Any, weights: np.ndarray) -> Any:
    """The weights go to the last step alone, also through nested pipelines."""
    prefix, last = last_step(estimator)
    if not has_fit_parameter(last, "sample_weight"):
        raise TypeError(
            f"The rows count unequally, but {type(last).__name__}.fit takes no sample_weight: use another."
        )
    # With routing on, a pipeline takes no step's name, and each step would have to ask or decline.
    with config_context(enable_metadata_routing=False if prefix else None):
        return estimator.fit(X, y, **{f"{prefix}sample_weight": weights})


class OwnModel:
    """Fits copies of an `estimator`, and gives their scores: (N, V) logits, or (N, 1) numbers.

    Args:
        classes: The sorted labels, or None for a regression.
        seed: For each `random_state` that it leaves open.

    Attributes:
        fitted: The copy that learned from the whole source.
        encoded: Whether it reads our features, because it refused the rows as they were given.
    """

    def __init__(self, estimator: Any, classes: np.ndarray | None, seed: int) -> None:
        self.name, kind = type(estimator).__name__, "regressor" if classes is None else "classifier"
        if isinstance(estimator, type):
            raise TypeError(f"`estimator` is a class. Give an instance of it: {estimator.__name__}().")
        if not all(hasattr(estimator, x) for x in ("fit", "get_params", "__sklearn_tags__")):
            raise TypeError(
                f"`estimator` must be a scikit-learn {kind}, but is a {self.name}. Wrap it in one."
            )
        if not (is_regressor if classes is None else is_classifier)(estimator):
            raise TypeError(f"`estimator` must be a {kind}, which this {self.name} is not. Give one.")
        self.frozen = isinstance(estimator, FrozenEstimator)
        self.estimator, self.classes = clone(estimator), classes
        if not self.frozen:
            names = [name for name, x in self.estimator.get_params().items() if x is None]
            self.estimator.set_params(**{x: seed for x in names if x.rpartition("__")[2] == "random_state"})

    def fit(self, forms: Iterable[Parts], y: np.ndarray, weights: Any, seed: int) -> dict[str, Tensor]:
        """The scores of each part's rows. Those of the "source" are out of fold.

        Args:
            forms: The rows of each part as they were given, and then as our features if those differ.
        """
        codes = np.zeros(len(y), int) if self.classes is None else np.searchsorted(self.classes, y)
        numbered = self.classes is not None and not np.array_equal(codes, y)  # XGBoost takes no other labels
        if self.classes is not None and len(np.unique(codes)) < len(self.classes):
            raise ValueError("`estimator` needs rows of every class. Give each a `sample_weight` above 0.")
        attempts = ((*form, labels) for form in enumerate(forms) for labels in [y, codes][: 1 + numbered])
        errors = []
        for place, parts, labels in islice(attempts, 1 if self.frozen else None):
            self.encoded, self.labels = place > 0, np.unique(labels)
            try:
                self.fitted = self._copy(parts["source"], labels, weights, np.arange(len(y)))
                found = {part: self.scores(rows) for part, rows in parts.items()}
                break
            except (ValueError, TypeError, KeyError) as error:
                errors.append(error)
        else:
            causes = "\nNor with numbers for labels: ".join(dict.fromkeys(map(str, errors[: 1 + numbered])))
            raise ValueError(f"The `estimator` {self.name} cannot serve: {causes}") from errors[0]
        folds = held_out_folds(torch.from_numpy(codes), torch.Generator().manual_seed(seed), len(y))
        for held in () if self.frozen else folds:
            try:
                model = self._copy(parts["source"], labels, weights, np.flatnonzero(~held.numpy()))
                rows = _safe_indexing(parts["source"], np.flatnonzero(held))
                found["source"][held] = self.scores(rows, model)
            except ValueError as error:  # as an encoder may, at a category of one row
                cause = "failed in cross-validation, so it is partly judged on rows that it has seen"
                warnings.warn(f"{self.name} {cause}: {error}", stacklevel=2)
        return found

    def _copy(self, X: Any, y: np.ndarray, weights: Any, rows: np.ndarray) -> Any:
        model, X = clone(self.estimator), X if len(rows) == len(y) else _safe_indexing(X, rows)
        if weights is None or self.frozen:
            return model.fit(X, y[rows])
        return fit_weighted(model, X, y[rows], weights[rows])

    def scores(self, X: Any, model: Any = None) -> Tensor:
        """By default, those of the `fitted` copy."""
        model = self.fitted if model is None else model
        found = model.predict(X) if self.classes is None else self._logits(model, X)
        found = np.asarray(found, np.float64).reshape(len(found), -1)
        if found.shape[1] != (1 if self.classes is None else len(self.classes)):
            raise ValueError("It must give one number for each row or, as a classifier, for each class.")
        if not np.isfinite(found).all():
            raise ValueError(f"{self.name} gave NaN or infinite scores. Check these rows.")
        return torch.from_numpy(found if self.classes is None else found - found.mean(1, keepdims=True))

    def _logits(self, model: Any, X: Any) -> np.ndarray:
        own = np.asarray(getattr(model, "classes_", self.labels)).tolist()
        if {*own} != {*self.labels.tolist()}:
            raise ValueError(
                f"It knows the classes {own[:10]}, but y holds {self.labels[:10].tolist()}. Give rows of "
                "just its classes, in its spelling."
            )
        if hasattr(model, "predict_proba"):
            found = np.log(np.maximum(model.predict_proba(X), _LEAST))
        elif hasattr(model, "decision_function"):
            found = _SUREST * np.asarray(model.decision_function(X))
            found = found if found.ndim > 1 else np.stack([0 * found, found], 1)
        else:
            raise TypeError(
                "It has neither predict_proba nor decision_function, so it cannot say how sure it is."
            )
        return found[:, [*map(own.index, self.labels.tolist())]] if found.shape[1] == len(own) else found
