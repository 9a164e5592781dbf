"""The interface of every alignment."""

from contextlib import suppress
from typing import Any, ClassVar, Self

from torch import Tensor

from torchrda._modules import Family


class Alignment(Family):
    """A map from the target's frozen features to the source's, applied before anything else is learned.

    A new kind takes no arguments, implements `fit` and `forward`, and keeps what it learns in buffers. Its
    `name` is then a value of the setting `alignment`.

    >>> class Centring(Alignment, name="centring"):
    ...     def __init__(self):
    ...         super().__init__("offset")  # an empty buffer
    ...
    ...     def fit(self, source, labels, target):
    ...         self.offset = source.mean(0) - target.mean(0)
    ...         return self
    ...
    ...     def forward(self, features):
    ...         return features + self.offset
    >>> Centring().fit(Tensor([[1.0]]), Tensor([0]), Tensor([[3.0]]))(Tensor([[4.0]]))
    tensor([[2.]])
    """

    kinds: ClassVar[dict[str, Any]] = {}

    def fit(self, source: Tensor, labels: Tensor, target: Tensor) -> Self:
        """Learn the map from dense source rows (N, D), their labels (N,) and target rows (M, D)."""
        raise NotImplementedError

    def forward(self, features: Tensor) -> Tensor:
        """Target rows as they would be in the source, (M, D) → (M, D). Each row is mapped on its own."""
        raise NotImplementedError

    def _check(self, rows: Tensor) -> None:
        """Refuse a fitted alignment that gives no features, or that a checkpoint would not restore."""
        name, mapped, restored = type(self).__name__, self(rows), type(self)().to(rows.device)
        if not (isinstance(mapped, Tensor) and mapped.shape == rows.shape and mapped.isfinite().all()):
            raise ValueError(f"{name}.forward must return a finite tensor of the same shape as its input.")
        with suppress(AttributeError, RuntimeError, TypeError):
            restored.load_state_dict(self.state_dict())
            if restored(rows).allclose(mapped):
                return
        raise ValueError(f"{name} would not survive saving. Keep what it learns in buffers from __init__.")
