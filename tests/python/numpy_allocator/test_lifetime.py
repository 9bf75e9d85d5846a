"""Pins, freezes, chains of owners, and cycles."""

import ctypes
import gc
import mmap
import pickle
import sys
import sysconfig
import threading
import weakref

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from support import THREADS, counts_memory, counts_threads, needs_fork, resident_bytes, run_python

import onloan as ol
from onloan import to_variable

pytestmark = pytest.mark.usefixtures("no_leaks")


class Subclass(np.ndarray):
    pass


class SlotHolder:
    __slots__ = ("__array_interface__", "kept")

    def __init__(self, array):
        self.__array_interface__ = array.__array_interface__
        self.kept = {"arrays": [np.zeros(1), array]}


ROUTES = {
    "itself": lambda a: a,
    "a slice": lambda a: a[2:],
    "a subclass's slice": lambda a: a.view(Subclass)[2:],
    "a memoryview": memoryview,
    "frombuffer": lambda a: np.frombuffer(memoryview(a[1:]), a.dtype),
    "as_strided, twice": lambda a: as_strided(as_strided(a)[1:]),
    "a holder with slots": lambda a: np.asarray(SlotHolder(a)),
    "ctypes": lambda a: (ctypes.c_uint8 * 8).from_buffer(a),
    "as_ctypes": lambda a: np.ctypeslib.as_array(np.ctypeslib.as_ctypes(a)),
    "a ctypes pointer": lambda a: np.ctypeslib.as_array(
        a.ctypes.data_as(ctypes.POINTER(ctypes.c_uint8)), (8,)
    ),
    "a record's field": lambda a: a.view([("field", a.dtype, 4)])[1]["field"],
    "a PickleBuffer": pickle.PickleBuffer,
    "an export": lambda a: to_variable(a).numpy(),
}


@pytest.mark.parametrize("route", ROUTES)
def test_an_owning_array_cannot_resize(route):
    a = np.arange(8.0)
    v = to_variable(ROUTES[route](a))[1:]
    with pytest.raises(ValueError, match="resize"):
        a.resize(4096, refcheck=False)
    del v
    a.resize(4096, refcheck=False)
    assert a.size == 4096


@pytest.mark.parametrize("route", ROUTES)
def test_an_mmap_cannot_close(route):
    mapping = mmap.mmap(-1, 64)
    v = to_variable(ROUTES[route](np.ndarray(8, "f4", mapping)))
    with pytest.raises(BufferError):
        mapping.close()
    del v
    mapping.close()
    assert mapping.closed


def test_a_memmap_cannot_close(tmp_path):
    a = np.memmap(tmp_path / "a", "f4", "w+", shape=8)
    v = to_variable(a[2:][1:])
    with pytest.raises(BufferError):
        a._mmap.close()
    assert v.tolist() == [0] * 5


def test_a_closed_mmap_is_refused():
    mapping = mmap.mmap(-1, 64)
    dangling = np.ndarray(8, "f4", mapping)
    mapping.close()
    with pytest.raises(ValueError, match="closed"):
        to_variable(dangling)


def test_a_bytearray_cannot_grow():
    storage = bytearray(32)
    for make in (
        lambda: storage,
        lambda: np.ndarray(8, "f4", storage),
        lambda: memoryview(storage),
    ):
        source = make()
        v = to_variable(source)
        if isinstance(source, memoryview):
            source.release()
        with pytest.raises(BufferError):
            storage.extend(bytes(4096))
        del v
        storage.append(0)


def test_the_pin_is_an_ordinary_weak_reference():
    a, b = np.zeros(4), np.zeros(4)
    died = []
    v = to_variable(a)
    plain, watching = weakref.ref(a), weakref.ref(a, died.append)
    del v
    other = to_variable(b)
    assert plain() is a
    assert weakref.getweakrefs(b)[0]() is b
    del a, other
    assert (plain(), died, weakref.getweakrefcount(b)) == (None, [watching], 0)


def test_a_view_that_drops_its_base():
    view = np.arange(100_000.0)[1:]
    root = weakref.ref(view.base)
    v = to_variable(view)
    view.setflags(uic=False)
    assert root() is not None
    assert v[-1].item() == 99_999


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_borrow_keeps_its_own_layout():
    a = np.arange(6, dtype="i4")
    v = to_variable(a)
    a.shape = (2, -1)
    a.dtype = "f4"
    assert (v.shape, v.dtype, v.tolist()) == ((6,), np.int32, list(range(6)))


def test_the_owner_lives_as_long_as_any_view_or_export():
    a = np.arange(4.0)
    owner = weakref.ref(a)
    v = to_variable(a)
    holders = [v[1:], v.numpy(), memoryview(v), np.frombuffer(v), np.ndarray(4, "f8", v)]
    del a, v
    while holders:
        assert owner() is not None
        assert holders.pop().tolist()[-1] == 3
    assert owner() is None


@pytest.mark.uninstrumented
@pytest.mark.parametrize(
    ("step", "rounds"),
    [
        (lambda v: to_variable(v.numpy()), 1_000_000),
        (lambda v: to_variable(np.asarray(v)), 100_000),
        (lambda v: to_variable(memoryview(v)), 100_000),
        (lambda v: to_variable(as_strided(v.numpy())), 50_000),
        (lambda v: to_variable(v.numpy(), freeze=True), 100_000),
    ],
)
def test_round_trips_build_no_chain(step, rounds):
    v = step(to_variable(np.arange(4.0)))
    resident, borrows = resident_bytes(), ol.memory.stats().live_borrows
    for _ in range(rounds):
        v = step(v)
    assert ol.memory.stats().live_borrows == borrows
    assert resident_bytes() - resident < 2**22
    assert v.tolist() == [0, 1, 2, 3]


def test_a_long_chain_of_owners_unwinds_without_recursion():
    code = """
        class Link(np.ndarray): pass
        v = None
        for _ in range(200_000):
            link = Link(1)
            link.previous = v
            v = ol.to_variable(link)
        del link, v
        print(ol.memory.stats().live_borrows)
    """
    assert run_python(code) == "0\n"


def test_a_cycle_through_a_subclass_is_collected():
    s = Subclass(4)
    s[:] = 7
    s.t = to_variable(s)
    s.u = s.t[1:]
    s.renamed = to_variable(s.t, "renamed")
    alive = weakref.ref(s)
    holders = [s.u.numpy(), s.t[2:], s.u, s]
    del s
    while holders:
        gc.collect()
        assert alive().u.tolist() == [7, 7, 7]
        holders.pop()
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("view", [lambda s: s[1:], np.asarray, lambda s: np.asarray(s)[1:]])
def test_a_cycle_through_a_view_of_a_subclass_is_collected(view):
    s = Subclass(4)
    lent = view(s)
    if type(lent) is Subclass and sysconfig.get_config_var("Py_GIL_DISABLED"):
        pytest.skip("the free-threaded collector hides who holds such a view")
    s.t = to_variable(lent)
    alive = weakref.ref(s)
    del s
    gc.collect()
    assert alive().t.data_ptr() == lent.ctypes.data
    del lent
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("names", [1, 2, 3, 7, 1000])
def test_any_one_of_many_names_keeps_a_cycle(names):
    s = Subclass(4)
    s.rows = list(to_variable(s)[:, None])
    s.renamed = [to_variable(row, "again") for _ in range(names) for row in s.rows]
    alive, outside = weakref.ref(s), s.renamed[-2]
    del s
    gc.collect()
    assert len(alive().rows) == 4
    del outside
    gc.collect()
    assert alive() is None


def test_an_owner_may_call_back_in_and_an_exception_survives():
    seen = []

    class Owner(np.ndarray):
        def __del__(self):
            ol.synchronize()
            seen.append(to_variable(np.ones(2)).tolist())

    with pytest.raises(ZeroDivisionError):
        _ = [to_variable(Owner(1)), 1 / 0]
    assert seen == [[1, 1]]


def test_freezes_are_counted():
    a = np.zeros(3)
    plain = to_variable(a)
    assert a.flags.writeable
    first, second = to_variable(a, freeze=True), to_variable(a, freeze=True)
    plain, view = to_variable(a), second[1:]
    first[0] = view[0] = plain[2] = 1
    assert a.tolist() == [1, 1, 1]
    del first, second
    assert not a.flags.writeable
    del view
    assert a.flags.writeable


def test_a_read_only_array_is_not_thawed():
    a = np.zeros(3)
    a.flags.writeable = False
    assert to_variable(a, freeze=True).readonly
    assert not a.flags.writeable


@pytest.mark.parametrize("make", [lambda: as_strided(np.zeros(3)), lambda: ol.zeros(3).numpy()])
def test_the_flag_comes_back_on_any_array(make):
    a = make()
    v = to_variable(a, freeze=True)
    v[0] = 1
    assert (a.flags.writeable, a[0]) == (False, 1)
    del v
    assert a.flags.writeable


def test_a_dead_frozen_array_passes_nothing_on():
    frozen = to_variable(ol.zeros(3).numpy(), freeze=True)
    assert all(to_variable(np.frombuffer(bytes(8))).readonly for _ in range(100))
    assert not frozen.readonly


def test_freeze_ends_with_a_copy_and_needs_an_ndarray():
    a = np.zeros(3)
    copy = to_variable(a, zero_copy=False, freeze=True)
    assert a.flags.writeable
    assert not copy.is_borrowed
    with pytest.raises(TypeError, match="ndarray"):
        to_variable(bytearray(3), freeze=True)


@pytest.mark.uninstrumented
@counts_memory
def test_thousands_of_short_lived_threads_leave_nothing():
    a = np.zeros(64, "f4")

    def serve(count):
        for _ in range(count):
            thread = threading.Thread(target=lambda: to_variable(a)[1:].clone().numpy())
            thread.start()
            thread.join()

    serve(200)
    references, resident = sys.getrefcount(a), resident_bytes()
    serve(3000)
    assert sys.getrefcount(a) == references
    assert resident_bytes() - resident < 2**21


@counts_threads
def test_import_starts_no_thread():
    alone = {"OPENBLAS_NUM_THREADS": "1"}
    assert run_python("print(thread_count())", env=alone, prelude=THREADS) == "1\n"


def test_exit_with_variables_held_everywhere():
    code = """
        import atexit, builtins, threading
        def churn():
            a = np.ones(1 << 16)
            while True:
                ol.zeros(a.shape).copy_(ol.to_variable(a, freeze=True), non_blocking=True)
        builtins.kept = ol.to_variable(np.ones(3)).numpy()
        threading.Thread(target=churn, daemon=True).start()
        atexit.register(lambda: print(ol.to_variable(kept).tolist()))
    """
    assert run_python(code) == "[1.0, 1.0, 1.0]\n"


@pytest.mark.uninstrumented
@needs_fork
def test_fork_while_another_thread_allocates_and_copies():
    code = """
        import os, threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        a, stop = np.arange(1 << 18), threading.Event()
        def churn():
            while not stop.is_set():
                ol.to_variable(a, dtype="f4", freeze=True, non_blocking=True).numpy()
        thread = threading.Thread(target=churn)
        thread.start()
        statuses = set()
        for _ in range(30):
            if (child := os.fork()) == 0:
                copy = ol.to_variable(a, dtype="f8", freeze=True, non_blocking=True)
                ol.synchronize()
                os._exit(0 if (copy.numpy() == a).all() else 1)
            statuses.add(os.waitpid(child, 0)[1])
        stop.set()
        thread.join()
        print(statuses)
    """
    assert run_python(code) == "{0}\n"


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="the GIL is the lock")
@pytest.mark.uninstrumented
@needs_fork
def test_fork_while_threads_contend_for_the_bindings_locks():
    code = """
        import os, signal, threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        a, stop = np.ones(4).view(np.recarray), threading.Event()
        def borrow():
            return ol.to_variable(a, "name", freeze=True)
        def churn():
            while not stop.is_set():
                borrow()
        threads = [threading.Thread(target=churn) for _ in range(16)]
        for thread in threads:
            thread.start()
        for _ in range(150):
            if (child := os.fork()) == 0:
                signal.alarm(10)
                borrow()
                os._exit(0)
            if status := os.waitpid(child, 0)[1]:
                break
        stop.set()
        print(status)
    """
    assert run_python(code) == "0\n"


def test_a_second_import_shares_the_runtime():
    code = """
        import sys
        del sys.modules["onloan._core"]
        import onloan._core as again
        print(again.to_variable(np.ones(1)).__class__ is ol.Variable)
    """
    assert run_python(code) == "True\n"
