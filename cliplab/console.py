"""Text for the terminal. Progress and remarks go to standard error, so results can be piped."""

import functools
import sys
from typing import Any

from tqdm import tqdm


def note(message: str) -> None:
    """Tell the user something that is not a result."""
    tqdm.write(message, file=sys.stderr)


@functools.cache
def note_once(message: str) -> None:
    """Like `note`, but a message that was shown before is not repeated."""
    note(message)


def progress(name: str, total: int, unit: str, show: bool = True) -> "tqdm[Any]":
    """A progress bar that appears only if the work takes over a second."""
    interval = 0.2 if sys.stderr.isatty() else 10  # spare a log file
    timing: dict[str, Any] = {"delay": 1, "mininterval": interval}
    return tqdm(desc=name, total=total, unit=unit, leave=False, disable=not show, **timing)


def printable(text: str) -> str:
    """The text with control characters spelled out, so that a terminal does not obey them."""
    return "".join(ascii(c)[1:-1] if c < " " or "\x7f" <= c <= "\x9f" else c for c in text)


def share_bar(fraction: float, width: int = 24) -> str:
    """A row of blocks that fills that fraction of the width."""
    unicode = (sys.stdout.encoding or "").lower().startswith("utf")
    return ("█" if unicode else "#") * round(fraction * width)
