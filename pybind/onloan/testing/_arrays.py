"""Gives NumPy's arrays to onloan for the length of a test."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from .._nep49 import NumpyScope


class _NewThreads:
    """Passes the handler on to the threads that start while any scope is open.

    A thread starts with NumPy's default handler, and a profile function is the one hook that
    `threading` runs in it. This one removes itself at the thread's first call.
    """

    def __init__(self) -> None:
        self._scopes: list[NumpyScope] = []
        self._profiler: Any = None
        self._lock = threading.RLock()

    def __call__(self, frame: FrameType, event: str, argument: object) -> None:
        if event == "call":  # earlier events may be outside the thread's context
            sys.setprofile(self._profiler)
            for scope in self._scopes[-1:]:
                scope.inherit()
        if self._profiler:
            self._profiler(frame, event, argument)

    def add(self, scope: NumpyScope) -> None:
        with self._lock:
            profiler: object = threading.getprofile()
            if not self._scopes and profiler is not self:
                self._profiler = profiler
                threading.setprofile(self)
            self._scopes.append(scope)

    def remove(self, scope: NumpyScope) -> None:
        with self._lock:
            self._scopes.remove(scope)
            profiler: object = threading.getprofile()
            if not self._scopes and profiler is self:
                threading.setprofile(self._profiler)


_new_threads = _NewThreads()


@contextmanager
def arrays_from_onloan() -> Iterator[None]:
    with (scope := NumpyScope(None, True)):
        _new_threads.add(scope)
        try:
            yield
        finally:
            _new_threads.remove(scope)
