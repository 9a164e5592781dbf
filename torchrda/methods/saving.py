"""A predictor in a checkpoint. Nothing here needs Lightning."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from torchrda.encoders.base import Encoder
from torchrda.encoders.building import restore_encoder
from torchrda.methods.predictor import Outcome, Predictor
from torchrda.methods.settings import Settings, make_predictor
from torchrda.shift import Finding

FORMAT_VERSION = 9


def blueprint(predictor: Predictor) -> dict[str, Any]:
    """The plain values that `rebuild` needs beside the settings."""
    outcome = predictor.outcome and [*predictor.outcome[:-1], [*map(list, predictor.outcome.findings)]]
    parts = {"encoder": predictor.encoder.spec(), "classes": predictor.classes, "outcome": outcome}
    origin = {"origin": predictor.origin} if predictor.origin else {}
    return {"format_version": FORMAT_VERSION, "tuned": predictor.tuned, **parts, **origin}


def rebuild(saved: Mapping[str, Any], settings: Settings, encoder: Any = None) -> Predictor:
    """The predictor of a `blueprint`, ready for its state. An `encoder` of the user's own must be given."""
    if not isinstance(encoder, Encoder):
        encoder = restore_encoder(saved["encoder"], encoder if isinstance(encoder, nn.Module) else None)
    predictor = make_predictor(settings | {"fine_tune": saved["tuned"]}, encoder, saved["classes"])
    predictor.outcome, predictor.origin = saved_outcome(saved), saved.get("origin", 0.0)
    return predictor


def saved_outcome(saved: Mapping[str, Any]) -> Outcome | None:
    outcome = saved["outcome"]
    return Outcome._make([*outcome[:-1], tuple(map(Finding._make, outcome[-1]))]) if outcome else None
