"""Texts as sparse rows of weighted words."""

from typing import Any, Self

import numpy as np

from torchrda._privacy import WORD_ROWS
from torchrda.encoders.inputs import require_kind
from torchrda.encoders.plain import Vectoriser

MAX_TERMS = 10_000
TERMS: dict[str, Any] = {"token_pattern": r"\b\w\w+\b", "ngram_range": (1, 2)}


class Tfidf(Vectoriser):
    """Sparse TF-IDF of words and pairs of words.

    Args:
        binary: Whether a term counts once however often a text has it. If not, the count's logarithm does.
    """

    geometry = "embedding"

    def __init__(self, terms: list[str], idf: list[float], *, binary: bool = False) -> None:
        super().__init__()
        self.terms, self.idf, self.binary = terms, idf, binary
        self.out_features = len(terms)

    @classmethod
    def fit(cls, texts: list[str]) -> Self:
        try:
            fitted = _vectoriser(max_features=MAX_TERMS, min_df=WORD_ROWS, binary=True).fit(texts)
        except ValueError as error:
            raise ValueError(
                f"No word occurs in {WORD_ROWS} texts. Check that `text` names the text."
            ) from error
        return cls(fitted.get_feature_names_out().tolist(), fitted.idf_.tolist(), binary=True)

    def spec(self) -> dict[str, Any]:
        return {"type": "tfidf", "terms": self.terms, "idf": self.idf, "binary": self.binary}

    def encode(self, inputs: Any) -> Any:
        require_kind(inputs, "text", encoder="tfidf")
        vectoriser = _vectoriser(vocabulary=self.terms, binary=self.binary)
        vectoriser.idf_ = np.array(self.idf, np.float32)
        return vectoriser.transform(inputs)


def _vectoriser(**options: Any) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(sublinear_tf=True, dtype=np.float32, **TERMS, **options)
