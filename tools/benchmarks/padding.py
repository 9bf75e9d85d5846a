"""Ragged rows, canvases and shards, and a training loop that they feed."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import datasets
import numba
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import transformers
from batching import numpy_pad, same_leaves
from harness import Row, close_values
from torch.utils.data import DataLoader

from onloan.data import Field, Shards, batches, collate

TOKENS = Field("int64", pad=0, mask=True)


def ragged(random: np.random.Generator, count: int, longest: int, end: int) -> Any:
    offsets = np.concatenate([[0], random.integers(1, longest + 1, count).cumsum()]).astype("i4")
    return pa.ListArray.from_arrays(offsets, random.integers(1, end, offsets[-1], "i4"))


def numpy_rows(values: Any, offsets: Any, indices: Any) -> tuple[Any, Any]:
    starts = offsets[indices]
    lengths = offsets[indices + 1] - starts
    positions = np.arange(lengths.max())
    mask = positions < lengths[:, None]
    ids = values.take(starts[:, None] + positions, mode="clip")
    return np.multiply(ids, mask, dtype="i8"), mask.astype("i8")


@numba.njit  # type: ignore[untyped-decorator]
def numba_rows(values: Any, offsets: Any, indices: Any) -> tuple[Any, Any]:
    width = 0
    for index in indices:
        width = max(width, offsets[index + 1] - offsets[index])
    ids, mask = np.empty((len(indices), width), np.int64), np.empty((len(indices), width), np.int64)
    for row, index in enumerate(indices):
        own = values[offsets[index] : offsets[index + 1]]
        for at in range(len(own)):
            ids[row, at], mask[row, at] = own[at], 1
        ids[row, len(own) :] = mask[row, len(own) :] = 0
    return ids, mask


def endless(loader: Any) -> Iterator[Any]:
    while True:
        yield from loader


def column_rows(random: np.random.Generator) -> Iterator[Row]:
    for count, size, longest in (100_000, 256, 256), (100_000, 32, 512), (500_000, 2048, 20):
        column = ragged(random, count, longest, 30_000)
        order = np.split(random.permutation(count)[: count // size * size], count // size)
        names = {"values": column.values.to_numpy(), "offsets": column.offsets.to_numpy()}
        names["ours"] = endless(batches(column, None, TOKENS, sampler=order, prefetch=0))
        names |= {"first": endless(order), "second": endless(order)}
        peers = {
            "numpy": "numpy_rows(values, offsets, next(first))",
            "Numba": "numba_rows(values, offsets, next(second))",
        }
        title = f"{size} shuffled rows of up to {longest} tokens, padded"
        yield Row(title, "next(ours)", peers, NAMES | names, {"numpy": 4, "Numba": 1}, same_leaves)


def data_set_row(random: np.random.Generator) -> Row:
    ids = ragged(random, 4096, 128, 30_000)
    ones = pa.ListArray.from_arrays(ids.offsets, np.ones(len(ids.values), "i1"))
    table = pa.table({"input_ids": ids, "attention_mask": ones, "labels": np.arange(4096) % 2})
    data = datasets.Dataset(table).shuffle(seed=0)
    tokenizer = transformers.AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    names = {"ours": batches(data, 32, Field("int64", pad=0), output="torch")}
    names["theirs"] = DataLoader(
        data, 32, collate_fn=transformers.DataCollatorWithPadding(tokenizer)
    )
    peers, targets = {"DataLoader": "list(theirs)[-1]"}, {"DataLoader": 30.0}
    title = "an epoch of a tokenized Hugging Face data set"
    return Row(title, "list(ours)[-1]", peers, names, targets, same_leaves)


def numpy_canvas(images: list[Any], canvas: Any) -> Any:
    for slot, image in zip(canvas, images, strict=True):
        height, width = image.shape[:2]
        slot[:, :height, :width] = image.transpose(2, 0, 1)
        slot[:, :height, width:] = slot[:, height:] = 114
    return canvas


def sample_rows(random: np.random.Generator) -> Iterator[Row]:
    images = [random.integers(0, 256, (*random.integers(300, 641, 2), 3), "u1") for _ in range(16)]
    for dtype in "uint8", "float32":
        field = Field(dtype, axes=(2, 0, 1), pad=114, pad_axes=(0, 1), length=640)
        names = {"images": images, "field": field, "canvas": np.empty((16, 3, 640, 640), dtype)}
        title, peers = (
            f"16 images to a 640x640 canvas of {dtype}",
            {"numpy": "numpy_canvas(images, canvas)"},
        )
        yield Row(title, "collate(images, field)", peers, NAMES | names, {"numpy": 2})
    row = random.integers(1, 30_000, 40)
    for kind, sample in ("array", row), ("list", row.tolist()):
        given = NAMES | {"samples": [sample]}
        ours, peers = "collate(samples, TOKENS, output='numpy')", {"numpy": "numpy_pad(samples)"}
        yield Row(f"one {kind}, padded, with a mask", ours, peers, given, {"numpy": 1}, same_leaves)


def shard_rows(random: np.random.Generator) -> Iterator[Row]:
    for width in 32, 1024:
        whole = random.random((64_000_000 // 4 // width // 1000 * 1000, width), "f4")
        parts = Shards(np.split(whole, 1000))  # views, so that both sides have the same pages
        names = {
            "ours": batches(parts, 256, shuffle=True),
            "one": batches(whole, 256, shuffle=True),
        }
        title, peers = (
            f"an epoch of 1,000 shards, rows of {width}",
            {"one array": "sum(map(len, one))"},
        )
        yield Row(
            title, "sum(map(len, ours))", peers, names, {"best": 1 / 1.1}, is_comparable=False
        )
    loader = batches(np.broadcast_to(np.float32(1), (10**9, 32)), 256, shuffle=True)
    given = {"loader": loader, "early": loader.state_dict()}
    given["late"] = loader.state_dict() | {"rows": 256 * 10**6}
    resume = "loader.load_state_dict({}) or next(iter(loader))".format
    title, peers = "resuming at step 1,000,000", {"step 0": resume("early")}
    yield Row(title, resume("late"), peers, given, {"best": 0.9}, is_comparable=False)


class Recommender(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.items, self.tags = (torch.nn.Embedding(size, 16, 0) for size in (2000, 200))
        linear = torch.nn.Linear
        self.head = torch.nn.Sequential(linear(52, 64), torch.nn.ReLU(), linear(64, 1))

    def forward(self, batch: dict[str, Any]) -> Any:
        pooled = self.items(batch["history"]).mean(1), self.tags(batch["tags"]).mean(1)
        return self.head(torch.cat([*pooled, self.items(batch["item"]), batch["dense"]], 1))[:, 0]


def train(loader: Any) -> float:
    torch.manual_seed(0)
    model = Recommender()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for batch in loader:
        optimizer.zero_grad()
        loss = torch.nn.functional.binary_cross_entropy_with_logits(model(batch), batch["label"])
        loss.backward()
        optimizer.step()
    return float(loss.item())


def numpy_loader(table: Any, order: list[Any]) -> Iterator[dict[str, Any]]:
    columns = {name: table[name].combine_chunks() for name in table.column_names}
    lists = {
        x: (columns[x].values.to_numpy(), columns[x].offsets.to_numpy())
        for x in ("history", "tags")
    }
    plain = {name: columns[name].to_numpy() for name in ("item", "label")}
    plain["dense"] = columns["dense"].values.to_numpy().reshape(-1, 4)
    for indices in order:
        batch = {name: values.take(indices, 0) for name, values in plain.items()}
        for name, (values, offsets) in lists.items():
            starts = offsets[indices]
            lengths = offsets[indices + 1] - starts
            positions = np.arange(lengths.max())
            batch[name] = values.take(starts[:, None] + positions, mode="clip")
            batch[name] *= positions < lengths[:, None]
        yield {name: torch.from_numpy(values) for name, values in batch.items()}


def torch_batch(samples: list[dict[str, Any]]) -> dict[str, Any]:
    batch = {x: torch.tensor([sample[x] for sample in samples]) for x in ("item", "label", "dense")}
    for name in "history", "tags":
        rows = [torch.tensor(sample[name]) for sample in samples]
        batch[name] = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    return batch


def recommender_row(random: np.random.Generator, path: Path) -> Row:
    count = 20_480
    columns = {"history": ragged(random, count, 30, 2000), "tags": ragged(random, count, 6, 200)}
    columns |= {
        "item": random.integers(1, 2000, count),
        "label": random.random(count, "f4").round(),
    }
    columns["dense"] = pa.FixedSizeListArray.from_arrays(random.random(4 * count, "f4"), 4)
    pq.write_table(pa.table(columns), path, row_group_size=4096)
    names = {"table": pq.read_table(path), "order": np.split(random.permutation(count), 40)}
    names["samples"] = names["table"].to_pylist()
    peers = {
        "numpy": "train(numpy_loader(table, order))",
        "DataLoader": "train(DataLoader(samples, batch_sampler=order, collate_fn=torch_batch))",
    }
    names["fields"] = dict.fromkeys(["history", "tags"], Field(pad=0))
    ours = "train(batches(table, None, fields, sampler=order, output='torch'))"
    targets = {"numpy": 1.05, "DataLoader": 2}
    return Row(
        "training a recommender from Parquet", ours, peers, NAMES | names, targets, close_values
    )


def rows() -> Iterator[Row]:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    random = np.random.default_rng(0)
    yield from column_rows(random)
    yield data_set_row(random)
    yield from sample_rows(random)
    yield from shard_rows(random)
    with tempfile.TemporaryDirectory() as folder:
        yield recommender_row(random, Path(folder) / "clicks.parquet")


NAMES: dict[str, Any] = {"collate": collate, "numpy_pad": numpy_pad} | globals()
