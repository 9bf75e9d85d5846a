"""The scopes that raise AssertionError when they are left."""

import gc
from collections import Counter
from collections.abc import Iterable

from .. import _core
from .._events import Event
from .._recording import block_of, copy_of
from .._scope import EffectScope, Exits, on_success
from ._arrays import take_arrays, unwatched

__tracebackhide__ = True


def listing(items: Iterable[object]) -> str:
    """A line for each distinct item."""
    counts = Counter(items).items()
    lines = (f"\n  {item}" + f" ({count:,} times)" * (count > 1) for item, count in counts)
    return "".join(lines) + unwatched()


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


def no_copies() -> EffectScope[None]:
    """Fail on leaving if onloan made a copy that nobody asked for, as `record()` lists them."""

    def check(log: object) -> None:
        if copies := [copy_of(Event._make(event)) for event in _core.read_log(log)]:
            raise AssertionError(f"copies that nobody asked for:{listing(copies)}")

    def start(exits: Exits) -> None:
        log, *_ = _core.open_log(exits, "hidden copies")
        on_success(exits, lambda: check(log))
        take_arrays(exits)

    return EffectScope(start)


def no_leaks() -> EffectScope[None]:
    """Fail on leaving if a block or a borrow that was made inside is still held."""

    def check(log: object) -> None:
        if leaks := still_held(log):
            raise AssertionError(f"memory that is still held:{listing(map(block_of, leaks))}")

    def start(exits: Exits) -> None:
        log, *_ = _core.open_log(exits, "live blocks")
        on_success(exits, lambda: check(log))
        take_arrays(exits)

    return EffectScope(start)


def debug_allocator() -> EffectScope[None]:
    """Fail on leaving if memory on CPUPlace was used out of bounds, or after it was freed.

    Blocks get red zones, guard pages, poison and a quarantine. An error that is found while no
    such scope is open, or that runs a whole page past a guarded block, aborts the process.
    """

    def check(reports: list[str]) -> None:
        if lines := "".join(reports).splitlines():
            raise AssertionError(f"memory errors:{listing(lines)}")

    def start(exits: Exits) -> None:
        reports: list[str] = []
        # Also in place of another exception, which the memory error may have caused.
        exits.append(lambda *_: check(reports))
        _core.open_debug_scope(exits, reports)
        on_success(exits, _core.synchronize)
        take_arrays(exits)

    return EffectScope(start)
