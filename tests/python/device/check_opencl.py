"""What a registered place gets from Python. test_opencl.py runs this."""

import importlib
import os
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import NUMPY_DTYPES

import onloan as ol
from onloan import memory, testing
from onloan.data import Field, batches, collate

with memory.record() as since_before_it_existed:
    opencl = importlib.import_module("opencl_place")
    CPU, PLACE = ol.CPUPlace(), ol.DevicePlace("OpenCLPlace", 0)
    ol.empty(1000, "u1", place=PLACE)

VALUES = np.arange(120).reshape(4, 5, 6)
VIEWS = [
    lambda x: x,
    lambda x: x.transpose(2, 0, 1),
    lambda x: x[::-1, 1:4, ::-2],
    lambda x: x[1:3, :, 2],
    lambda x: x[:0],
    lambda x: x[1, 2, 3, ...],
]


def fetch(variable):
    return variable.to(CPU).numpy()


def test_the_place():
    assert (repr(PLACE), PLACE.id) == ("OpenCLPlace(0)", 0)
    assert pickle.loads(pickle.dumps(PLACE)) is PLACE
    with ol.guard(PLACE):
        variable = ol.zeros(3)
    assert variable.place is PLACE and variable.tolist() == [0, 0, 0]
    assert not hasattr(variable, "__cuda_array_interface__")
    for use in np.asarray, np.sort, ol.exp, memoryview:
        with pytest.raises((TypeError, ValueError, RuntimeError, BufferError), match="OpenCLPlace"):
            use(variable)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", NUMPY_DTYPES, ids=str)
def test_any_strides_and_dtype_cross(view, dtype):
    expected = view(VALUES).astype(dtype)
    assert_array_equal(fetch(ol.to_variable(view(VALUES), dtype=dtype, place=PLACE)), expected)
    on_device = view(ol.to_variable(VALUES, place=PLACE))
    assert_array_equal(fetch(on_device.astype(dtype)), expected, strict=True)


@pytest.mark.parametrize("view", VIEWS)
def test_a_write_leaves_the_gaps_alone(view):
    variable, expected = ol.to_variable(VALUES, place=PLACE), VALUES.copy()
    view(variable).copy_(-view(VALUES).astype(">f4"))
    view(expected)[...] = -view(VALUES)
    assert_array_equal(fetch(variable), expected)


def test_a_kernel_is_waited_for_by_every_use():
    for use in fetch, lambda x: x.to(CPU, non_blocking=True).numpy(), lambda x: fetch(x.clone()):
        variable = ol.ones(1 << 22, place=PLACE)
        opencl.double(variable)
        assert (use(variable) == 2).all()


def test_batches():
    images = np.arange(2 * 4 * 3, dtype="u1").reshape(2, 4, 3)
    batch = collate(list(images), Field("float32", axes=(1, 0), mean=1, std=2), place=PLACE)
    assert batch.place is PLACE
    assert_array_equal(fetch(batch), (images.transpose(0, 2, 1) - 1.0) / 2)
    padded = collate([{"x": [1, 2]}, {"x": [3]}], {"x": Field(pad=0, mask="m")}, place=PLACE)
    assert padded["x"].tolist() == [[1, 2], [3, 0]] and padded["m"].place is PLACE
    assert_array_equal(np.concatenate([*map(fetch, batches(VALUES, 3, place=PLACE))]), VALUES)


@pytest.mark.parametrize("stream", [None, -1, 0, 7])
def test_dlpack(stream):
    variable = ol.to_variable(VALUES, place=PLACE)
    assert variable.__dlpack_device__() == (12, 0)
    imported = ol.from_dlpack(variable.T.__dlpack__(stream=stream, max_version=(1, 0)))
    assert imported.place is PLACE and imported.data_ptr() == variable.data_ptr()
    assert_array_equal(fetch(imported), VALUES.T)


def test_the_pool_the_limit_and_the_statistics():
    memory.empty_cache()
    variable = ol.empty(1 << 20, "u1", place=PLACE)
    reserved = memory.stats(PLACE).reserved
    assert memory.stats(PLACE).allocated == 1 << 20 <= reserved
    memory.set_limit(3 << 20, PLACE)
    with pytest.raises(MemoryError, match="OpenCLPlace"):
        ol.empty(3 << 20, "u1", place=PLACE)
    memory.set_limit(None, PLACE)
    del variable
    assert memory.stats(PLACE).allocated == 0 < memory.stats(PLACE).reserved
    memory.empty_cache()
    assert memory.stats(PLACE).reserved == 0


def test_recording_and_the_testing_scopes(tmp_path):
    since_before_it_existed.save(tmp_path / "trace.json")
    assert "OpenCLPlace(0)" in (tmp_path / "trace.json").read_text()
    with pytest.raises(AssertionError, match="OpenCLPlace"), testing.no_leaks():
        kept = ol.ones(5, place=PLACE)
    with pytest.raises(MemoryError), testing.fail_allocation(1, PLACE):
        kept.clone()
    testing.each_allocation_failure(lambda: ol.stack([kept, kept], place=PLACE).astype("f8"))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_refused():
    if not (child := os.fork()):
        try:
            ol.empty(1, place=PLACE)
        except RuntimeError as error:
            os._exit("forked child" not in str(error))
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
