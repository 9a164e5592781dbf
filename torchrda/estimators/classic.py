"""The classic algorithms of Ben-David's survey of domain adaptation. None of them has a guard."""

import warnings
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin, clone
from sklearn.feature_selection import chi2
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, normalize
from sklearn.utils import Tags
from sklearn.utils.extmath import randomized_svd
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, has_fit_parameter, validate_data

from torchrda._matrix import join
from torchrda.encoders.origin import centred, origin_of
from torchrda.estimators.base import SparseEstimator
from torchrda.estimators.own import fit_weighted, last_step
from torchrda.estimators.passing import check_transformed, one_target


def _or_logistic(estimator: Any) -> Any:
    return LogisticRegression(C=10, max_iter=1000) if estimator is None else clone(estimator)


def _centring(learner: Any, X: Any) -> Any:
    """A `learner` of our own choice, behind a step that subtracts the origin of `X` if it has one."""
    if (origin := origin_of(X)) is None:
        return learner
    return make_pipeline(FunctionTransformer(centred, kw_args={"origin": origin}), learner)


def _estimator_for(estimator: Any, X: Any) -> Any:
    """The user's `estimator`, which gets the numbers as they are, or else the default."""
    return _centring(_or_logistic(None), X) if estimator is None else clone(estimator)


class _Adapter(ClassifierMixin, SparseEstimator):
    """Checks the input, and predicts with the `estimator_` that `_fit` returns."""

    __metadata_request__fit: ClassVar = {"X_target": True}

    def _fit(self, X: Any, y: np.ndarray, X_target: Any) -> Any:
        raise NotImplementedError

    def _represent(self, X: Any) -> Any:
        return X

    def fit(self, X: Any, y: Any, X_target: Any = None) -> Self:
        """Learn from the source rows `X`, `y` for the target rows `X_target`, by default the source's own."""
        check_transformed(self, X_target=X_target)
        X, y = validate_data(self, X, y, accept_sparse="csr")
        check_classification_targets(y)
        self.classes_, X_target = np.unique(y), one_target(X_target, X)
        self.estimator_ = self._fit(X, y, X if X_target is None else self._rows(X_target))
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.estimator_.predict(self._represent(self._rows(X)))

    @available_if(lambda self: hasattr(_or_logistic(getattr(self, "estimator", None)), "predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        found = self.estimator_.predict_proba(self._represent(self._rows(X)))
        probabilities = np.zeros((len(found), len(self.classes_)))  # a labelled target may lack classes
        probabilities[:, np.searchsorted(self.classes_, self.estimator_.classes_)] = found
        return probabilities


class NearestNeighbourClassifier(_Adapter):
    """Gives each row the label of the nearest source row. It needs no target rows.

    Its guarantee (Ben-David, Urner and Shalev-Shwartz, 2012) assumes covariate shift, a weight ratio above
    0 and probabilistically Lipschitz labels.
    """

    def _fit(self, X: Any, y: np.ndarray, X_target: Any) -> Any:
        return _centring(KNeighborsClassifier(1), X).fit(X, y)


class ImportanceWeightedClassifier(_Adapter):
    """Weights each source row by target density / source density, from a logistic model of the domain.

    Args:
        estimator: A classifier whose `fit` takes `sample_weight`, or a `Pipeline` that ends in one, whose
            last step alone gets the weights. By default, logistic regression.
        max_weight: The ratio is cut off here, so that a few rows cannot take all the weight.

    Attributes:
        weights_: Of the source rows, with mean 1.
    """

    def __init__(self, estimator: Any = None, *, max_weight: float = 10.0) -> None:
        self.estimator = estimator
        self.max_weight = max_weight

    def _fit(self, X: Any, y: np.ndarray, X_target: Any) -> Any:
        if not self.max_weight >= 1:
            raise ValueError(f"max_weight must be at least 1, but is {self.max_weight}.")
        is_target = np.repeat([False, True], [X.shape[0], X_target.shape[0]])
        domain = _centring(LogisticRegression(class_weight="balanced", max_iter=1000), X)
        domain.fit(join(X, X_target), is_target)
        log_ratio = np.minimum(domain.decision_function(X), np.log(self.max_weight))
        ratio = np.exp(log_ratio - log_ratio.max())
        self.weights_ = ratio / ratio.mean()
        return fit_weighted(_estimator_for(self.estimator, X), X, y, self.weights_)


class ProperClassifier(_Adapter):
    """Proper domain adaptation: one learner labels the target, and the model you want is fitted to that.

    Args:
        estimator: The class of model that is wanted, such as a small tree. By default, logistic regression.
        labeller: Labels the target, and gets `X_target` if it takes it. By default, the nearest neighbour.
    """

    def __init__(self, estimator: Any = None, *, labeller: Any = None) -> None:
        self.estimator = estimator
        self.labeller = labeller

    def _fit(self, X: Any, y: np.ndarray, X_target: Any) -> Any:
        labeller = NearestNeighbourClassifier() if self.labeller is None else clone(self.labeller)
        extra = {"X_target": X_target} if has_fit_parameter(labeller, "X_target") else {}
        if not extra and has_fit_parameter(last := last_step(labeller)[1], "X_target"):
            warnings.warn(
                f"{type(last).__name__} gets no X_target inside a Pipeline, so it does not adapt. Make it "
                "the labeller itself, and put the other steps in front of the ProperClassifier.",
                stacklevel=3,
            )
        labels = labeller.fit(X, y, **extra).predict(X_target)
        return _estimator_for(self.estimator, X_target).fit(X_target, labels)


class StructuralCorrespondenceClassifier(_Adapter):
    """Structural correspondence learning for word counts (Blitzer, McDonald and Pereira, 2006).

    Pivots are words that occur in both domains and say most about the label. Every word is described by its
    correlations with them, so words of one domain come to lie near their counterparts in the other. A
    document is its words, beside the sum of their descriptions. Only whether a word occurs counts.

    Args:
        estimator: The classifier on that representation. By default, logistic regression.
        n_pivots: How many pivots, at most.
        n_components: How many singular vectors of the correlations are kept, at most.

    Attributes:
        pivots_: Their column numbers.
    """

    def __init__(self, estimator: Any = None, *, n_pivots: int = 200, n_components: int = 50) -> None:
        self.estimator = estimator
        self.n_pivots = n_pivots
        self.n_components = n_components

    def _fit(self, X: Any, y: np.ndarray, X_target: Any) -> Any:
        if not all(isinstance(count, Integral) and count > 0 for count in (self.n_pivots, self.n_components)):
            raise ValueError("n_pivots and n_components must be whole numbers above 0.")
        source, target = _occurrences(X), _occurrences(X_target)
        shared = np.minimum(source.mean(0), target.mean(0))
        if not shared.any():
            raise ValueError("No word occurs in both domains: count both with one vocabulary.")
        frequent = np.flatnonzero(shared >= np.median(shared[shared > 0]))
        information = np.nan_to_num(chi2(source[:, frequent], y)[0])
        self.pivots_ = frequent[np.argsort(-information, kind="stable")[: self.n_pivots]]

        both = sparse.vstack([source, target], format="csr")
        mean = both.mean(0)
        spread = np.sqrt(np.maximum(mean * (1 - mean), 1e-12))
        together = (both.T @ both[:, self.pivots_]).toarray() / both.shape[0]
        covariances = together - np.outer(mean, mean[self.pivots_])
        correlations = covariances / np.outer(spread, spread[self.pivots_])
        correlations[self.pivots_, np.arange(len(self.pivots_))] = 0  # a pivot may not predict itself
        count = min(self.n_components, len(self.pivots_))
        self.projection_ = randomized_svd(correlations, count, random_state=0)[0]
        return _or_logistic(self.estimator).fit(self._represent(X), y)

    def _represent(self, X: Any) -> Any:
        words = normalize(_occurrences(X))
        return sparse.hstack([words, sparse.csr_array(normalize(words @ self.projection_))], format="csr")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # on measurements, which are not words
        return tags


def _occurrences(X: Any) -> sparse.csr_array:
    return sparse.csr_array(X > 0, dtype=np.float64)
