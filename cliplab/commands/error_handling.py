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
from cliplab.course.failing_checks import warn_about_wrong_answers
from cliplab.errors import InputError, is_open_exercise
from cliplab.project import ROOT

OUT_OF_MEMORY = (
    "The memory has run out. Close other programs, or use a smaller --model. In training, "
    "pass a smaller --micro_batch, which gives the same result."
)


def command(main: Callable[[], None]) -> Callable[[], None]:
    """Make bad input and an open TODO end in one line. A bug keeps its traceback."""

    @functools.wraps(main)
    def run() -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            main()
            sys.stdout.flush()
            warn_about_wrong_answers()
        except InputError as error:
            warn_about_wrong_answers()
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
        except Exception as error:
            if is_out_of_memory(error):
                sys.exit(f"Error: {OUT_OF_MEMORY}")
            warn_about_wrong_answers()
            raise

    return run


def is_out_of_memory(error: Exception) -> bool:
    """PyTorch reports it as a RuntimeError, in other words for CUDA, MPS and the CPU."""
    words = ("out of memory", "can't allocate memory", "not enough memory")
    is_torchs = isinstance(error, RuntimeError) and any(each in str(error) for each in words)
    return is_torchs or isinstance(error, MemoryError)


@contextmanager
def quick_imports() -> Iterator[None]:
    """Pause the garbage collector, as importing PyTorch makes a million objects and no garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # nor need it visit those objects later, least of all at exit
        gc.enable()
