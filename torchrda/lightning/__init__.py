"""Lightning modules and callbacks."""

from torchrda.lightning.callbacks import BoundMonitor, ShiftMonitor
from torchrda.lightning.datamodule import DomainDataModule
from torchrda.lightning.module import LambdaShiftModule

__all__ = ["BoundMonitor", "DomainDataModule", "LambdaShiftModule", "ShiftMonitor"]
