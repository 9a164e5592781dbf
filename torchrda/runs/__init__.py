"""A run from start to end, and its folder."""

from typing import TYPE_CHECKING, Any

from torchrda.runs.run import Run, load

if TYPE_CHECKING:
    from torchrda.runs.fitting import fit

__all__ = ["Run", "fit", "load"]


def __getattr__(name: str) -> Any:
    if name == "fit":  # only fitting needs Lightning, which is slow to import
        from torchrda.runs.fitting import fit

        return fit
    raise AttributeError(f"module 'torchrda.runs' has no attribute {name!r}")
