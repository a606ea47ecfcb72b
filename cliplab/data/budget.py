"""A limit on the pixels that all threads together hold in memory while they decode."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class PixelBudget:
    """Like a semaphore, but each thread takes as many units as its picture has pixels."""

    def __init__(self, limit: int):
        self.limit = limit
        self.in_use = 0
        self.released = threading.Condition()

    @contextmanager
    def reserve(self, pixels: int) -> Iterator[None]:
        """Wait until there is room. A picture that exceeds the limit waits until it is alone."""
        with self.released:
            self.released.wait_for(lambda: not self.in_use or self.in_use + pixels <= self.limit)
            self.in_use += pixels
        try:
            yield
        finally:
            with self.released:
                self.in_use -= pixels
                self.released.notify_all()
