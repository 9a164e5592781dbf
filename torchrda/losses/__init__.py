"""Losses and heads, as plain `nn.Module`s."""

from torchrda.losses.regression import LambdaShiftRegressionLoss
from torchrda.losses.shift import LambdaShiftLoss

__all__ = ["LambdaShiftLoss", "LambdaShiftRegressionLoss"]
