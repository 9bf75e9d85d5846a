"""Gives NumPy's arrays and torch's tensors to onloan for the length of a test."""

import sys
from _thread import RLock
from types import FrameType
from typing import Any

from .. import _core
from .._scope import Exits
from .._torch_allocator import take_tensors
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


_refusals: list[str] = []  # why the latest scope went without torch, if it did


def take_numpy_arrays(exits: Exits, *, is_for_tests: bool) -> None:
    """In this thread, and in those that start before the scope ends."""
    exits.append(lambda *_: _new_threads.update())
    _new_threads.update(open_handler(exits, None, is_for_tests=is_for_tests))


def take_arrays(exits: Exits) -> None:
    """NumPy's, and torch's too if it has been imported."""
    take_numpy_arrays(exits, is_for_tests=True)
    try:
        # A torch that is still being imported may have no version yet.
        if hasattr(sys.modules.get("torch"), "__version__"):
            take_tensors(exits)
        _refusals.clear()
    except RuntimeError as refusal:
        _refusals[:] = [str(refusal)]


def unwatched() -> str:
    """The last line of a report if torch's tensors had to be left out, and otherwise nothing."""
    return "".join(f"\ntorch's tensors were not watched: {refusal}" for refusal in _refusals)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether it is how NumPy, onloan or torch reports a request that failed."""
    is_torchs = isinstance(error, RuntimeError) and "can't allocate memory" in str(error)
    return is_torchs or isinstance(error, MemoryError)
