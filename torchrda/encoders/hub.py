"""Pretrained models from the Hugging Face hub, or from a folder in its format."""

import copy
import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from torchrda._modules import take
from torchrda._progress import bars_shown
from torchrda.encoders.base import Encoder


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
def fetching(name: str) -> Iterator[None]:
    """Turn the many ways in which a download fails into one line."""
    try:
        with _quiet():
            yield
    except Exception as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise OSError(
            f"Cannot load the encoder {name!r}. Check its name and the network, or give a folder that holds "
            f"the model. ({cause})"
        ) from error


def load_transformer(name: str) -> tuple[nn.Module, str]:
    """A pretrained model in float32, and the configuration from which `empty_transformer` rebuilds it."""
    from transformers import AutoModel

    with fetching(name):
        model = AutoModel.from_pretrained(name, trust_remote_code=False, use_safetensors=True).float()
    config: dict[str, Any] = json.loads(model.config.to_json_string(use_diff=False))
    for incidental in ("_name_or_path", "transformers_version", "dtype", "torch_dtype"):
        config.pop(incidental, None)
    return model.train(), json.dumps(config, sort_keys=True)


def empty_transformer(config: str) -> nn.Module:
    """The model of `config` with random weights. It needs no network."""
    from transformers import AutoConfig, AutoModel

    return AutoModel.from_config(AutoConfig.for_model(**json.loads(config)), trust_remote_code=False)


def published_weights(model: nn.Module) -> dict[str, Tensor]:
    """The weights under the names that the hub's files use, which every version of transformers reads."""
    try:
        from transformers.core_model_loading import revert_weight_conversion
    except ImportError:  # before version 5, a model in memory has those names
        return model.state_dict()
    return revert_weight_conversion(model, model.state_dict())


def current_weights(model: Any, saved: dict[str, Tensor]) -> dict[str, Tensor]:
    """The `saved` weights under the names that `model` has in this version of transformers."""
    from transformers.utils import logging

    names, level = model.state_dict().keys(), logging.get_verbosity()
    if saved.keys() == names:
        return saved
    logging.set_verbosity_error()  # it would report the layers that we have removed
    try:
        with _quiet(), torch.random.fork_rng(devices=[]):
            options = {"config": copy.deepcopy(model.config), "state_dict": dict(saved)}
            loaded, report = type(model).from_pretrained(None, **options, output_loading_info=True)
    finally:
        logging.set_verbosity(level)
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
