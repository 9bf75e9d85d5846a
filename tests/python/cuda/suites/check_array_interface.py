"""`__cuda_array_interface__`, both ways."""

import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from other_library import CPU, GPU, LEGACY_STREAM, MIB, PINNED, Stream, capsule_address, fetch
from support import NUMPY_DTYPES, address, need

import onloan as ol

LATE = 92
VALUES = np.arange(24, dtype="f4").reshape(4, 6)
VIEWS = [lambda x: x, lambda x: x.T, lambda x: x[1:, ::2], lambda x: x[:0], lambda x: x[1, 2, ...]]


class DeviceArray:
    """Offers the interface alone, as Numba's arrays do. None removes an entry."""

    def __init__(self, variable, **changes):
        self.variable = variable
        interface = variable.__cuda_array_interface__ | changes
        self.__cuda_array_interface__ = {k: v for k, v in interface.items() if v is not None}


def test_the_description():
    variable = ol.to_variable(VALUES, place=GPU)
    assert variable.__cuda_array_interface__ == {
        "version": 3,
        "shape": (4, 6),
        "strides": None,
        "typestr": "<f4",
        "data": (variable.data_ptr(), False),
        "stream": None,
    }
    assert variable.T.__cuda_array_interface__["strides"] == (4, 24)
    assert variable[:0].__cuda_array_interface__["data"] == (0, False)


@pytest.mark.parametrize("place", [CPU, PINNED], ids=str)
def test_host_memory_has_none(place):
    assert not hasattr(ol.ones(3, place=place), "__cuda_array_interface__")


def test_what_the_interface_would_lose_is_refused():
    need("ml_dtypes")
    with pytest.raises(AttributeError, match="can't describe bfloat16"):
        _ = ol.ones(3, "bfloat16", place=GPU).__cuda_array_interface__
    weight = ol.ones(3, place=GPU)
    weight.stop_gradient = False
    with pytest.raises(AttributeError, match="gradient"):
        _ = weight.__cuda_array_interface__


def test_the_exported_stream_covers_pending_work():
    variable, seen = ol.zeros(MIB, "u1", place=GPU), ol.zeros(MIB, "u1", place=PINNED).numpy()
    writer = Stream()
    writer.dawdle().fill(capsule_address(variable.__dlpack__(stream=writer.handle)), LATE, MIB)
    interface = variable.__cuda_array_interface__
    Stream(interface["stream"]).synchronize()
    Stream().copy(address(seen), interface["data"][0], MIB).synchronize()
    assert (seen == LATE).all()


def test_no_consumer_is_handed_a_negative_stride():
    variable = ol.to_variable(VALUES, place=GPU)
    with pytest.raises(AttributeError, match=r"negative strides.*clone"):
        _ = variable[::-1].__cuda_array_interface__
    assert variable[::-1][:1, ::2].__cuda_array_interface__["strides"] == (24, 8)


def test_an_import_may_have_negative_strides():
    variable = ol.to_variable(VALUES, place=GPU)
    array = DeviceArray(variable, strides=(-24, 4), data=(variable.data_ptr() + 72, False))
    assert_array_equal(ol.to_variable(array, place=CPU).numpy(), VALUES[::-1])


def test_a_consumer_may_write_on_any_stream():
    variable = ol.zeros(MIB, "u1", place=GPU)
    Stream().dawdle().fill(variable.__cuda_array_interface__["data"][0], LATE, MIB)
    assert (fetch(variable) == LATE).all()


@pytest.mark.parametrize("view", VIEWS)
def test_an_import_shares_any_layout(view):
    original = ol.to_variable(VALUES, place=GPU)
    imported = ol.to_variable(DeviceArray(view(original)), place=GPU, zero_copy=True)
    assert imported.is_borrowed
    assert_array_equal(fetch(imported), view(VALUES), strict=True)
    imported.copy_(-1)
    assert (fetch(view(original)) == -1).all()


@pytest.mark.parametrize("dtype", NUMPY_DTYPES, ids=str)
def test_every_dtype_comes_to_the_host(dtype):
    array = DeviceArray(ol.to_variable(VALUES.astype(dtype), place=GPU))
    assert_array_equal(ol.to_variable(array, place=CPU).numpy(), VALUES.astype(dtype), strict=True)


def test_every_way_in_takes_it():
    array, target = DeviceArray(ol.to_variable(VALUES, place=GPU)), ol.zeros(VALUES.shape)
    target.copy_(array)
    assert_array_equal(target.numpy(), VALUES)
    assert_array_equal(fetch(ol.stack([array, array], place=GPU)), [VALUES, VALUES])


def test_an_import_holds_its_owner_and_keeps_the_flag():
    variable = ol.ones(3, place=GPU)
    array = DeviceArray(variable, data=(variable.data_ptr(), True))
    imported, alive = ol.to_variable(array, place=GPU), weakref.ref(array)
    del array
    gc.collect()
    assert alive() and imported.__cuda_array_interface__["data"][1]
    with pytest.raises(ValueError, match="read-only"):
        imported.copy_(0)
    del imported
    assert not alive()


def test_a_cycle_through_the_owner_is_collected():
    array = DeviceArray(ol.ones(3, place=GPU))
    array.cached = ol.to_variable(array, place=GPU)
    view, alive = array.cached[1:], weakref.ref(array)
    del array
    gc.collect()
    assert alive() and fetch(view).tolist() == [1, 1]
    del view
    gc.collect()
    assert not alive()


def test_an_import_follows_the_stream_that_it_is_told():
    variable, stream = ol.zeros(MIB, "u1", place=GPU), Stream()
    array = DeviceArray(variable, stream=stream.handle)
    stream.dawdle().fill(variable.data_ptr(), LATE, MIB)
    imported = ol.to_variable(array, place=GPU)
    stream.destroy()
    assert (fetch(imported) == LATE).all()


@pytest.mark.parametrize(("version", "stream"), [(2, None), (3, LEGACY_STREAM)])
def test_an_import_that_is_told_none(version, stream):
    variable = ol.zeros(MIB, "u1", place=GPU)
    Stream(stream).dawdle().fill(variable.data_ptr(), LATE, MIB)
    array = DeviceArray(variable, version=version, stream=None)
    assert (ol.to_variable(array, place=CPU).numpy() == LATE).all()


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"mask": object()}, BufferError, "mask"),
        ({"shape": None}, BufferError, "lacks"),
        ({"shape": 3}, BufferError, "tuples"),
        ({"shape": (-1, 2)}, BufferError, "negative"),
        ({"shape": (1,) * 65}, BufferError, "too many axes"),
        ({"strides": (4,)}, BufferError, "differ in length"),
        ({"strides": (24, 3)}, BufferError, "whole number"),
        ({"strides": (2**62, 4)}, BufferError, "outside memory"),
        ({"strides": (-(2**60), 4)}, BufferError, "outside memory"),
        ({"typestr": ">f4"}, BufferError, "swapped"),
        ({"typestr": "<U1"}, TypeError, "U1|str"),
        ({"data": (0, False)}, BufferError, "no address"),
        ({"data": (address(VALUES), False)}, BufferError, "no CUDA device"),
        ({"data": 5}, TypeError, "an address and a flag"),
        ({"stream": 0}, BufferError, "stream"),
    ],
)
def test_a_bad_description_is_refused(changes, error, words):
    with pytest.raises(error, match=words):
        ol.to_variable(DeviceArray(ol.to_variable(VALUES, place=GPU), **changes), place=GPU)
