"""A device that computes on the CPU, but refuses float64 as Apple's GPUs do, and tensors from elsewhere.

Importing this registers the device with torch for good, so it belongs in a process of its own.
"""

import torch
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
MAY_MIX = (aten.copy_, aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


class Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]


backend_registration._setup_privateuseone_for_python_backend("simulated", Backend())
DEVICE = torch.device("simulated", 0)


class Simulated(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        if held.dtype == torch.float64:
            raise TypeError("Cannot convert a tensor to float64, as this device does not support it.")
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=DEVICE, **layout)
        tensor.held = held
        return tensor

    def __repr__(self):
        return f"Simulated({self.held})"

    def __format__(self, form):
        return format(self.held, form)

    def tolist(self):
        return self.held.tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args, kwargs):
        return compute(operation, *args, **kwargs)


def compute(operation, *args, **kwargs):
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    if operation.overloadpacket not in MAY_MIX and any(each.is_cpu and each.ndim for each in tensors):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {operation}.")
    args, kwargs = tree_map_only(Simulated, lambda each: each.held, (args, kwargs))
    device = kwargs.get("device") or DEVICE
    found = operation(*args, **kwargs | ({"device": "cpu"} if "device" in kwargs else {}))
    if operation._schema.is_mutable:
        given = {id(getattr(each, "held", each)): each for each in tensors}
        return tree_map_only(
            torch.Tensor, lambda each: given[id(each)] if id(each) in given else Simulated(each), found
        )
    with torch.inference_mode(
        torch.is_inference_mode_enabled() and not (operation.is_view and not tensors[0].is_inference())
    ):
        return found if device.type == "cpu" else tree_map_only(torch.Tensor, Simulated, found)


def copy_from(source, destination, non_blocking=False):
    getattr(destination, "held", destination).copy_(getattr(source, "held", source))
    return destination


LIBRARY = torch.library.Library("aten", "IMPL")
LIBRARY.impl("_copy_from", copy_from, "PrivateUse1")
for factory in (
    aten.empty.memory_format,
    aten.empty_strided.default,
    aten.arange.start_step,
    aten.eye.default,
    aten.eye.m,
):
    LIBRARY.impl(factory, lambda *args, _op=factory, **kwargs: compute(_op, *args, **kwargs), "PrivateUse1")


class Accelerator(CPUAccelerator):
    def setup_device(self, device):
        pass


def strategy():
    return SingleDeviceStrategy(DEVICE, Accelerator())
