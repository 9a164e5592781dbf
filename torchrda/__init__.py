"""Robust domain adaptation for PyTorch, with a bound on the target error."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchrda.losses import LambdaShiftLoss, LambdaShiftRegressionLoss

__all__ = ["LambdaShiftLoss", "LambdaShiftRegressionLoss"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `torchrda --help` does not wait for torch.
    if name in __all__:
        from torchrda import losses

        return getattr(losses, name)
    raise AttributeError(f"module 'torchrda' has no attribute {name!r}")
