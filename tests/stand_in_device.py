"""A stand-in for a GPU. It computes on the CPU, and is as strict as CUDA and MPS together.

It refuses an operation that mixes its tensors with the CPU's, any float64, a CPU's random
generator and `.numpy()`. Installing it cannot be undone, so it needs a process of its own.
"""

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "standin"
aten = torch.ops.aten
COPIES = (aten.copy_.default, aten._to_copy.default)
INDEXING = (aten.index.Tensor, aten.index_put_.default, aten.index_put.default)
INDEXING += (aten._index_put_impl_.default,)
libraries = []  # a registration lasts as long as its object


class DeviceTensor(torch.Tensor):
    """Tells PyTorch that it is on the device, and keeps its values in a CPU tensor."""

    operations = 0
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        if values.dtype == torch.float64:
            raise TypeError("The device has no float64.")
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        with torch.inference_mode(values.is_inference()):
            tensor = torch.Tensor._make_wrapper_subclass(
                cls, values.shape, dtype=values.dtype, device=f"{NAME}:0", **layout
            )
        tensor.on_cpu = values
        return tensor

    def __repr__(self):
        return f"DeviceTensor({self.on_cpu})"

    def tolist(self):
        return self.on_cpu.tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return compute(operation, *args, **(kwargs or {}))


def compute(operation, *args, **kwargs):
    """Run the operation on the CPU, if a real device would accept it."""
    DeviceTensor.operations += 1
    inputs = tree_leaves((args, kwargs))
    # A tensor on the device may be indexed from the CPU, but not the other way round.
    checked = tree_leaves((args[0], args[2:])) if operation in INDEXING else inputs
    for x in () if operation in COPIES else checked:
        is_on_cpu = isinstance(x, torch.Tensor) and not isinstance(x, DeviceTensor)
        if (is_on_cpu and x.ndim) or isinstance(x, torch.Generator):
            raise RuntimeError(f"{operation} mixes the device with the CPU.")
    leaves_device = getattr(kwargs.get("device"), "type", NAME) == "cpu"
    if "device" in kwargs:
        kwargs["device"] = torch.device("cpu")
    plain_args, plain_kwargs = tree_map(lambda x: getattr(x, "on_cpu", x), (args, kwargs))
    result = operation(*plain_args, **plain_kwargs)
    if leaves_device:
        return result
    given = {id(getattr(x, "on_cpu", x)): x for x in inputs}

    def on_device(x):
        if not isinstance(x, torch.Tensor):
            return x
        same = given.get(id(x))  # an operation in place returns its input
        return same if same is not None and same.shape == x.shape else DeviceTensor(x)

    return tree_map(on_device, result)


def in_half_precision(operation):
    def run(*args):
        args = tree_map(lambda x: x.half() if isinstance(x, torch.Tensor) else x, args)
        with torch.autocast(NAME, enabled=False):
            return operation(*args)

    return run


def install():
    _setup_privateuseone_for_python_backend(rename=NAME)
    getattr(torch, NAME).get_amp_supported_dtype = lambda: [torch.float16]
    everything, single = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    libraries.extend([everything, single])
    everything.fallback(compute, "PrivateUse1")
    everything.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    for factory in (aten.arange.default, aten.arange.start, aten.arange.start_step):
        single.impl(factory, lambda *a, f=factory, **k: compute(f, *a, **k), "PrivateUse1")
    # torch.tensor(..., device=...) copies with the tensor's own dispatch turned off.
    single.impl("_copy_from", lambda x, to, _=False: compute(COPIES[0], to, x), "PrivateUse1")
    for product in (aten.linear.default, aten.matmul.default):
        single.impl(product, in_half_precision(product), "AutocastPrivateUse1")
    # As on a real device, moving a network keeps each parameter the same object.
    torch.__future__.set_swap_module_params_on_conversion(True)
