"""Pretrained models from the Hugging Face hub, or from a folder in its format."""

import copy
import json
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import PureWindowsPath
from typing import Any

import torch
from torch import Tensor, nn

from torchrda._modules import evaluating, take
from torchrda._progress import bars_shown
from torchrda.encoders.base import Encoder

_UNUSED = r"\b(pooler|mask_token|masked_spec_embed)\b"  # weights that have no part in the features


@contextmanager
def _quiet() -> Iterator[None]:
    """The hub's progress bars follow ours."""
    from huggingface_hub.utils import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

    switches = [(not are_progress_bars_disabled(), disable_progress_bars, enable_progress_bars)]
    if "transformers" in sys.modules:  # importing it takes seconds, and timm needs none of it
        from transformers.utils import logging

        on = logging.is_progress_bar_enabled()
        switches.append((on, logging.disable_progress_bar, logging.enable_progress_bar))
    with ExitStack() as stack:
        for on, disable, enable in switches:
            if on and not bars_shown():
                disable()
                stack.callback(enable)
        yield


@contextmanager
def _unreported() -> Iterator[None]:
    """transformers would list the weights that we do not use, or have removed."""
    from transformers.utils import logging

    level = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)


@contextmanager
def fetching(name: str) -> Iterator[None]:
    """Turn the many ways in which a download fails into one line."""
    try:
        with _quiet():
            yield
    except Exception as error:
        raise OSError(
            f"Cannot load the encoder {name!r}. Check its name and the network, or give a folder that holds "
            f"the model. ({_first_line(error)})"
        ) from error


def _first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0]


def refusal(name: str, reason: str) -> ValueError:
    return ValueError(
        f"The encoder {name!r} {reason}. Use another model, or compute its features yourself and give them "
        "to features.yaml."
    )


def try_out(encoder: Encoder, name: str, batch: Tensor, described: str) -> None:
    """Refuse an `encoder` that fails on a made-up `batch`, before any time is spent on the user's rows."""
    try:
        with evaluating(encoder), torch.no_grad():
            encoder(batch)
    except Exception as error:
        raise refusal(name, f"cannot encode {described} ({_first_line(error)})") from error


def load_config(name: str, *takes: str) -> Any:
    """The configuration of a model, if it `takes` one of these inputs, by transformers' names for them."""
    from transformers import MODEL_MAPPING, AutoConfig

    with fetching(name):
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    if getattr(MODEL_MAPPING.get(type(config), None), "main_input_name", takes[0]) not in takes:
        inputs = {"input_ids": "text", "pixel_values": "images"}.get(takes[0], "sound")
        raise refusal(name, f"is a model of the type {config.model_type!r}, which does not take {inputs}")
    return config


def load_transformer(name: str, config: Any) -> tuple[nn.Module, str]:
    """A pretrained model in float32, and the configuration from which `empty_transformer` rebuilds it."""
    options = {"trust_remote_code": False, "use_safetensors": True, "output_loading_info": True}
    with fetching(name), _unreported():
        model, report = _loader(config).from_pretrained(name, **options)
    if random := sorted(key for key in report["missing_keys"] if not re.search(_UNUSED, key)):
        raise refusal(name, f"has no weights for {random[0]}, so its features would be random")
    settings = json.loads(model.config.to_json_string(use_diff=False), object_hook=_without_paths)
    for incidental in ("transformers_version", "dtype", "torch_dtype"):
        settings.pop(incidental, None)
    return model.float().train(), json.dumps(settings, sort_keys=True)


def _without_paths(settings: dict[str, Any]) -> dict[str, Any]:
    """A configuration notes where it and its parts were loaded from, and training scripts add their own."""

    def is_path(value: Any) -> bool:  # Windows' rules know the roots of both kinds of system
        if isinstance(value, list):
            return any(map(is_path, value))
        return isinstance(value, str) and bool(PureWindowsPath(value).root)

    return {key: x for key, x in settings.items() if not key.endswith("name_or_path") and not is_path(x)}


def empty_transformer(config: str) -> nn.Module:
    """The model of `config` with random weights. It needs no network."""
    from transformers import AutoConfig

    parsed = AutoConfig.for_model(**json.loads(config))
    return _loader(parsed).from_config(parsed, trust_remote_code=False)


def _loader(config: Any) -> Any:
    """For a model such as T5, it leaves out the decoder."""
    from transformers import MODEL_FOR_TEXT_ENCODING_MAPPING, AutoModel, AutoModelForTextEncoding

    return AutoModelForTextEncoding if type(config) in MODEL_FOR_TEXT_ENCODING_MAPPING else AutoModel


def published_weights(model: nn.Module) -> dict[str, Tensor]:
    """The weights under the names that the hub's files use, which every version of transformers reads."""
    try:
        from transformers.core_model_loading import revert_weight_conversion
    except ImportError:  # before version 5, a model in memory has those names
        return model.state_dict()
    return revert_weight_conversion(model, model.state_dict())


def current_weights(model: Any, saved: dict[str, Tensor]) -> dict[str, Tensor]:
    """The `saved` weights under the names that `model` has in this version of transformers."""
    if saved.keys() == (names := model.state_dict().keys()):
        return saved
    with _quiet(), _unreported(), torch.random.fork_rng(devices=[]):
        options = {"config": copy.deepcopy(model.config), "state_dict": dict(saved)}
        loaded, report = type(model).from_pretrained(None, **options, output_loading_info=True)
    weights = loaded.state_dict()
    return {name: weights[name] for name in names if name not in report["missing_keys"]}


class Transformer(Encoder):
    """An encoder around a `model` from transformers, which renames weights from version to version."""

    model: Any

    def portable_state(self) -> dict[str, Tensor]:
        others = {name: each for name, each in self.state_dict().items() if not name.startswith("model.")}
        return others | take(published_weights(self.model), "", "model.")

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        start = f"{prefix}model."
        if saved := take(state_dict, start):
            state_dict.update(take(current_weights(self.model, saved), "", start))
        super()._load_from_state_dict(state_dict, prefix, *args)
