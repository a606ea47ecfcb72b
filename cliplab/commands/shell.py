"""What every command does around its work: tidy errors, and output that any console takes."""

import functools
import gc
import io
import os
import sys
import traceback
from collections.abc import Callable

from cliplab import ROOT
from cliplab.errors import InputError


def command(main: Callable[[], None]) -> Callable[[], None]:
    """Bad input and an open TODO end in one line. A bug keeps its traceback."""

    @functools.wraps(main)
    def run() -> None:
        # The collector need not walk PyTorch's objects again, least of all at exit.
        gc.freeze()
        gc.enable()
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            main()
            sys.stdout.flush()
        except InputError as error:
            sys.exit(f"Error: {printable(str(error))}")
        except NotImplementedError as error:
            if not str(error).startswith("Exercise "):
                raise
            place = traceback.extract_tb(error.__traceback__)[-1]
            file = place.filename.removeprefix(f"{ROOT}{os.sep}")
            sys.exit(f"{file}:{place.lineno} is still a TODO. {error}")
        except BrokenPipeError:  # as after `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except OSError as error:
            sys.exit(f"Error: {error}. Check the path, its permissions and the free disk space.")
        except KeyboardInterrupt:
            print("Stopped.", file=sys.stderr)
            sys.exit(130)

    return run


def printable(text: str) -> str:
    """The text with control characters spelled out, so that a terminal does not obey them."""
    return "".join(ascii(c)[1:-1] if c < " " or "\x7f" <= c <= "\x9f" else c for c in text)


def bar(fraction: float, width: int = 24) -> str:
    """A bar of that share of the width."""
    unicode = (sys.stdout.encoding or "").lower().startswith("utf")
    return ("█" if unicode else "#") * round(fraction * width)
