"""collate in torch's DataLoader. As a program, checks it under one start method."""

import sys
from functools import partial
from multiprocessing import get_all_start_methods

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

import onloan as ol
from onloan.data import Field, batches, collate

FIELDS = {"image": Field(axes=(2, 0, 1), mean=1), "ids": Field(pad=0, mask="mask")}
SIZE = 12
HAS_SHARED_PLACE = ol._core.HAS_LINUX_PARTS


class Samples:
    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        image = np.full((40, 50, 3), index, "u1")
        return {"image": image, "ids": [7] * (index % 3), "threads": ol.get_num_threads()}


class Stream(IterableDataset):
    def __iter__(self):
        worker = get_worker_info()
        return map(Samples().__getitem__, range(worker.id, SIZE, worker.num_workers))


class Batched(IterableDataset):
    def __iter__(self):
        return iter(batches(np.arange(8), 4, output="torch"))


def add_one(samples):
    """A user's own function, which goes on with the batch in the worker."""
    batch = collate(samples, FIELDS, output="torch")
    batch["image"] += 1
    batch["ids"] = batch["ids"] + 1
    return batch


def in_worker(variable):
    assert get_worker_info() is not None
    return variable.numpy()


def nested(samples):
    """A loader of its own, and a chain of maps, inside a worker."""
    inner = next(
        iter(DataLoader(samples, len(samples), collate_fn=partial(collate, fields=FIELDS)))
    )
    (chained,) = map(dict, map(partial(collate, fields=FIELDS), [samples]))
    assert inner["image"].tolist() == chained["image"].tolist()
    return chained


def check(loader, kind, shift=0, is_shared=True):
    kept = list(loader)
    numbers = []
    for batch in kept:
        assert {type(leaf) for leaf in batch.values()} == {kind}
        if is_shared and HAS_SHARED_PLACE:  # fails unless it lies there already
            ol.to_variable(batch["image"], place=ol.SharedPlace(), zero_copy=True)
        if is_shared:
            assert batch["threads"].tolist() == [1] * 3
        images, ids, mask = (np.array(batch[key].tolist()) for key in ("image", "ids", "mask"))
        assert images.shape == (3, 3, 40, 50) and (images == images[:, :1, :1, :1]).all()
        numbers += (found := images[:, 0, 0, 0] + 1 - shift).tolist()
        assert (mask.sum(1) == found % 3).all() and (ids == 7 * mask + shift).all()
    assert sorted(numbers) == list(range(SIZE))


def check_workers_do_all_the_work(load):
    images = list(np.random.default_rng(0).integers(0, 256, (6, 400, 300, 3), "u1")[:, :, ::-1])
    for order, output in ("C", "numpy"), ("K", "numpy"), ("K", "variable"), ("K", "torch"):
        field = Field(axes=(2, 0, 1), order=order, mean=[1, 2, 3], std=7)
        loader = load(images, collate_fn=partial(collate, fields=field, output=output))
        found = list(map(np.asarray, loader))
        assert not HAS_SHARED_PLACE or ol.memory.stats(ol.SharedPlace()).copied == 0
        wanted = collate(images[3:], field, output="numpy")
        np.testing.assert_array_equal(found[1], wanted, strict=True)
        assert found[1].strides == wanted.strides
    bad = partial(collate, fields=[Field(std=0)])
    with np.testing.assert_raises_regex(ValueError, r"field \[0\]: mean and std"):
        next(iter(load([(image,) for image in images], collate_fn=bad)))


def main(method):
    ol.set_num_threads(2)
    load = partial(DataLoader, batch_size=3, num_workers=2, multiprocessing_context=method)
    to_torch = partial(collate, fields=FIELDS, output="torch")
    loader = load(Samples(), collate_fn=to_torch, persistent_workers=True, pin_memory=True)
    for _ in range(2):
        check(loader, torch.Tensor, is_shared=not torch.cuda.is_available())
    assert not HAS_SHARED_PLACE or ol.memory.stats(ol.SharedPlace()).copied == 0
    assert ol.memory.stats().copied == 0
    if method != "fork" and "fork" in get_all_start_methods():  # the rest is slow with the others
        return
    check(load(Stream(), collate_fn=to_torch), torch.Tensor)
    check(load(Samples(), collate_fn=add_one), torch.Tensor, shift=1)
    check(load(Samples(), collate_fn=nested), ol.Variable)
    for output, kind in [("variable", ol.Variable), ("numpy", np.ndarray)]:
        check(load(Samples(), collate_fn=partial(to_torch, output=output)), kind)
    check(load(Samples(), collate_fn=partial(to_torch, output=in_worker)), np.ndarray, 0, False)
    on_cpu = partial(to_torch, output="variable", place=ol.CPUPlace())
    assert next(iter(load(Samples(), collate_fn=on_cpu)))["image"].place == ol.CPUPlace()
    check(DataLoader(Samples(), 3, collate_fn=to_torch), torch.Tensor, is_shared=False)
    loader = load(Batched(), batch_size=None, num_workers=1)
    assert [batch.tolist() for batch in loader] == [[0, 1, 2, 3], [4, 5, 6, 7]]
    check_workers_do_all_the_work(load)
    ragged = load(Samples(), collate_fn=collate)
    with np.testing.assert_raises_regex(ValueError, r"\['ids'\], sample 1"):
        next(iter(ragged))


if __name__ == "__main__":
    main(sys.argv[1])
