"""Transfers to and from CUDAPlace(0). Every one is complete when its timing ends."""

import importlib
import itertools
import os
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from harness import Result, Row, measure, same_shape
from torch.utils.dlpack import from_dlpack

import onloan as ol
from onloan.data import Field, batches

MIB = 1 << 20

UPLOADS = {
    "torch": "from_numpy(a).cuda(), sync()",
    "torch through pin_memory": "from_numpy(a).pin_memory().cuda(non_blocking=True), sync()",
    "cupy": "cupy.asarray(a), sync()",
    "jax": "jax.device_put(a).block_until_ready(), None",
}


def on_host(value: Any) -> Any:
    value = value[0] if isinstance(value, tuple) else value
    return value if isinstance(value, np.ndarray) else from_dlpack(value).cpu().numpy()


def same_values(ours: Any, theirs: Any) -> None:
    np.testing.assert_array_equal(on_host(ours), on_host(theirs), strict=True)


def libraries() -> dict[str, Any]:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return {
        "ol": ol,
        "np": np,
        "torch": torch,
        "cupy": importlib.import_module("cupy"),
        "jax": importlib.import_module("jax"),
        "to_variable": ol.to_variable,
        "from_numpy": torch.from_numpy,
        "sync": torch.cuda.synchronize,
        "gpu": ol.CUDAPlace(0),
        "cpu": ol.CPUPlace(),
        "cuda": torch.device("cuda", 0),
    }


def with_rate(row: Row, least_rate: float) -> Iterator[Result]:
    """The row's result, and the same time again beside that of a rate in GB/s."""
    result, gigabytes = measure(row, turn_seconds=0.02), row.names["a"].nbytes / 1e9
    yield result
    title = f"{row.title}: {gigabytes / result.ours:.1f} GB/s"
    yield Result(title, result.ours, {f"{least_rate} GB/s": gigabytes / least_rate}, {"best": 1})


def beside_a_busy_stream() -> Result:
    tensor, unrelated = torch.ones(1024, device="cuda"), torch.cuda.Stream()

    def seconds(download: Callable[[], Any]) -> float:
        times = []
        for _ in range(9):
            with torch.cuda.stream(unrelated):
                torch.cuda._sleep(100_000_000)
            start = time.perf_counter()
            download()
            times.append(time.perf_counter() - start)
            torch.cuda.synchronize()
        return statistics.median(times)

    ours = seconds(lambda: ol.to_variable(tensor, place=ol.CPUPlace()).numpy())
    peers = {"torch": seconds(lambda: tensor.cpu().numpy())}
    return Result(
        "a 4 KiB torch tensor to an array, beside a busy stream", ours, peers, {"torch": 1}
    )


def seconds_per_step(epoch: Callable[[], Iterator[Any]], model: Callable[[Any], Any]) -> float:
    """The best of three epochs. Reading the loss at each step keeps the host from running ahead."""
    times = []
    for _ in range(3):
        feed = epoch()
        model(next(feed)).item()
        start = time.perf_counter()
        steps = sum(model(batch).item() is not None for batch in feed)
        times.append((time.perf_counter() - start) / steps)
    return min(times)


def feeding_a_model() -> Iterator[Result]:
    random, size, mean, std = np.random.default_rng(0), 256, [124, 116, 104], [58, 57, 57]
    images = random.integers(0, 256, (32 * size, 224, 224, 3), "u1")
    field = Field("float32", axes=(2, 0, 1), mean=mean, std=std)
    loader = batches(images, size, field, shuffle=True, place=ol.CUDAPlace(0), output="torch")
    shift, scale = (torch.tensor(x, device="cuda").view(3, 1, 1) for x in (mean, std))
    weight = torch.ones((4096, 4096), device="cuda")

    def in_torch() -> Iterator[Any]:
        for rows in torch.randperm(len(images)).split(size):
            batch = torch.from_numpy(images)[rows].cuda().permute(0, 3, 1, 2).contiguous()
            yield (batch - shift) / scale

    def touch(batch: Any) -> Any:
        return batch[0, 0, 0, 0]

    def model(batch: Any) -> Any:
        return batch.mean() + (weight @ weight @ weight @ weight).mean()

    ready = next(in_torch())
    peers = {
        "the model alone": seconds_per_step(lambda: itertools.repeat(ready, 32), model),
        "torch": seconds_per_step(in_torch, model),
    }
    ours = seconds_per_step(lambda: iter(loader), model)
    yield Result("a step on 256 shuffled images", ours, peers, {"the model alone": 1 / 1.02})
    peers = {"torch": seconds_per_step(in_torch, touch)}
    ours = seconds_per_step(lambda: iter(loader), touch)
    yield Result("loading 256 shuffled images", ours, peers, {"torch": 4})


def rows() -> Iterator[Row | Result]:
    if not torch.cuda.is_available():
        print("skipped: torch sees no GPU")
        return
    random, names, gpu = np.random.default_rng(0), libraries(), ol.CUDAPlace(0)

    def row(title: str, ours: str, peers: dict[str, str], a: Any, **targets: float) -> Row:
        given = {"a": a, "v": ol.to_variable(a, place=gpu), "t": torch.from_numpy(a.copy()).cuda()}
        given["c"] = names["cupy"].asarray(a)
        return Row(title, ours, peers, names | given, targets, same_values)

    yield beside_a_busy_stream()
    yield from feeding_a_model()
    upload, download = "to_variable(a, place=gpu)", "v.to(cpu).numpy()"
    downloads = {"torch": "t.cpu().numpy()", "cupy": "c.get()"}
    large = random.random((4096, 4096), "f4")
    yield from with_rate(row("to device, 64 MiB", upload, UPLOADS, large), 44)
    yield from with_rate(row("to a new array, 64 MiB", download, downloads, large), 25)
    small = random.random(1024, "f4")
    yield row("to device, 4 KiB", upload, UPLOADS, small, torch=1.5)
    yield row("to a new array, 4 KiB", download, downloads, small)
    for size in MIB // 8, 3 * MIB // 2, 12 * MIB, 512 * MIB:
        array = random.random(size // 4, "f4")
        yield row(f"to device, {size / MIB:g} MiB", upload, UPLOADS, array)
        yield row(f"to a new array, {size / MIB:g} MiB", download, downloads, array)

    for label, count in ("4 KiB", 1024), ("64 MiB", 16 * MIB):
        peers = {"torch": f"torch.empty({count}, device=cuda)", "cupy": f"cupy.empty({count}, 'f')"}
        ours = f"ol.empty({count}, place=gpu)"
        yield Row(f"a cached allocation, {label}", ours, peers, names, {"torch": 10}, same_shape)

    with ol.memory.numpy_allocator(ol.CUDAPinnedPlace()):
        pinned = large.copy()
    peers = {"torch": "from_numpy(a).cuda(non_blocking=True), sync()"}
    yield row("to device, 64 MiB born pinned", upload, peers, pinned)
    peers = {
        "torch": "from_numpy(a).cuda().float(), sync()",
        "cupy": "cupy.asarray(a, 'f'), sync()",
    }
    ours = "to_variable(a, dtype='f4', place=gpu)"
    yield row("to device, 128 MiB of float64 as float32", ours, peers, large.astype("f8"))
    peers = {"torch": "from_numpy(a).cuda().contiguous(), sync()"}
    yield row("to device, 64 MiB transposed", upload, peers, large.T)
    images = random.integers(0, 256, (64, 224, 224, 3), "u1").transpose(0, 3, 1, 2)
    peers = {"torch": "from_numpy(a).cuda().contiguous().float(), sync()"}
    yield row("to device, uint8 NHWC as float32 NCHW", ours, peers, images)
    for label, batch in ("4,096 rows", large[:, :100].copy()), ("64 images", images.copy()):
        given = names | {"samples": list(batch)}
        peers = {"torch": "from_numpy(np.stack(samples)).cuda().float(), sync()"}
        ours = "ol.stack(samples, dtype='f4', place=gpu)"
        yield Row(f"to device, a stack of {label}", ours, peers, given, agree=same_values)
    peers = {"torch": "t[:, ::2].cpu().numpy()"}
    yield row("to a new array, every other column", "v[:, ::2].to(cpu).numpy()", peers, large)
    peers = {"torch": "t.T.contiguous().cpu().numpy()"}
    yield row("to a new array, 64 MiB transposed", "v.T.to(cpu).numpy()", peers, large)
    for view in "", ".T":
        peers = {"torch": f"t{view}.clone(memory_format=torch.contiguous_format), sync()"}
        yield row(f"on the device, v{view}.clone(), 64 MiB", f"v{view}.clone()", peers, large)
    peers = {"torch": "t.half(), sync()"}
    yield row("on the device, astype(float16), 64 MiB", "v.astype('f2')", peers, large, torch=0.95)
    peers = {"torch": "torch.ones(a.shape, device=cuda), sync()"}
    yield row(
        "on the device, ones, 64 MiB", "ol.ones(a.shape, place=gpu)", peers, large, torch=0.95
    )
    peers = {"cupy": "torch.from_dlpack(cupy.asarray(a)), sync()"}
    yield row("to a torch tensor, 1 MiB", f"torch.from_dlpack({upload})", peers, large[:64])
    peers = {"cupy": "torch.from_dlpack(c)"}
    yield row("torch.from_dlpack(v), again and again", "torch.from_dlpack(v)", peers, small)
