"""Separate arrays on every core against one core. It means something only with the GIL off."""

import os
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from harness import Result

import onloan as ol

CALLS = 300_000


def seconds_per_call(
    prepare: Callable[[], tuple[Callable[[Any], object], Any]], count: int
) -> float:
    barrier = threading.Barrier(count + 1)

    def work() -> None:
        call, argument = prepare()
        barrier.wait()
        for _ in range(CALLS):
            call(argument)

    threads = [threading.Thread(target=work) for _ in range(count)]
    for thread in threads:
        thread.start()
    start = time.perf_counter()
    barrier.wait()
    for thread in threads:
        thread.join()
    return (time.perf_counter() - start) / (CALLS * count)


def rows() -> Iterator[Result]:
    if getattr(sys, "_is_gil_enabled", lambda: True)():
        return
    cores = len(os.sched_getaffinity(0))
    jobs: dict[str, Callable[[], tuple[Callable[[Any], object], Any]]] = {
        "to_variable(a)": lambda: (ol.to_variable, np.ones((32, 64), "f4")),
        "v.numpy()": lambda: (ol.Variable.numpy, ol.ones((32, 64))),
        "ol.negative(v)": lambda: (ol.negative, ol.ones(16)),
    }
    for title, prepare in jobs.items():
        turns = [(seconds_per_call(prepare, cores), seconds_per_call(prepare, 1)) for _ in range(7)]
        together, alone = map(statistics.median, zip(*turns, strict=True))
        targets = {"one thread": 0.8 * cores} if title == "to_variable(a)" else {}
        yield Result(
            f"{title}, {cores} threads",
            together,
            {"one thread": alone},
            targets,
            is_comparable=False,
        )
