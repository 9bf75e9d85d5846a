"""Handles between processes that are killed."""

import multiprocessing as mp
import os
import random
import signal
import time
import zlib
from multiprocessing.connection import wait

import numpy as np
from common import (
    MIB,
    SHARED,
    finish,
    holds_only,
    kill,
    main,
    overwrite_free_blocks,
    reserved,
    shared,
    start,
    store_bytes,
    store_files,
    wait_until,
)

import onloan as ol


def send_and_die(connection, value):
    connection.send(shared(4 * MIB, value))
    os.kill(os.getpid(), signal.SIGKILL)


def what_was_sent_outlives_its_sender():
    ours, theirs = mp.Pipe(duplex=False)
    for value in 1, 2:
        start(send_and_die, theirs, value).join()
    ol.memory.empty_cache()
    overwrite_free_blocks(4 * MIB, 4)
    first, second = ours.recv(), ours.recv()
    assert holds_only(first, 1)
    assert holds_only(second, 2)
    del first, second
    ol.memory.empty_cache()
    assert store_bytes() < MIB


def receive_and_check(connection):
    assert holds_only(connection.recv(), 7)


def a_sibling_receives_from_the_dead():
    reader, writer = mp.Pipe(duplex=False)
    start(send_and_die, writer, 7).join()
    finish(start(receive_and_check, reader))


def hold_for_ever(connection):
    held = connection.recv(), shared(8 * MIB, 1)
    connection.send(len(held))
    signal.pause()


def a_killed_holder_lets_go():
    ours, theirs = mp.Pipe()
    worker = start(hold_for_ever, theirs)
    ours.send(shared(8 * MIB, 1))
    ours.recv()
    ol.memory.empty_cache()
    assert store_bytes() > 16 * MIB
    kill(worker)
    ol.memory.empty_cache()
    assert store_bytes() < MIB


def memory_of_the_dead_goes_back_unasked():
    ours, theirs = mp.Pipe(duplex=False)
    start(send_and_die, theirs, 1).join()
    assert holds_only(ours.recv(), 1)
    wait_until(lambda: store_bytes() < MIB and reserved() == 0)


def read_without_unpickling(connection):
    connection.recv_bytes()
    os.kill(os.getpid(), signal.SIGKILL)


def put(queue):
    queue.put(shared(4 * MIB, 1))


def is_all_given_back():
    ol.memory.empty_cache()
    return store_bytes() < MIB


def lost_handles_end_with_their_pipes():
    for duplex in False, True:
        reader, writer = mp.Pipe(duplex)
        writer.send(shared(4 * MIB, 1))
        start(read_without_unpickling, reader).join()
        start(send_and_die, writer, 1).join()
        reader.close()
        writer.close()
    for queue in mp.Queue(), mp.SimpleQueue():
        finish(start(put, queue))
    del queue
    wait_until(is_all_given_back)


def handles_wait_in_open_pipes():
    pipes = [mp.Pipe(duplex) for duplex in (False, True)]
    for _, writer in pipes:
        start(send_and_die, writer, 5).join()
        writer.close()
    # A handle that is lost later shows when the others have been examined too.
    reader, writer = mp.Pipe(duplex=False)
    writer.send(shared(16 * MIB, 1))
    del reader, writer
    wait_until(lambda: ol.memory.empty_cache() or store_bytes() < 16 * MIB)
    assert all(holds_only(reader.recv(), 5) for reader, _ in pipes)


def produce(connection, seed):
    generator = np.random.default_rng(seed)
    noise = generator.integers(0, 256, MIB, "uint8")
    while True:
        first, count = generator.integers(1, MIB // 4, 2)
        batch = ol.to_variable(noise[first : first + count], place=SHARED)
        connection.send((batch, zlib.crc32(batch)))
        connection.recv()


class Worker:
    PREFETCH = 3

    def __init__(self, seed):
        self.connection, theirs = mp.Pipe()
        self.process = start(produce, theirs, seed)
        for _ in range(self.PREFETCH):
            self.connection.send("more")


def a_loader_survives_random_kills():
    """Whatever a killed worker had sent and the parent hadn't read is thrown away with its pipe."""
    chance, total = random.Random(0), int(os.environ.get("ONLOAN_LOADER_BATCHES", 10_000))
    workers, recent, levels, kills = [Worker(seed) for seed in range(4)], [], [], 0
    for delivered in range(total):
        connection = chance.choice(wait([worker.connection for worker in workers]))
        recent.append(connection.recv())
        connection.send("more")
        batch, checksum = recent[-1] if len(recent) < 8 else recent.pop(chance.randrange(8))
        assert zlib.crc32(batch) == checksum
        if chance.random() < 1 / 200:
            kills += 1
            time.sleep(chance.random() / 2000)
            kill(workers.pop(chance.randrange(4)).process)
            workers.append(Worker(4 + kills))
        if delivered % 100 == 0:
            levels.append(store_bytes())
    print(kills, "kills; MiB:", [level // MIB for level in levels[:: len(levels) // 20]])
    assert kills > 20
    assert max(levels) < 100 * MIB  # of the 1,250 MiB in 10,000 batches
    while workers:
        kill(workers.pop().process)
    assert all(zlib.crc32(batch) == checksum for batch, checksum in recent)
    del recent, batch, connection
    wait_until(is_all_given_back)


def run_until_killed():
    ours, theirs = mp.Pipe()
    start(hold_for_ever, theirs)
    ours.send(shared(8 * MIB, 1))
    ours.recv()
    print(os.readlink(store_files()[0]), flush=True)
    signal.pause()


if __name__ == "__main__":
    main(globals())
