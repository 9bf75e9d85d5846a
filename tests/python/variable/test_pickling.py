import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
from support import NUMPY_DTYPES, address, need, random_layout, random_values, run_python

import onloan as ol

pytestmark = pytest.mark.usefixtures("no_leaks")

PROTOCOLS = range(pickle.HIGHEST_PROTOCOL + 1)
unpickle = ol._core.unpickle_variable


def assert_holds(variable, expected):
    np.testing.assert_array_equal(variable.numpy(), expected, strict=True)


def out_of_band(variable):
    buffers = []
    return pickle.dumps(variable, 5, buffer_callback=buffers.append), buffers


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_every_dtype_and_layout_comes_back(random, protocol):
    for dtype in NUMPY_DTYPES:
        for shape in [(), (1,), (3, 0, 5), (7,), (2, 3, 4)]:
            values = random_values(random, shape, dtype)
            for array in values, values.T, random_layout(random, values):
                loaded = pickle.loads(pickle.dumps(ol.to_variable(array, "kept"), protocol))
                assert_holds(loaded, array)
                assert (loaded.name, loaded.place, loaded.readonly) == (
                    "kept",
                    ol.CPUPlace(),
                    False,
                )


@pytest.mark.parametrize("protocol", [4, 5])
def test_only_the_visible_values_are_stored(protocol):
    whole = ol.to_variable(np.arange(10.0**6))
    assert len(pickle.dumps(whole[:3], protocol)) < 200
    assert len(pickle.dumps(whole[::400_000], protocol)) < 200


@pytest.mark.parametrize("protocol", [4, 5])
def test_a_read_only_variable_comes_back_writable(protocol):
    repeated = np.broadcast_to(np.arange(3), (2, 3))
    for array in repeated, repeated[0]:
        loaded = pickle.loads(pickle.dumps(ol.to_variable(array), protocol))
        assert_holds(loaded, array)
        assert not loaded.readonly


@pytest.mark.parametrize("order", "CF")
def test_out_of_band_buffers_are_not_copied(random, order):
    array = np.asarray(random.random((300, 200)), order=order)
    copied = ol.memory.stats().copied
    header, buffers = out_of_band(ol.to_variable(array))
    loaded = pickle.loads(header, buffers=buffers)
    assert len(header) < 200
    assert loaded.data_ptr() == address(array)
    assert ol.memory.stats().copied == copied
    assert_holds(loaded, array)


def test_buffers_as_a_transport_delivers_them():
    array = np.arange(6.0).reshape(2, 3)
    header, _ = out_of_band(ol.to_variable(array))
    unaligned = memoryview(bytearray(b"x" + array.tobytes()))[1:]
    for buffer in array.tobytes(), bytearray(array), unaligned, array.copy():
        assert_holds(pickle.loads(header, buffers=[buffer]), array)
    assert pickle.loads(header, buffers=[memoryview(array.tobytes())]).readonly


def test_a_stored_pickle_of_version_1_opens():
    stored = pickle.loads((Path(__file__).parent / "data" / "variables_v1.pickle").read_bytes())
    assert_holds(stored["c"], np.arange(6, dtype="f4").reshape(2, 3))
    assert_holds(stored["fortran"], np.arange(6, dtype="i2").reshape(2, 3).T)
    assert_holds(stored["scalar"], np.array(1 + 2j))
    assert stored["bfloat16"].astype("float32").tolist() == [1.0, -2.5]
    assert [variable.name for variable in stored.values()] == list(stored)


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("dtype", ["int32", "complex64"])
def test_either_byte_order_opens(byte_order, dtype):
    data = bytearray(np.array([258, 7], np.dtype(dtype).newbyteorder(byte_order)).tobytes())
    loaded = unpickle(1, dtype, (2,), "C", byte_order, data, ("x", True))
    assert_holds(loaded, np.array([258, 7], dtype))


def test_small_floats_need_no_ml_dtypes():
    run_python("""
        import pickle, sys
        sys.modules["ml_dtypes"] = None
        for dtype in "bfloat16", "float8_e4m3fn":
            for protocol in 4, 5:
                loaded = pickle.loads(pickle.dumps(ol.full(2, 1.5, dtype), protocol))
                assert loaded.astype("float32").tolist() == [1.5, 1.5]
    """)


@pytest.mark.parametrize(
    ("index", "value", "error", "words"),
    [
        (0, 2, ValueError, "format 2.*upgrade"),
        (1, "object", TypeError, "not supported"),
        (2, (3,), ValueError, "needs 12 bytes"),
        (2, (-2,), ValueError, "negative"),
        (2, (2**62, 4), (ValueError, MemoryError), "shape"),
        (3, "K", ValueError, "unknown order"),
        (4, "=", ValueError, "unknown order"),
        (5, memoryview(bytes(16))[::2], ValueError, "no gaps"),
        (5, None, TypeError, "bytes-like"),
        (6, (1, True), TypeError, "str"),
    ],
)
def test_a_damaged_pickle_is_refused(index, value, error, words):
    fields = [1, "int32", (2,), "C", "<", bytes(8), ("x", True)]
    fields[index] = value
    with pytest.raises(error, match=words):
        unpickle(*fields)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_copies_have_memory_of_their_own(duplicate):
    array = np.arange(6.0)[::-2]
    twin = duplicate(ol.to_variable(array, "w"))
    array[:] = 0
    assert (twin.tolist(), twin.name, twin.is_borrowed) == ([5, 3, 1], "w", False)


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda v: pickle.loads(pickle.dumps(v))]
)
def test_a_leaf_stays_a_leaf_and_a_result_is_refused(duplicate):
    weight = ol.ones(2)
    assert duplicate(weight).stop_gradient
    weight.stop_gradient = False
    twin = duplicate(weight)
    (twin * 3).backward()
    assert (twin.stop_gradient, twin.grad.tolist(), weight.grad) == (False, [3, 3], None)
    for result in weight.T, weight * 1:
        with pytest.raises(RuntimeError, match="detach"):
            duplicate(result)
        assert duplicate(result.detach()).tolist() == [1, 1]


def test_a_deep_copy_keeps_identities():
    variable = ol.ones(2)
    first, second = copy.deepcopy([variable, variable])
    assert first is second is not variable


def test_dask_moves_variables_as_out_of_band_frames(tmp_path):
    need("distributed")
    run_python(
        """
        from distributed import Client, LocalCluster
        from distributed.protocol import serialize

        array = np.arange(2**21).astype("uint8")
        variable = ol.to_variable(array, "batch")
        _, frames = serialize(variable)
        assert np.shares_memory(np.frombuffer(frames[-1]), array)

        def inspect(arrived):
            return arrived.is_borrowed, ol.memory.stats().copied, arrived[1:]

        # Directly, since the scheduler holds everyone to protocol 4.
        with LocalCluster(
            host="127.0.0.1", n_workers=1, threads_per_worker=1, dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address="127.0.0.1:0",
        ) as cluster, Client(cluster, direct_to_workers=True) as client:
            borrowed, copied, tail = client.submit(inspect, client.scatter(variable)).result()
            assert (borrowed, copied, ol.memory.stats().copied) == (True, 0, 0)
            # Dask may put a frame at any address, so wider elements may need aligning.
            halves = client.scatter(ol.to_variable(array / 2))
            floats = client.submit(ol.add, halves, halves).result()
        assert np.array_equal(floats.numpy(), array)
        assert np.array_equal(tail.numpy(), array[1:])
        """,
        env={"DASK_TEMPORARY_DIRECTORY": str(tmp_path)},
    )
