"""Whole DataLoaders with two workers: without a model, and with JPEG decoding and ResNet-18."""

import io
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import Result

BATCH, SIDE, WORKERS, TURNS = 64, 224, 2, 3
MEAN, STD = np.array([[123.675, 116.28, 103.53], [58.395, 57.12, 57.375]], "f4")
# torch converts either each sample in the worker, as torchvision's transforms do, or the uint8
# batch in the training loop.
ENTRANTS = "onloan", "torch per sample", "torch per batch"


def draw_photo(random: np.random.Generator) -> Any:
    """Smooth, with some grain, so that it compresses as a photograph does."""
    from PIL import Image

    coarse = Image.fromarray(random.integers(0, 236, (16, 16, 3), "u1"))
    return np.asarray(coarse.resize((256, 256))) + random.integers(0, 20, (256, 256, 3), "u1")


class Crops:
    def __init__(self, entrant: str, count: int, is_jpeg: bool) -> None:
        from PIL import Image

        self.entrant, self.count = entrant, count
        random = np.random.default_rng(0)
        self.images = [draw_photo(random) for _ in range(BATCH)]
        for index, image in enumerate(self.images if is_jpeg else ()):
            Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=90)
            self.images[index] = file.getvalue()

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[Any, int]:
        import torch
        from PIL import Image

        image = self.images[index % BATCH]
        if isinstance(image, bytes):
            image = np.asarray(Image.open(io.BytesIO(image)))
        crop = image[index % 31 :, index % 29 :][:SIDE, :SIDE]
        if self.entrant == "onloan":
            return crop[:, ::-1] if index % 2 else crop, index % 10
        tensor = torch.from_numpy(crop).permute(2, 0, 1)
        tensor = tensor.flip(2) if index % 2 else tensor
        if self.entrant == "torch per sample":
            tensor = normalize(tensor, torch.contiguous_format)
        return tensor, index % 10


def normalize(pixels: Any, memory_format: Any) -> Any:
    import torch

    mean, std = (torch.from_numpy(values)[:, None, None] for values in (MEAN, STD))
    return pixels.to(torch.float32, memory_format=memory_format).sub_(mean).div_(std)


def family_pss() -> int:
    own = os.getpid()
    children = Path(f"/proc/{own}/task/{own}/children").read_text().split()
    reports = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in (own, *children))
    return sum(int(report.split("Pss:")[1].split()[0]) << 10 for report in reports)


def run_loop(entrant: str, count: int, order: str, has_model: bool, weighs: bool) -> list[float]:
    """Seconds per batch once the workers run, the peak PSS, and the last batch's checksum."""
    import torch
    from torch.utils.data import DataLoader

    memory_format = torch.channels_last if order == "K" else torch.contiguous_format
    collate_fn, model = None, None
    if entrant == "onloan":
        from onloan.data import Field, collate

        field = Field(axes=(2, 0, 1), order="K" if order == "K" else "C", mean=MEAN, std=STD)
        collate_fn = partial(collate, fields=[field], output="torch")
    if has_model:
        from transformers import ResNetConfig, ResNetModel

        widths = [64, 128, 256, 512]
        resnet18 = ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=widths)
        model = ResNetModel(resnet18).eval().to(memory_format=memory_format)
    data = Crops(entrant, count * BATCH, is_jpeg=has_model)
    loader = DataLoader(data, BATCH, num_workers=WORKERS, collate_fn=collate_fn)
    times: list[float] = []
    peak = 0
    with torch.inference_mode():
        for images, _ in loader:
            if images.dtype == torch.uint8:
                images = normalize(images, memory_format)
            images = images.contiguous(memory_format=memory_format)
            # Without a model, the loop reads from every page.
            model(images) if model else images.view(-1)[::1024].sum()
            if weighs and len(times) < count - 1:
                peak = max(peak, family_pss())
            times.append(time.perf_counter())
    warm = 0 if has_model else 2 * WORKERS
    seconds = (times[-1] - times[warm]) / (count - 1 - warm)
    return [seconds, peak, images[:, :, ::7, ::5].double().abs().mean().item()]


def race(count: int, order: str, has_model: bool, weighs: bool, turns: int) -> list[list[float]]:
    """Each entrant's medians. Every loop has a process of its own, so that memory is comparable."""

    def run(entrant: str) -> list[float]:
        arguments = json.dumps([entrant, count, order, has_model, weighs])
        command = [sys.executable, "-W", "ignore", __file__, arguments]
        return list(json.loads(subprocess.check_output(command)))

    rounds = np.array([[run(entrant) for entrant in ENTRANTS] for _ in range(turns)])
    np.testing.assert_allclose(rounds[..., 2], rounds[0, 0, 2], rtol=1e-5)
    return list(np.median(rounds, 0).T.tolist())


def result(
    title: str, figures: list[float], turns: int, target: float = 0, unit: str = "s"
) -> Result:
    peers = dict(zip(ENTRANTS[1:], figures[1:], strict=True))
    return Result(title, figures[0], peers, {"best": target} if target else {}, unit, turns)


def rows() -> Iterator[Result]:
    title = "a DataLoader of decoded images"
    yield result(title, race(60, "C", False, False, TURNS)[0], TURNS, 4)
    peaks = result(f"{title}, peak PSS", race(30, "C", False, True, 1)[1], 1, unit="B")
    yield replace(peaks, targets={"torch per sample": 1})
    for order, name in ("C", "NCHW"), ("K", "channels_last"):
        yield result(f"JPEG into ResNet-18, {name}", race(8, order, True, False, 1)[0], 1)


if __name__ == "__main__":
    print(json.dumps(run_loop(*json.loads(sys.argv[1]))))
