"""What only the double can show: which calls a transfer makes, and each of them failing."""

import ctypes
import itertools
from pathlib import Path

import numpy as np
import pytest
from other_library import CPU, GPU, MIB, PINNED, Stream, capsule_address, driver, fetch
from support import address, run_python

import onloan as ol
from onloan import memory
from onloan.data import Field, collate

SECOND_GPU = ol.CUDAPlace(1)
UNKNOWN_ERROR = 999
driver.double_device_bytes.restype = driver.double_copied_bytes.restype = ctypes.c_size_t


def calls_during(function, *prefixes):
    before = [driver.double_count_calls(prefix) for prefix in prefixes]
    function()
    return [driver.double_count_calls(p) - n for p, n in zip(prefixes, before, strict=True)]


def test_pinned_arrays_cross_in_one_copy_and_others_in_pieces():
    with memory.numpy_allocator(PINNED):
        born_pinned = np.ones((1000, 1000), "f4")
    device = ol.empty((1000, 1000), place=GPU)
    for array, is_direct in (born_pinned, True), (np.ones((1000, 1000), "f4"), False):
        host = ol.to_variable(array)
        for target, source in (device, host), (host, device), (device.T[::-1], host.T[::-1]):
            copies, kernels = calls_during(lambda: target.copy_(source), b"cuMemcpy", b"cuLaunch")  # noqa: B023
            assert (copies == 1, kernels) == (is_direct, 0)


def test_a_cached_allocation_and_an_export_call_no_driver():
    memory.empty_cache()
    ol.empty(1000, place=GPU)
    assert calls_during(lambda: ol.empty(1000, place=GPU).__dlpack__(), b"cu") == [0]


@pytest.mark.parametrize(
    ("dtype", "value"), [("u1", 7), ("f2", 1), ("f4", 1), ("i8", -1), ("c16", 0)]
)
def test_the_driver_fills_by_itself(dtype, value):
    device = ol.empty(MIB, dtype, place=GPU)
    assert calls_during(lambda: device.copy_(value), b"cuMemset", b"cuMemcpy", b"cuLaunch") == [
        1,
        0,
        0,
    ]
    assert (fetch(device) == value).all()


def test_any_other_fill_sends_one_element():
    device = ol.empty(MIB, "f8", place=GPU)
    assert calls_during(lambda: device.copy_(7), b"cuMemcpy", b"cuLaunch") == [1, 1]
    assert (fetch(device) == 7).all()


def test_a_batch_crosses_narrow_and_in_pieces():
    images, before = np.ones((64, 128, 128, 3), "u1"), driver.double_copied_bytes()
    field = Field("float32", axes=(2, 0, 1), mean=[1, 2, 3], std=2)
    calls = calls_during(lambda: collate(list(images), field, place=GPU), b"cuMemcpy", b"cuLaunch")
    assert calls == [1 + 3, 1]
    assert driver.double_copied_bytes() - before == images.nbytes + 3 * 2 * 4


def test_a_full_device_waits_for_consumers_and_empties_its_cache():
    stream = Stream()
    for _ in range(3):
        capsule = ol.empty(100 * MIB, "u1", place=GPU).__dlpack__(stream=stream.handle)
        stream.dawdle().fill(capsule_address(capsule), 1, 100)
        del capsule
    kept = ol.empty(200 * MIB, "u1", place=GPU)
    with pytest.raises(MemoryError, match=f"{kept.nbytes} bytes in use.*out of memory"):
        ol.empty(100 * MIB, "u1", place=GPU)
    del kept
    memory.empty_cache()
    assert driver.double_device_bytes() == 0


def test_pinned_blocks_wait_for_every_device():
    memory.empty_cache()
    array = ol.empty(MIB, "u1", place=PINNED).numpy()
    pointer = address(array)
    with Stream(device=1).held():
        del array
        later = [ol.zeros(MIB, "u1", place=GPU).to(PINNED) for _ in range(4)]
        assert pointer not in [variable.data_ptr() for variable in later]


def test_pinned_memory_starts_no_second_context():
    run_python(
        """
        import ctypes
        ol.empty(1, place=ol.CUDAPlace(1)), ol.empty(1, place=ol.CUDAPinnedPlace()).numpy()
        ol.memory.empty_cache()
        assert ctypes.CDLL("libcuda.so.1").double_count_calls(b"cuDevicePrimaryCtxRetain") == 1
        """
    )


VALUES = np.arange(1_320_000, dtype="f4")


def through_the_ring():
    return fetch(ol.to_variable(VALUES, place=GPU)), VALUES


def queued():
    return fetch(ol.to_variable(VALUES[:9], zero_copy=False).to(GPU, non_blocking=True)), VALUES[:9]


def across_devices():
    second = ol.to_variable(VALUES[:9], place=PINNED).to(GPU).to(SECOND_GPU)
    second.copy_(second[::-1])
    return fetch(second.astype("i8")), VALUES[:9][::-1]


def batched():
    return fetch(collate([np.ones(3, "u1")] * 2, Field(mean=3), place=GPU)), -2


def exported():
    variable = ol.zeros(MIB, "u1", place=GPU)
    variable.__dlpack__(), variable.__dlpack__()
    del variable
    variable = ol.zeros(9, place=GPU)
    variable.data_ptr()
    return fetch(variable), np.zeros(9)


def fail_in_turn(scenario, calls):
    """Fails each of the scenario's calls in turn, and returns how many of those runs raised."""
    raised = 0
    for nth in calls:
        driver.double_fail(b"cu", nth, UNKNOWN_ERROR)
        try:
            np.testing.assert_array_equal(*scenario())
        except RuntimeError as error:
            assert f"(error {UNKNOWN_ERROR})" in str(error)
            raised += 1
        if driver.double_fail(b"", 0, 0):
            break
        memory.empty_cache()
    np.testing.assert_array_equal(*scenario())
    return raised


@pytest.mark.parametrize("scenario", [through_the_ring, queued, across_devices, batched, exported])
def test_any_call_may_fail(scenario):
    scenario(), memory.empty_cache()
    assert fail_in_turn(scenario, itertools.count(1)) > 5
    ol.synchronize(), memory.empty_cache()
    for place in GPU, SECOND_GPU, PINNED, CPU:
        assert memory.stats(place).allocated == 0
    assert driver.double_device_bytes() == 0


def test_a_failed_start_can_be_tried_again():
    run_python(
        f"""
        import sys
        sys.path[:0] = {[str(folder) for folder in Path(__file__).parents[:3]]}
        from check_double_only import across_devices, fail_in_turn
        # What has been set up stays, so each position gets a second turn.
        assert fail_in_turn(across_devices, sorted([*range(1, 40)] * 2)) > 20
        """
    )


def test_fences_leave_no_events_behind():
    def count_after(turns):
        for _ in range(turns):
            exported()
        memory.empty_cache()
        return driver.double_count_events()

    assert count_after(1) + 1 >= count_after(20)
