"""Each method once. Settings go in; a predictor and findings come out."""

from torchrda.methods.predictor import Outcome, Predictor

__all__ = ["Outcome", "Predictor"]
