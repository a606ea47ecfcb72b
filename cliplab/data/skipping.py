"""Telling the user which files were left out, without flooding the screen."""

from collections.abc import Sequence

from cliplab.console import note
from cliplab.data.images import NotAnImageError
from cliplab.errors import InputError

MAX_LISTED = 50


def report_skipped(faults: Sequence[InputError], total: int) -> None:
    """Name each image that cannot be read, and sum up the other files in one line.

    `faults` are the errors that `read_image` raised on `total` files. If all failed, this raises.
    """
    others = [fault.name for fault in faults if isinstance(fault, NotAnImageError)]
    if len(others) == 1:
        others = []  # its own message takes one line too, and says more
    damaged = [fault for fault in faults if not (others and isinstance(fault, NotAnImageError))]
    for fault in damaged[:MAX_LISTED]:
        note(f"Skipped: {fault}")
    if len(damaged) > MAX_LISTED:
        note(f"Skipped: {len(damaged) - MAX_LISTED:,} more that cannot be read.")
    if others:
        note(f"Skipped: {len(others):,} files are not images in a known format: {some_of(others)}.")
    if len(faults) == total:
        raise InputError(f"None of the {total} files is an image that can be read.")


def some_of(names: Sequence[str]) -> str:
    """The first three names, and how many more there are."""
    rest = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return ", ".join(names[:3]) + rest
