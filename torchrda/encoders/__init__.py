"""Encoders turn a domain's inputs into rows of features."""

from torchrda.encoders.augmentation import augment
from torchrda.encoders.base import Encoder
from torchrda.encoders.building import build_encoder, restore_encoder

__all__ = ["Encoder", "augment", "build_encoder", "restore_encoder"]
