"""What every command does around its work: tidy errors, and output that any console takes."""

import functools
import gc
import io
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cliplab.console import printable
from cliplab.errors import InputError, is_open_exercise
from cliplab.project import ROOT


def command(main: Callable[[], None]) -> Callable[[], None]:
    """Make bad input and an open TODO end in one line. A bug keeps its traceback."""

    @functools.wraps(main)
    def run() -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            main()
            sys.stdout.flush()
        except InputError as error:
            sys.exit(f"Error: {printable(str(error))}")
        except NotImplementedError as error:
            if not is_open_exercise(error):
                raise
            place = traceback.extract_tb(error.__traceback__)[-1]
            file = place.filename.removeprefix(f"{ROOT}{os.sep}").replace(os.sep, "/")
            sys.exit(f"{file}:{place.lineno} is still a TODO. {error}")
        except BrokenPipeError:  # as after `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except OSError as error:
            sys.exit(f"Error: {error}. Check the path, its permissions and the free disk space.")
        except KeyboardInterrupt:
            print("Stopped.", file=sys.stderr)
            sys.exit(130)

    return run


@contextmanager
def quick_imports() -> Iterator[None]:
    """Pause the garbage collector, as importing PyTorch makes a million objects and no garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # nor need it visit those objects later, least of all at exit
        gc.enable()
