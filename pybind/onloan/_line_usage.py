"""A recording's allocations, added up for each line of Python."""

from collections import defaultdict
from itertools import accumulate
from typing import NamedTuple

from ._events import BlockKey, Event, Line, describe_library, describe_line

_Site = tuple[str | None, int, str | None, Line | None]


class LineUsage(NamedTuple):
    """What one line allocated.

    at_peak: the bytes that it held when the recording's blocks were at their peak.
    total, blocks: the bytes that it allocated in all, and in how many blocks.
    still_held: the bytes that it held at the end.
    """

    at_peak: int
    total: int
    still_held: int
    blocks: int
    filename: str | None
    lineno: int
    function: str | None
    library: Line | None

    def __str__(self) -> str:
        line = describe_line(self.filename, self.lineno)
        blocks = f"{self.blocks:,} block" + "s" * (self.blocks != 1)
        return (
            f"{line}: {self.at_peak:,} bytes at the peak, {self.total:,} in {blocks}, "
            f"{self.still_held:,} still held{describe_library(self.library)}"
        )


def _changes(events: list[Event], splits_by_library: bool) -> list[tuple[_Site, int]]:
    """Each allocation and its free, with the bytes by which it changes what its line holds."""
    changes = []
    live: dict[BlockKey, _Site] = {}
    functions: dict[tuple[str | None, int], str | None] = {}  # a line may also hold a lambda
    for e in events:
        if e.kind == "allocate":
            function = functions.setdefault((e.filename, e.lineno), e.function)
            live[e.key] = e.filename, e.lineno, function, e.library if splits_by_library else None
            changes.append((live[e.key], e.nbytes))
        elif e.kind == "free" and (site := live.pop(e.key, None)) and e.nbytes:
            changes.append((site, -e.nbytes))
    return changes


def usage_by_line(events: list[Event], splits_by_library: bool) -> list[LineUsage]:
    changes = _changes(events, splits_by_library)
    levels = list(accumulate(change for _, change in changes))
    peak = levels.index(max(levels)) if levels else 0
    sums: defaultdict[_Site, list[int]] = defaultdict(lambda: [0, 0, 0, 0])
    for index, (site, change) in enumerate(changes):
        own = sums[site]
        own[0] += change * (index <= peak)
        own[1] += max(change, 0)
        own[2] += change
        own[3] += change >= 0
    usages = [LineUsage._make((*own, *site)) for site, own in sums.items()]
    return sorted(usages, key=lambda usage: (-usage.at_peak, -usage.total))
