"""Lightning modules and callbacks."""

from torchrda.lightning.callbacks import BoundMonitor, ShiftMonitor

__all__ = ["BoundMonitor", "ShiftMonitor"]
