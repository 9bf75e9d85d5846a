"""onloan changes nothing in its process that a call doesn't need, and loses no interrupt."""

import subprocess
import sys

import pytest
from support import ALARM, HOST_PLACES, need, needs_fork, needs_shared_place, run_python


def test_the_import_installs_and_loads_nothing_else():
    code = """
import os, sys, numpy
before = list(sys.meta_path), list(sys.path_hooks), dict(os.environ), set(sys.modules)
import onloan
assert (sys.meta_path, sys.path_hooks, dict(os.environ)) == before[:3]
assert not {"multiprocessing", "threadpoolctl", "socket", "torch"} & (set(sys.modules) - before[3])
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("method", ["spawn", pytest.param("forkserver", marks=needs_fork)])
def test_a_spawned_child_imports_nothing_for_onloan(method):
    run_python(f"""
        import multiprocessing
        ol.zeros(1, place=ol.{HOST_PLACES[-1]})
        with multiprocessing.get_context({method!r}).Pool(1) as pool:
            modules = pool.apply(eval, ["list(__import__('sys').modules)"])
        assert not {{"numpy", "onloan"}} & set(modules)
    """)


# A busy CPython 3.11 overlooks a signal that lands on another thread.
ALONE = {"OPENBLAS_NUM_THREADS": "1"}
INTERRUPT = f"""{ALARM}
import random

def interrupt(*_):
    global is_armed
    is_armed = False
    raise KeyboardInterrupt

# A function of its own, since CPython 3.13 leaves a loop's jump back outside the `try` around it.
def repeat_while_armed(action):
    while is_armed:
        action()

def count_interrupts(action, check, rounds):
    global is_armed
    caught = 0
    action()
    signal.signal(ALARM, interrupt)
    for _ in range(rounds):
        try:
            is_armed = True
            alarm(random.uniform(1e-6, 2e-4))
            repeat_while_armed(action)
        except KeyboardInterrupt:
            caught += 1
        check()
    return caught
"""


def test_no_interrupt_is_lost_while_pandas_data_converts():
    need("pandas")
    run_python(f"""{INTERRUPT}
import pandas as pd
frame = pd.DataFrame({{"a": pd.array([1, None]), "b": [0.5, 1]}})
values = [frame, frame["a"], frame["b"]]
assert count_interrupts(lambda: [ol.to_variable(x) for x in values], tuple, 2000) == 2000
""")


@pytest.mark.parametrize(
    "scope",
    [
        "ol.memory.record()",
        "ol.memory.numpy_allocator()",
        "ol.testing.no_leaks()",
        "ol.testing.no_copies()",
        "ol.testing.debug_allocator()",
        "ol.testing.fail_allocation(1)",
        pytest.param("ol.guard(ol.SharedPlace())", marks=needs_shared_place),
    ],
)
def test_an_interrupt_leaves_no_scope_open(scope):
    run_python(
        f"""{INTERRUPT}
recordings = []

def action():
    with {scope} as value:
        recordings[:] = [value]

def check():
    array, v = np.ones(100), ol.ones(3)
    assert v.place == ol.CPUPlace() and ol.memory.stats().allocated == v.nbytes
    assert not any(r.live() for r in recordings if isinstance(r, ol.memory.Recording))

count_interrupts(action, check, 1500)
""",
        env=ALONE,
    )
