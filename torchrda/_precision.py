"""Devices without float64, and training in half precision."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import chain
from typing import Any, Self

import torch
from torch import Tensor, nn

HALF = (torch.float16, torch.bfloat16)
FARTHEST = 1e6  # standard deviations, whose squares float32 still holds


@cache
def float64_device(device: torch.device) -> torch.device:
    """`device` or, if it has no float64 as Apple's GPUs do not, the CPU."""
    try:
        torch.zeros(1, dtype=torch.float64, device=device)
    except (TypeError, RuntimeError):
        return torch.device("cpu")
    return device


def float64(values: Tensor) -> Tensor:
    """`values` in float64, on the nearest device that has it."""
    return values.to(float64_device(values.device)).double()


def device_of(module: nn.Module) -> torch.device:
    return next(chain(module.parameters(), module.buffers()), torch.empty(0)).device


@contextmanager
def on_float64_device(module: nn.Module) -> Iterator[None]:
    """Keep `module` for a while where it can compute in float64."""
    device = device_of(module)
    module.to(float64_device(device))
    try:
        yield
    finally:
        module.to(device)


def never_half(convert: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """`convert`, as `nn.Module.to` applies it, but where it would round to half precision it only moves."""

    def guarded(tensor: Tensor) -> Tensor:
        converted = convert(tensor)
        return tensor.to(converted.device) if converted.dtype in HALF else converted

    return guarded


class FullPrecision(nn.Module):
    """A module that stays in float32 when the model around it is cast to half precision."""

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        return super()._apply(never_half(fn), recurse)
