"""A predictor in a checkpoint, of this format or an earlier one. Nothing here needs Lightning."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from torchrda._modules import take
from torchrda.encoders import Encoder, restore_encoder
from torchrda.methods.candidates import Candidates
from torchrda.methods.components import Components
from torchrda.methods.predictor import Outcome, Predictor
from torchrda.methods.settings import Settings, make_predictor
from torchrda.shift import Finding

FORMAT_VERSION = 8
_RENAMED = {  # since formats 1 and 2
    "encoder.": "predictor.encoder.",
    "recipe.neck.": "predictor.body.",
    "recipe.head.": "predictor.head.",
    "recipe.scale": "predictor.head.scale",
}


def check_format(checkpoint: Any) -> None:
    """Refuse what is no checkpoint of this or an earlier release."""
    version = checkpoint.get("format_version") if isinstance(checkpoint, dict) else None
    if not isinstance(version, int):
        raise ValueError("This checkpoint was not written by torchrda. Give the folder of a run.")
    if version > FORMAT_VERSION:
        raise ValueError(f"This checkpoint has format {version}, from a later torchrda. Upgrade torchrda.")


def blueprint(predictor: Predictor) -> dict[str, Any]:
    """The plain values that `rebuild` needs beside the settings."""
    outcome = predictor.outcome and [*predictor.outcome[:-1], [*map(list, predictor.outcome.findings)]]
    parts = {"encoder": predictor.encoder.spec(), "classes": predictor.classes, "outcome": outcome}
    return {"format_version": FORMAT_VERSION, "tuned": predictor.tuned, **parts}


def rebuild(saved: Mapping[str, Any], settings: Settings, encoder: Any = None) -> Predictor:
    """The predictor of a `blueprint`, ready for its state. An `encoder` of the user's own must be given."""
    if not isinstance(encoder, Encoder):
        encoder = restore_encoder(saved["encoder"], encoder if isinstance(encoder, nn.Module) else None)
    predictor = make_predictor(settings | {"fine_tune": is_tuned(saved)}, encoder, saved["classes"])
    predictor.outcome = saved_outcome(saved)
    return predictor


def is_tuned(saved: Mapping[str, Any]) -> bool:
    """Up to format 4, a pretrained encoder that was not frozen trained end to end."""
    return saved.get("tuned", False)


def saved_outcome(saved: Mapping[str, Any]) -> Outcome | None:
    outcome = saved.get("outcome")
    return Outcome._make([*outcome[:-1], tuple(map(Finding._make, outcome[-1]))]) if outcome else None


def upgrade_state(state: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Give a `LambdaShiftModule`'s `state` today's names. Return what formats 1 and 2 held of the loss."""
    for old, new in _RENAMED.items():
        state.update(take(state, prefix + old, prefix + new))
    upgrade_regions(state, f"{prefix}recipe.regions.", f"{prefix}predictor.body.")
    take(state, f"{prefix}recipe.regions.")  # a regression's regions serve only its training
    return take(state, f"{prefix}recipe.criterion.")


def upgrade_regions(state: dict[str, Any], prefix: str, body: str) -> None:
    """Move what `LearnedRegions` or `ReweightedRegions` held in formats 1 and 2 below `body`."""
    if f"{prefix}components.scale" in state:
        state.update(take(state, f"{prefix}components.", f"{body}components."))
        for name in ("projection", "origin", "prototypes", "weight", "bias"):
            state[f"{body}regions.{name}"] = state.pop(prefix + name)
        cosine = torch.tensor(len(state[f"{body}components.scale"]) > 64)  # the width decided
        state.update({f"{body}{part}.cosine": cosine for part in ("components", "regions")})
    elif f"{prefix}basis" in state:
        mean, no = state.pop(f"{prefix}mean"), torch.tensor(False)
        parts = {"centre": mean, "scale": torch.ones_like(mean), "basis": state.pop(f"{prefix}basis")}
        parts |= {"limits": mean.expand(2, -1), "columns": torch.arange(len(mean))}
        state.update(take(parts | dict.fromkeys(("cosine", "logarithm", "clip"), no), "", body))
    _upgrade_body(state, body)


def _upgrade_body(state: dict[str, Any], body: str) -> None:
    """Up to format 3, a frozen classifier was one candidate, and columns were neither bent nor aligned."""
    fresh: nn.Module
    if f"{body}regions.prototypes" in state:
        state.update(take(state, f"{body}regions.", f"{body}views.0.rules.0."))
        fresh = Candidates()
    elif f"{body}basis" in state:
        fresh = Components()
    else:
        return
    state.update(fresh.state_dict(prefix=body) | state)
