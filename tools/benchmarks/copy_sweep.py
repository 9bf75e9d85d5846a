"""Seeded random copies, from 16 B to 512 MiB, on one thread and on all.

`tools/bench copy_sweep` gives the summary rows. Run as a program, it shows every case and takes
another seed or range of sizes.
"""

import argparse
import math
import statistics
import timeit
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import torch
from harness import Result, describe, same_values, wait_for_idle_threads

import onloan as ol

DTYPES = [np.dtype(code) for code in "?bhilBHILefdFD"]
DTYPES += [np.dtype(ml_dtypes.bfloat16), np.dtype(ml_dtypes.float8_e4m3fn)]
LARGE_BYTES = 64 << 20  # read and written; more than any cache that two cores have to themselves
MEAN_TARGET, WORST_TARGET = 2.0, 0.9


@dataclass
class Case:
    title: str
    array: Any
    target: Any

    @property
    def traffic(self) -> int:
        return int(self.array.size * (self.array.itemsize + self.target.itemsize))


def random_case(random: np.random.Generator, nbytes: float) -> Case:
    """Half keep their dtype, and `nbytes` is the size of the larger side."""
    dtype, target = (DTYPES[index] for index in random.integers(len(DTYPES), size=2))
    if random.random() < 0.5 or (dtype.kind == "c" and target.kind != "c"):
        target = dtype
    rank = int(random.integers(1, 6))
    size = nbytes / max(dtype.itemsize, target.itemsize)
    shape = [max(1, round(size**share)) for share in random.dirichlet(np.full(rank, 2.0))]
    steps = [int(step) for step in random.choice([1, 1, 1, 1, 1, -1, 2, -2, 3], rank)]
    while abs(math.prod(steps)) > 4:
        steps[random.integers(rank)] = 1
    order = [int(axis) for axis in random.permutation(rank)]
    room = [length * abs(step) for length, step in zip(shape, steps, strict=True)]
    values = (random.random(4099) * 100).astype("f4").astype(dtype)
    whole = np.tile(values, math.prod(room) // values.size + 1)[: math.prod(room)].reshape(room)
    array = whole[tuple(slice(None, None, step) for step in steps)].transpose(order)
    return Case(f"{dtype} to {target}, {shape} by {steps} as {order}", array, target)


def torch_dtype(dtype: Any) -> Any:
    return getattr(torch, dtype.name)


def torch_peer(case: Case) -> tuple[str, dict[str, Any]]:
    """torch takes no negative strides, so it gets the array unflipped, and flips it itself."""
    array = case.array
    flips = [axis for axis in range(array.ndim) if array.strides[axis] < 0 < array.shape[axis] - 1]
    plain = np.flip(array, tuple(flips)).view(
        f"i{array.itemsize}" if array.itemsize < 16 else "c16"
    )
    plain = np.lib.stride_tricks.as_strided(plain, strides=[abs(step) for step in plain.strides])
    names = {
        "t": torch.from_numpy(plain),
        "own": torch_dtype(array.dtype),
        "wanted": torch_dtype(case.target),
        "flips": flips,
        "C": torch.contiguous_format,
    }
    if flips:
        return "t.flip(flips).view(own).to(wanted, memory_format=C).contiguous()", names
    names["t"] = names["t"].view(names["own"])
    return "t.to(wanted, copy=True, memory_format=C)", names


def timers(case: Case) -> dict[str, timeit.Timer]:
    with_torch, names = torch_peer(case)
    names |= {
        "a": case.array,
        "dtype": case.target,
        "v": ol.to_variable(case.array, zero_copy=True),
    }
    expressions = {
        "onloan": "v.astype(dtype)",
        "numpy": "a.astype(dtype, 'C')",
        "torch": with_torch,
    }
    return {name: timeit.Timer(text, globals=names) for name, text in expressions.items()}


def fastest(timer: timeit.Timer, threaded: bool) -> float:
    """Quicker than the harness's turns, since there are hundreds of cases."""
    if threaded:
        wait_for_idle_threads()
    first = timer.timeit(1)
    if first > 0.02:
        return min(first, timer.timeit(1))
    calls = math.ceil(0.0003 / timer.timeit(1))
    return min(timer.repeat(8 if first < 0.002 else 3, calls)) / calls


def measure(case: Case, threads: int) -> Result:
    ol.set_num_threads(threads)
    torch.set_num_threads(threads)
    threaded = threads > 1 and case.traffic > 100_000
    seconds = {name: fastest(timer, threaded) for name, timer in timers(case).items()}
    title = f"{case.title}, {threads} threads"
    return Result(title, seconds.pop("onloan"), seconds, {"best": WORST_TARGET}, turns=2)


def copy_bandwidth(threads: int) -> float:
    """Bytes read and written a second by the best plain copy into memory that is mapped already."""
    ol.set_num_threads(threads)
    torch.set_num_threads(threads)
    source, destination = np.ones(1 << 28, "u1"), np.ones(1 << 28, "u1")
    copies = [
        lambda: np.copyto(destination, source),
        lambda: torch.from_numpy(destination).copy_(torch.from_numpy(source)),
        lambda: ol.to_variable(destination).copy_(source),
    ]
    return 2 * source.nbytes / min(min(timeit.repeat(c, number=1, repeat=3)) for c in copies)


def sweep(seed: int, count: int, smallest: int, largest: int) -> Iterator[tuple[int, Result]]:
    """Each result with its thread count. Large cases name their share of the copy bandwidth."""
    everything = ol.get_num_threads()
    counts = sorted({1, everything})
    bandwidths: dict[int, float] = {}
    for index, nbytes in enumerate(np.geomspace(smallest, largest, count)):
        case = random_case(np.random.default_rng([seed, index]), nbytes)
        ours = ol.to_variable(case.array, zero_copy=False, dtype=case.target).numpy()
        if case.traffic < LARGE_BYTES:
            same_values(ours, case.array.astype(case.target))
        del ours
        for threads in counts:
            result = measure(case, threads)
            if case.traffic >= LARGE_BYTES:
                if threads not in bandwidths:
                    bandwidths[threads] = copy_bandwidth(threads)
                share = case.traffic / result.ours / bandwidths[threads]
                result.title += f", {share:.0%} of the copy bandwidth"
            yield threads, result
    ol.set_num_threads(everything)
    torch.set_num_threads(everything)


def summary(results: list[tuple[int, Result]]) -> Iterator[Result]:
    for threads in sorted({threads for threads, _ in results}):
        own = [result for count, result in results if count == threads]
        yield Result(
            f"geometric mean of {len(own)} copies, {threads} threads",
            statistics.geometric_mean(result.ours for result in own),
            {"the better peer": statistics.geometric_mean(min(r.peers.values()) for r in own)},
            {"best": MEAN_TARGET},
        )
        yield from sorted(own, key=Result.ratio)[:3]


def rows() -> Iterator[Result]:
    yield from (result for _, result in sweep(seed=0, count=200, smallest=16, largest=512 << 20))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in {"seed": 0, "count": 200, "smallest": 16, "largest": 512 << 20}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    results = []
    for threads, result in sweep(**vars(parser.parse_args())):
        print(describe(result), flush=True)
        results.append((threads, result))
    print("", *map(describe, summary(results)), sep="\n")


if __name__ == "__main__":
    main()
