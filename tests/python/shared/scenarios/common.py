"""Each scenario is a function that test_processes.py runs as a program of its own."""

import multiprocessing
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import onloan as ol

SHARED = ol.SharedPlace()
MIB = 2**20


def shared(count, value):
    return ol.full(count, value, "uint8", place=SHARED)


def holds_only(variable, value):
    return bool((variable.numpy() == value).all())


def overwrite_free_blocks(count, blocks=70):
    """Whatever block of this size the allocator takes to be free is changed by this."""
    return [shared(count, 255) for _ in range(blocks)]


def reserved():
    return ol.memory.stats(SHARED).reserved


def open_stores():
    """Each store's link and status. Other threads open and close descriptors meanwhile."""
    for link in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):
            if "memfd:onloan" in os.readlink(link):
                yield link, link.stat()


def store_files():
    return [link for link, _ in open_stores()]


def store_bytes():
    """What the kernel says that the whole family uses."""
    return sum({status.st_ino: status.st_blocks * 512 for _, status in open_stores()}.values())


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def start(target, *args):
    process = multiprocessing.Process(target=target, args=args, daemon=True)
    process.start()
    return process


def finish(process):
    process.join()
    assert process.exitcode == 0


def kill(process):
    process.kill()
    process.join()


def main(scenarios):
    multiprocessing.set_start_method(sys.argv[2])
    scenarios[sys.argv[1]]()
