"""Which frozen borrows a queued copy may read after the call has returned."""

import pickle
import threading

import extensions
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import onloan as ol
from onloan import to_variable

pytestmark = pytest.mark.usefixtures("no_leaks")

SIZE, WRITE = 1 << 17, 1


def is_queued(source, patience):
    """Whether a copy from `source` returns while earlier work still holds its destination."""
    destination = ol.zeros(source.shape, source.dtype)
    work = extensions.probe().hold(destination, WRITE)
    copier = threading.Thread(target=lambda: destination.copy_(source, non_blocking=True))
    copier.start()
    copier.join(patience)
    returned = not copier.is_alive()
    extensions.probe().finish(work)
    copier.join()
    assert np.array_equal(destination.numpy(), source.numpy())
    return returned


@pytest.mark.parametrize(
    "view",
    [
        lambda ring: ring[3],
        lambda ring: as_strided(ring[3]),
        lambda ring: np.asarray(memoryview(ring[3])),
        lambda ring: np.from_dlpack(ring[3]),
        lambda ring: to_variable(ring).numpy(),
        lambda ring: np.broadcast_to(ring[3], (1, SIZE)),
    ],
)
def test_a_view_of_a_writable_owner_is_copied_at_once(view):
    ring = np.ones((4, SIZE), "u1")
    assert not is_queued(to_variable(view(ring), freeze=True), 0.05)
    assert ring.flags.writeable


def test_a_view_of_a_bytearray_is_copied_at_once():
    assert not is_queued(to_variable(np.frombuffer(bytearray(SIZE), "u1"), freeze=True), 0.05)


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.ones(SIZE, "u1"),
        lambda: np.ones(SIZE, "u1").reshape(2, -1),
        lambda: np.frombuffer(bytes(SIZE), "u1")[1:],
        lambda: pickle.loads(pickle.dumps(np.ones(SIZE, "u1"), 4)),
    ],
)
def test_a_frozen_or_immutable_owner_is_queued(make):
    assert is_queued(to_variable(make(), freeze=True), 60)


def test_an_owner_stays_frozen_for_as_long_as_a_view_relies_on_it():
    ring = np.ones((4, SIZE), "u1")
    row = ring[3]
    whole = to_variable(ring, freeze=True)
    part = to_variable(row, freeze=True)
    del whole
    assert is_queued(part, 60)
    assert not ring.flags.writeable
    del part
    ol.synchronize()
    assert (ring.flags.writeable, row.flags.writeable) == (True, True)
