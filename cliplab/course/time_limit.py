"""Ends an endless loop in a student's code."""

import _thread
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

TICK_SECONDS = 0.1
DEBUGGERS = ("bdb", "pdb", "pydevd")


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise TimeoutError in the block after that long. Time at a breakpoint does not count."""
    finished, late = threading.Event(), threading.Event()

    def watch() -> None:
        remaining = seconds
        while not finished.wait(TICK_SECONDS):
            remaining -= 0 if is_at_breakpoint() else TICK_SECONDS
            if remaining <= 0:
                late.set()
                _thread.interrupt_main()  # as Ctrl+C would
                return

    # A background job starts with Ctrl+C ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except KeyboardInterrupt as stop:
        if not late.is_set():
            raise
        raise TimeoutError(
            f"still running after {seconds} s. Is a loop endless, or too slow?"
        ) from stop
    finally:
        finished.set()
        signal.signal(signal.SIGINT, handler)


def is_at_breakpoint() -> bool:
    """Whether the main thread is inside a debugger, which means that it waits for the student."""
    frame = sys._current_frames()[threading.main_thread().ident or 0]
    modules = (each.f_globals.get("__name__") for each, _ in traceback.walk_stack(frame))
    return any(module in DEBUGGERS for module in modules)
