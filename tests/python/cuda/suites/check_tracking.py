"""Beside a framework with a pool of streams: onloan waits for the right ones, and for no others."""

import contextlib
import ctypes
import gc
from concurrent.futures import ThreadPoolExecutor

import imitation_torch
import numpy as np
import pytest
from dlpack_structs import TABLE, Table, Versioned, pointer_in
from imitation_torch import Tensor, export, pools, using
from other_library import (
    GPU,
    LEGACY_STREAM,
    MIB,
    PINNED,
    Producer,
    Stream,
    capsule_address,
    driver,
    fetch,
    synchronize_device,
)
from support import address, need

import onloan as ol
from onloan import memory
from onloan.data import Field, batches

LATE = 92
LEGACY, SIDE, OTHER, RARE = Stream(LEGACY_STREAM), pools[0][3], pools[0][20], pools[-3][31]
OUR_TABLE = Table.from_address(pointer_in(ol.Variable.__dlpack_c_exchange_api__, TABLE))


@pytest.fixture(autouse=True)
def framework():
    with contextlib.suppress(ImportError):
        import tvm_ffi  # noqa: F401 - it must not find the imitation when it loads
    imitation_torch.install()
    gc.collect()  # with no GIL, a loader thread can't free what this thread left in cycles
    yield
    synchronize_device()
    memory.empty_cache()


def zeros(size=MIB, place=GPU):
    return ol.zeros(size, "u1", place=place)


def on_a_loader_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def through_table(variable):
    """The address that a C consumer gets; its use has ended on return."""
    struct = ctypes.c_void_p()
    assert OUR_TABLE.from_object(variable, struct) == 0
    managed = Versioned.from_address(struct.value)
    data = managed.tensor.data
    managed.deleter(struct)
    return data


@pytest.mark.parametrize(("own", "unrelated"), [(SIDE, LEGACY), (LEGACY, SIDE), (SIDE, OTHER)])
def test_an_import_follows_its_producers_stream_and_no_other(own, unrelated):
    tensor = Tensor(4096)
    own.dawdle().fill(tensor.data, 1, 4096)
    with unrelated.held():
        with using(own):
            variable = ol.from_dlpack(tensor)
        assert (fetch(variable) == 1).all()
        own.dawdle().fill(tensor.data, 2, 4096)
        assert (fetch(variable) == 2).all()


def test_an_import_by_capsule_follows_the_legacy_stream():
    producer = Producer(4096)
    LEGACY.dawdle().fill(producer.data, LATE, 4096)
    with SIDE.held(), Stream().held():
        assert (fetch(ol.from_dlpack(producer)) == LATE).all()


def test_an_import_by_capsule_names_that_stream():
    class LikeTorch(Producer):
        def __dlpack__(self, stream=-1, **_):
            if stream == LEGACY_STREAM:
                SIDE.synchronize()
            return self.capsule()

    class Old(Producer):
        def __dlpack__(self):
            return self.capsule()

    for producer in LikeTorch(4096), Old(4096):
        SIDE.dawdle().fill(producer.data, LATE, 4096)
        assert (fetch(ol.from_dlpack(producer)) == LATE).all()


def test_an_import_outlives_an_external_stream():
    tensor, external = Tensor(4096), Stream()
    with OTHER.held():
        with using(external.dawdle().fill(tensor.data, LATE, 4096)):
            variable = ol.from_dlpack(tensor)
        external.destroy()
        assert (fetch(variable) == LATE).all()


def test_an_import_of_our_own_export_keeps_its_streams():
    variable = zeros()
    Stream().dawdle().fill(variable.data_ptr(), LATE, MIB)
    wrapper = type("Wrapper", (), {"__dlpack__": lambda *_, **__: variable.__dlpack__(stream=-1)})
    assert (fetch(ol.from_dlpack(wrapper())) == LATE).all()


@pytest.mark.parametrize("named", [LEGACY, SIDE, RARE])
def test_a_use_of_an_export_waits_for_its_consumer_only(named):
    variable = zeros()
    with OTHER.held(), Stream().held():
        with using(named):
            named.dawdle().fill(capsule_address(export(variable)), LATE, MIB)
        assert (fetch(variable) == LATE).all()


def test_a_use_of_an_export_waits_for_the_callers_current_stream():
    variable = zeros()
    pointer = capsule_address(export(variable))
    with using(SIDE):
        SIDE.dawdle().fill(pointer, LATE, MIB)
        assert (fetch(variable) == LATE).all()


@pytest.mark.parametrize("hand_over", [lambda x: capsule_address(export(x)), through_table])
def test_a_second_consumer_waits_for_the_first_only(hand_over):
    variable, seen = zeros(), zeros(place=PINNED).numpy()
    with OTHER.held():
        with using(SIDE):
            SIDE.dawdle().fill(capsule_address(export(variable)), LATE, MIB)
        with using(RARE):
            RARE.copy(address(seen), hand_over(variable), MIB).synchronize()
        assert (seen == LATE).all()


def test_a_repeated_export_on_one_stream_calls_no_driver():
    variable = zeros()
    with using(SIDE):
        export(variable)
        before = driver.double_count_calls(b"cu")
        export(variable), through_table(variable), through_table(variable)
        assert driver.double_count_calls(b"cu") == before


@pytest.mark.parametrize("user", [LEGACY, SIDE, RARE])
def test_a_block_is_not_reused_under_any_of_the_frameworks_streams(user):
    with user.held():
        with using(OTHER):
            pointers = [
                capsule_address(export(ol.empty(8 * MIB, "u1", place=GPU))) for _ in range(20)
            ]
        assert len(set(pointers)) == 20


def test_blocks_come_back_while_a_stranger_is_busy():
    with Stream().held():
        for _ in range(100):
            export(ol.empty(4 * MIB, "u1", place=GPU))
        assert memory.stats(GPU).reserved < 100 * MIB


def load_and_export():
    values = np.arange(4 * MIB).astype("u1")
    for _ in range(12):
        variable = ol.to_variable(values, place=GPU)
        export(variable), through_table(variable)
    np.testing.assert_array_equal(fetch(variable), values)


def run_an_epoch():
    images = np.ones((96, 64, 64, 3), "u1")
    for _ in batches(images, 8, Field(mean=1), shuffle=True, place=GPU, output=export):
        export(ol.empty(4 * MIB, "u1", place=GPU))


def refill():
    variable = zeros()
    for value in range(3):
        variable.copy_(value)
        with using(OTHER):
            export(variable)
        through_table(variable)


def load_for_untracked_consumers():
    for _ in range(12):
        variable = ol.empty(40 * MIB, "u1", place=GPU)
        variable.__dlpack__(stream=Stream().handle)
        through_table(variable), through_table(variable)
        ol.empty(40 * MIB, "u1", place=PINNED).numpy()


FOREIGN = Tensor(4096)


def download_an_import():
    fetch(ol.from_dlpack(FOREIGN))


def empty_the_cache():
    export(zeros()), zeros().data_ptr(), zeros(place=PINNED).numpy()
    memory.empty_cache()
    assert memory.stats(GPU).reserved == memory.stats(PINNED).reserved == 0


@pytest.mark.parametrize("blocking", [False, True], ids=["pool", "blocking"])
@pytest.mark.parametrize(
    "load", [load_and_export, run_an_epoch, refill, download_an_import, empty_the_cache]
)
def test_loading_leaves_a_capture_on_another_thread_intact(load, blocking):
    with (Stream(blocking=True) if blocking else SIDE).capturing():
        on_a_loader_thread(load)


def test_so_does_loading_for_untracked_consumers():
    memory.set_limit(200 * MIB, GPU)  # the double's device is small
    try:
        with SIDE.capturing():
            on_a_loader_thread(load_for_untracked_consumers)
    finally:
        memory.set_limit(None, GPU)


def test_work_from_before_a_capture_is_still_waited_for():
    variable = zeros()
    with using(SIDE):
        SIDE.dawdle().fill(capsule_address(export(variable)), LATE, MIB)
    with SIDE.capturing():
        assert (on_a_loader_thread(lambda: fetch(variable)) == LATE).all()


def test_a_capturing_stream_may_take_an_export():
    variable = zeros()
    export(variable)
    with using(SIDE), SIDE.capturing():
        export(variable), through_table(variable)


def test_the_double_notices_a_broken_capture():
    variable = zeros()
    variable.data_ptr()
    invalidated = pytest.raises(AssertionError, match="cuStreamEndCapture gave 901")
    with invalidated, SIDE.capturing(), pytest.raises(RuntimeError, match="error 900"):
        fetch(variable)


@pytest.mark.parametrize("stream", [SIDE, RARE])
def test_tvm_ffi_runs_a_call_on_the_frameworks_stream(stream):
    tvm_ffi, seen = need("tvm_ffi"), []
    kernel = tvm_ffi.convert(
        lambda *_: seen.append(tvm_ffi.get_raw_stream(tvm_ffi.device("cuda:0")))
    )
    kernel(zeros(), Tensor(MIB))
    with using(stream):
        kernel(zeros(), Tensor(MIB))
    assert seen == [0, stream.handle]
