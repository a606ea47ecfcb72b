"""Progress and remarks. They go to standard error, so that results can be piped."""

import sys
from typing import Any

from tqdm import tqdm


def note(message: str) -> None:
    """Tell the user something that is not a result."""
    tqdm.write(message, file=sys.stderr)


def progress(name: str, total: int, unit: str, show: bool = True) -> "tqdm[Any]":
    """A progress bar that appears only if the work takes over a second."""
    interval = 0.2 if sys.stderr.isatty() else 10  # spare a log file
    timing: dict[str, Any] = {"delay": 1, "mininterval": interval}
    return tqdm(desc=name, total=total, unit=unit, leave=False, disable=not show, **timing)
