"""Epochs over arrays, maps and tables."""

import collections
import gc
import itertools

import numpy as np
import pytest
from support import counts_threads, need, needs_fork, run_python, shared_place

import onloan as ol
from onloan.data import Field, batches

pytestmark = pytest.mark.usefixtures("no_leaks")


def rows_of(loader):
    return [batch.tolist() for batch in loader]


def order(size, epoch=0, **options):
    loader = batches(np.arange(size), 10, shuffle=True, **options)
    loader.set_epoch(epoch)
    return list(itertools.chain(*rows_of(loader)))


def test_structure_and_length():
    data = {"x": np.arange(10).reshape(5, 2), "pair": ([5, 6, 7, 8, 9], ol.ones(5))}
    loader = batches(data, 2, {"pair": (Field("f4"),)}, output=ol.Variable.tolist)
    assert len(loader) == len(list(loader)) == 3
    assert list(loader)[-1] == {"x": [[8, 9]], "pair": ([9.0], [1.0])}
    assert len(batches(data, 2, drop_last=True)) == len(list(batches(data, 2, drop_last=True))) == 2
    assert list(batches(np.ones((0, 3)), 2, Field(mean=1), shuffle=True)) == []


@pytest.mark.parametrize("size", [1, 2, 3, 63, 64, 65, 1000, 4097])
def test_a_shuffle_has_each_row_once(size):
    assert sorted(order(size)) == list(range(size))


def test_the_order_depends_only_on_seed_and_epoch():
    loader = batches(np.arange(100), 7, shuffle=True, seed=5, prefetch=0)
    epochs = [list(itertools.chain(*rows_of(loader))) for _ in range(3)]
    assert epochs == [order(100, epoch, seed=5) for epoch in range(3)]
    assert (
        len({tuple(epoch) for epoch in (*epochs, order(100, seed=6), order(100), order(100))}) == 6
    )


def test_shuffles_are_uniform():
    loader = batches(np.arange(4), 4, shuffle=True, seed=0)
    counts = collections.Counter(tuple(*rows_of(loader)) for _ in range(4800))
    assert len(counts) == 24
    assert sum((count - 200) ** 2 / 200 for count in counts.values()) < 55  # p = 0.0002
    indices = np.concatenate(list(batches(np.arange(100_000), 5000, shuffle=True, seed=0)))
    for other in np.arange(100_000), np.roll(indices, 1):
        assert abs(np.corrcoef(indices, other)[0, 1]) < 0.015


@pytest.mark.parametrize(("size", "world_size"), [(10, 2), (11, 4), (2, 5), (100, 3)])
def test_ranks_share_the_rows_as_distributed_sampler_does(size, world_size):
    sampler = need("torch").utils.data.DistributedSampler
    for rank in range(world_size):
        wanted = list(sampler(range(size), world_size, rank, shuffle=False))
        loader = batches(np.arange(size), 2, rank=rank, world_size=world_size)
        assert list(itertools.chain(*rows_of(loader))) == wanted
    shares = [order(size, rank=rank, world_size=world_size) for rank in range(world_size)]
    assert {len(share) for share in shares} == {len(wanted)}
    assert sorted(np.ravel(shares, "F")[:size]) == list(range(size))


def test_a_batch_is_new_and_contiguous():
    data = np.ones((6, 4, 3), "f4")
    for field in None, Field("f4", pad=0, length=4), Field(axes=(1, 0)), Field("f8"):
        for batch in batches(data, 2, field, rank=1, world_size=2):
            assert batch.is_contiguous() and not batch.is_borrowed
            batch /= 2
    assert (data == 1).all()
    assert next(iter(batches(data, 4, place=shared_place()))).place == shared_place()


@pytest.mark.parametrize("prefetch", [0, 1, 5])
def test_kept_batches_are_never_overwritten(prefetch):
    data = np.arange(400, dtype="u2")[:, None].repeat(5000, 1)
    loader = batches((data, np.arange(400)), 32, [Field(std=2)], shuffle=True, prefetch=prefetch)
    for values, indices in [*loader, *loader]:
        np.testing.assert_array_equal(values.numpy(), data[indices.numpy()] / 2)


@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_a_map_is_never_copied_whole(tmp_path, dtype):
    np.save(tmp_path / "data.npy", np.arange(2_000_000, dtype=dtype).reshape(2000, 1000))
    data = np.load(tmp_path / "data.npy", "r")
    ol.memory.reset_peak_stats()
    before = ol.memory.stats().allocated
    total = sum(batch.numpy().sum(dtype="f8") for batch in batches(data, 50, shuffle=True))
    assert total == data.sum(dtype="f8")
    assert ol.memory.stats().peak_allocated - before <= 4 * 50 * 4000


def test_torch_may_write_to_batches_of_a_read_only_map(tmp_path):
    need("torch")
    np.save(tmp_path / "data.npy", np.ones((4, 2)))
    for batch in batches(np.load(tmp_path / "data.npy", "r"), 2, output="torch"):
        batch += 1
        assert batch.tolist() == [[2, 2], [2, 2]]


@pytest.mark.parametrize("library", ["pyarrow", "pandas", "polars"])
def test_a_table_is_a_dict_of_its_columns(library):
    pa, module = need("pyarrow"), need(library)
    table = pa.table({"x": pa.chunked_array([[1.5], [2.5, 3.5]]), "label": [7, None, 9]})
    convert = {"pyarrow": pa.table, "pandas": pa.Table.to_pandas}.get(library) or module.from_arrow
    loader = batches(convert(table), 2, {"label": Field("i8", fill=-1)}, output=ol.Variable.tolist)
    assert list(loader) == [{"x": [1.5, 2.5], "label": [7, -1]}, {"x": [3.5], "label": [9]}]
    with pytest.raises(ValueError, match=r"\['label'\].*fill"):
        list(batches(convert(table), 2, {"label": Field("i8")}))


@pytest.mark.parametrize("shuffle", [False, True])
def test_chunks_are_read_in_place(random, shuffle):
    pa = need("pyarrow")
    values = random.integers(0, 256, (3000, 400), "u1")
    parts = np.split(np.arange(3000), np.sort(random.integers(0, 3000, 40)))
    pixels = [pa.FixedSizeListArray.from_arrays(values[part].ravel(), 400) for part in parts]
    table = pa.table({"pixels": pa.chunked_array(pixels), "row": pa.chunked_array(parts)})
    ol.memory.reset_peak_stats()
    before, seen = ol.memory.stats().allocated, []
    loader = batches(table, 100, {"pixels": Field(mean=1)}, shuffle=shuffle, output="numpy")
    del table, pixels
    for batch in loader:
        np.testing.assert_array_equal(batch["pixels"], values[batch["row"]] - 1.0)
        seen += batch["row"].tolist()
    assert sorted(seen) == list(range(3000))
    assert ol.memory.stats().peak_allocated - before < values.nbytes


def held():
    stats = ol.memory.stats()
    return stats.allocated, stats.live_borrows


@pytest.mark.parametrize("ending", [None, ValueError, KeyboardInterrupt])
def test_leaving_early_leaves_nothing(ending):
    gc.collect()
    before = held()
    loader = batches(np.ones((400, 20_000), "u1"), 50, Field(mean=1), shuffle=True, prefetch=4)
    try:
        for batch in loader:
            del batch
            if ending:
                raise ending
            break
    except (ValueError, KeyboardInterrupt):
        pass
    assert held() == before


@needs_fork
@counts_threads
def test_fork_and_threads():
    run_python(
        """
        import os, time, warnings
        from onloan.data import Field, batches
        warnings.simplefilter("ignore")
        count_threads = lambda: sum("onloan" in open(f"/proc/self/task/{task}/comm").read()
                                    for task in os.listdir("/proc/self/task"))
        loader = batches(np.ones((400, 20_000), "u1"), 50, Field(std=2), shuffle=True)
        epoch = iter(loader)
        next(epoch)
        assert count_threads()
        child = os.fork()
        assert [batch.mean().item() for batch in epoch] == [0.5] * 7
        assert ol.memory.stats().live_borrows == ol.memory.stats().allocated == 0
        if child == 0:
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        ol.memory.empty_cache()
        while len(os.listdir("/proc/self/task")) > 1:
            time.sleep(0.1)
        """,
        env={"OPENBLAS_NUM_THREADS": "1"},
    )


def holds_itself():
    data = {}
    data["inner"] = data
    return data


@pytest.mark.parametrize(
    ("data", "options", "error", "words"),
    [
        (
            {"a": np.ones(3), "b": (np.ones(4),)},
            {},
            ValueError,
            r"\['b'\]\[0\] has 4 samples, but field \['a'\] has 3",
        ),
        ({}, {}, ValueError, "holds no array"),
        ({"a": 1}, {}, ValueError, r"\['a'\].*rank 0"),
        ({"a": ["text"]}, {"fields": {"a": Field()}}, TypeError, r"\['a'\]"),
        (holds_itself(), {}, ValueError, "holds itself"),
        ({"a": np.ones(3)}, {"fields": {"b": Field()}}, KeyError, "names 'b'"),
        (np.ones((3, 1)), {"fields": Field(mask="m")}, ValueError, "no dict"),
        (np.ones(3), {"fields": {"a": Field()}}, TypeError, "expected a Field"),
        (np.ones(3), {"batch_size": 0}, ValueError, "batch_size must be at least 1"),
        (np.ones(3), {"rank": 2, "world_size": 2}, ValueError, "rank must be below 2"),
        (np.ones(3), {"prefetch": -1}, ValueError, "prefetch"),
        (np.ones(3), {"place": "cpu"}, TypeError, "expected a place"),
        (np.ones(3), {"output": "jax"}, ValueError, "output must be"),
        (np.ones(3), {"shuffle": "False"}, TypeError, "shuffle must be True or False"),
        (np.ones(3), {"drop_last": "False"}, TypeError, "drop_last must be True or False"),
        (np.ones(3), {"even": "no"}, TypeError, "even must be True or False"),
    ],
)
def test_bad_input_is_refused_at_once(data, options, error, words):
    with pytest.raises(error, match=words):
        batches(data, **{"batch_size": 2} | options)


def test_a_gradient_is_not_dropped():
    weight = ol.ones((4, 2))
    weight.stop_gradient = False
    with pytest.raises(TypeError, match="lose its gradient"):
        batches(weight, 2, shuffle=True)


def test_an_epoch_that_outlives_its_module_ends_quietly():
    printed = run_python("""
        import os, sys
        from onloan.data import _batches, batches

        os.dup2(1, 2)
        os.kept = _batches, iter(batches(np.zeros((100, 100_000)), 10))
        sys.kept = os
        next(os.kept[1])
        """)
    assert printed == ""
