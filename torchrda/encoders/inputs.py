"""The kinds of input, as encoders see them."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, default_collate

from torchrda._windows import SIGNALS_HINT

Shape = tuple[int, ...]
_KINDS = {
    "tocsr": "sparse",
    "iloc": "table",
    "shaped": "images",
    "resampled": "recordings",
}


def kind_of(inputs: Any) -> str:
    """One of "features", "sparse", "table", "images", "recordings", "text" and "dataset"."""
    if isinstance(inputs, np.ndarray | Tensor):
        return "features"
    for attribute, kind in _KINDS.items():
        if hasattr(inputs, attribute):
            return kind
    return "text" if isinstance(inputs, list | tuple) and isinstance(inputs[0], str) else "dataset"


def require_kind(inputs: Any, *kinds: str, encoder: str) -> str:
    """The kind of `inputs`, if it is one of `kinds`."""
    kind = kind_of(inputs)
    _refuse_several(inputs)
    if kind in kinds:
        return kind
    text = kind == "table" and "text" in kinds
    remedy = "Name the text column with `text`" if text else "Give it such input, or use another encoder"
    hint = f" {SIGNALS_HINT}" * ((encoder, kind) in (("signals", "images"), ("cnn", "features")))
    raise ValueError(f"The encoder {encoder!r} takes {' or '.join(kinds)}, not {kind} input. {remedy}.{hint}")


def row_shape(inputs: Any, image_size: int | None = None) -> Shape:
    """The shape of one row. Images are made square if `image_size` is given."""
    kind = kind_of(inputs)
    _refuse_several(inputs)
    if kind == "recordings":
        raise ValueError(
            "Recordings differ in length, and this encoder takes rows of one shape. Use the encoder "
            "'signals' or a speech model, or cut windows of one length and give them as an array."
        )
    if kind == "images":
        return (inputs.shape[0], image_size, image_size) if image_size else inputs.shape
    return tuple(torch.as_tensor(inputs[0]).shape if kind == "dataset" else inputs.shape[1:])


def _refuse_several(inputs: Any) -> None:
    if (form := getattr(inputs, "form", None)) and (count := len(form.names or ()) or form.count) > 1:
        raise ValueError(
            f"The rows have several inputs ({', '.join(form.names or [str(count)])}), which only a module of "
            "your own can take. Pass one as `encoder`, or leave out the entries of a dict that are no inputs "
            "with options=ReadOptions(drop=...)."
        )


def content_keys(inputs: Any) -> list[str] | None:
    """A hash of each row's content. A user's Dataset has none, as it may change from call to call."""
    kind = kind_of(inputs)
    if kind == "text":
        return [hashlib.sha256(text.encode()).hexdigest() for text in inputs]
    if isinstance(inputs, np.ndarray):
        return [hashlib.sha256(f"{x.dtype}{x.shape}".encode() + x.tobytes()).hexdigest() for x in inputs]
    return inputs.keys() if kind in ("images", "recordings") else None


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


class Parts:
    """A batch of several inputs, which is counted, sliced and moved as one tensor is.

    Attributes:
        whole: A dict or a tuple of tensors.
    """

    def __init__(self, whole: Any) -> None:
        self.whole = dict(whole) if isinstance(whole, Mapping) else tuple(whole)

    @property
    def tensors(self) -> list[Tensor]:
        return [*self.whole.values()] if isinstance(self.whole, dict) else [*self.whole]

    def map(self, function: Callable[..., Tensor], *others: "Parts") -> "Parts":
        """`function` of each tensor, and of its counterparts in the `others`."""
        if isinstance(self.whole, dict):
            return Parts({x: function(*(each.whole[x] for each in (self, *others))) for x in self.whole})
        return Parts(map(function, self.whole, *(each.whole for each in others)))

    def __len__(self) -> int:
        return len(self.tensors[0])

    def __getitem__(self, rows: slice) -> "Parts":
        return self.map(lambda part: part[rows])

    def to(self, *args: Any, **options: Any) -> "Parts":
        return self.map(lambda part: part.to(*args, **options))


def stack_rows(rows: Sequence[Any]) -> Any:
    """The batch that a `DataLoader` makes by default, with a remedy for rows of unequal shapes."""
    try:
        return default_collate(list(rows))
    except RuntimeError as error:
        raise ValueError(
            f"The rows cannot be stacked into a batch: {error}. Pad or resize them to one shape, as a "
            'tokeniser does with padding="max_length".'
        ) from error


def collate(rows: Sequence[Any]) -> Any:
    """The batch of rows from an encoder's `dataset`: a tensor, or `Parts`."""
    batch = stack_rows(rows)
    return batch if isinstance(batch, Tensor) else Parts(batch)


def joined(first: Any, second: Any) -> Any:
    """Two batches as one. None if they are `Parts` whose shapes differ, as those of padded texts may."""
    if isinstance(first, Tensor):
        return torch.cat([first, second])
    if any(a.shape[1:] != b.shape[1:] for a, b in zip(first.tensors, second.tensors, strict=True)):
        return None
    return first.map(lambda a, b: torch.cat([a, b]), second)
