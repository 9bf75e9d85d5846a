"""What a Field does to its leaf."""

import dataclasses
import pickle
import threading
from pathlib import Path

import numpy as np
import pytest
from field_cases import assert_batch
from support import at_instruction_set, need, run_python, run_with_small_stacks

from onloan.data import Field, batches, collate

pytestmark = pytest.mark.usefixtures("no_leaks")
LEVELS = ["baseline", "avx2", "avx512"]


@pytest.mark.parametrize("level", LEVELS)
def test_random_fields_give_numpys_values(level):
    folders = [str(folder) for folder in Path(__file__).parents[:2]]
    run_python(
        f"""
        import sys; sys.path[:0] = {folders}
        from field_cases import *
        check_random_batches(1, 600, 300)
        check_random_batches(2, 60, 60_000)
        for width in (*range(1, 36), 64, 100):
            check_images(3, width, 6)
        check_images(211, 227, 50)  # enough to bypass the cache
        """,
        env=at_instruction_set(level),
    )


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_large_batches_of_floats(random, dtype):
    samples = list(random.random((9, 333, 701, 3)).astype(dtype))
    field = Field(dtype, axes=(2, 0, 1), mean=[0.1, 0.5, 0.9], std=[0.2, 0.3, 0.7])
    assert_batch(collate(samples, field), samples, field)


@pytest.mark.parametrize("std", [1e-44, 1e-39, 3e38])
def test_a_std_whose_reciprocal_float32_lacks(std):
    samples = [np.float32([1, 2, 3, 7]) * np.float32(min(std, 1e37))]
    field = Field(std=std)
    assert_batch(collate(samples, field), samples, field)


def test_bfloat16_is_rounded_once(random):
    bfloat16 = need("ml_dtypes").bfloat16
    samples = list(random.integers(0, 256, (4, 50, 3), "u1"))
    field = Field(bfloat16, mean=[123.675, 116.28, 103.53], std=58.4)
    wanted = ((np.stack(samples) - field.mean) / 58.4).astype(bfloat16)
    distance = collate(samples, field).numpy().view("i2") - wanted.view("i2")
    assert abs(distance).max() <= 1 and np.count_nonzero(distance) < 3


def test_order_k_is_torchs_channels_last():
    torch = need("torch")
    images = [np.zeros((5, 6, 3), "u1")] * 2
    for samples, axes in (images, (2, 0, 1)), ([a.transpose(2, 0, 1) for a in images], None):
        batch = collate(samples, Field("f4", axes=axes, order="K"), output="torch")
        assert batch.shape == (2, 3, 5, 6)
        assert batch.is_contiguous(memory_format=torch.channels_last)


def test_lists_are_padded_and_masked():
    samples = [{"ids": [5, 6, 7]}, {"ids": []}, {"ids": (8,)}]
    batch = collate(samples, {"ids": Field(pad=-100, length=4, mask="attention")}, output="numpy")
    assert batch["ids"].dtype == batch["attention"].dtype == np.int64
    assert batch["ids"].tolist() == [[5, 6, 7, -100], [-100] * 4, [8, -100, -100, -100]]
    assert batch["attention"].tolist() == [[1, 1, 1, 0], [0, 0, 0, 0], [1, 0, 0, 0]]


def test_an_empty_list_suits_any_rank():
    boxes, mask = collate([[], [[1.5, 2], [3, 4]], [[5, 6]]], Field(pad=0, mask=True))
    assert boxes.tolist() == [[[0, 0], [0, 0]], [[1.5, 2], [3, 4]], [[5, 6], [0, 0]]]
    assert mask.tolist() == [[0, 0], [1, 1], [1, 0]]


def test_padding_is_not_normalised():
    batch = collate([np.full(1, 6), np.full(2, 4)], Field(mean=2, std=2, pad=np.nan))
    np.testing.assert_array_equal(batch.numpy(), np.float32([[2, np.nan], [1, 1]]), strict=True)


@pytest.mark.parametrize("repeats", [1, 50_000])
def test_nans_that_would_become_integers_are_missing(repeats):
    data = np.tile([[1.0, 2.0], [3.0, 4.0], [np.nan, 5.0]], repeats)
    filled = np.nan_to_num(data, nan=-1).tolist()
    assert collate(list(data), Field("i8", fill=-1)).tolist() == filled
    assert next(iter(batches(data, 3, Field("i8", fill=-1)))).tolist() == filled
    with pytest.raises(ValueError, match=r"sample 2.*fill"):
        collate(list(data), Field("i8"))
    with pytest.raises(ValueError, match=r"\['x'\].*row 2.*fill"):
        list(batches({"x": data}, 2, Field("i8"), shuffle=True))


def test_masks_need_a_fill():
    samples = [np.ma.array([1, 2]), np.ma.array([3, 4], mask=[0, 1])]
    assert collate(samples, Field(fill=9)).tolist() == [[1, 2], [3, 9]]
    with pytest.raises((TypeError, ValueError), match=r"sample 1.*fill"):
        collate(samples)


@pytest.mark.parametrize(
    ("field", "error", "words"),
    [
        (Field(mean=[1, 2]), ValueError, r"mean has shape \(2,\).*sample 0, of shape \(4, 3\)"),
        (Field(std=[1, 0, 1]), ValueError, "std must not be zero"),
        (Field(mean=np.nan), ValueError, "must be finite"),
        (Field(mean=1j), TypeError, "imaginary"),
        (Field(axes=(0,)), ValueError, "1 axes don't match sample 0"),
        (Field(axes=(0, 0)), ValueError, "repeated"),
        (Field(axes=(0, 2)), ValueError, "out of bounds"),
        (Field(pad=-1), ValueError, "pad=-1 doesn't fit uint8"),
        (Field("i8", pad=0.5), ValueError, "pad=0.5 doesn't fit int64"),
        (Field(pad=0, length=3), ValueError, "sample 0 has length 4"),
        (Field(length=5), ValueError, "give the field a `pad`"),
    ],
)
def test_a_field_that_does_not_suit_the_samples(field, error, words):
    data = np.ones((2, 4, 3), "u1")
    with pytest.raises(error, match=rf"field \['x'\].*{words}"):
        collate([{"x": sample} for sample in data], {"x": field})
    with pytest.raises(error, match=rf"field \['x'\].*{words}"):
        batches({"x": data}, 2, {"x": field})


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "i4", "mean": 1},
        {"order": "F"},
        {"length": 0},
        {"mask": 1},
        {"optional": "False"},
        {"pad": [0, 1]},
        {"mean": "a"},
        {"axes": [0.5]},
    ],
)
def test_bad_arguments_are_refused_at_once(options):
    with pytest.raises((TypeError, ValueError)):
        Field(**options)


def test_a_field_is_an_immutable_value():
    mean = np.array([1.0, 2.0])
    field = Field("float32", axes=[1, 0], mean=mean, pad=np.nan, mask="m", order="K")
    mean[0] = 5
    assert field.mean.tolist() == [1, 2]
    with pytest.raises(ValueError, match="read-only"):
        field.mean[0] = 5
    with pytest.raises(AttributeError):
        field.pad = 0
    restored = pickle.loads(pickle.dumps(field))
    assert restored == field != dataclasses.replace(field, pad=0)
    assert hash(restored) == hash(field)


@pytest.mark.uninstrumented
def test_a_small_stack_is_enough():
    run_with_small_stacks(
        """
        import threading
        from onloan.data import Field, batches, collate
        images = np.ones((4, 90, 70, 3), "f2")
        field = Field("f8", axes=(2, 0, 1), mean=[1, 2, 3], pad=0, mask=True)
        done = []
        def work():
            collate([{"a": [{"b": image[i:]}]} for i, image in enumerate(images)], field)
            done.extend(batches(images, 2, field, prefetch=0))
        thread = threading.Thread(target=work)
        thread.start(), thread.join()
        assert len(done) == 2
        """
    )


def test_one_field_serves_many_threads(random):
    samples = list(random.integers(0, 256, (32, 64, 64, 3), "u1"))
    field, results = Field(axes=(2, 0, 1), mean=[1, 2, 3], std=4), []

    def work():
        results.extend(collate(samples, field) for _ in range(10))

    threads = [threading.Thread(target=work) for _ in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert len(results) == 40
    for result in results:
        assert_batch(result, samples, field)
