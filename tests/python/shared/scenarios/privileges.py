"""Handles between processes that can't read each other's /proc/PID/fd."""

import ctypes
import importlib
import multiprocessing as mp
import os
import pickle
import socket
import struct
import subprocess
import sys
import time
from multiprocessing.reduction import ForkingPickler

from common import MIB, finish, holds_only, main, overwrite_free_blocks, shared, start, store_files
from deaths import send_and_die
from sharing import both_sides_see_the_same_bytes

import onloan as ol

NOBODY = 65534


def stop_being_dumpable():
    """Root also gives up the capability that would let it look into such a process."""
    libc, set_dumpable, drop_from_bounding_set, sys_ptrace = ctypes.CDLL(None), 4, 24, 19
    libc.prctl(drop_from_bounding_set, sys_ptrace, 0, 0, 0)
    header, sets = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
    assert libc.capget(header, sets) == 0
    for index in range(3):
        sets[index] &= ~(1 << sys_ptrace)
    assert libc.capset(header, sets) == 0
    assert libc.prctl(set_dumpable, 0, 0, 0, 0) == 0


def exchange_in_the_family():
    reader, writer = mp.Pipe(duplex=False)
    start(send_and_die, writer, 7).join()
    for _ in range(3):
        overwrite_free_blocks(4 * MIB, 2)
        ol.memory.empty_cache()
        time.sleep(0.5)
    message = reader.recv_bytes()
    assert len(message) < 300
    assert holds_only(pickle.loads(message), 7)
    both_sides_see_the_same_bytes()
    assert len(store_files()) == 1


def a_family_that_is_not_dumpable():
    stop_being_dumpable()
    exchange_in_the_family()


def send_and_wait(connection):
    connection.send(variable := shared(4 * MIB, 7))
    connection.recv()
    assert holds_only(variable, 8)
    connection.send(shared(100, 9))


def workers_of_a_process_that_is_not_dumpable():
    """A spawned one can't reach its parent's store, and shares its own."""
    stop_being_dumpable()
    ours, theirs = mp.Pipe()
    worker = start(send_and_wait, theirs)
    received = ours.recv()
    assert holds_only(received, 7)
    received += 1
    ours.send("look")
    finish(worker)
    assert holds_only(received, 8) and holds_only(ours.recv(), 9)
    both_sides_see_the_same_bytes()


def a_family_after_setuid():
    for module in "pool", "popen_fork", "synchronize":  # while the library is surely readable
        importlib.import_module(f"multiprocessing.{module}")
    os.chdir("/")
    os.setuid(NOBODY)
    exchange_in_the_family()


def send_as_nobody(connection, inherited):
    os.setuid(NOBODY)
    connection.send(shared(100, 2))
    assert holds_only(inherited, 1)


def a_worker_after_setuid():
    ours, theirs = mp.Pipe()
    finish(start(send_as_nobody, theirs, shared(100, 1)))
    assert holds_only(ours.recv(), 2)


RECEIVER = """
import os, pickle, sys, onloan._handles
if sys.argv[2:]:
    os.setuid(int(sys.argv[2]))
pickle.loads(bytes.fromhex(sys.argv[1]))[0] = 5
"""


def receive_in_another_program(variable, *user):
    command = [sys.executable, "-c", RECEIVER, ForkingPickler.dumps(variable).hex(), *user]
    return subprocess.run(command, capture_output=True, text=True).stderr


def an_unrelated_program_receives_from_one_that_is_not_dumpable():
    stop_being_dumpable()
    variable = shared(2, 0)
    assert receive_in_another_program(variable) == ""
    assert variable.tolist() == [5, 0]


def the_socket_gives_nothing_for_a_wrong_id():
    from onloan._handles import foreign_stores

    stop_being_dumpable()
    for request in struct.pack("Q", 1), b"short":
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
            connection.connect(foreign_stores.server_address())
            connection.send(request)
            assert socket.recv_fds(connection, 1, 1)[:2] == (b"", [])
    assert receive_in_another_program(shared(2, 0)) == ""


def another_user_is_refused():
    variable = shared(2, 0)
    for _ in "through /proc", "through the socket":
        assert "runs as another user" in receive_in_another_program(variable, str(NOBODY))
        assert variable.tolist() == [0, 0]
        stop_being_dumpable()


if __name__ == "__main__":
    main(globals())
