"""Losses and heads, as plain `nn.Module`s."""

from torchrda.losses.shift import LambdaShiftLoss

__all__ = ["LambdaShiftLoss"]
