from torchrda.estimators.classifier import LambdaShiftClassifier
from torchrda.estimators.programs import LambdaShiftLasso, LambdaShiftRidge, LambdaShiftSVC
from torchrda.estimators.regressor import LambdaShiftRegressor

__all__ = [
    "LambdaShiftClassifier",
    "LambdaShiftLasso",
    "LambdaShiftRegressor",
    "LambdaShiftRidge",
    "LambdaShiftSVC",
]
