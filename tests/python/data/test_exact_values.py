"""Values that a careless conversion would change, and inputs that could mean two things."""

import collections

import numpy as np
import pytest
from support import need

from onloan import to_variable
from onloan.data import Field, batches, collate

pytestmark = pytest.mark.usefixtures("no_leaks")


def first(*arguments):
    return next(iter(batches(*arguments)))


def test_normalising_happens_before_the_values_are_narrowed():
    half = collate([np.uint16([65535])], Field("float16", mean=30000, std=10000))
    assert half.item() == np.float16(3.5535)
    times = 1_700_000_000 + np.array([1, 2, 60])
    assert first(times, 3, Field(mean=1.7e9, std=1)).tolist() == [1, 2, 60]


def test_integers_keep_their_values():
    with pytest.raises(OverflowError, match=r"sample 0.*70000 doesn't fit uint16"):
        collate([np.array([70000])], Field("uint16"))
    assert collate([2**63 + 1, 5]).tolist() == [2**63 + 1, 5]
    with pytest.raises(OverflowError):
        collate([2**63 + 1, -5])
    with pytest.raises(ValueError, match="would round"):
        collate([2**60 + 1, need("pandas").NA])


def test_a_fill_is_not_rounded_to_the_sources_dtype():
    masked = np.ma.masked_less(np.float16([1, -1]), 0)
    assert first(masked, 2, Field("float32", fill=-9999)).tolist() == [1, -9999]


def test_none_is_a_missing_value():
    assert collate([{"y": 1}, {"y": None}], Field("int64", fill=-100))["y"].tolist() == [1, -100]
    assert collate([None, "a"]) == [None, "a"]


def test_batches_and_collate_give_one_shape():
    data, field = np.ones((2, 4, 1)), Field(axes=(1, 0), length=4, pad=0)
    assert first(data, 2, field).shape == collate(list(data), field).shape


def test_empty_lists_take_the_dtype_of_the_pad():
    assert collate([[], []], Field(pad=0, length=3)).dtype == "i8"
    assert collate([[], []], Field(pad=0.5, length=3)).dtype == "f8"


def test_a_sample_of_rank_0():
    assert collate([np.array(1.0)]).tolist() == [1]


def test_a_list_of_arrays_is_not_guessed_at(tmp_path):
    shard = np.lib.format.open_memmap(tmp_path / "shard.npy", "w+", "u1", (4, 2))
    for data in [np.ones(3), np.ones(3)], [shard, shard]:
        with pytest.raises(TypeError, match=r"tuple.*Shards"):
            batches(data, 2)


def test_a_defaultdict_gains_no_key():
    samples = [collections.defaultdict(int, a=1), collections.defaultdict(int, b=2)]
    with pytest.raises(KeyError, match="sample 1: it lacks the key 'a'"):
        collate(samples)
    assert samples == [{"a": 1}, {"b": 2}]


def test_one_field_over_many_keys_compares_each_a_few_times():
    class Key(int):
        comparisons = 0
        __hash__ = int.__hash__

        def __eq__(self, other):
            Key.comparisons += 1
            return int(self) == int(other)

    batch = collate([{Key(n): n for n in range(2000)}] * 2, Field("f4"))
    assert len(batch) == 2000 and Key.comparisons < 10 * 2000


@pytest.mark.timeout(30)
def test_a_size_is_refused_before_any_value_is_read():
    with pytest.raises(MemoryError):
        to_variable(np.broadcast_to(1.0, (10**6, 10**6)), dtype="int32")
