"""What our modules share: state that the data sizes, and kinds that a setting can name."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from torchrda._precision import FullPrecision


class DataSizedModule(FullPrecision):
    """A module whose tensors are sized by the data, so a `state_dict` loads into a fresh instance.

    It starts with a buffer for each name: an empty one, or the tensor given by keyword.
    """

    def __init__(self, *args: Any, **kwargs: Tensor) -> None:
        super().__init__()
        for name, values in ({name: Tensor() for name in args} | kwargs).items():
            self.register_buffer(name, values)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        for name, own in (self._buffers | self._parameters).items():
            saved = state_dict.get(prefix + name)
            if own is not None and saved is not None and saved.shape != own.shape:
                fresh = saved.new_empty(saved.shape, device=own.device)
                setattr(self, name, nn.Parameter(fresh) if name in self._parameters else fresh)
        super()._load_from_state_dict(state_dict, prefix, *args)


class Family(DataSizedModule):
    """A family of modules. `class Mine(Family, name="mine")` makes "mine" a value of its setting.

    A checkpoint holds only that name, so opening one never imports anything.
    """

    kinds: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, name: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if name is not None:
            cls.kinds[name] = cls

    @classmethod
    def named(cls, name: str) -> type[Self]:
        """The subclass of that name."""
        if name not in cls.kinds:
            raise ValueError(
                f"No kind of {cls.__name__.lower()} is named {name!r}; the known ones are {[*cls.kinds]}. "
                f'Define it as class X({cls.__name__}, name="x"), and import its file or set `plugin`.'
            )
        return cls.kinds[name]


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Evaluation mode, after which each submodule gets its own mode back."""
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        yield
    finally:
        for part, mode in modes:
            part.training = mode


def exporting() -> bool:
    """Whether `torch.export` is tracing, so that nothing may depend on values or on the batch size."""
    return getattr(torch.compiler, "is_exporting", torch.compiler.is_compiling)()  # torch 2.6 lacks the first


def take(state: dict[str, Any], prefix: str, new: str = "") -> dict[str, Any]:
    """Remove the entries below `prefix` from a `state_dict`, and return them below `new`."""
    return {new + name[len(prefix) :]: state.pop(name) for name in list(state) if name.startswith(prefix)}
