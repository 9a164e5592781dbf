"""The kinds of input, as encoders see them."""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from torchrda._windows import SIGNALS_HINT

Shape = tuple[int, ...]


def kind_of(inputs: Any) -> str:
    """One of "features", "sparse", "table", "images", "text" and "dataset"."""
    if isinstance(inputs, np.ndarray | Tensor):
        return "features"
    for attribute, kind in (("tocsr", "sparse"), ("iloc", "table"), ("shaped", "images")):
        if hasattr(inputs, attribute):
            return kind
    return "text" if isinstance(inputs, list | tuple) and isinstance(inputs[0], str) else "dataset"


def require_kind(inputs: Any, *kinds: str, encoder: str) -> str:
    """The kind of `inputs`, if it is one of `kinds`."""
    kind = kind_of(inputs)
    if kind in kinds:
        return kind
    text = kind == "table" and "text" in kinds
    remedy = "Name the text column with `text`" if text else "Give it such input, or use another encoder"
    hint = f" {SIGNALS_HINT}" * ((encoder, kind) in (("signals", "images"), ("cnn", "features")))
    raise ValueError(f"The encoder {encoder!r} takes {' or '.join(kinds)}, not {kind} input. {remedy}.{hint}")


def row_shape(inputs: Any, image_size: int | None = None) -> Shape:
    """The shape of one row. Images are made square if `image_size` is given."""
    kind = kind_of(inputs)
    if kind == "images":
        return (inputs.shape[0], image_size, image_size) if image_size else inputs.shape
    return tuple(torch.as_tensor(inputs[0]).shape if kind == "dataset" else inputs.shape[1:])


def content_keys(inputs: Any) -> list[str] | None:
    """A hash of each row's content. A user's Dataset has none, as it may change from call to call."""
    kind = kind_of(inputs)
    if kind == "text":
        return [hashlib.sha256(text.encode()).hexdigest() for text in inputs]
    return inputs.keys() if kind == "images" else None


def unit_range(batch: Tensor) -> Tensor:
    """Bytes of images as floats in [0, 1]. Anything else is the user's own preparation, and stays."""
    return batch / 255 if batch.dtype == torch.uint8 and batch.ndim == 4 else batch


class Mapped(Dataset[Tensor]):
    """`function` of each of the `rows`, which it gets one at a time. By default they are a matrix's."""

    def __init__(self, rows: Any, function: Callable[[Any], Tensor] | None = None) -> None:
        self.rows, self.function = rows, function or _dense

    def __len__(self) -> int:
        return self.rows.shape[0] if hasattr(self.rows, "tocsr") else len(self.rows)

    def __getitem__(self, index: int) -> Tensor:
        return self.function(self.rows[int(index)])


def _dense(row: Any) -> Tensor:
    dense = row.toarray().ravel() if hasattr(row, "toarray") else np.asarray(row)
    return torch.from_numpy(dense.astype(np.float32))
