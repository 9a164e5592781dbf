"""Domains from files, names and arrays; labels; and the file of predictions."""

from torchrda.data.combining import align, concatenate
from torchrda.data.domain import Domain
from torchrda.data.images import Images
from torchrda.data.labels import class_names, label_indices
from torchrda.data.options import ReadOptions
from torchrda.data.predictions import write_predictions
from torchrda.data.reading import read_domain

__all__ = [
    "Domain",
    "Images",
    "ReadOptions",
    "align",
    "class_names",
    "concatenate",
    "label_indices",
    "read_domain",
    "write_predictions",
]
