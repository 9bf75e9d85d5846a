"""Each scenario is a function that test_processes.py runs as a program of its own."""

import multiprocessing
import os
import sys
import time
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


def store_files():
    links = (link for link in Path("/proc/self/fd").iterdir() if link.exists())
    return [link for link in links if "memfd:onloan" in os.readlink(link)]


def store_bytes():
    """What the kernel says that the whole family uses."""
    return sum(file.stat().st_blocks * 512 for file in store_files())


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
