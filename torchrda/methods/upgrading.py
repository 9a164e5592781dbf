"""A model's checkpoint of each released format, as one of today's."""

from typing import Any

import torch
from torch import nn

from torchrda._modules import take
from torchrda.methods.base import BUILT_IN
from torchrda.methods.released import ReleasedMixture
from torchrda.methods.saving import FORMAT_VERSION
from torchrda.shift.gain_offset import GainOffset
from torchrda.space.components import Components

_BODY = "predictor.body."
_RETIRED = "weighed", "candidate", "uncertain_shares"  # findings; a run's metrics keep their sentences
_RENAMED = {
    "encoder.": "predictor.encoder.",
    "recipe.neck.": _BODY,
    "recipe.head.": "predictor.head.",
    "recipe.scale": "predictor.head.scale",
}


def format_of(checkpoint: Any) -> int:
    """The format of a checkpoint of this or an earlier release. Any other is refused."""
    version = checkpoint.get("format_version") if isinstance(checkpoint, dict) else None
    if not isinstance(version, int):
        raise ValueError("This checkpoint was not written by torchrda. Give the folder of a run.")
    if version > FORMAT_VERSION:
        raise ValueError(f"This checkpoint has format {version}, from a later torchrda. Upgrade torchrda.")
    if version not in (1, 8, FORMAT_VERSION):
        raise ValueError(f"This checkpoint has format {version}, which no release wrote. Fit the run again.")
    return version


def upgrade(checkpoint: dict[str, Any]) -> None:
    """Bring the checkpoint of a `LambdaShiftModule` to today's format, in place."""
    if (version := format_of(checkpoint)) == 1:
        _from_format_1(checkpoint)
    if version < FORMAT_VERSION:
        state = checkpoint["state_dict"]
        if checkpoint["encoder"]["type"] == "signals":
            checkpoint["encoder"]["type"] = "releasedsignals"
        if outcome := checkpoint["outcome"]:
            outcome[-1] = [each for each in outcome[-1] if each[0] not in _RETIRED]
        checkpoint["mixture"] = f"{_BODY}components.basis" in state
        built_in = checkpoint["hyper_parameters"].get("alignment", "auto") in BUILT_IN
        checkpoint["built_in"] = "gain_offset" if built_in and "predictor.alignment.gain" in state else None
        # Training cannot go on with such a body, so it goes on with the one that today's method has fitted.
        checkpoint["outdated_body"] = checkpoint["mixture"] or f"{_BODY}basis" in state
    checkpoint["format_version"] = FORMAT_VERSION


def _from_format_1(checkpoint: dict[str, Any]) -> None:
    """It knew no fine-tuning, and its frozen classifier was one candidate on unaligned columns."""
    state, encoder = checkpoint["state_dict"], checkpoint["encoder"]
    if "first_token" in encoder:
        encoder["pooling"] = "cls" if encoder.pop("first_token") else "mean"
    for old, new in _RENAMED.items():
        state.update(take(state, old, new))
    criterion, regions = take(state, "recipe.criterion."), take(state, "recipe.regions.")
    checkpoint |= {"tuned": False, "outcome": None, "criterion": criterion}
    if "prototypes" in regions:
        cosine = torch.tensor(len(regions["components.scale"]) > 64)  # the width decided
        body = take(regions, "components.", "components.") | {"components.cosine": cosine}
        _put(
            state, _BODY, ReleasedMixture(), body | take(regions | {"cosine": cosine}, "", "views.0.rules.0.")
        )
    elif regions:
        mean, no = regions["mean"], torch.tensor(False)
        body = {"centre": mean, "scale": torch.ones_like(mean), "basis": regions["basis"]}
        body |= {"limits": mean.expand(2, -1), "columns": torch.arange(len(mean))}
        _put(state, _BODY, Components(), body | dict.fromkeys(("cosine", "logarithm", "clip"), no))
        if not checkpoint["hyper_parameters"]["source_only"]:
            _put(state, "predictor.alignment.", GainOffset(), {})


def _put(state: dict[str, Any], prefix: str, empty: nn.Module, saved: dict[str, Any]) -> None:
    """Add what was `saved` of a module, and for the rest the state of an `empty` one."""
    state.update(take(empty.state_dict() | saved, "", prefix))
