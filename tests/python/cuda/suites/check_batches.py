"""collate and batches on a device give the values that they give on the host."""

from importlib.util import find_spec

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from other_library import GPU, PINNED, Stream, fetch
from support import random_layout

import onloan as ol
from onloan import memory
from onloan.data import Field, batches, collate

MEAN, STD = np.array([123.7, 116.3, 103.5]), np.array([58.4, 57.1, 57.4])
IMAGE = Field("float32", axes=(2, 0, 1), mean=MEAN, std=STD)


def normalised(images, dtype="f4"):
    return ((images.astype(dtype) - MEAN.astype(dtype)) / STD.astype(dtype)).transpose(0, 3, 1, 2)


@pytest.mark.parametrize("order", ["C", "K"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("given", ["u1", "i1", "u2", ">i2", "f2", "f4"])
def test_the_device_gives_numpys_values(random, given, dtype, order):
    images = random.integers(0, 127, (5, 6, 7, 3)).astype(given)
    samples = [random_layout(random, image) for image in images]
    field = Field(dtype, axes=(2, 0, 1), order=order, mean=MEAN, std=STD)
    batch = collate(samples, field, place=GPU)
    assert batch.place == GPU and batch.strides == collate(samples, field).strides
    assert_array_equal(fetch(batch), normalised(images, dtype), strict=True)


@pytest.mark.parametrize("given", ["u1", "i4", "f8", "?"])
@pytest.mark.parametrize(
    "field",
    [
        None,
        Field(axes=(2, 0, 1)),
        Field("float16", mean=MEAN, std=STD),
        *([Field("bfloat16", axes=(1, 2, 0), std=STD)] if find_spec("ml_dtypes") else []),
        Field(mean=np.arange(24).reshape(4, 6, 1), std=STD),
        Field("int64"),
        Field(mean=3, pad=-1, length=6),
    ],
    ids=repr,
)
def test_every_field_agrees_with_the_host(random, given, field):
    samples = list(random.integers(0, 200, (9, 4, 6, 3)).astype(given))
    ours, theirs = fetch(collate(samples, field, place=GPU)), collate(samples, field).numpy()
    assert ours.dtype == theirs.dtype
    ulp = {2: 2**-7, 4: 2**-22}.get(ours.itemsize, 0)
    assert_allclose(ours.astype("f8"), theirs.astype("f8"), rtol=ulp)


@pytest.mark.parametrize("rows", [[[1, 2, 3], [], [4]], [[1], [2]], [[], []]])
def test_padding_and_masks(rows):
    samples = [{"x": np.array(row, "u1"), "label": 7} for row in rows]
    fields = {"x": Field(mean=1, pad=9, mask="mask")}
    ours, theirs = collate(samples, fields, place=GPU), collate(samples, fields)
    for key in theirs:
        assert_array_equal(fetch(ours[key]), theirs[key].numpy(), strict=True)


def test_an_error_in_a_late_piece_names_its_sample():
    samples = np.ones((40, 1 << 14), "f4")
    samples[37, 5] = np.nan
    with pytest.raises(ValueError, match="sample 37"):
        collate(list(samples), Field("int64"), place=GPU)


@pytest.mark.parametrize("prefetch", [0, 2])
def test_an_epoch_runs_beside_a_busy_stream(random, prefetch):
    images = random.integers(0, 256, (100, 128, 128, 3), "u1")
    data = {"image": images, "row": np.arange(100)}
    loader = batches(data, 48, {"image": IMAGE}, shuffle=True, place=GPU, prefetch=prefetch)
    warm = list(loader)  # compiling a kernel may wait for the device, and so may the pool
    del warm
    with Stream().held():
        kept = [(fetch(batch["row"]), fetch(batch["image"])) for batch in loader]
    for rows, values in kept:
        assert_array_equal(values, normalised(images[rows]))
    assert sorted(np.concatenate([rows for rows, _ in kept])) == list(range(100))
    ol.synchronize()
    assert memory.stats(PINNED).allocated == 0


def test_padding_and_packing_give_what_they_give_on_the_host(random):
    samples = [random.integers(1, 9, (rows, 3), "u1") for rows in (4, 0, 7)]
    padded = Field("f4", pad=-1, pad_axes=(0, 1), length=(5, 4), truncate="left", mask=True)
    for field in padded, Field(mean=2, offsets=True, axes=(1, 0)):
        pairs = zip(collate(samples, field, place=GPU), collate(samples, field), strict=True)
        for ours, wanted in pairs:
            assert ours.place == GPU
            assert_array_equal(fetch(ours), wanted.numpy(), strict=True)
