"""Ways to split feature space into regions."""

from torchrda.regions.base import Regions
from torchrda.regions.grid import GridRegions
from torchrda.regions.kmeans import KMeansRegions
from torchrda.regions.prototypes import PrototypeRegions

__all__ = ["GridRegions", "KMeansRegions", "PrototypeRegions", "Regions"]
