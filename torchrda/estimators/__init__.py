"""Estimators in scikit-learn's style. `fit` takes the unlabelled rows as `X_target`."""

from torchrda.estimators.classic import (
    ImportanceWeightedClassifier,
    NearestNeighbourClassifier,
    ProperClassifier,
    StructuralCorrespondenceClassifier,
)
from torchrda.estimators.classifier import LambdaShiftClassifier
from torchrda.estimators.programs import LambdaShiftLasso, LambdaShiftRidge, LambdaShiftSVC
from torchrda.estimators.regressor import LambdaShiftRegressor

__all__ = [
    "ImportanceWeightedClassifier",
    "LambdaShiftClassifier",
    "LambdaShiftLasso",
    "LambdaShiftRegressor",
    "LambdaShiftRidge",
    "LambdaShiftSVC",
    "NearestNeighbourClassifier",
    "ProperClassifier",
    "StructuralCorrespondenceClassifier",
]
