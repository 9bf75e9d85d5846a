"""torch, CuPy and JAX on real streams, behind kernels long enough for a missing wait to show."""

import os
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from other_library import CPU, GPU, MIB, PINNED, fetch
from support import need, run_python

import onloan as ol
from onloan import memory

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
torch, cupy = need("torch"), need("cupy")

CYCLES = 200_000_000
SPIN = """extern "C" __global__ void spin(long long cycles) {
  for (long long start = clock64(); clock64() - start < cycles;) {}
}"""


class Torch:
    from_dlpack = staticmethod(torch.from_dlpack)

    def stream(self):
        return torch.cuda.stream(torch.cuda.Stream())

    def spin(self):
        torch.cuda._sleep(CYCLES)

    def zeros(self):
        return torch.zeros(MIB, device="cuda")

    def values(self, tensor):
        return tensor.cpu().numpy()


class CuPy:
    from_dlpack = staticmethod(cupy.from_dlpack)
    kernel = cupy.RawKernel(SPIN, "spin")

    def stream(self):
        return cupy.cuda.Stream(non_blocking=True)

    def spin(self):
        self.kernel((1,), (1,), (np.int64(CYCLES),))

    def zeros(self):
        return cupy.zeros(MIB, "f4")

    def values(self, array):
        return array.get()


@pytest.fixture(params=[Torch, CuPy], scope="module")
def peer(request):
    """With its kernels loaded, since loading one waits for the device."""
    library = request.param()
    tensor = library.zeros()
    tensor += 1
    library.spin(), library.values(tensor + 0)
    torch.cuda.synchronize()
    return library


other = peer


def add_one_late(peer, tensor):
    peer.spin()
    tensor += 1


def test_a_missing_wait_would_show(peer):
    variable = ol.zeros(MIB, place=GPU)
    with peer.stream():
        add_one_late(peer, peer.from_dlpack(variable))
    assert not torch.from_dlpack(variable.__dlpack__(stream=-1)).cpu().numpy().any()
    assert (fetch(variable) == 1).all()


def test_an_import_waits_for_the_producer(peer):
    with peer.stream():
        tensor = peer.zeros()
        add_one_late(peer, tensor)
        variable = ol.from_dlpack(tensor)
        assert (variable.place, variable.is_borrowed) == (GPU, True)
        assert (fetch(variable) == 1).all()
        add_one_late(peer, tensor)
        assert (ol.to_variable(tensor, place=CPU).numpy() == 2).all()
        add_one_late(peer, tensor)
        assert (ol.from_dlpack(tensor, device=CPU).numpy() == 3).all()
        add_one_late(peer, tensor)
        ol.from_dlpack(tensor).copy_(np.float32(9))
        assert (peer.values(tensor) == 9).all()


@pytest.mark.parametrize(
    "read",
    [
        fetch,
        lambda x: x.to(PINNED, non_blocking=True).numpy(),
        lambda x: cupy.from_dlpack(x).get(),
        lambda x: cupy.asarray(x).get(),
    ],
)
def test_a_use_follows_a_stream_that_was_never_named(peer, read):
    variable = ol.zeros(MIB, place=GPU)
    tensor = peer.from_dlpack(variable)
    with peer.stream():
        add_one_late(peer, tensor)
        assert (read(variable) == 1).all()


def test_a_download_overtakes_an_unrelated_stream():
    tensor, busy = torch.ones(1024, device="cuda"), torch.cuda.Stream()
    fetch(ol.from_dlpack(tensor))
    with torch.cuda.stream(busy):
        Torch().spin()
    assert (fetch(ol.from_dlpack(tensor)) == 1).all() and not busy.query()
    busy.synchronize()


def test_the_array_interface_both_ways():
    variable = ol.ones((4, 6), place=GPU)
    array = cupy.asarray(variable.T)
    with CuPy().stream():
        add_one_late(CuPy(), array)
        offer = SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__)
        assert (fetch(ol.to_variable(offer, place=GPU, zero_copy=True)) == 2).all()
    assert array.data.ptr == variable.data_ptr()


def test_a_block_outlives_kernels_on_a_stream_that_was_never_named():
    tensor = torch.from_dlpack(ol.zeros(16 * MIB, place=GPU))
    spare = [ol.empty(16 * MIB, place=GPU) for _ in range(6)]
    del spare
    with Torch().stream():
        add_one_late(Torch(), tensor)
    del tensor
    later = [ol.zeros(16 * MIB, place=GPU) for _ in range(4)]
    torch.cuda.synchronize()
    assert not any(fetch(variable).any() for variable in later)


def test_emptying_the_cache_waits_for_every_stream():
    memory.empty_cache()
    kept = ol.empty(1, place=GPU)  # so that the pool frees nothing itself
    ol.empty(1, place=GPU).data_ptr()
    with CuPy().stream() as stream:
        CuPy().spin()
    memory.empty_cache()
    assert stream.done and kept.size == 1


def test_from_one_stream_to_another(peer, other):
    with peer.stream():
        tensor = peer.zeros()
        add_one_late(peer, tensor)
        variable = ol.from_dlpack(tensor)
    with other.stream():
        assert (other.values(other.from_dlpack(variable)) == 1).all()


def test_a_consumer_sees_a_queued_transfer(peer, random):
    values = random.random(16 * MIB, "f4")
    with peer.stream():
        variable = ol.to_variable(values, place=GPU, freeze=True, non_blocking=True)
        assert_array_equal(peer.values(peer.from_dlpack(variable)), values)


def test_a_dropped_block_outlives_the_consumers_kernels(peer):
    spare = [ol.empty(MIB, place=GPU) for _ in range(6)]
    del spare
    with peer.stream():
        add_one_late(peer, peer.from_dlpack(ol.zeros(MIB, place=GPU)))
    later = [ol.zeros(MIB, place=GPU) for _ in range(4)]
    torch.cuda.synchronize()
    assert not any(fetch(variable).any() for variable in later)


def test_a_dropped_pinned_array_outlives_torchs_copy():
    with memory.numpy_allocator(PINNED), Torch().stream():
        spare = [np.empty(MIB) for _ in range(6)]
        target = torch.empty(MIB, dtype=torch.float64, device="cuda")
        del spare
        source = torch.from_numpy(np.ones(MIB))
        assert source.is_pinned()
        Torch().spin()
        target.copy_(source, non_blocking=True)
        del source
        later = [np.full(MIB, 2.0) for _ in range(4)]
        assert (target == 1).all() and len(later) == 4


def test_layouts_cross_both_ways(peer, random):
    values = random.random((50, 60), "f4")
    variable = ol.to_variable(values, place=GPU)
    for view in (lambda x: x.T), (lambda x: x[3:, ::2]), (lambda x: x[::-1]), (lambda x: x[:0]):
        tensor = peer.from_dlpack(view(variable))
        assert_array_equal(peer.values(tensor), view(values))
        assert_array_equal(fetch(ol.from_dlpack(tensor)), view(values))


def test_torch_shares_pinned_memory():
    variable = ol.ones(5, place=PINNED)
    tensor = torch.from_dlpack(variable)
    assert tensor.is_pinned() and tensor.data_ptr() == variable.data_ptr()
    assert ol.from_dlpack(tensor).data_ptr() == variable.data_ptr()


def test_numpy_asks_for_the_cpu():
    assert np.from_dlpack(ol.ones(3, place=GPU), device="cpu").tolist() == [1, 1, 1]


def test_the_kernel_counts_past_32_bits():
    count = (1 << 32) + 1001
    variable = ol.zeros(count, "u1", place=GPU)
    variable[:1000] = 5
    tensor = torch.from_dlpack(variable[::-1].clone())
    assert tensor[-1000:].eq(5).all() and not tensor[:-1000].any()


def test_jax():
    jax = need("jax")
    matrix = jax.numpy.ones((4096, 4096))
    assert (fetch(ol.from_dlpack(matrix @ matrix @ matrix)) == 4096 * 4096).all()
    variable = ol.zeros(MIB, place=GPU)
    with Torch().stream():
        add_one_late(Torch(), torch.from_dlpack(variable))
    assert (np.asarray(jax.dlpack.from_dlpack(variable)) == 1).all()


def test_a_graph_capture_survives_a_loader_thread_and_a_deleter():
    values, results = np.arange(MIB), []
    tensor, exported = torch.zeros(5, device="cuda"), torch.from_dlpack(ol.ones(MIB, place=GPU))
    graph = torch.cuda.CUDAGraph()

    def load():
        for _ in range(20):
            variable = ol.to_variable(values, place=GPU)
        results.append(fetch(variable))

    loader = threading.Thread(target=load)
    memory.empty_cache()  # so that no exported block is held back
    tensor += 1
    with torch.cuda.graph(graph):
        tensor += 1
        loader.start(), loader.join()
        memory.empty_cache()
        del exported
    graph.replay()
    assert tensor.tolist() == [2] * 5
    assert_array_equal(results[0], values)


def test_exit_while_torch_holds_an_export():
    run_python(
        """
        import torch
        tensor = torch.from_dlpack(ol.ones(1 << 20, place=ol.CUDAPlace(0)))
        variable = ol.from_dlpack(torch.ones(5, device="cuda"))
        torch.cuda._sleep(100_000_000)
        """
    )
