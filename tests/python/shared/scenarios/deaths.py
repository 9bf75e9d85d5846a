"""Handles between processes that are killed."""

import multiprocessing as mp
import os
import pickle
import random
import signal
import time
import zlib
from contextlib import suppress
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


def handles_wait_for_a_late_reader():
    """Nothing but the bytes is left of the pipe, and the sender has been reaped."""
    reader, writer = mp.Pipe(duplex=False)
    start(send_and_die, writer, 5).join()
    message = reader.recv_bytes()
    del reader, writer
    for _ in range(3):
        overwrite_free_blocks(4 * MIB, 4)
        ol.memory.empty_cache()
        time.sleep(1)
    assert holds_only(pickle.loads(message), 5)


def produce(connection, seed):
    generator = np.random.default_rng(seed)
    noise = generator.integers(0, 256, MIB, "uint8")
    while True:
        first, count = generator.integers(1, MIB // 4, 2)
        batch = ol.to_variable(noise[first : first + count], place=SHARED)
        connection.send((batch, zlib.crc32(batch.numpy())))
        connection.recv()


class Worker:
    PREFETCH = 3

    def __init__(self, seed):
        self.connection, theirs = mp.Pipe()
        self.process = start(produce, theirs, seed)
        for _ in range(self.PREFETCH):
            self.connection.send("more")

    def kill_and_drain(self):
        kill(self.process)
        with suppress(EOFError, ConnectionResetError):
            while True:
                batch, checksum = self.connection.recv()
                assert zlib.crc32(batch.numpy()) == checksum


def a_loader_survives_random_kills():
    chance, total = random.Random(0), int(os.environ.get("ONLOAN_LOADER_BATCHES", 10_000))
    workers, recent, levels, kills = [Worker(seed) for seed in range(4)], [], [], 0
    for delivered in range(total):
        connection = chance.choice(wait([worker.connection for worker in workers]))
        recent.append(connection.recv())
        connection.send("more")
        batch, checksum = recent[-1] if len(recent) < 8 else recent.pop(chance.randrange(8))
        assert zlib.crc32(batch.numpy()) == checksum
        if chance.random() < 1 / 200:
            kills += 1
            time.sleep(chance.random() / 2000)
            workers.pop(chance.randrange(4)).kill_and_drain()
            workers.append(Worker(4 + kills))
        if delivered % 100 == 0:
            levels.append(store_bytes())
    print(kills, "kills; MiB:", [level // MIB for level in levels[:: len(levels) // 20]])
    assert kills > 20
    assert max(levels) < 100 * MIB  # of the 1,250 MiB in 10,000 batches
    while workers:
        workers.pop().kill_and_drain()
    assert all(zlib.crc32(batch.numpy()) == checksum for batch, checksum in recent)
    del recent, batch, connection
    ol.memory.empty_cache()
    assert store_bytes() < (kills + 5) * MIB // 2  # a kill may fall between pickling and writing


def run_until_killed():
    ours, theirs = mp.Pipe()
    start(hold_for_ever, theirs)
    ours.send(shared(8 * MIB, 1))
    ours.recv()
    print(os.readlink(store_files()[0]), flush=True)
    signal.pause()


if __name__ == "__main__":
    main(globals())
