"""Variables as Arrow arrays."""

import numpy as np
import pytest
from support import need

import onloan as ol

pa = need("pyarrow")
pytestmark = pytest.mark.usefixtures("no_leaks")


def values_of(array):
    return values_of(array.values) if hasattr(array, "values") else array


@pytest.mark.parametrize("dtype", ["i1", "u2", "i8", "f2", "f4", "f8"])
@pytest.mark.parametrize("shape", [(6,), (3, 2), (1, 2, 3), (0,), (0, 2), (2, 0)])
def test_pyarrow_shares_c_order(shape, dtype):
    v = ol.to_variable(np.arange(np.prod(shape), dtype=dtype).reshape(shape))
    array = pa.array(v)
    array.validate(full=True)
    assert array.to_pylist() == v.tolist()
    assert values_of(array).type == pa.from_numpy_dtype(np.dtype(dtype))
    assert not v.size or values_of(array).buffers()[1].address == v.data_ptr()
    assert ol.to_variable(array).shape == shape


@pytest.mark.parametrize("shape", [(6,), (3, 2)])
def test_polars_shares_too(shape):
    v = ol.to_variable(np.arange(6.0).reshape(shape), zero_copy=False)
    series = need("polars").Series(v)
    assert series.to_list() == v.tolist()
    assert series.to_numpy().ctypes.data == v.data_ptr()


@pytest.mark.parametrize(
    "values", [np.arange(6).reshape(2, 3).T, np.arange(131)[::-1], np.arange(131) % 3 == 0]
)
def test_other_layouts_and_bools_are_copied_and_listed(values):
    v = ol.to_variable(values)
    with ol.memory.record() as recording:
        array = pa.array(v)
    assert (array.to_pylist(), len(recording.copies())) == (values.tolist(), 1)


def test_the_export_holds_the_memory_until_it_is_released():
    before = ol.memory.stats().allocated
    unused = ol.ones((4, 4)).__arrow_c_array__()
    child = pa.array(ol.ones((4, 4))).values
    assert ol.memory.stats().allocated == before + 128
    assert child.to_pylist() == [1] * 16
    del unused, child
    assert ol.memory.stats().allocated == before


def test_a_pending_copy_is_waited_for():
    source = ol.full(1 << 20, 3, "i4")
    assert pa.array(ol.zeros(1 << 20).copy_(source, non_blocking=True))[-1].as_py() == 3


def test_the_consumer_may_ask_for_another_type():
    assert pa.array(ol.ones(2, "i1"), pa.int32()) == pa.array([1, 1], pa.int32())
    pairs = pa.list_(pa.float64(), 2)
    assert pa.array(ol.ones((1, 2)), pairs) == pa.array([[1, 1]], pairs)
    assert pa.array(ol.ones(2), pa.int8()) == pa.array([1, 1], pa.int8())
    with pytest.raises(ValueError, match="truncated"):
        pa.array(ol.full(2, 0.5), pa.int8())


def test_what_arrow_cannot_hold_is_refused():
    with pytest.raises(TypeError, match="complex64"):
        pa.array(ol.ones(2, "c8"))
    with pytest.raises(ValueError, match="axis"):
        pa.array(ol.ones(()))
    w = ol.ones(2)
    w.stop_gradient = False
    with pytest.raises(TypeError, match="gradient"):
        pa.array(w)
    assert pa.array(w.detach()).to_pylist() == [1, 1]
