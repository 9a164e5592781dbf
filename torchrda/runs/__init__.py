"""A run from start to end, and its folder."""

from torchrda.runs.fitting import fit
from torchrda.runs.run import Run, load

__all__ = ["Run", "fit", "load"]
