"""Steps where onloan meets other code: owners that move, other readers, and array habits."""

import ctypes
import gc
import pickle
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from world import Array, Handle, World

import onloan as ol


class Subclass(np.ndarray[Any, Any]):
    pass


def hide(array: Array, kept: object) -> Array:
    return np.asarray(SimpleNamespace(__array_interface__=array.__array_interface__, kept=kept))


def first_chunk(array: Array, dtype: str) -> Array:
    chunks = np.nditer(array, ["external_loop", "buffered"], op_dtypes=[dtype])
    return np.asarray(next(chunks)).reshape(array.shape)


ROUTES: list[Callable[[Any], Any]] = [
    lambda a: a[:],
    lambda a: as_strided(a[:1], a.shape, a.strides),
    lambda a: hide(a, [*range(300), a]),
    lambda a: hide(a, [*range(5000), a]),
    lambda a: hide(a, lambda: a),
    lambda a: first_chunk(a, "f4"),
    lambda a: first_chunk(a, "f8"),
    lambda a: a.data,
    pickle.PickleBuffer,
]


def borrow_hidden_owner(world: World) -> None:
    owner = world.pick([np.ndarray, Subclass])((4, 4), "f4")
    owner[...] = world.digits(owner.shape)
    lent = world.pick(ROUTES)(owner)
    resize = partial(owner.resize, 1 << 16, refcheck=False)
    world.variables.append(Handle(ol.to_variable(lent), np.array(lent), resize=resize))


def borrow_ctypes(world: World) -> None:
    owner = ((ctypes.c_float * 4) * 4)()
    resize = partial(ctypes.resize, owner, 1 << 18)
    world.variables.append(Handle(ol.to_variable(owner), np.zeros((4, 4), "f4"), resize=resize))


def resize_owner(world: World) -> None:
    for handle in world.variables:
        if handle.resize and handle.real.is_borrowed:
            np.testing.assert_raises(ValueError, handle.resize)
        elif handle.resize:
            handle.resize()


def resurrect(world: World) -> None:
    class Garbage(list[Any]):
        def __del__(self) -> None:
            world.variables.append(self[0])

    count = len(world.variables)
    garbage = Garbage([world.variables.pop()])
    garbage.append(garbage)
    del garbage
    gc.collect(1)
    if len(world.variables) < count:
        gc.collect()


def refill_ring(world: World) -> None:
    ring = world.digits((2, 160, 160)).astype("f4")
    staged = ol.empty(ring.shape[1:]).copy_(ol.to_variable(ring[1], freeze=True), non_blocking=True)
    world.keep(staged, ring[1].copy())
    ring[1] = -1


def borrow_broadcast(world: World) -> None:
    stretched = np.broadcast_arrays(world.digits((4,)).astype("f4"), np.empty((4, 4)))[0]
    world.keep(ol.to_variable(stretched), stretched.copy())
    np.testing.assert_equal(world.variables[-1].real.readonly, True)


def export_again(world: World) -> None:
    base = world.pick(world.variables)
    again = np.asarray(memoryview(pickle.PickleBuffer(base.real[1:])))
    np.testing.assert_array_equal(again, base.twin[1:], strict=True)


def swap_elements(world: World) -> None:
    x = world.pick(world.variables)
    if not x.real.readonly:
        x.real[0, 0], x.real[-1, -1] = x.real[-1, -1], x.real[0, 0]
        x.twin[0, 0], x.twin[-1, -1] = x.twin[-1, -1], x.twin[0, 0]


def negate_rows(world: World) -> None:
    x = world.pick(world.variables)
    if not x.real.readonly and len(x.twin) < 10:
        for row in x.real:
            row *= -1
        x.twin *= -1


def write_to_out(world: World) -> None:
    x = world.pick(world.variables)
    out = np.zeros(x.twin.shape, ">f8")
    ol.add(x.real, x.real, out=out)
    np.testing.assert_array_equal(out, 2 * x.twin)


def stack_refilled(world: World) -> None:
    rows = world.digits((4, 4)).astype("f4")

    def refill(buffer: Array) -> Iterator[Array]:
        for row in rows:
            buffer[:] = row
            yield buffer

    world.keep(ol.stack(refill(np.empty(4, "f4"))), rows)


def convert_listed_arrays(world: World) -> None:
    rows = list(world.digits((2, 3)) * 100.0 - 200)
    found = ol.to_variable(rows, dtype="uint8").numpy()
    np.testing.assert_array_equal(found, np.clip(rows, 0, 255))


def lose_gradient(world: World) -> None:
    if world.graphs:
        _, weight, _ = world.pick(world.graphs)
        np.testing.assert_raises(Exception, world.pick([np.asarray, memoryview]), weight)
        with ol.no_grad():
            np.testing.assert_array_equal(np.asarray(weight), 1)


def leave_scopes_out_of_order(world: World) -> None:
    def guarded() -> Iterator[None]:
        with ol.guard():
            yield

    weight, suspended = ol.ones(1), guarded()
    weight.stop_gradient = False
    next(suspended)
    with ol.no_grad():
        next(suspended, None)
        np.testing.assert_equal((weight * 2).stop_gradient, True)
    np.testing.assert_equal((weight * 2).stop_gradient, False)


STEPS = [borrow_hidden_owner, borrow_ctypes, resize_owner, resurrect, refill_ring, borrow_broadcast]
STEPS += [export_again, swap_elements, negate_rows, write_to_out, stack_refilled]
STEPS += [convert_listed_arrays, lose_gradient, leave_scopes_out_of_order]
