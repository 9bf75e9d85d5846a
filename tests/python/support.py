"""What the pytest suites share."""

import ctypes
import functools
import importlib
import mmap
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import psutil
import pytest

import onloan as ol

ROOT = Path(__file__).resolve().parents[2]

NUMPY_DTYPES = [np.dtype(code) for code in ["?", *(k + n for k in "iu" for n in "1248"), *"efdFD"]]

PAGE_SIZE = int(os.environ.get("ONLOAN_TEST_PAGE_SIZE", mmap.PAGESIZE))  # as onloan sees it
IS_WINDOWS = sys.platform == "win32"
IS_QEMU = "ONLOAN_QEMU" in os.environ  # set by tools/targets/arm.sh
IS_WINE = IS_WINDOWS and hasattr(ctypes.CDLL("ntdll"), "wine_get_version")
IS_LINUX = ol._core.HAS_LINUX_PARTS  # false too in the build that stands in for macOS


ABORTED = (3, 0xC0000409) if IS_WINDOWS else (-signal.SIGABRT,)  # exit statuses
LIBC = ctypes.CDLL("ucrtbase" if IS_WINDOWS else None)


def needs_linux(what):
    return pytest.mark.skipif(not IS_LINUX, reason=f"only Linux has {what}")


def not_on_windows(what):
    return pytest.mark.skipif(IS_WINDOWS, reason=f"Windows has no {what}")


def not_under_qemu(why):
    return pytest.mark.skipif(IS_QEMU, reason=f"qemu-user {why}")


def not_under_wine(why):
    return pytest.mark.skipif(IS_WINE, reason=f"Wine {why}")


counts_memory = not_under_qemu("adds its own memory to the process's")
counts_threads = not_under_qemu("adds a thread of its own")
limits_address_space = not_under_qemu("ignores RLIMIT_AS")
needs_long_double = pytest.mark.skipif(
    np.dtype("g").itemsize == 8, reason="longdouble is float64 here"
)
needs_fork = not_on_windows("fork")
needs_shared_place = needs_linux("SharedPlace")
needs_cuda_places = needs_linux("the CUDA places")
needs_torch_allocator = needs_linux("the pool under torch")


def shared_place():
    """For a test that is of some use without it: the test ends here, as skipped."""
    if not IS_LINUX:
        pytest.skip("only Linux has SharedPlace")
    return ol.SharedPlace()


needs_rlimit = not_on_windows("RLIMIT_AS")

HOST_PLACES = [ol.CPUPlace(), ol.SharedPlace()] if IS_LINUX else [ol.CPUPlace()]

# Code for run_python. thread_count() leaves out the threads that Windows starts in any process.
THREADS = """
import contextlib, ctypes, os, pathlib, psutil

def thread_name(id):
    if os.name != "nt":
        with contextlib.suppress(OSError):
            return pathlib.Path(f"/proc/self/task/{id}/comm").read_text().strip()
        return ""
    kernel, name = ctypes.WinDLL("kernel32"), ctypes.c_wchar_p()
    thread = ctypes.c_void_p(kernel.OpenThread(0x800, False, id))  # to query limited information
    kernel.GetThreadDescription(thread, ctypes.byref(name))
    text = name.value or ""
    kernel.LocalFree(name), kernel.CloseHandle(thread)
    return text

def threads_named(prefix):
    return [t.id for t in psutil.Process().threads() if thread_name(t.id).startswith(prefix)]

def thread_count():
    return 1 + len(threads_named("onloan")) if os.name == "nt" else psutil.Process().num_threads()
"""

# Code for run_python: the most bytes that the process has had in memory.
PEAK_RESIDENT = """
def peak_resident():
    import psutil, sys
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
"""

# Code for run_python: alarm(seconds) sends the signal ALARM after that time.
ALARM = """
import _thread, signal, sys, time

if hasattr(signal, "setitimer"):
    ALARM = signal.SIGALRM
    def alarm(seconds):
        signal.setitimer(signal.ITIMER_REAL, seconds)
else:
    ALARM = signal.SIGINT
    sys.setswitchinterval(1e-5)
    def alarm(seconds):
        _thread.start_new_thread(lambda: (time.sleep(seconds), _thread.interrupt_main()), ())
"""


def need(module):
    """Import an optional package: a missing one skips for a user, and fails where all are due."""
    if os.environ.get("ONLOAN_REQUIRE_PEERS"):
        return importlib.import_module(module)
    return pytest.importorskip(module)


def need_name(owner, name):
    """Something that the oldest supported release of a library lacks."""
    if not hasattr(owner, name) and not os.environ.get("ONLOAN_REQUIRE_PEERS"):
        pytest.skip(f"this release has no {name}")
    return getattr(owner, name)


def run_python(code, *, timeout=120, env=None, prelude=""):
    """Run `code` in a fresh interpreter, with np and ol imported, and return what it printed."""
    program = "import numpy as np, onloan as ol\n" + prelude + textwrap.dedent(code)
    done = subprocess.run(
        [sys.executable, "-X", "faulthandler", "-c", program],
        capture_output=True,
        text=True,
        timeout=timeout,
        env=os.environ | (env or {}),
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@functools.cache
def level_given_for(level):
    return run_python("print(ol.get_instruction_set())", env={"ONLOAN_ISA": level}).strip()


def at_instruction_set(level):
    """The environment that holds another interpreter to `level`. Skips if it can't be had."""
    if level_given_for(level) != level:
        pytest.skip(f"this processor or this build lacks {level}")
    return {"ONLOAN_ISA": level}


def resident_bytes():
    return psutil.Process().memory_info().rss


def address(array):
    return array.__array_interface__["data"][0]


def random_values(random, shape, dtype):
    """Values from 0 to 100, or truth values, that any dtype holds."""
    dtype = np.dtype(dtype)
    values = np.asarray(random.random(shape) * 100)
    if dtype.kind == "c":
        values = values + 1j * random.random(shape)
    return np.asarray(values > 50 if dtype.kind == "b" else values).astype(dtype)


def random_layout(random, values):
    """The same values in memory with permuted axes, gaps and reversals."""
    order = random.permutation(values.ndim)
    steps = random.choice([1, 1, -1, 2, -3], values.ndim)
    room = np.zeros([values.shape[axis] * abs(steps[axis]) for axis in order], values.dtype)
    view = room.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]
    view[...] = values
    return view


def small_stack(size):
    """`size`, or the least that a thread can have, which on Linux for Arm is 128 KiB."""
    return size if IS_WINDOWS else max(size, os.sysconf("SC_THREAD_STACK_MIN"))


def run_with_small_stacks(code, **options):
    """Like run_python, where new threads get the smallest stack that Python works on."""
    # From 3.14, CPython keeps some of the stack in reserve, and stops freeing objects near it.
    size = 32768 if sys.version_info < (3, 14) else 131072
    setup = f"import threading; threading.stack_size({small_stack(size)})\n"
    return run_python(setup + textwrap.dedent(code), **options)
