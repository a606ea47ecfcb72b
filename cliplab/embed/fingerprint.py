"""Digests of everything that a feature depends on, so that no cache hides an edit.

Code is read from the running functions, not from their files. An edited file
that a notebook has not loaded again therefore cannot claim the old results, and
a change to a comment costs nothing.
"""

import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType

import torch
import xxhash
from torch import Tensor, nn

from cliplab.model import CLIP

# Known by name and version alone. All other code is followed.
LIBRARIES = sys.stdlib_module_names | {"torch", "numpy", "PIL", "pillow_heif", "tqdm"}


def tower_fingerprint(model: CLIP, tower: str, *extras: object) -> bytes | None:
    """A digest of the weights, settings and code of the "image" or the "text" tower.

    None if a hook is attached: it may do anything, so its results must not be kept.
    """
    digest = xxhash.xxh3_128(f"{tower} {torch.__version__}".encode())
    parts: list[object] = [type(model), model.logit_scale.device.type, *extras]
    parts.append(torch.get_float32_matmul_precision())
    for name, module in model.named_modules():
        if name and name.startswith("visual") != (tower == "image"):
            continue
        if module._forward_hooks or module._forward_pre_hooks:
            return None
        settings = {k: v for k, v in vars(module).items() if k[0] != "_" and k != "training"}
        parts += [name, type(module), settings, module._parameters, module._buffers]
    for piece in describe(parts, seen=set()):
        digest.update(piece.encode() if isinstance(piece, str) else piece)
    return digest.digest()


def weights_digest(network: nn.Module) -> str:
    """A digest of the numbers alone. Checkpoints hold it, so it must not change."""
    digest = xxhash.xxh3_128()
    for _name, tensor in sorted(network.state_dict().items()):
        digest.update(tensor.float().cpu().contiguous().numpy().reshape(-1).data)
    return digest.hexdigest()


def describe(thing: object, seen: set[int]) -> Iterator[str | memoryview]:
    """Text and bytes that change whenever the thing, or code that it calls, does."""
    match thing:
        case None | bool() | int() | float() | str() | bytes() | torch.dtype():
            yield ascii(thing) + ","
        case Tensor():
            yield f"{thing.dtype}{list(thing.shape)}"
            yield thing.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data
        case dict():
            yield from describe(list(thing.items()), seen)
        case set() | frozenset():
            yield ascii(sorted(map(ascii, thing)))
        case list() | tuple():
            yield f"{len(thing)}("
            for item in thing:
                yield from describe(item, seen)
        case CodeType():
            yield from describe((thing.co_code, thing.co_consts, thing.co_names), seen)
        case property():
            yield from describe(thing.fget, seen)
        case MethodType() | staticmethod() | classmethod():
            yield from describe(thing.__func__, seen)
        case FunctionType() | type():
            yield thing.__qualname__
            if id(thing) not in seen and not is_library(thing.__module__):
                seen.add(id(thing))
                yield from describe(ingredients(thing), seen)
        case _:
            yield getattr(thing, "__name__", type(thing).__name__)
            yield from describe(getattr(thing, "__wrapped__", None), seen)


def ingredients(thing: FunctionType | type) -> list[object]:
    """A class's members, or a function's code with all that it refers to."""
    if isinstance(thing, type):
        # Python adds members of its own, such as __slotnames__, when a class is first copied.
        members = [v for k, v in vars(thing).items() if not k.startswith("__") or callable(v)]
        return [*thing.__bases__, *members]
    names = sorted(set(names_in(thing.__code__)))
    used = [thing.__globals__[name] for name in names if name in thing.__globals__]
    for module in [x for x in used if isinstance(x, ModuleType) and not is_library(x.__name__)]:
        used += [vars(module)[name] for name in names if name in vars(module)]
    enclosed = [cell.cell_contents for cell in thing.__closure__ or ()]
    return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, *used, *enclosed]


def names_in(code: CodeType) -> Iterable[str]:
    """The global and attribute names in a function, and in those nested in it."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def is_library(module: str | None) -> bool:
    return str(module).split(".")[0] in LIBRARIES
