import ctypes
import json
import os
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from extensions import SUFFIX, run_compiler, scratch
from support import HOST_PLACES, need, needs_fork, run_python

import onloan as ol
from onloan import memory

pytestmark = pytest.mark.usefixtures("no_leaks")


LIBRARY_FILE = os.path.normpath("/venv/site-packages/lib.py")


def line_above(count=1):
    return sys._getframe(1).f_lineno - count


def test_live_lists_what_is_still_held_with_its_line():
    earlier = ol.ones(1000)
    array = np.ones(50)
    with memory.record() as recording:
        del earlier
        ol.ones(7)
        ol.to_variable(array)
        borrowed = ol.to_variable(array)
        owned = ol.empty(200, place=HOST_PLACES[-1])
        first = line_above(2)
        assert len(recording.live()) == 2
    later = ol.ones(3)
    where = "test_live_lists_what_is_still_held_with_its_line"
    assert recording.live() == [
        (800, HOST_PLACES[-1], False, __file__, first + 1, where, None),
        (400, ol.CPUPlace(), True, __file__, first, where, None),
    ]
    assert str(recording.live()[1]) == f"{__file__}:{first}: 400 bytes borrowed on CPUPlace()"
    del borrowed, owned, later


def test_numpys_arrays_are_put_down_to_the_users_line():
    with memory.record() as recording, memory.numpy_allocator():
        array = np.ones(100)
        line = line_above()
    assert [(b.nbytes, b.filename, b.lineno) for b in recording.live()] == [
        (array.nbytes, __file__, line)
    ]


def library_function(filename):
    names = {"np": np}
    exec(compile("def make(call):\n    return call(25)", filename, "exec"), names)
    return names["make"]


@pytest.mark.parametrize("name", ["lib/core.py", "é€😀\udcff.py"])
def test_the_users_line_comes_before_the_librarys(name):
    filename = os.path.normpath(f"/venv/site-packages/{name}")
    make = library_function(filename)
    with memory.record() as recording, ThreadPoolExecutor(1) as thread:
        kept = make(ol.ones)
        line = line_above()
        kept = kept, thread.submit(make, ol.ones).result()
    called, alone = recording.live()
    assert (called.filename, called.lineno, called.library) == (
        __file__,
        line,
        (filename, 2, "make"),
    )
    assert str(called).endswith(f"(in make, {os.path.normpath(name)}:2)")
    assert (alone.filename, alone.lineno, alone.library) == (filename, 2, None)
    with pytest.raises(MemoryError), ol.testing.fail_allocation(1) as injection:
        library_function(f"/home/{name}")(ol.ones)
    assert injection.filename == f"/home/{name}".encode(errors="backslashreplace").decode()


@pytest.mark.uninstrumented
def test_a_memory_error_names_both_lines():
    make = library_function(LIBRARY_FILE)
    lines = rf"allocated at {re.escape(__file__)}:\d+ \(in {re.escape(LIBRARY_FILE)}:2\)"
    with pytest.raises(AssertionError, match=lines), ol.testing.debug_allocator():
        array = make(np.ones)
        ctypes.memset(array.ctypes.data, 0, array.nbytes + 1)
        del array


@pytest.mark.uninstrumented
@pytest.mark.skipif(not getattr(sys, "_is_gil_enabled", lambda: True)(), reason="needs the GIL")
def test_a_caller_that_has_released_the_gil_keeps_its_line():
    code = """
        import ctypes, threading
        native = ctypes.CDLL(LIBRARY)
        assert ctypes.PyDLL(LIBRARY).allocate_in_thread(1) == 0
        with ol.memory.record() as recording:
            native.allocate_here(100)
        print([(block.nbytes, block.lineno) for block in recording.live()])

        def allocate_for_ever():
            while True:
                native.allocate_here(0)

        threading.Thread(target=allocate_for_ever, daemon=True).start()
        ol.memory.record().__enter__()
    """
    library = scratch() / f"allocate_here{SUFFIX}"
    run_compiler("-shared", Path(__file__).with_name("native_allocation.c"), "-o", library)
    assert run_python(code.replace("LIBRARY", repr(str(library)))) == "[(100, 7)]\n"


def test_a_line_with_two_functions_has_one_entry():
    with memory.record() as recording:
        kept = ol.empty(64, "uint8"), (lambda: ol.empty(128, "uint8"))()
    assert [usage.total for usage in recording.by_line()] == [sum(v.nbytes for v in kept)]


def test_by_line_adds_up_the_peak_the_total_and_the_rest():
    make, earlier = library_function(LIBRARY_FILE), ol.ones(10**4)
    with memory.record() as recording:
        assert recording.by_line() == []
        del earlier
        for _ in range(3):
            ol.empty(100)
        pair = make(ol.empty), ol.empty(1000)
        del pair
        kept = ol.empty(10)
    first = line_above(4)
    assert [(*usage[:4], usage.lineno - first) for usage in recording.by_line()] == [
        (4100, 4100, 0, 2, 1),
        (0, 1200, 0, 3, 0),
        (0, kept.nbytes, 40, 1, 3),
    ]
    split = recording.by_line(libraries=True)[:2]
    assert [(usage.at_peak, bool(usage.library)) for usage in split] == [(4000, False), (100, True)]


def test_copies_lists_only_those_that_nobody_asked_for():
    swapped, floats = np.ones(10, ">f4"), np.ones(20, "f4")
    weight, integers = ol.ones(20), ol.ones(30, "int32")
    weight.stop_gradient = False
    with memory.record() as recording:
        ol.to_variable(swapped)
        weight * ol.to_variable(floats)
        first = line_above(2)
        ol.to_variable(swapped, zero_copy=False)
        integers.clone().astype("float64")
    layout, saved = recording.copies()
    assert (layout.nbytes, layout.filename, layout.lineno) == (40, __file__, first)
    assert "byte order" in layout.reason
    assert (saved.nbytes, saved.lineno) == (80, first + 1)
    assert "backward" in saved.reason
    assert str(layout).endswith(f"40 bytes copied to CPUPlace(): {layout.reason}")


def test_an_operators_conversion_is_a_copy():
    integers, floats = ol.ones((8, 8), "int32"), ol.ones((8, 8), "float64")
    with memory.record() as recording:
        integers @ floats
        line = line_above()
    (conversion,) = recording.copies()
    assert (conversion.nbytes, conversion.lineno) == (512, line)
    assert "another dtype" in conversion.reason


def test_a_queued_copy_has_its_line():
    swapped = np.ones(10**6, ">f4")
    with memory.record() as recording:
        ol.to_variable(swapped, freeze=True, non_blocking=True)
        line = line_above()
        ol.synchronize()
    assert [(copy.nbytes, copy.lineno) for copy in recording.copies()] == [(swapped.nbytes, line)]
    assert recording.live() == []


def test_recordings_overlap():
    with memory.record() as outer:
        first = ol.empty(1)
        with memory.record() as inner:
            second = ol.empty(2)
        third = ol.empty(3)
    assert [block.nbytes for block in inner.live()] == [second.nbytes]
    assert [block.nbytes for block in outer.live()] == [v.nbytes for v in (third, second, first)]


def test_every_thread_is_recorded_while_the_recording_is_read():
    def churn():
        for size in range(1, 3000):
            variable = ol.empty(size)
        kept.append(variable)

    kept = []
    with memory.record() as recording:
        threads = [threading.Thread(target=churn) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            assert len(recording.live()) <= 6
            thread.join()
    assert [(b.nbytes, b.function.split(".")[-1]) for b in recording.live()] == [
        (11996, "churn")
    ] * 3


@pytest.mark.parametrize("query", ["live", "copies"])
def test_a_query_in_a_loop_does_no_more_work_as_the_recording_grows(query):
    def lines_run_by_a_step():
        def count(*_):
            nonlocal lines
            lines += 1
            return count

        lines, tracer = 0, sys.gettrace()
        kept.append(ol.to_variable(swapped))
        sys.settrace(count)
        try:
            assert len(getattr(recording, query)()) == len(kept)
        finally:
            sys.settrace(tracer)
        return lines

    swapped, kept = np.ones(4, ">f4"), []
    with memory.record() as recording:
        work = [lines_run_by_a_step() for _ in range(300)]
    assert 0 < np.median(work[-20:]) <= np.median(work[:20])


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="it collects only between bytecodes")
def test_finding_a_line_starts_no_collection():
    """The collector would run a finalizer inside NumPy's handler, before the array exists."""
    run_python("""
        import gc

        def allocate():  # a new call has no frame object yet
            gc.enable()
            np.empty(1000, "u1")
            gc.disable()

        def note(phase, _):
            seen.append(ol.memory.stats().allocated)

        seen = []
        gc.disable()
        gc.set_threshold(1)
        gc.callbacks.append(note)
        with ol.memory.record(), ol.memory.numpy_allocator():
            for _ in range(10):
                garbage = [[] for _ in range(200)]
                allocate()
        assert 1000 not in seen, seen
    """)


def test_live_in_a_loop_that_leaks_describes_each_block_once(monkeypatch):
    from onloan import _recording

    described, describe = [], _recording.block_of
    monkeypatch.setattr(_recording, "block_of", lambda e: described.append(e) or describe(e))
    with memory.record() as recording:
        kept = [(ol.empty(1 + n % 7), len(recording.live())) for n in range(300)]
    assert [count for _, count in kept] == list(range(1, 301)) and len(described) == 300
    sizes = [block.nbytes for block in recording.live()]
    assert sizes == sorted(sizes, reverse=True)


def test_a_dataclass_default_is_put_down_to_the_line_that_makes_the_instance():
    import dataclasses

    default = dataclasses.field(default_factory=ol.ones(3).clone)
    kind = dataclasses.make_dataclass("Holder", [("x", object, default)])
    with memory.record() as recording:
        _kept = kind()
    assert [block.filename for block in recording.live()] == [__file__]


def test_a_recording_keeps_nothing_alive():
    def work():
        local = ol.empty(1000)
        return ol.empty(1) is local

    before = memory.stats().allocated
    with memory.record():
        work()
        assert memory.stats().allocated == before


def test_misuse_is_named():
    recording = memory.record()
    with pytest.raises(RuntimeError, match="nothing was recorded"):
        recording.live()
    with recording, pytest.raises(RuntimeError, match="only once"), recording:
        pass


@needs_fork
def test_a_forked_child_records_nothing_into_its_parents_recording():
    run_python("""
        import os
        with ol.memory.record() as recording:
            child = os.fork()
            kept = ol.ones(3)
        assert len(recording.live()) == (1 if child else 0)
        if child:
            assert os.wait()[1] == 0
    """)


HOSTILE_NAME = 'a "quoted" $\\name\udcff.py'


@pytest.fixture
def story():
    earlier = ol.empty(1000, "u1")
    names = {"ol": ol, "np": np, "place": HOST_PLACES[-1]}
    program = "ol.to_variable(np.ones(8, '>f8'))\nkept = ol.empty(5000, 'u1', place=place)"
    with memory.record() as recording:
        exec(compile(program, HOSTILE_NAME, "exec"), names)
        del earlier
    yield recording
    names.clear()


def test_the_trace_follows_the_levels_and_pairs_its_spans(story, tmp_path):
    story.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text("utf-8"))["traceEvents"]
    assert all({"name", "ph", "ts", "pid", "tid"} <= event.keys() for event in events)
    assert [event["ts"] for event in events] == sorted(event["ts"] for event in events)

    def of(phase):
        return [event for event in events if event["ph"] == phase]

    for place in HOST_PLACES:
        *_, last = (event["args"] for event in of("C") if event["name"] == str(place))
        stats = memory.stats(place)
        assert (last["allocated"], last["borrowed"]) == (stats.allocated, stats.borrowed)
        assert last["reserved"] >= last["allocated"]
    assert max(event["args"]["borrowed"] for event in of("C")) == memory.stats().borrowed + 64
    assert sorted((e["id"], e["name"]) for e in of("b")) == sorted(
        (e["id"], e["name"]) for e in of("e")
    )
    spans = {(e["name"], e["args"]["bytes"], e["args"]["still held"]) for e in of("b")}
    assert spans == {
        ("borrowed on CPUPlace()", 64, False),
        ("owned on CPUPlace()", 64, False),
        (f"owned on {HOST_PLACES[-1]}", 5000, True),
    }
    (copy,) = of("i")
    assert copy["args"]["line"] == f"{HOSTILE_NAME}:1"


def test_the_trace_tells_which_blocks_were_zeroed(tmp_path):
    with memory.record() as recording, memory.numpy_allocator():
        ol.zeros(1, "u1"), ol.empty(2, "u1"), np.zeros(3, "u1"), np.empty(4, "u1")
    recording.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text("utf-8"))["traceEvents"]
    assert [e["args"]["bytes"] for e in events if e.get("args", {}).get("zeroed")] == [1, 3]


def test_the_plot_has_a_panel_for_each_place(story, tmp_path):
    matplotlib = need("matplotlib")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        story.plot(tmp_path / "plot.svg")
    text = (tmp_path / "plot.svg").read_text("utf-8")
    for words in *map(str, HOST_PLACES), "allocated", "reserved", "borrowed", "nobody asked":
        assert words in text
    with memory.record() as nothing:
        pass
    nothing.plot(tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_plot_without_matplotlib_names_the_extra(tmp_path):
    output = run_python(f"""
        import sys
        sys.modules["matplotlib"] = None
        with ol.memory.record() as recording:
            pass
        try:
            recording.plot({str(tmp_path / "plot.png")!r})
        except ModuleNotFoundError as error:
            print(error.__notes__)
    """)
    assert "onloan[plot]" in output
