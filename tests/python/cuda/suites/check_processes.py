"""Starting, forking and exiting."""

import pytest
from support import run_python

FORK = """
import os, warnings
warnings.simplefilter("ignore")
gpu, pinned = ol.CUDAPlace(0), ol.CUDAPinnedPlace()

def in_child(function, meanwhile=lambda: None):
    go, release = os.pipe()
    if not (child := os.fork()):
        os.read(go, 1)
        function()
        raise SystemExit
    meanwhile()
    os.write(release, b"x")
    assert os.waitpid(child, 0)[1] == 0

def refused(*uses):
    for use in uses:
        try:
            use()
        except RuntimeError as error:
            assert "forked after CUDA started" in str(error), error
        else:
            raise AssertionError("it worked")
"""


def test_without_a_visible_gpu():
    output = run_python(
        """
        for place in ol.CUDAPlace(0), ol.CUDAPinnedPlace():
            try:
                ol.empty(3, place=place)
            except RuntimeError as error:
                print(error)
        """,
        env={"CUDA_VISIBLE_DEVICES": ""},
    )
    assert output.count("the NVIDIA driver sees none") == 2


def test_a_child_forked_after_cuda_started():
    run_python(
        FORK
        + """
kept = [ol.ones(1 << 20, place=gpu), ol.ones(5, place=gpu), ol.ones(5, place=pinned)]
kept[0].__dlpack__(), ol.empty(5, place=gpu)
queued = ol.ones(1 << 22).to(gpu, non_blocking=True)

def child():
    refused(lambda: ol.empty(5, place=gpu), lambda: ol.empty(5, place=pinned),
            kept[0].tolist, kept[1].tolist, kept[1].__dlpack__, lambda: kept[1].copy_(2))
    kept.clear()
    ol.memory.empty_cache()
    assert (ol.ones(2) + 1).tolist() == [2, 2]

in_child(child)
assert kept[1].tolist() == [1] * 5 and queued[-1].item() == 1
"""
    )


def test_a_child_forked_after_another_library_started_cuda():
    run_python(
        FORK
        + """
import ctypes
assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
in_child(lambda: refused(lambda: ol.empty(5, place=gpu), lambda: ol.empty(5, place=pinned)))
"""
    )


def test_a_child_forked_before_cuda_started():
    run_python(FORK + "in_child(lambda: np.testing.assert_equal(ol.ones(1, place=gpu).item(), 1))")


def test_parent_and_child_each_keep_their_own_pinned_arrays():
    run_python(
        FORK
        + """
with ol.memory.numpy_allocator(pinned):
    arrays = [np.ones(100), np.ones(1 << 20)]

def child():
    for array in arrays:
        assert (array == 1).all()
        array[:] = 3

def parent():
    for array in arrays:
        array[:] = 2
        assert (ol.to_variable(array, place=gpu).to(ol.CPUPlace()).numpy() == 2).all()

in_child(child, parent)
assert all((array == 2).all() for array in arrays)
"""
    )


@pytest.mark.parametrize("attempt", range(2))
def test_exit_in_the_middle_of_everything(attempt):
    run_python(
        """
        import threading, time
        gpu, array = ol.CUDAPlace(0), np.ones(1 << 20)

        def churn():
            while True:
                ol.to_variable(array, place=gpu).__dlpack__()
                ol.memory.empty_cache()

        capsule = ol.ones(5, place=gpu).__dlpack__()
        for _ in range(2):
            threading.Thread(target=churn, daemon=True).start()
        time.sleep(0.05)
        queued = [ol.ones(1 << 20).to(gpu, non_blocking=True) for _ in range(8)]
        """
    )
