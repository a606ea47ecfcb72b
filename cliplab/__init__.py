"""A hands-on CLIP course whose code is also a fast, correct CLIP toolkit.

`load`, `tokenize` and `available_models` behave as in OpenAI's `clip` package.
"""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

# The folder that holds model.py. A wheel has it inside this package. A checkout
# has it one level up, and joining that to __path__ makes it `cliplab.model` too.
ROOT = Path(__file__).resolve().parent
if not (ROOT / "tokenizer.py").exists():
    ROOT = ROOT.parent
    __path__.append(str(ROOT))

if TYPE_CHECKING:
    from cliplab.clip_loader import available_models, load, save
    from cliplab.embed.encoder import Encoder
    from cliplab.evaluate.confidence import zero_shot_confidence
    from cliplab.tokenizer import tokenize

__all__ = [
    "ROOT",
    "Encoder",
    "available_models",
    "load",
    "save",
    "tokenize",
    "zero_shot_confidence",
]

_HOMES = {
    "Encoder": "embed.encoder",
    "available_models": "clip_loader",
    "load": "clip_loader",
    "save": "clip_loader",
    "tokenize": "tokenizer",
    "zero_shot_confidence": "evaluate.confidence",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `cliplab --help` does not wait for PyTorch."""
    if name not in _HOMES:
        raise AttributeError(f"module 'cliplab' has no attribute {name!r}")
    return getattr(importlib.import_module(f"cliplab.{_HOMES[name]}"), name)
