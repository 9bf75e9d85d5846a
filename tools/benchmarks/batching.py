"""From samples to a batch: collate, and epochs of batches."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numba
import numpy as np
import torch
from harness import Row, same_values
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, TensorDataset, default_collate

from onloan.data import Field, batches, collate

MEAN, STD = np.array([[123.675, 116.28, 103.53], [58.395, 57.12, 57.375]], "f4")
TORCH_MEAN, TORCH_STD = torch.from_numpy(MEAN), torch.from_numpy(STD)
IMAGE = Field(axes=(2, 0, 1), mean=MEAN, std=STD)
SIDE = 224


def close(ours: Any, theirs: Any) -> None:
    np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), atol=1e-5)


def same_leaves(ours: Any, theirs: Any) -> None:
    for key in ours if isinstance(ours, dict) else range(len(ours)):
        same_values(ours[key], theirs[key])


@numba.njit(parallel=True, fastmath=True)  # type: ignore[untyped-decorator]
def numba_crops(images: Any, corners: Any, mean: Any, scale: Any, out: Any) -> Any:
    for i in numba.prange(len(out)):
        top, left, flips = corners[i]
        for y in range(SIDE):
            row = images[i, top + y, left : left + SIDE].reshape(-1)
            for c in range(3):
                line, m, s = out[i, c, y], mean[c], scale[c]
                if flips:
                    for x in range(SIDE):
                        line[SIDE - 1 - x] = (np.float32(row[3 * x + c]) - m) * s
                else:
                    for x in range(SIDE):
                        line[x] = (np.float32(row[3 * x + c]) - m) * s
    return out


def torch_crops(crops: list[Any]) -> Any:
    batch = torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2)
    batch = batch.to(torch.float32, memory_format=torch.contiguous_format)
    return batch.sub_(TORCH_MEAN[:, None, None]).div_(TORCH_STD[:, None, None])


def opencv_crops(crops: list[Any]) -> Any:
    blob = cv2.dnn.blobFromImages(crops, 1.0, mean=MEAN.tolist())
    blob /= STD[:, None, None]
    return blob


def crop_rows(random: np.random.Generator) -> Iterator[Row]:
    images = random.integers(0, 256, (64, 256, 256, 3), "u1")
    corners = np.column_stack([random.integers(0, 33, (64, 2)), np.arange(64) % 2])
    crops = [
        image[top : top + SIDE, left : left + SIDE][:, :: -1 if flips else 1]
        for image, (top, left, flips) in zip(images, corners, strict=True)
    ]
    names = {"images": images, "corners": corners, "crops": crops, "scale": 1 / STD}
    names["out"] = np.empty((64, 3, SIDE, SIDE), "f4")
    peers = {
        "Numba": "numba_crops(images, corners, MEAN, scale, out)",
        "torch": "torch_crops(crops)",
        "OpenCV": "opencv_crops(crops)",
    }
    title = "64 crops, half flipped, to normalised NCHW float32"
    yield Row(title, "collate(crops, IMAGE)", peers, NAMES | names, {"best": 1.5}, close)
    for title, field, count, size in [
        ("the same, 37 of 199x301, to float16", Field("f2", axes=(2, 0, 1), mean=MEAN), 37, 199),
        ("256 images of 32x32x3 to normalised NCHW", IMAGE, 256, 32),
    ]:
        shape = (count, size, 301 if size == 199 else size, 3)
        names = {"crops": list(random.integers(0, 256, shape, "u1")), "field": field}
        peer = "torch_crops(crops)"
        if field is not IMAGE:
            peer = "(torch.from_numpy(np.stack(crops)) - TORCH_MEAN).half()"
            peer += ".permute(0, 3, 1, 2).contiguous()"
        yield Row(
            title, "collate(crops, field)", {"torch": peer}, NAMES | names, {"best": 2}, close
        )


def numpy_dicts(samples: list[dict[str, Any]]) -> dict[str, Any]:
    columns = {key: [sample[key] for sample in samples] for key in samples[0]}
    return {k: v if isinstance(v[0], str) else np.array(v) for k, v in columns.items()}


def dict_rows(random: np.random.Generator) -> Iterator[Row]:
    samples = [
        {
            "features": random.random(32, "f4"),
            "box": random.integers(0, 99, 4),
            "label": index % 10,
            "weight": random.random(),
            "name": f"sample {index}",
        }
        for index in range(256)
    ]
    peers = {"torch": "default_collate(samples)", "numpy": "numpy_dicts(samples)"}
    names = NAMES | {"samples": samples}
    title = "256 dicts of 2 arrays, 2 numbers and a string"
    yield Row(title, "collate(samples)", peers, names, {"torch": 25, "best": 2}, same_leaves)
    ours = "collate(samples, output='torch')"
    yield Row("the same, to torch", ours, peers, names, {"torch": 15}, same_leaves)
    pairs = [(torch.from_numpy(sample["features"]), sample["label"]) for sample in samples]
    peers, names = {"torch": "default_collate(samples)"}, NAMES | {"samples": pairs}
    title = "256 pairs of a torch tensor and a label"
    yield Row(title, ours, peers, names, {"torch": 2}, same_leaves)


def numpy_pad(sequences: list[Any]) -> tuple[Any, Any]:
    ids = np.zeros((len(sequences), max(map(len, sequences))), "i8")
    mask = np.zeros_like(ids)
    for row, sequence in enumerate(sequences):
        ids[row, : len(sequence)] = sequence
        mask[row, : len(sequence)] = 1
    return ids, mask


def torch_pad(sequences: list[Any]) -> tuple[Any, Any]:
    ids = pad_sequence([torch.as_tensor(sequence) for sequence in sequences], batch_first=True)
    lengths = torch.tensor([len(sequence) for sequence in sequences])
    return ids, (torch.arange(ids.shape[1]) < lengths[:, None]).long()


def padding_rows(random: np.random.Generator) -> Iterator[Row]:
    arrays = [random.integers(1, 30000, length) for length in random.integers(8, 129, 256)]
    peers = {"numpy": "numpy_pad(samples)", "torch": "torch_pad(samples)"}
    for kind, samples in ("arrays", arrays), ("lists", [array.tolist() for array in arrays]):
        names = NAMES | {"samples": samples, "field": Field("int64", pad=0, mask=True)}
        title = f"pad 256 token {kind}, with a mask"
        yield Row(title, "collate(samples, field)", peers, names, {"best": 4}, same_leaves)


def normalize(rows: Any) -> Any:
    return rows.float().sub_(TORCH_MEAN).div_(TORCH_STD)


def index_select_epoch(images: Any, labels: Any, size: int, transform: Any) -> int:
    count = 0
    for indices in torch.randperm(len(images)).split(size):
        count += len(transform(images.index_select(0, indices)))
        labels.index_select(0, indices)
    return count


def epoch_rows(random: np.random.Generator, folder: Path) -> Iterator[Row]:
    np.save(folder / "images.npy", random.integers(0, 256, (10240, 32, 32, 3), "u1"))
    images, labels = np.load(folder / "images.npy", "r+"), random.integers(0, 10, 10240)
    tensors = torch.from_numpy(images), torch.from_numpy(labels)
    field = Field(mean=MEAN, std=STD)
    first = next(iter(batches((images, np.arange(10240)), 512, [field], shuffle=True)))
    close(first[0], normalize(tensors[0].index_select(0, torch.from_dlpack(first[1]))))

    # One batch at a time, with nothing gathered ahead.
    loader = batches(images, 512, field, shuffle=True, prefetch=0)
    names = {"ours": (len(batch) for _ in iter(int, 1) for batch in loader), "t": tensors[0]}
    names["indices"] = (part for _ in iter(int, 1) for part in torch.randperm(10240).split(512))
    peers = {"torch": "len(normalize(t.index_select(0, next(indices))))"}
    yield Row(
        "512 shuffled 32x32x3 rows, normalised", "next(ours)", peers, NAMES | names, {"best": 5}
    )

    for title, fields, transform, targets in [
        ("normalised", [field], normalize, {"DataLoader": 20.0, "index_select": 4.0}),
        ("as it is", None, lambda rows: rows, {"DataLoader": 20.0, "index_select": 1.2}),
    ]:
        names = {"tensors": tensors, "transform": transform}
        names["ours"] = batches((images, labels), 256, fields, shuffle=True)
        names["theirs"] = DataLoader(TensorDataset(*tensors), 256, shuffle=True)
        peers = {
            "DataLoader": "sum([len(transform(x)) for x, y in theirs])",
            "index_select": "index_select_epoch(*tensors, 256, transform)",
        }
        ours = "sum([len(x) for x, y in ours])"
        yield Row(f"a shuffled epoch of a map, {title}", ours, peers, NAMES | names, targets)


def rows() -> Iterator[Row]:
    random = np.random.default_rng(0)
    yield from crop_rows(random)
    yield from dict_rows(random)
    yield from padding_rows(random)
    with tempfile.TemporaryDirectory() as folder:
        yield from epoch_rows(random, Path(folder))


NAMES: dict[str, Any] = {
    "collate": collate,
    "default_collate": default_collate,
} | globals()
