"""The places themselves: errors, statistics, the limit, guards and pinned arrays."""

import concurrent.futures
import threading
import weakref

import numpy as np
import pytest
from dlpack_structs import look_inside
from other_library import CPU, GPU, MIB, PINNED, context, count_devices, fetch, output_of
from support import address

import onloan as ol
from onloan import memory

both_places = pytest.mark.parametrize("place", [GPU, PINNED], ids=str)


def test_a_bad_device_id():
    missing = count_devices()
    with pytest.raises(ValueError, match=f"bad CUDA device id {missing}: .* sees {missing} GPU"):
        ol.empty(3, place=ol.CUDAPlace(missing))


@pytest.mark.parametrize("read", [ol.Variable.numpy, np.asarray, memoryview, np.exp])
def test_the_processor_cannot_read_device_memory(read):
    with pytest.raises((TypeError, ValueError, BufferError, RuntimeError), match=r"\.to\(CPUPl"):
        read(ol.ones(3, place=GPU))


@pytest.mark.parametrize(
    "code",
    [
        *["x + 1", "host * x", "array - x", "-x", "x == x", "x += 1", "host += x", "ol.exp(x)"],
        *["x.sum()", "x.max()", "x.mean(0)", "x.argmax()", "x @ host", "host @ x", "x[[0, 1]]"],
        *["ol.softmax(x)", "host[indices]", "ol.cross_entropy(host, indices)"],
    ],
)
def test_operators_point_to_dlpack(code):
    array = np.ones((2, 2), "f4")
    names = {"ol": ol, "array": array, "host": ol.ones((2, 2)), "x": ol.ones((2, 2), place=GPU)}
    with pytest.raises((TypeError, ValueError, RuntimeError), match="DLPack"):
        exec(code, names | {"indices": ol.zeros(2, "i8", place=GPU)})


def test_operators_work_on_pinned_memory():
    assert (ol.ones(3, place=PINNED) + 1).tolist() == [2, 2, 2]


@both_places
def test_a_guard_makes_to_variable_copy(place):
    array = np.arange(5.0)
    with ol.guard(place):
        variable, created = ol.to_variable(array), ol.zeros(2)
        assert ol.to_variable(variable, zero_copy=True) is variable
        with pytest.raises(ValueError, match="another place"):
            ol.to_variable(array, zero_copy=True)
    array[:] = 0
    assert (variable.place, created.place) == (place, place)
    assert variable.tolist() == [0, 1, 2, 3, 4]


@both_places
def test_statistics_and_the_cache(place):
    memory.empty_cache(place)
    memory.reset_peak_stats(place)
    before = memory.stats(place)
    variable = ol.to_variable(np.ones(3 * MIB, "u1"), place=place)
    during = memory.stats(place)
    assert during.allocated - before.allocated == during.copied - before.copied == 3 * MIB
    del variable
    for _ in range(20):
        ol.empty(3 * MIB, "u1", place=place)
    after = memory.stats(place)
    assert (after.allocated, after.peak_allocated) == (before.allocated, during.allocated)
    assert after.peak_reserved == during.reserved >= before.reserved + 3 * MIB
    memory.empty_cache(place)
    assert memory.stats(place).reserved == before.reserved


@both_places
def test_the_limit(place):
    memory.set_limit(memory.stats(place).allocated + 4 * MIB, place)
    try:
        kept = ol.ones(3 * MIB, "u1", place=place)
        with pytest.raises(MemoryError, match=r"2097152 bytes on CUDA.* a limit of"):
            ol.empty(2 * MIB, "u1", place=place)
        assert fetch(kept).all()
    finally:
        memory.set_limit(None, place)


@both_places
def test_more_than_the_machine_has(place):
    with pytest.raises(MemoryError, match=str(1 << 45)):
        ol.empty(1 << 45, "u1", place=place)
    assert ol.ones(2, place=place).tolist() == [1, 1]


def test_arrays_born_pinned():
    before = memory.stats(PINNED).allocated
    with memory.numpy_allocator(PINNED):
        array = np.arange(100_000.0)
    assert memory.stats(PINNED).allocated == before + array.nbytes
    variable = ol.to_variable(array[5:], place=PINNED, zero_copy=True)
    assert (variable.place, variable.data_ptr()) == (PINNED, address(array[5:]))
    np.testing.assert_array_equal(fetch(ol.to_variable(array, place=GPU)), array)
    del array, variable
    assert memory.stats(PINNED).allocated == before


@pytest.mark.parametrize("place", [CPU, PINNED], ids=str)
def test_a_frozen_source_is_released_when_its_transfer_ends(place):
    with memory.numpy_allocator(place):
        array = np.full(4 * MIB, 3, "u1")
    released = threading.Event()
    weakref.finalize(array, released.set)
    variable = ol.to_variable(array, place=GPU, freeze=True, non_blocking=True)
    del array
    assert released.wait(10)  # while nobody calls onloan
    assert (fetch(variable) == 3).all()


def test_pinned_memory_is_exported_as_the_cpus_unless_asked():
    variable = ol.ones(5, place=PINNED)
    assert variable.__dlpack_device__() == (3, 0)
    for device, reported in (None, 1), ((3, 0), 3):
        capsule = variable.__dlpack__(dl_device=device)
        assert look_inside(capsule).data == variable.data_ptr()
        assert look_inside(capsule).device[0] == reported


def use_everything():
    values = np.arange(100_000.0)
    variable = ol.to_variable(values, place=GPU)
    variable.__dlpack__(), variable.__dlpack__(), ol.zeros(5 * MIB, place=PINNED)
    np.testing.assert_array_equal(fetch(variable[::-2]), values[::-2])
    memory.empty_cache()
    return output_of("cuCtxGetCurrent")


def test_the_current_context_stays_as_it_was():
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert [task.result() for task in [pool.submit(use_everything) for _ in range(6)]] == [
            None
        ] * 6
    with context(count_devices() - 1):
        assert output_of("cuCtxGetCurrent") == use_everything() != 0


def test_pin_memory():
    assert ol.ones(3).pin_memory().place == PINNED


def test_an_element_is_a_value_on_the_device():
    vector = ol.to_variable(np.arange(3), place=GPU)
    element = vector[1]
    vector[1] = 9
    assert (element.place, element.shape, element.item()) == (GPU, (), 1)
    assert hash(element) == hash(1)
