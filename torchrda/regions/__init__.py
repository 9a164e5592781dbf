"""Ways to split feature space into regions."""

from torchrda.regions.base import Partition, Regions
from torchrda.regions.grid import GridRegions
from torchrda.regions.kmeans import KMeansRegions
from torchrda.regions.learned import LearnedRegions
from torchrda.regions.prototypes import PrototypeRegions
from torchrda.regions.reweighting import ReweightedRegions

__all__ = [
    "GridRegions",
    "KMeansRegions",
    "LearnedRegions",
    "Partition",
    "PrototypeRegions",
    "Regions",
    "ReweightedRegions",
]
