"""Gives NumPy's arrays to onloan for the length of a test."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from .. import _core
from .._nep49 import swap_handler, using_handler


class _NewThreads:
    """Passes the handler on to the threads that start while any scope is open.

    A thread starts with NumPy's default handler, and a profile function is the one hook that
    `threading` runs in it. This one removes itself at the thread's first call.
    """

    def __init__(self) -> None:
        self._handlers: list[object] = []
        self._profiler: Any = None
        self._lock = threading.RLock()

    def __call__(self, frame: FrameType, event: str, argument: object) -> None:
        if event == "call":  # earlier events may be outside the thread's context
            sys.setprofile(self._profiler)
            for handler in self._handlers[-1:]:
                swap_handler(handler)
        if self._profiler:
            self._profiler(frame, event, argument)

    def add(self, handler: object) -> None:
        with self._lock:
            if not self._handlers and threading.getprofile() is not self:
                self._profiler = threading.getprofile()
                threading.setprofile(self)
            self._handlers.append(handler)

    def remove(self, handler: object) -> None:
        with self._lock:
            self._handlers.remove(handler)
            if not self._handlers and threading.getprofile() is self:
                threading.setprofile(self._profiler)


_new_threads = _NewThreads()


@contextmanager
def arrays_from_onloan() -> Iterator[None]:
    handler = _core.exact_numpy_handler()
    _new_threads.add(handler)
    try:
        with using_handler(handler):
            yield
    finally:
        _new_threads.remove(handler)
