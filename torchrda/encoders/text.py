"""Texts through a pretrained transformer."""

import sys
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from torchrda._modules import exporting
from torchrda.encoders.hub import (
    Transformer,
    empty_transformer,
    fetching,
    load_config,
    load_transformer,
    refusal,
    try_out,
)
from torchrda.encoders.inputs import Mapped, require_kind
from torchrda.encoders.model_files import ModelFiles
from torchrda.encoders.sentence_settings import PLAIN_LENGTH, sentence_settings

PADDING = -1


def _tokens(tokenizer: Any, text: str) -> Tensor:
    """Its token indices, padded to one length."""
    ids = tokenizer.encode(text).ids
    return torch.tensor(ids + [PADDING] * (tokenizer.truncation["max_length"] - len(ids)))


def _load_tokenizer(files: ModelFiles) -> Any:
    """transformers takes a file that it cannot reach for absent, and makes do even without a vocabulary."""
    from transformers import AutoTokenizer

    files.find("tokenizer_config.json")
    with fetching(files.name):
        wrapper = AutoTokenizer.from_pretrained(files.name, trust_remote_code=False)
    if not hasattr(wrapper, "backend_tokenizer"):
        raise refusal(files.name, "has a tokenizer that is written in Python, which a checkpoint cannot hold")
    if not any(map(files.find, ["tokenizer.json", *wrapper.vocab_files_names.values()])):
        raise refusal(files.name, "has no vocabulary among its files")
    return wrapper


class Sentence(Transformer):
    """A transformer's tokens, pooled as the model prescribes, at unit length."""

    costly, geometry = True, "embedding"

    def __init__(
        self,
        config: str,
        tokenizer: str,
        pooling: str = "mean",
        prefix: str = "",
        *,
        model: Any = None,
    ) -> None:
        from tokenizers import Tokenizer

        super().__init__()
        self.config, self.pooling, self.prefix = config, pooling, prefix
        self.tokenizer_json, self.tokenizer = tokenizer, Tokenizer.from_str(tokenizer)
        self.model = empty_transformer(config) if model is None else model
        if getattr(self.model, "pooler", None) is not None:
            self.model.pooler = None  # unused, and random in some models, which would defeat the cache
        self.out_features = self.model.config.hidden_size

    @classmethod
    def load(cls, name: str) -> Self:
        from tokenizers import normalizers

        config, files = load_config(name, "input_ids"), ModelFiles(name)
        settings, wrapper = sentence_settings(files), _load_tokenizer(files)
        if not hasattr(config, "hidden_size"):
            raise refusal(name, f"is a model of the type {config.model_type!r}, which is not for text alone")
        model, saved = load_transformer(name, config)
        tokenizer = wrapper.backend_tokenizer
        positions = getattr(config, "max_position_embeddings", 0)
        lengths = settings.length, wrapper.model_max_length, positions
        tokenizer.no_padding()
        tokenizer.enable_truncation(
            min((x for x in lengths if x and 0 < x <= sys.maxsize), default=PLAIN_LENGTH)
        )
        if settings.lower_case:
            steps = [normalizers.Lowercase(), tokenizer.normalizer]
            tokenizer.normalizer = normalizers.Sequence([step for step in steps if step is not None])
        encoder = cls(saved, tokenizer.to_str(), settings.pooling, settings.prefix, model=model)
        try_out(encoder, name, _tokens(tokenizer, "A short text.")[None], "a text by itself")
        return encoder

    def spec(self) -> dict[str, Any]:
        settings = {"tokenizer": self.tokenizer_json, "pooling": self.pooling, "prefix": self.prefix}
        return {"type": "sentence", "config": self.config, **settings}

    def dataset(self, inputs: Any) -> Mapped:
        require_kind(inputs, "text", encoder="sentence")
        return Mapped([self.prefix + text for text in inputs], partial(_tokens, self.tokenizer))

    def forward(self, batch: Tensor) -> Tensor:
        if not exporting():
            batch = batch[:, : max(int((batch != PADDING).sum(1).max()), 1)]
        mask = batch != PADDING
        tokens = self.model(input_ids=batch.clamp(min=0), attention_mask=mask.long()).last_hidden_state
        if self.pooling == "mean":
            pooled = (tokens * mask[..., None]).sum(1)
        elif self.pooling == "max":
            pooled = tokens.masked_fill(~mask[..., None], -1e4).amax(1)
        elif self.pooling == "last":
            pooled = tokens[torch.arange(batch.shape[0], device=batch.device), mask.sum(1) - 1]
        else:
            pooled = tokens[:, 0]
        return nn.functional.normalize(pooled, dim=1)
