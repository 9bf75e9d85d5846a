"""Ordering against another library's streams, which are late so that a missing wait shows."""

import ctypes
import signal
import threading

import numpy as np
import pytest
from dlpack_structs import TABLE, Table, Versioned, pointer_in
from other_library import (
    CPU,
    GPU,
    LEGACY_STREAM,
    MIB,
    PER_THREAD_STREAM,
    PINNED,
    Producer,
    Stream,
    capsule_address,
    fetch,
    synchronize_device,
)
from support import address

import onloan as ol
from onloan import memory
from onloan.data import batches

LATE = 92


def zeros(place=GPU, size=MIB):
    return ol.zeros(size, "u1", place=place)


def written_late(stream=None):
    """A Variable that a consumer, whose export has ended, has yet to write."""
    variable, stream = zeros(), stream or Stream()
    capsule = variable.__dlpack__(stream=stream.handle)
    stream.dawdle().fill(capsule_address(capsule), LATE, MIB)
    return variable


def read_on(stream, capsule, size=MIB):
    seen = zeros(PINNED, size).numpy()
    stream.copy(address(seen), capsule_address(capsule), size).synchronize()
    return seen


@pytest.fixture(autouse=True)
def warm_and_idle():
    """The driver may wait for the device when it allocates or compiles, and hide a missing wait."""
    for place in GPU, PINNED:
        kept = [ol.ones(MIB, "u1", place=place) for _ in range(4)]
        fetch(kept[0][::2])
    del kept
    yield
    synchronize_device()


@pytest.mark.parametrize(
    "read",
    [
        fetch,
        lambda x: fetch(x.clone()),
        lambda x: fetch(x[::-1].astype("f4")),
        lambda x: x.to(PINNED, non_blocking=True).numpy(),
        lambda x: np.from_dlpack(ol.from_dlpack(x, device=CPU)),
        lambda x: np.array(x[-1].item()),
        lambda x: read_on(Stream(), x.to_dlpack_for_read(max_version=None)),
        lambda x: read_on(Stream(), x.to_dlpack_for_write(max_version=None)),
        lambda x: (x.wait_to_read(), read_on(Stream(), x.__dlpack__(stream=-1)))[1],
    ],
)
def test_reads_wait_for_a_consumers_write(read):
    assert (read(written_late()) == LATE).all()


@pytest.mark.parametrize("non_blocking", [False, True])
def test_a_write_waits_for_a_consumers_read(non_blocking):
    variable, seen, stream = zeros(), zeros(PINNED).numpy(), Stream()
    source = ol.ones(MIB, "u1")
    stream.dawdle().copy(address(seen), capsule_address(variable.__dlpack__(stream=-1)), MIB)
    variable.copy_(source, non_blocking=non_blocking)
    stream.synchronize()
    assert not seen.any() and fetch(variable).all()


def test_a_consumer_may_use_another_stream_and_destroy_both():
    variable, named, other = zeros(), Stream(), Stream()
    capsule = variable.__dlpack__(stream=named.handle)
    named.destroy()
    other.dawdle().fill(capsule_address(capsule), LATE, MIB).destroy()
    assert (fetch(variable) == LATE).all()


@pytest.mark.parametrize("number", [None, LEGACY_STREAM, PER_THREAD_STREAM, "new"])
def test_an_export_makes_the_consumers_stream_wait(number):
    stream = Stream() if number == "new" else Stream(number or LEGACY_STREAM)
    capsule = written_late().__dlpack__(stream=number and stream.handle)
    assert (read_on(stream, capsule) == LATE).all()


def test_an_export_waits_for_a_queued_transfer():
    source, stream = ol.ones(16 * MIB, "u1"), Stream()
    capsule = source.to(GPU, non_blocking=True)[-MIB:].__dlpack__(stream=stream.handle)
    assert (read_on(stream, capsule) == 1).all()


def test_an_export_does_not_hold_up_the_host():
    variable, consumer = zeros(), Stream()
    pointer = variable.data_ptr()
    with Stream().held() as first:
        first.fill(pointer, LATE, MIB)
        assert not read_on(consumer, variable.__dlpack__(stream=-1)).any()
        capsule = variable.__dlpack__(stream=consumer.handle)
        assert variable.data_ptr() == pointer
    assert (read_on(consumer, capsule) == LATE).all()


def test_transfers_of_private_memory_overtake_other_streams():
    values = np.arange(MIB).astype("u1")
    with Stream(LEGACY_STREAM).held():
        np.testing.assert_array_equal(fetch(ol.to_variable(values, place=GPU)), values)


@pytest.mark.parametrize("stream", [0, -2])
def test_streams_that_the_standard_forbids(stream):
    with pytest.raises(ValueError, match="not allowed on CUDA"):
        zeros().__dlpack__(stream=stream)


def test_an_export_to_the_cpu():
    variable = written_late()
    assert variable.__dlpack_device__() == (2, 0)
    with pytest.raises(BufferError):
        variable.__dlpack__(dl_device=(1, 0), copy=False)
    copied = ol.from_dlpack(variable.__dlpack__(dl_device=(1, 0), max_version=(1, 3)))
    assert copied.place == CPU and (copied.numpy() == LATE).all()


def test_the_exchange_table_orders_its_current_stream():
    table = Table.from_address(pointer_in(ol.Variable.__dlpack_c_exchange_api__, TABLE))
    handle, struct, seen = ctypes.c_void_p(), ctypes.c_void_p(), zeros(PINNED).numpy()
    assert table.work_stream(2, 0, handle) == 0 and handle.value is None
    assert table.from_object(written_late(), struct) == 0
    managed = Versioned.from_address(struct.value)
    Stream(LEGACY_STREAM).copy(address(seen), managed.tensor.data, MIB).synchronize()
    managed.deleter(struct)
    assert (seen == LATE).all()


@pytest.mark.parametrize("is_bare", [False, True])
def test_an_import_waits_for_the_producer_now_and_later(is_bare):
    producer, stream = Producer(MIB), Stream()
    stream.dawdle().fill(producer.data, 1, MIB)
    variable = ol.from_dlpack(producer.capsule() if is_bare else producer)
    assert (variable.place, variable.is_borrowed) == (GPU, True)
    assert (fetch(variable) == 1).all()
    stream.dawdle().fill(producer.data, 2, MIB)
    assert (fetch(variable) == 2).all()
    before = producer.deletions
    del variable
    assert producer.deletions == before + 1
    producer.free()


@pytest.mark.parametrize("number", [LEGACY_STREAM, PER_THREAD_STREAM])
def test_a_consumer_may_name_a_default_stream_and_work_on_another(number):
    variable = zeros()
    Stream().dawdle().fill(capsule_address(variable.__dlpack__(stream=number)), LATE, MIB)
    assert (fetch(variable) == LATE).all()


def test_a_misaligned_import_is_copied():
    producer, staged = Producer(200, 2, byte_offset=1), ol.to_variable(np.arange(401) % 251)
    staged = ol.to_variable(staged, dtype="u1", place=PINNED).numpy()
    Stream(LEGACY_STREAM).copy(producer.data, address(staged), 401)
    np.testing.assert_array_equal(fetch(ol.from_dlpack(producer)), staged[1:].view("u2"))
    converted = ol.to_variable(producer, dtype="f4", place=GPU)
    np.testing.assert_array_equal(fetch(converted), staged[1:].view("u2"))
    producer.free()


def pinned_array():
    with memory.numpy_allocator(PINNED):
        array = np.empty(MIB, "u1")
    return array, address(array)


def device_capsule():
    capsule = zeros().__dlpack__(stream=-1)
    return capsule, capsule_address(capsule)


def pinned_export():
    array = zeros(PINNED).numpy()
    return array, address(array)


def bare_pointer():
    variable = zeros()
    return variable, variable.data_ptr()


@pytest.mark.parametrize("lend", [device_capsule, bare_pointer, pinned_export, pinned_array])
def test_a_block_is_not_reused_under_a_stream(lend):
    memory.empty_cache()
    spare = [zeros(place) for place in (GPU, PINNED) for _ in range(8)]
    del spare
    holder, pointer = lend()
    with Stream().held():
        del holder
        later = [lend() for _ in range(4)]
        assert pointer not in [other for _, other in later]


@pytest.mark.parametrize(("place", "most"), [(GPU, 16 * MIB), (PINNED, 16 * MIB)], ids=str)
def test_blocks_come_back_once_the_streams_are_done(place, most):
    memory.empty_cache(place)
    before = memory.stats(place)
    for _ in range(40):
        ol.empty(4 * MIB, "u1", place=place).__dlpack__()
        synchronize_device()
    after = memory.stats(place)
    assert after.allocated == before.allocated
    assert after.reserved <= before.reserved + most


def test_no_allocation_waits_for_the_blocks_that_are_held_back():
    memory.empty_cache()
    spare = [ol.empty(4 * MIB, "u1", place=GPU) for _ in range(32)]
    del spare
    with Stream().held():
        assert len({ol.empty(4 * MIB, "u1", place=GPU).data_ptr() for _ in range(32)}) == 32


@pytest.mark.parametrize("names_it", [False, True])
def test_a_loader_feeds_a_late_consumer_in_order(names_it):
    size, stream, seen = 8 * MIB, Stream(), zeros(PINNED, 12).numpy()
    data = np.broadcast_to(np.arange(1, 13, dtype="u1")[:, None], (12, size))
    for step, batch in enumerate(batches(data, 1, place=GPU)):
        capsule = batch.__dlpack__(stream=stream.handle if names_it else None)
        stream.dawdle(0.03).copy(address(seen) + step, capsule_address(capsule), 1)
    stream.synchronize()
    assert seen.tolist() == list(range(1, 13))


def test_the_limit_bounds_what_waits_for_a_stream():
    memory.empty_cache(GPU)
    memory.reset_peak_stats(GPU)
    limit, stream = memory.stats(GPU).reserved + 8 * MIB, Stream()
    memory.set_limit(limit, GPU)
    try:
        for _ in range(6):
            variable = zeros(GPU, 4 * MIB)
            capsule = variable.clone().__dlpack__(stream=stream.handle)
            stream.dawdle(0.02).fill(capsule_address(capsule), LATE, 4 * MIB)
            assert not fetch(variable).any()
            del capsule, variable
    finally:
        memory.set_limit(None, GPU)
    assert memory.stats(GPU).peak_reserved <= limit


def test_a_wait_lets_threads_run_and_ctrl_c_end_it():
    variable = zeros()
    pointer, main = variable.data_ptr(), threading.get_ident()
    with Stream().held() as stream:
        stream.fill(pointer, LATE, MIB)
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, signal.pthread_kill, [main, signal.SIGINT]).start()
            fetch(variable)
    assert (fetch(variable) == LATE).all()
