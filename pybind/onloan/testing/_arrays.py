"""Gives NumPy's arrays to onloan for the length of a test."""

import sys
from _thread import RLock
from types import FrameType
from typing import Any

from .. import _core
from .._scope import Exits
from ..memory import open_handler


class _NewThreads:
    """Passes the handler on to the threads that start while any scope is open.

    A thread starts with NumPy's default handler, and a profile function is the one hook that
    `threading` runs in it. This one removes itself at the thread's first call.
    """

    def __init__(self) -> None:
        self._handlers: list[object] = []
        self._profiler: Any = None
        self._lock = RLock()

    def __call__(self, frame: FrameType, event: str, argument: object) -> None:
        if event == "call":  # earlier events may be outside the thread's context
            sys.setprofile(self._profiler)
            self.update()  # in case Ctrl-C stopped the update at a scope's end
            for handler in self._handlers[-1:]:
                _core.inherit_handler(handler)
        if self._profiler:
            self._profiler(frame, event, argument)

    def update(self, *new: object) -> None:
        import threading  # noqa: PLC0415 - `import onloan` doesn't need it

        with self._lock:
            was_idle = not self._handlers
            self._handlers = [*filter(_core.is_handler_open, self._handlers), *new]
            profiler: object = threading.getprofile()
            if self._handlers and was_idle and profiler is not self:
                self._profiler = profiler
                threading.setprofile(self)
            elif not self._handlers and profiler is self:
                threading.setprofile(self._profiler)


_new_threads = _NewThreads()


def take_arrays(exits: Exits) -> None:
    exits.append(lambda *_: _new_threads.update())
    _new_threads.update(open_handler(exits, None, is_for_tests=True))
