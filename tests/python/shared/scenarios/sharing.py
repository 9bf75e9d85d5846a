"""Handles between processes that live."""

import copy
import multiprocessing as mp
import os
import pickle
import resource
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np
from common import (
    MIB,
    SHARED,
    finish,
    holds_only,
    main,
    overwrite_free_blocks,
    reserved,
    shared,
    start,
    store_bytes,
    store_files,
)

import onloan as ol


def add_one(variable):
    variable.numpy()[...] += 1
    return variable


def add_one_from_queue(requests, replies):
    replies.put(add_one(requests.get()))


def both_sides_see_the_same_bytes():
    variable = shared(MIB, 0)
    requests, replies = mp.Queue(), mp.SimpleQueue()
    worker = start(add_one_from_queue, requests, replies)
    requests.put(variable)
    assert replies.get().data_ptr() == variable.data_ptr()
    finish(worker)
    finish(start(add_one, variable))
    with mp.Pool(1) as pool:
        pool.map(add_one, [variable, variable])
    with ProcessPoolExecutor(1) as executor:
        executor.submit(add_one, variable).result()
    assert holds_only(variable, 5)
    assert len(ForkingPickler.dumps(variable)) < 300


def send_and_end(connection):
    connection.send(shared(MIB, 6))


def start_a_grandchild(connection):
    finish(start(send_and_end, connection))


def grandchildren_use_the_same_store():
    mp.set_forkserver_preload(["onloan"])
    ours, theirs = mp.Pipe()
    child = mp.Process(target=start_a_grandchild, args=(theirs,))
    child.start()
    finish(child)
    variable = ours.recv()
    assert holds_only(variable, 6)
    assert len(store_files()) == 1


def echo(connection):
    while (message := connection.recv()) is not None:
        connection.send(message)


def every_kind_of_variable_crosses():
    ours, theirs = mp.Pipe()
    worker = start(echo, theirs)

    def crossed(variable):
        ours.send(variable)
        back = ours.recv()
        np.testing.assert_array_equal(back.numpy(), variable.numpy(), strict=True)
        for trait in "name", "stop_gradient", "place":
            assert getattr(back, trait) == getattr(variable, trait), trait
        return back

    whole = ol.to_variable(np.arange(60.0).reshape(3, 4, 5), "whole", place=SHARED)
    with ol.memory.numpy_allocator(SHARED):
        array = np.arange(1000)
    frozen = array[10::7]
    frozen.flags.writeable = False
    borrows = [ol.to_variable(a, place=SHARED, zero_copy=True) for a in (array[::-1], frozen)]
    weight, nothing = ol.ones(3, place=SHARED), ol.ones((3, 0), place=SHARED)
    weight.stop_gradient = nothing.stop_gradient = False
    for view in whole, whole.T, whole[::-1, 2, 1::2], whole[2, 3, 4, ...], weight, *borrows:
        back = crossed(view)
        assert (back.data_ptr(), back.strides) == (view.data_ptr(), view.strides)
        assert back.readonly == view.readonly
    crossed(nothing)
    private = ol.ones(4)
    assert crossed(private).data_ptr() != private.data_ptr()
    ours.send(None)
    finish(worker)

    for twin in pickle.loads(pickle.dumps(weight)), copy.copy(weight):
        assert twin.tolist() == [1, 1, 1]
        assert twin.data_ptr() != weight.data_ptr()
    assert copy.copy(weight).place is SHARED


def hold_until_asked(connection):
    variable = connection.recv()
    connection.send("holding")
    connection.recv()
    intact = holds_only(variable, 1)
    del variable
    connection.send(intact)


def a_block_is_reused_only_when_nobody_has_it():
    for count in 100, MIB:
        ours, theirs = mp.Pipe()
        worker = start(hold_until_asked, theirs)
        variable = shared(count, 1)
        address = variable.data_ptr()
        handle = ForkingPickler.dumps(variable)
        del variable
        overwrite_free_blocks(count)
        ol.memory.empty_cache()
        ours.send_bytes(handle)
        ours.recv()
        overwrite_free_blocks(count)
        ours.send("look")
        assert ours.recv()
        assert address in [block.data_ptr() for block in overwrite_free_blocks(count, 200)]
        finish(worker)


def a_queue_keeps_nothing_that_it_has_sent():
    queue = mp.Queue()
    queue.put(shared(100, 1))
    assert holds_only(queue.get(), 1)
    assert ol.memory.stats(SHARED).allocated == 0


def a_handle_opens_once():
    handle = ForkingPickler.dumps(shared(10, 3))
    first = pickle.loads(handle)
    try:
        pickle.loads(handle)
    except ValueError as error:
        assert "unpickled before" in str(error)
    else:
        raise AssertionError
    overwrite_free_blocks(10)
    assert holds_only(first, 3)


def a_forked_child_keeps_what_it_inherits():
    kept, spare = shared(5000, 1), shared(5000, 2)
    del spare
    ours, theirs = mp.Pipe()
    if (child := os.fork()) == 0:
        mine = [shared(5000, 3) for _ in range(10)]
        theirs.recv()
        os._exit(not (holds_only(kept, 1) and all(holds_only(block, 3) for block in mine)))
    address = kept.data_ptr()
    del kept
    others = overwrite_free_blocks(5000)
    ours.send("look")
    assert os.waitpid(child, 0)[1] == 0
    assert all(holds_only(block, 255) for block in others)
    ol.memory.empty_cache()
    assert address in [block.data_ptr() for block in overwrite_free_blocks(5000)]


def a_childs_release_leaves_the_parents_block_alone():
    kept = shared(5000, 1)
    if (child := os.fork()) == 0:
        del kept
        overwrite_free_blocks(5000)
        ol.memory.empty_cache()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert holds_only(kept, 1)


def serve(connection):
    while (request := connection.recv()) is not None:
        connection.send((shared(*request), reserved()))


def a_steady_loader_maps_nothing_new():
    ours, theirs = mp.Pipe()
    worker = start(serve, theirs)
    levels = []
    for step in range(250):
        ours.send(((4096, MIB, 3 * MIB)[step % 3], step))
        batch, workers_level = ours.recv()
        assert holds_only(batch, step)
        levels.append((workers_level, reserved(), store_bytes()))
    assert len(set(levels[30:])) == 1, levels
    ours.send(None)
    finish(worker)


def send_many(connection, count):
    for number in range(count):
        connection.send(ol.full(1 + number % 5000, number, "int32", place=SHARED))


def ten_thousand_variables_need_few_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    ours, theirs = mp.Pipe()
    worker = start(send_many, theirs, 10_000)
    held = [ours.recv() for _ in range(10_000)]
    finish(worker)
    ol.memory.empty_cache()
    assert all(holds_only(variable, number) for number, variable in enumerate(held))
    assert len(store_files()) == 1
    assert store_bytes() < 1.4 * sum(variable.nbytes for variable in held)


def many_handles_can_be_in_transit():
    handles = [ForkingPickler.dumps(ol.full(1, number, place=SHARED)) for number in range(5000)]
    assert [pickle.loads(handle).item() for handle in handles] == list(range(5000))


def varying_sizes_keep_memory_near_what_is_live():
    random, kept, highest = np.random.default_rng(0), [], 0
    for step in range(300):
        ol.empty(int(2 ** random.uniform(10, 24)), "uint8", place=SHARED)
        if step % 50 == 0:
            kept.append(shared(100, 1))
        highest = max(highest, store_bytes())
    assert highest < 100 * MIB
    ol.memory.empty_cache(SHARED)
    assert store_bytes() < MIB
    del kept
    ol.memory.empty_cache(SHARED)
    assert reserved() == 0


def fill_until_refused(count):
    held = []
    try:
        while len(held) < 100:
            held.append(shared(count, 1))
    except MemoryError as error:
        return held, str(error)
    raise AssertionError


def a_full_store_raises():
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for count in 2**62, 2 * memory, memory:
        assert str(count) in fill_until_refused(count)[1]
    ol.memory.set_limit(10 * MIB, SHARED)
    assert len(fill_until_refused(MIB)[0]) == 10
    ol.memory.set_limit(None, SHARED)
    ol.memory.empty_cache()
    largest = store_files()[0].stat().st_size + 20 * MIB
    resource.setrlimit(resource.RLIMIT_FSIZE, (largest, largest))
    held, message = fill_until_refused(MIB)
    assert "is full" in message
    assert len(held) >= 15
    assert all(holds_only(block, 1) for block in held)


def a_cgroup_limit_raises():
    """Runs with an empty folder in place of the cgroup file system."""
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers in ("", "memory"):
            folder = Path("/sys/fs/cgroup", controllers, path.lstrip("/"))
            folder.mkdir(parents=True, exist_ok=True)
            (folder / ("memory.limit_in_bytes" if controllers else "memory.max")).write_text(
                str(100 * MIB)
            )
            break
    held, message = fill_until_refused(90 * MIB)
    assert not held and "cgroup" in message
    assert holds_only(shared(20 * MIB, 1), 1)


def offsets_are_reused_under_a_file_size_limit():
    resource.setrlimit(resource.RLIMIT_FSIZE, (200 * MIB, 200 * MIB))
    random, kept = np.random.default_rng(0), []
    for step in range(120):  # 2 GiB in all
        block = ol.empty(int(2 ** random.uniform(20, 26.5)), "uint8", place=SHARED)
        block[:: MIB // 2] = 255
        del block
        kept.append(shared(5000, step))
    assert all(holds_only(block, step) for step, block in enumerate(kept))


def workers_need_no_more_blocks_than_are_in_flight():
    pipes = [mp.Pipe() for _ in range(4)]
    for _, theirs in pipes:
        start(serve, theirs)
    for step in range(40):
        connection = pipes[step % 4][0]
        for _ in range(3):
            connection.send((8 * MIB, step))
        batches = [connection.recv()[0] for _ in range(3)]
        assert all(holds_only(batch, step) for batch in batches)
        connection.send((1, 0))  # so the worker has dropped the last batch
        connection.recv()
        del batches
    assert store_bytes() < 25 * MIB


def a_fork_with_no_descriptor_to_spare_is_safe():
    kept, (ours, theirs) = shared(5000, 1), mp.Pipe()
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    child = os.fork()
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    if child == 0:
        theirs.recv()
        os._exit(not (holds_only(kept, 1) and holds_only(shared(5000, 3), 3)))
    del kept
    overwrite_free_blocks(5000)
    ours.send("look")
    assert os.waitpid(child, 0)[1] == 0


def closing_all_descriptors_harms_nothing():
    kept = shared(MIB, 1)
    spare = shared(MIB, 2)
    number = int(store_files()[0].name)
    with open("log", "w+b") as log:
        log.write(b"kept")
        log.flush()
        os.dup2(log.fileno(), number)
        del spare
        ol.memory.empty_cache()
        assert holds_only(shared(3 * MIB, 3), 3)
        assert holds_only(kept, 1)
        assert os.pread(number, 100, 0) == b"kept"


if __name__ == "__main__":
    main(globals())
