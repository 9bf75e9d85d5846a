"""`memory.record()`."""

import os
import time
from _thread import RLock
from operator import itemgetter
from typing import NamedTuple, Self

import numpy as np

from . import _core
from ._events import BlockKey, Event, History, Levels, describe_line

# Events inside these are attributed to the line that called them.
_core.set_library_paths(
    os.path.join(os.path.dirname(__file__), ""),
    os.path.join(os.path.dirname(np.__file__), ""),
    os.path.join(os.path.dirname(os.__file__), "multiprocessing", ""),
    os.path.join(os.path.dirname(os.__file__), "copy.py"),
)


class LiveBlock(NamedTuple):
    """Memory that is still held, and the line that made it. Native code has no `filename`."""

    nbytes: int
    place: _core.Place
    is_borrowed: bool
    filename: str | None
    lineno: int
    function: str | None

    def __str__(self) -> str:
        line = describe_line(self.filename, self.lineno)
        held = "borrowed" if self.is_borrowed else "owned"
        return f"{line}: {self.nbytes:,} bytes {held} on {self.place}"


class HiddenCopy(NamedTuple):
    """A copy that nobody asked for, and the line that caused it. `place` is where it went."""

    nbytes: int
    place: _core.Place
    reason: str
    filename: str | None
    lineno: int
    function: str | None

    def __str__(self) -> str:
        line = describe_line(self.filename, self.lineno)
        return f"{line}: {self.nbytes:,} bytes copied to {self.place}: {self.reason}"


def block_of(e: Event) -> LiveBlock:
    return LiveBlock(e.nbytes, e.place, e.kind == "borrow", e.filename, e.lineno, e.function)


def copy_of(e: Event) -> HiddenCopy:
    return HiddenCopy(e.nbytes, e.place, e.reason or "", e.filename, e.lineno, e.function)


class Recording:
    """What every thread did with memory during a `with` block. Get one from `record()`.

    Its methods work inside the block too. Afterwards they describe the moment that it ended.
    """

    def __init__(self) -> None:
        self._log: object = None
        self._start = self._end = 0
        self._levels: dict[_core.Place, Levels] = {}
        self._events: list[Event] = []
        self._live: dict[BlockKey, LiveBlock] = {}
        self._copies: list[HiddenCopy] = []
        self._reading = RLock()

    def __enter__(self) -> Self:
        if self._log is not None:
            raise RuntimeError("a recording can be used only once; call record() again")
        self._log, self._start, self._levels = _core.open_log("all events")
        return self

    def __exit__(self, *exception: object) -> None:
        self._end = _core.close_log(self._log)

    def _catch_up(self) -> None:
        """Visit each new event once, so that a query in a loop doesn't repeat earlier work."""
        if self._log is None:
            raise RuntimeError("nothing was recorded; write `with memory.record() as r:`")
        with self._reading:
            for event in map(Event._make, _core.read_log(self._log)):
                self._events.append(event)
                if event.begins:
                    self._live[event.key] = block_of(event)
                elif event.reason is not None:
                    self._copies.append(copy_of(event))
                else:
                    self._live.pop(event.key, None)

    def _history(self) -> History:
        with self._reading:
            self._catch_up()
            end = self._end or time.clock_gettime_ns(time.CLOCK_MONOTONIC)
            return History(self._start, end, self._levels, self._events.copy())

    def live(self) -> list[LiveBlock]:
        """What was allocated or borrowed during the recording and is still held, largest first."""
        with self._reading:
            self._catch_up()
            return sorted(self._live.values(), key=itemgetter(0), reverse=True)

    def copies(self) -> list[HiddenCopy]:
        """Each copy that nobody asked for, in the order that they were made."""
        self._catch_up()
        return self._copies.copy()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a trace in Chrome's JSON format, which Perfetto opens."""
        from ._trace import write_trace  # noqa: PLC0415

        write_trace(self._history(), path)

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Draw allocated, reserved and borrowed bytes over time. The suffix picks the format."""
        try:
            from ._plot import draw  # noqa: PLC0415
        except ModuleNotFoundError as error:
            error.add_note("plot() needs matplotlib: pip install 'onloan[plot]'")
            raise
        draw(self._history(), path)


def record() -> Recording:
    """A context manager that records allocations, borrows and copies, with their Python lines."""
    return Recording()
