"""The cache's key for a tower: a digest of everything that its features depend on.

`describe` spells out the few kinds of value that it knows completely, and refuses every
other kind. A model that holds any other value gets no key, and nothing is stored for it.

Code is read from the running functions, not from their files. So a file that a notebook
has not loaded again cannot claim new results, and an edited comment costs nothing.
"""

import builtins
import dis
import sys
from collections import OrderedDict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy
import PIL
import torch
import xxhash
from torch import Tensor, nn

from cliplab.embed.shortcuts import has_hooks
from cliplab.loaded_model import LoadedModel
from cliplab.project import PACKAGE

# A name and a version describe their functions, except those that read files or draw at random.
LIBRARIES = {
    *("torch", "numpy", "transformers"),
    *("math", "collections", "itertools", "functools", "builtins"),
}
IMPURE_BUILTINS = {"open", "input", "eval", "exec", "globals", "__import__"}
IMPURE_FUNCTIONS = ("load", "from_file", "fromfile", "genfromtxt", "rand", "normal_", "uniform_")
OTHER_TOWERS_LAYERS = {"image": ("transformer", "token_embedding", "ln_final"), "text": ("visual",)}
PLAIN_TYPES = (type(None), type(...), bool, int, float, str, bytes, torch.dtype, torch.device)

# The toolkit's own code is described by its source.
IMAGE_READERS = ("data/images.py", "data/colour.py", "data/icc.py", "data/preprocess.py")
TOOLKIT_FILES = (*IMAGE_READERS, "loaded_model.py", "embed/*.py", "towers/*.py")
TOOLKIT_SOURCE = [
    path.read_bytes() for name in TOOLKIT_FILES for path in sorted(PACKAGE.glob(name))
]
VERSIONS = [sys.implementation.cache_tag, *(str(each.__version__) for each in (torch, numpy, PIL))]


class Undescribable(Exception):
    """The model holds something whose effect on the features is not known. It says what."""


def tower_fingerprint(model: LoadedModel, tower: str, engine: str = "exact") -> bytes:
    """A digest of the weights, the attributes and the code of the "image" or the "text" tower."""
    if has_hooks(model.network):
        raise Undescribable("a hook")
    backends: Any = torch.backends
    products = (
        backends.cuda.matmul,
        backends.cudnn.conv,
        backends.mkldnn.matmul,
        backends.mkldnn.conv,
    )
    precision = [model.device.type, *(each.fp32_precision for each in products)]
    parts: list[object] = [tower, engine, VERSIONS, TOOLKIT_SOURCE, precision]
    parts.append(repr(model.preprocess if tower == "image" else model.tokenizer))
    for name, layer in model.network.named_modules(remove_duplicate=False):
        if name.split(".")[0] not in OTHER_TOWERS_LAYERS[tower]:
            parts.append((name, type(layer), type(layer).forward, attributes_of(layer)))
    pieces = list(describe(parts, seen=set()))
    text = "".join(piece if isinstance(piece, str) else "#" for piece in pieces)
    arrays = [piece for piece in pieces if not isinstance(piece, str)]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # the weights are most of the work
        digests = b"".join(pool.map(xxhash.xxh3_128_digest, arrays))
    return xxhash.xxh3_128_digest(text.encode() + digests)


def attributes_of(layer: nn.Module) -> dict[str, object]:
    """All but its sublayers, its empty tables of hooks, and `training`, which is off anyway."""
    return {
        name: value
        for name, value in vars(layer).items()
        if name not in ("_modules", "training") and not (type(value) is OrderedDict and not value)
    }


def describe(value: object, seen: set[object]) -> Iterator[str | memoryview]:
    """Text and bytes that differ for any two values that could give different features."""
    kind = type(value)
    yield f"{kind.__name__}("
    match value:
        case bytes():
            yield from (f"{len(value)}:", memoryview(value))
        case _ if kind in PLAIN_TYPES:
            yield ascii(value)
        case Tensor() if kind in (Tensor, nn.Parameter) and not value.is_sparse:
            yield f"{value.dtype}{list(value.shape)}"
            yield value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data
        case list() | tuple() if is_library(kind.__module__):
            for item in value:
                yield from describe(item, seen)
        case dict() if is_library(kind.__module__):
            yield from describe(list(value.items()), seen)
        case set() | frozenset():
            yield from describe(sorted(value, key=ascii), seen)
        case slice():
            yield from describe((value.start, value.stop, value.step), seen)
        case partial() if kind is partial:
            yield from describe((value.func, value.args, value.keywords), seen)
        case property():
            yield from describe(value.fget, seen)
        case staticmethod() | classmethod():
            yield from describe(value.__func__, seen)
        case ModuleType() if is_library(value.__name__):
            yield value.__name__
        case _ if kind.__module__.startswith("transformers.") and hasattr(value, "to_json_string"):
            yield value.to_json_string()  # a model's config
        case CodeType():
            names = (value.co_names, value.co_varnames, value.co_argcount, value.co_flags)
            yield from describe(
                (value.co_code, value.co_exceptiontable, value.co_consts, names), seen
            )
        case FunctionType() | type() | BuiltinFunctionType():
            yield f"{value.__module__}.{value.__qualname__}"
            if value not in seen:
                seen.add(value)
                yield from describe(code_and_dependencies(value), seen)
        case _:
            raise Undescribable(f"a value of the type {kind.__name__}")
    yield ")"


def code_and_dependencies(definition: FunctionType | type | BuiltinFunctionType) -> list[object]:
    """What a class or a function is made of, as far as its name does not tell."""
    module = str(definition.__module__)
    is_toolkit = module.startswith("cliplab.") and not module.startswith("cliplab.bundled.")
    if is_library(module) or is_toolkit:
        # A class of the toolkit may inherit the student's code.
        return list(getattr(definition, "__bases__", ())) if is_toolkit else []
    if isinstance(definition, type):
        members = {name: x for name, x in vars(definition).items() if can_affect_features(name, x)}
        return [definition.__bases__, members]
    if not isinstance(definition, FunctionType):
        raise Undescribable(f"the function {definition.__qualname__}")
    enclosed = [cell.cell_contents for cell in definition.__closure__ or ()]
    used = list(globals_used(definition.__code__, definition.__globals__))
    defaults = (definition.__defaults__, definition.__kwdefaults__)
    return [definition.__code__, defaults, vars(definition), enclosed, used]


def can_affect_features(name: str, member: object) -> bool:
    """False for what Python adds to a class, and for __init__, whose work is in the attributes."""
    is_method = isinstance(member, FunctionType) and not name.startswith(("__annotate", "__init__"))
    return is_method or not name.startswith("__")


def globals_used(code: CodeType, namespace: dict[str, object]) -> Iterator[object]:
    """The global values that a function reads, and the functions nested in it."""
    for instruction in dis.get_instructions(code):
        name = instruction.argval
        if instruction.opname == "IMPORT_NAME" and not is_library(name):
            raise Undescribable(f"an import of {name}")
        if instruction.opname.startswith(("LOAD_ATTR", "LOAD_METHOD")) and name.startswith(
            IMPURE_FUNCTIONS
        ):
            raise Undescribable(f"a use of {name}")
        if instruction.opname == "LOAD_GLOBAL":
            if name in namespace:
                yield namespace[name]
            elif name in IMPURE_BUILTINS or not hasattr(builtins, name):
                raise Undescribable(f"a use of {name}")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from globals_used(constant, namespace)


def is_library(module: str) -> bool:
    return module.split(".")[0] in LIBRARIES
