"""Text encoders."""

import json
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from torchrda.encoders.base import Encoder
from torchrda.encoders.hub import empty_transformer, fetching, load_transformer
from torchrda.encoders.inputs import require_kind
from torchrda.encoders.plain import Vectoriser

MAX_TOKENS = 256
MAX_TERMS = 10_000
PADDING = -1


class Tokens(Dataset[Tensor]):
    """The token indices of each text, padded to one length."""

    def __init__(self, texts: list[str], tokenizer: Any) -> None:
        self.texts, self.tokenizer = texts, tokenizer

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, index: int) -> Tensor:
        ids = self.tokenizer.encode(self.texts[index]).ids
        return torch.tensor(ids + [PADDING] * (self.tokenizer.truncation["max_length"] - len(ids)))


class Sentence(Encoder):
    """A transformer's tokens, averaged or the first alone as the model prescribes, at unit length."""

    costly = True
    model: Any

    def __init__(self, config: str, tokenizer: str, first_token: bool, model: Any = None) -> None:
        from tokenizers import Tokenizer

        super().__init__()
        self.config, self.first_token = config, first_token
        self.tokenizer_json, self.tokenizer = tokenizer, Tokenizer.from_str(tokenizer)
        self.model = empty_transformer(config) if model is None else model
        if getattr(self.model, "pooler", None) is not None:
            self.model.pooler = None  # unused, and random in some models, which would defeat the cache
        self.out_features = self.model.config.hidden_size

    @classmethod
    def load(cls, name: str) -> Self:
        from transformers import AutoTokenizer
        from transformers.utils import cached_file

        model, config = load_transformer(name)
        with fetching(name):
            wrapper = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            tokenizer = wrapper.backend_tokenizer
        tokenizer.no_padding()
        tokenizer.enable_truncation(min(MAX_TOKENS, wrapper.model_max_length))
        try:
            pooling = json.loads(Path(cached_file(name, "1_Pooling/config.json")).read_bytes())
        except (OSError, TypeError):  # a plain transformer has no such file
            pooling = {}
        first_token = bool(pooling.get("pooling_mode_cls_token")) or pooling.get("pooling_mode") == "cls"
        return cls(config, tokenizer.to_str(), first_token, model)

    def spec(self) -> dict[str, Any]:
        settings = {"config": self.config, "tokenizer": self.tokenizer_json, "first_token": self.first_token}
        return {"type": "sentence", **settings}

    def dataset(self, inputs: Any) -> Tokens:
        require_kind(inputs, "text", encoder="sentence")
        return Tokens(inputs, self.tokenizer)

    def forward(self, batch: Tensor) -> Tensor:
        batch = batch[:, : max(int((batch != PADDING).sum(1).max()), 1)]
        mask = batch != PADDING
        tokens = self.model(input_ids=batch.clamp(min=0), attention_mask=mask.long()).last_hidden_state
        pooled = tokens[:, 0] if self.first_token else (tokens * mask[..., None]).sum(1)
        return nn.functional.normalize(pooled, dim=1)


class Tfidf(Vectoriser):
    """Sparse TF-IDF of words and pairs of words."""

    def __init__(self, terms: list[str], idf: list[float]) -> None:
        super().__init__()
        self.terms, self.idf = terms, idf
        self.out_features = len(terms)

    @classmethod
    def fit(cls, texts: list[str]) -> Self:
        try:
            fitted = _vectoriser(max_features=MAX_TERMS, min_df=2).fit(texts)
        except ValueError as error:
            raise ValueError("No word occurs in two texts. Check that --data.text names the text.") from error
        return cls(fitted.get_feature_names_out().tolist(), fitted.idf_.tolist())

    def spec(self) -> dict[str, Any]:
        return {"type": "tfidf", "terms": self.terms, "idf": self.idf}

    def encode(self, inputs: Any) -> Any:
        require_kind(inputs, "text", encoder="tfidf")
        vectoriser = _vectoriser(vocabulary=self.terms)
        vectoriser.idf_ = np.array(self.idf, np.float32)
        return vectoriser.transform(inputs)


def _vectoriser(**options: Any) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, dtype=np.float32, **options)
