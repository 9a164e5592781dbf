"""Ways to split feature space into regions."""

from typing import Any

from torchrda.regions.base import Partition, Regions
from torchrda.regions.grid import GridRegions
from torchrda.regions.kmeans import KMeansRegions
from torchrda.regions.prototypes import PrototypeRegions

_OF_METHODS = ["LearnedRegions", "ReweightedRegions"]
__all__ = ["GridRegions", "KMeansRegions", "Partition", "PrototypeRegions", "Regions"]
__all__ += _OF_METHODS


def __getattr__(name: str) -> Any:
    if name in _OF_METHODS:  # they run a frozen method, which lies in a higher layer
        from torchrda.methods import as_regions

        return getattr(as_regions, name)
    raise AttributeError(f"module 'torchrda.regions' has no attribute {name!r}")
