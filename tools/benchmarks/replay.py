"""Recordings of real work, replayed against the pool and mimalloc, jemalloc, tcmalloc and glibc."""

import runpy
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from allocators import peer_libraries
from harness import Result
from inference import EXAMPLES
from training import our_step

from onloan import memory
from onloan.testing._replay import measure, read_trace

ROUNDS = 5
MEASURES = [
    ("first pass", 1, "s"),
    ("later passes", 1, "s"),
    ("calls alone", 2, "s"),
    ("peak resident memory", 1, "B"),
]
LIBRARIES = {
    "mimalloc": ("libmimalloc.so", "mi_"),
    "jemalloc": ("libjemalloc.so", ""),
    "tcmalloc": ("libtcmalloc_minimal.so", "tc_"),
}


def minilm() -> Callable[[], object]:
    """Batches of the shapes that a service gets."""
    model = runpy.run_path(str(EXAMPLES / "minilm.py"))["MiniLM"]()
    random = np.random.default_rng(0)
    shapes = [(random.choice([1, 1, 4, 16, 32]), random.integers(8, 129)) for _ in range(16)]
    batches = [random.integers(1000, 30_000, shape) for shape in shapes]
    return lambda: [model.embed_tokens(ids, np.ones_like(ids)).numpy() for ids in batches]


def training() -> Callable[[], object]:
    random = np.random.default_rng(0)
    shapes = [(784, 256), (256,), (256, 10), (10,)]
    step = our_step([random.normal(0, 0.1, shape).astype("f4") for shape in shapes])
    images, labels = random.random((256, 784), "f4"), random.integers(10, size=256)
    return lambda: [step(images, labels) for _ in range(200)]


def pandas_job() -> Callable[[], object]:
    """A join, a filter, group-bys, a rolling mean, a sort and a pivot, on a million orders."""
    random, count = np.random.default_rng(0), 1_000_000

    def run() -> object:
        with memory.numpy_allocator():
            columns = {"user": 50_000, "item": 2000, "day": 365, "units": 9}
            orders = pd.DataFrame(
                {name: random.integers(n, size=count) for name, n in columns.items()}
            )
            items = pd.DataFrame({"item": np.arange(2000), "price": random.random(2000) * 100})
            sales = orders.merge(items.assign(kind=items["item"] % 20), on="item")
            sales["revenue"] = sales["units"] * sales["price"]
            sales = sales[sales["revenue"] > 5]
            users = sales.groupby("user")["revenue"].agg(["sum", "mean", "count"])
            trends = [
                part.groupby("day")["revenue"].sum().rolling(7).mean()
                for _, part in sales.groupby("kind")
            ]
            table = sales.pivot_table("revenue", "day", "kind", aggfunc="sum")
            return users, trends, table, sales.sort_values("revenue").tail(100)

    return run


def rows() -> Iterator[Result]:
    libraries = [(str(peer_libraries() / file), prefix) for file, prefix in LIBRARIES.values()]
    for title, prepare in ("MiniLM", minilm), ("training", training), ("pandas", pandas_job):
        work = prepare()
        with memory.record() as recording:
            work()
        with tempfile.TemporaryDirectory() as folder:
            recording.save(path := Path(folder, "trace.json"))
            ours, *theirs = measure(read_trace(str(path)), [*libraries, ("libc.so.6", "")], ROUNDS)
        for index, (what, target, unit) in enumerate(MEASURES):
            peers = {
                name: run[index] for name, run in zip([*LIBRARIES, "glibc"], theirs, strict=True)
            }
            targets = dict.fromkeys(LIBRARIES, float(target))
            yield Result(
                f"replay of {title}: {what}", ours[index], peers, targets, unit, turns=ROUNDS
            )
