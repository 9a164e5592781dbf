"""Domains from files, names and arrays; labels; and the file of predictions."""

from torchrda.data.domain import Domain
from torchrda.data.options import ReadOptions
from torchrda.data.reading import read_domain

__all__ = ["Domain", "ReadOptions", "read_domain"]
