from torchrda.estimators.classifier import LambdaShiftClassifier
from torchrda.estimators.regressor import LambdaShiftRegressor
from torchrda.estimators.programs import LambdaShiftLasso, LambdaShiftRidge, LambdaShiftSVC

__all__ = ["LambdaShiftClassifier", "LambdaShiftRegressor", "LambdaShiftLasso", "LambdaShiftRidge", "LambdaShiftSVC"]
