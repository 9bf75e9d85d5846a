"""Beside torch, whose current stream onloan can see: what it waits for, and what it doesn't."""

import contextlib
import ctypes
import gc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import imitation_torch
import numpy as np
import pytest
from dlpack_structs import TABLE, Table, Versioned, pointer_in
from imitation_torch import Tensor, export, using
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
from support import address, need, run_python

import onloan as ol
from onloan import memory
from onloan.data import Field, batches

LATE = 92
LEGACY, SIDE, OTHER, RARE = Stream(LEGACY_STREAM), Stream(), Stream(), Stream()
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


def test_an_import_on_the_legacy_stream_waits_for_no_other():
    tensor = Tensor(4096)
    LEGACY.dawdle().fill(tensor.data, 1, 4096)
    with SIDE.held():
        variable = ol.from_dlpack(tensor)
        assert (fetch(variable) == 1).all()
        LEGACY.dawdle().fill(tensor.data, 2, 4096)
        assert (fetch(variable) == 2).all()


def test_an_import_outlives_the_stream_that_was_current():
    tensor, external = Tensor(4096), Stream()
    with using(external.dawdle().fill(tensor.data, LATE, 4096)):
        variable = ol.from_dlpack(tensor)
    external.destroy()
    assert (fetch(variable) == LATE).all()


def test_an_import_by_capsule_waits_for_every_stream():
    producer = Producer(4096)
    variable = ol.from_dlpack(producer)
    SIDE.dawdle().fill(producer.data, LATE, 4096)
    assert (fetch(variable) == LATE).all()


def test_an_import_of_our_own_export_keeps_its_streams():
    variable = zeros()
    Stream().dawdle().fill(variable.data_ptr(), LATE, MIB)
    wrapper = type("Wrapper", (), {"__dlpack__": lambda *_, **__: variable.__dlpack__(stream=-1)})
    assert (fetch(ol.from_dlpack(wrapper())) == LATE).all()


def read_on(stream, pointer):
    seen = zeros(place=PINNED).numpy()
    stream.copy(address(seen), pointer, MIB).synchronize()
    return seen


def by_array_interface(variable):
    interface = variable.__cuda_array_interface__
    Stream(interface["stream"]).synchronize()
    return read_on(RARE, interface["data"][0])


USES = [
    fetch,
    lambda x: x.to(PINNED, non_blocking=True).numpy(),
    lambda x: read_on(RARE, capsule_address(x.__dlpack__(stream=RARE.handle))),
    lambda x: read_on(LEGACY, capsule_address(x.__dlpack__())),
    by_array_interface,
]


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("writer", [LEGACY, SIDE])
def test_every_use_follows_the_legacy_stream_and_the_current_one(use, writer):
    variable = zeros()
    pointer = capsule_address(export(variable))
    with using(SIDE):
        writer.dawdle().fill(pointer, LATE, MIB)
        assert (use(variable) == LATE).all()


@pytest.mark.parametrize("use", USES)
def test_every_use_follows_a_stream_that_was_named(use):
    variable = zeros()
    with using(SIDE):
        SIDE.dawdle().fill(capsule_address(export(variable)), LATE, MIB)
    assert (use(variable) == LATE).all()


def test_a_use_of_an_export_on_the_legacy_stream_waits_for_no_other():
    variable = zeros()
    with OTHER.held():
        LEGACY.dawdle().fill(capsule_address(export(variable)), LATE, MIB)
        assert (fetch(variable) == LATE).all()


@pytest.mark.parametrize(
    "setup",
    ["install(has_table=False)", "install(); sys.modules['cupy'] = object()"],
    ids=["an old torch", "beside CuPy"],
)
def test_a_current_stream_that_onloan_cant_see(setup):
    run_python(
        f"""
        import sys
        sys.path[:0] = {[str(folder) for folder in Path(__file__).parents[:3]]}
        from imitation_torch import export, install
        from other_library import GPU, Stream, capsule_address, fetch
        {setup}
        variable = ol.zeros(4096, "u1", place=GPU)
        Stream().dawdle().fill(capsule_address(export(variable)), 7, 4096)
        assert (fetch(variable) == 7).all()
        """
    )


@pytest.mark.parametrize(
    "hand_over", [through_table, lambda x: x.__cuda_array_interface__["data"][0]]
)
def test_the_current_stream_waits_for_an_earlier_consumer(hand_over):
    variable = zeros()
    with using(SIDE):
        SIDE.dawdle().fill(capsule_address(export(variable)), LATE, MIB)
    with using(RARE):
        assert (read_on(RARE, hand_over(variable)) == LATE).all()


def test_a_repeated_export_on_the_legacy_stream_calls_no_driver():
    variable = zeros()
    export(variable)
    before = driver.double_count_calls(b"cu")
    export(variable), through_table(variable), through_table(variable)
    assert driver.double_count_calls(b"cu") == before


def test_a_block_is_not_reused_under_a_stream_that_was_never_named():
    with SIDE.held():
        pointers = {capsule_address(export(ol.empty(8 * MIB, "u1", place=GPU))) for _ in range(20)}
    assert len(pointers) == 20


def load_and_keep():
    values = np.arange(MIB).astype("u1")
    variables = [ol.to_variable(values, place=GPU) for _ in range(4)]
    for variable in variables:
        export(variable), through_table(variable)
    np.testing.assert_array_equal(fetch(variable), values)


def run_an_epoch():
    images = np.ones((96, 64, 64, 3), "u1")
    for batch in batches(images, 8, Field(mean=1), shuffle=True, place=GPU):
        assert not fetch(batch).any()


FOREIGN = Tensor(4096)


def download_an_import():
    fetch(ol.from_dlpack(FOREIGN))


@pytest.mark.parametrize("load", [load_and_keep, run_an_epoch, download_an_import])
def test_followed_and_private_memory_leave_another_threads_capture_intact(load):
    with SIDE.capturing():
        on_a_loader_thread(load)


def test_a_capturing_stream_may_take_followed_memory():
    variable, seen = zeros(), zeros(place=PINNED).numpy()
    pointer = capsule_address(export(variable))
    LEGACY.dawdle().fill(pointer, LATE, MIB)
    with using(SIDE), SIDE.capturing():
        export(variable)
    SIDE.copy(address(seen), pointer, MIB).synchronize()
    assert (seen == LATE).all()


def test_a_capture_that_onloan_can_see_survives_what_would_end_it():
    variable = zeros()
    variable.data_ptr(), zeros(8 * MIB).data_ptr()
    with using(SIDE), SIDE.capturing():
        zeros(8 * MIB), memory.empty_cache()
        for use in fetch, export, through_table:
            with pytest.raises(RuntimeError, match="being captured"):
                use(variable)


def test_so_does_a_capture_on_any_blocking_stream():
    variable = zeros()
    variable.data_ptr()
    with Stream(blocking=True).capturing(), pytest.raises(RuntimeError, match="being captured"):
        fetch(variable)


def test_any_other_fails_loudly_on_both_sides():
    variable = zeros()
    variable.data_ptr()
    invalidated = pytest.raises(AssertionError, match="cuStreamEndCapture gave 901")
    with invalidated, SIDE.capturing(), pytest.raises(RuntimeError, match="being captured"):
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
