"""CPUPlace's allocators beside glibc, mimalloc, jemalloc and tcmalloc, and beside NumPy.

ONLOAN_MALLOCS names a conda prefix that holds the three; without it, micromamba makes one.
"""

import os
import statistics
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from harness import BUILD, PROGRAMS, Result, Row, same_shape

import onloan as ol

PROGRAM = PROGRAMS / "allocators/bench_allocators"
KIB, MIB = 1 << 10, 1 << 20
ROUNDS = 3

# The library to preload, and its own functions: not every build takes over the standard names.
PEERS = {
    "glibc": (None, "aligned_alloc,free"),
    "mimalloc": ("libmimalloc.so", "mi_aligned_alloc,mi_free"),
    "jemalloc": ("libjemalloc.so", "memalign,free"),
    "tcmalloc": ("libtcmalloc_minimal.so", "tc_memalign,tc_free"),
}
THREADS = {"one": "one thread", "two": "two threads", "handoff": "freed by another thread"}


@dataclass
class Run:
    seconds: float
    peak_live: float
    peak_resident: float


def peer_libraries() -> Path:
    prefix = Path(os.environ.get("ONLOAN_MALLOCS", BUILD / "mallocs"))
    if not prefix.exists():
        create = ["micromamba", "create", "-qy", "-c", "conda-forge", "-p", str(prefix)]
        subprocess.run([*create, "mimalloc", "jemalloc", "gperftools"], check=True)
    return prefix / "lib"


def run(allocator: str, *arguments: object) -> Run:
    library, functions = PEERS.get(allocator, (None, "onloan"))
    preload = {"LD_PRELOAD": str((peer_libraries() / library).resolve(True))} if library else {}
    command = [str(PROGRAM), functions, *map(str, arguments)]
    return Run(*map(float, subprocess.check_output(command, env=os.environ | preload).split()))


def race(title: str, targets: dict[str, float], *arguments: object) -> Result:
    names = ["onloan", *PEERS]
    turns = [[run(name, *arguments).seconds for name in names]]
    # A peer that is this far behind can't be the best, and would take most of the time.
    close = [seconds < 5 * min(turns[0][1:]) for seconds in turns[0]]
    for _ in range(ROUNDS - 1):
        pairs = zip(names, turns[0], close, strict=True)
        turns.append(
            [run(name, *arguments).seconds if again else old for name, old, again in pairs]
        )
    ours, *theirs = (statistics.median(column) for column in zip(*turns, strict=True))
    return Result(title, ours, dict(zip(PEERS, theirs, strict=True)), targets, turns=ROUNDS)


def python_rows() -> Iterator[Row]:
    names = {"ol": ol, "np": np, "torch": torch, "f4": np.dtype("f4")}
    for function in ("empty", "zeros"):
        for size in (16, 10_000, 1_000_000, 50_000_000):
            peers = {"numpy": f"np.{function}({size}, f4)", "torch": f"torch.{function}({size})"}
            targets = {}
            if (function, size) == ("empty", 16):
                peers["numpy"], targets = "np.empty(16)", {"numpy": 2.0}
            call = f"ol.{function}({size})"
            yield Row(call, call, peers, names, targets, same_shape)


def c_rows() -> Iterator[Result]:
    ranges = [
        ("64 B to 4 KiB", 64, 4 * KIB, 1_000_000, {"glibc": 4, "best": 1 / 1.5}),
        ("4 KiB to 1 MiB", 4 * KIB, MIB, 200_000, {"best": 1.0}),
        ("1 to 64 MiB", MIB, 64 * MIB, 6000, {"best": 1.0}),
    ]
    for title, smallest, largest, steps, targets in ranges:
        for mode, how in THREADS.items():
            yield race(f"C: {title}, {how}", targets, mode, smallest, largest, 64, steps)
    for count in (10_000, 1_000_000):
        yield race(f"C: 64 to 512 B, {count:,} live", {}, "one", 64, 512, count, 500_000)
    counts = (10_000, 1_000_000)
    turns = [
        [run("onloan", "queue", 64, 4 * KIB, n, 4 * 10**6).seconds for n in counts]
        for _ in range(5)
    ]
    few, many = (statistics.median(column) for column in zip(*turns, strict=True))
    title = "C: 64 B to 4 KiB in a queue, 1,000,000 live"
    yield Result(
        title, many, {"onloan with 10,000": few}, {"best": 1 / 1.5}, turns=5, is_comparable=False
    )


def report_footprint() -> None:
    large = run("onloan", "one", MIB, 64 * MIB, 64, 4000)
    ratio = large.peak_resident / large.peak_live
    verdict = "  MISSES 1.3x" if ratio > 1.3 else ""
    print(f"C: 1 to 64 MiB, peak resident memory is {ratio:.2f}x the peak live bytes{verdict}")


def rows() -> Iterator[Row | Result]:
    yield from python_rows()
    yield from c_rows()
    report_footprint()
