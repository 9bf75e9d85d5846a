"""The scopes that raise AssertionError when they are left."""

import gc
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Literal

from .. import _core
from .._events import Event
from .._recording import block_of, copy_of
from ._arrays import arrays_from_onloan

__tracebackhide__ = True


def listing(items: Iterable[object]) -> str:
    """A line for each distinct item."""
    counts = Counter(items).items()
    return "".join(f"\n  {item}" + f" ({count:,} times)" * (count > 1) for item, count in counts)


@contextmanager
def event_log(kind: Literal["hidden copies", "live blocks"]) -> Iterator[object]:
    log, *_ = _core.open_log(kind)
    try:
        yield log
    finally:
        _core.close_log(log)


def still_held(log: object) -> list[Event]:
    """The log's blocks that outlast collection and pending work, largest first."""
    _core.synchronize()
    held = _core.read_log(log)
    # A collection takes long, so it runs only when needed. An owner that it releases may in turn
    # be the last holder of another cycle.
    while held:
        count = len(held)
        gc.collect()
        _core.synchronize()
        held = _core.read_log(log)
        if len(held) >= count:
            break
    return sorted(map(Event._make, held), key=lambda event: (-event.nbytes, event.nanoseconds))


@contextmanager
def no_copies() -> Iterator[None]:
    """Fail on leaving if onloan made a copy that nobody asked for, as `record()` lists them."""
    with event_log("hidden copies") as log, arrays_from_onloan():
        yield
    if copies := [copy_of(Event._make(event)) for event in _core.read_log(log)]:
        raise AssertionError(f"copies that nobody asked for:{listing(copies)}")


@contextmanager
def no_leaks() -> Iterator[None]:
    """Fail on leaving if a block or a borrow that was made inside is still held."""
    with event_log("live blocks") as log:
        with arrays_from_onloan():
            yield
        leaks = still_held(log)
    if leaks:
        raise AssertionError(f"memory that is still held:{listing(map(block_of, leaks))}")


@contextmanager
def debug_allocator() -> Iterator[None]:
    """Fail on leaving if memory on CPUPlace was used out of bounds, or after it was freed.

    Blocks get red zones, guard pages, poison and a quarantine. An error that is found while no
    such scope is open, or that runs a whole page past a guarded block, aborts the process.
    """
    scope = _core.open_debug_scope()
    try:
        with arrays_from_onloan():
            yield
        _core.synchronize()
    finally:
        # Also in place of another exception, which the memory error may have caused.
        if reports := _core.close_debug_scope(scope):
            raise AssertionError(f"memory errors:{listing(reports.splitlines())}")
