"""A recording in the Trace Event Format of Chrome and Perfetto."""

import json
import os
from collections.abc import Iterator
from typing import Any

from ._events import LEVELS, Event, History, describe_line


def _details(event: Event) -> dict[str, Any]:
    line = describe_line(event.filename, event.lineno)
    details = {"bytes": event.nbytes, "line": line, "function": event.function}
    if library := event.library:
        details["library line"] = describe_line(library.filename, library.lineno)
        details["library function"] = library.function
    return details


def _entries(history: History) -> Iterator[dict[str, Any]]:
    pid = os.getpid()
    threads: dict[int, int] = {}

    def entry(phase: str, name: str, nanoseconds: int, thread: int, **rest: Any) -> dict[str, Any]:
        microseconds = (nanoseconds - history.start) / 1000
        tid = threads.setdefault(thread, len(threads) + 1)
        return {"ph": phase, "name": name, "ts": microseconds, "pid": pid, "tid": tid, **rest}

    for place, line in history.timelines().items():
        for nanoseconds, levels in line:
            yield entry(
                "C", str(place), nanoseconds, 0, args=dict(zip(LEVELS, levels, strict=True))
            )
    for number, (begun, ended) in enumerate(history.lifetimes()):
        name = f"{'borrowed' if begun.kind == 'borrow' else 'owned'} on {begun.place}"
        span = {"cat": "memory", "id": number}
        details = _details(begun) | {"still held": ended is None}
        if begun.zeroed:
            details["zeroed"] = True
        yield entry("b", name, begun.nanoseconds, begun.thread, **span, args=details)
        yield entry("e", name, ended.nanoseconds if ended else history.end, begun.thread, **span)
    for event in history.events:
        if event.kind == "copy":
            name = "copy" if event.reason is None else "copy that nobody asked for"
            details = _details(event) | {"to": str(event.place), "reason": event.reason}
            yield entry("i", name, event.nanoseconds, event.thread, s="t", args=details)


def write_trace(history: History, path: str | os.PathLike[str]) -> None:
    entries = sorted(_entries(history), key=lambda entry: entry["ts"])
    text = json.dumps({"traceEvents": entries, "displayTimeUnit": "ns"})
    with open(path, "w", encoding="ascii") as file:
        file.write(text)
