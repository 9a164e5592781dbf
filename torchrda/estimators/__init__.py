from torchrda.estimators.classifier import LambdaShiftClassifier

__all__ = ["LambdaShiftClassifier"]
