"""Pretrained models from the Hugging Face hub, or from a folder in its format."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn


@contextmanager
def fetching(name: str) -> Iterator[None]:
    """Turn the many ways in which a download fails into one line."""
    try:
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
