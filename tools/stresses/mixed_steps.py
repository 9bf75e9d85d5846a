"""Random steps of every kind, checked against NumPy arrays that alias in the same way."""

import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

import interop_steps
import numpy as np
from accounts import held
from world import Array, Handle, World

import onloan as ol


def borrow(world: World) -> None:
    number, freeze = int(world.random.integers(len(world.arrays))), world.chance()
    array = world.arrays[number]
    frozen = frozenset([number] if freeze else [])
    world.keep(ol.to_variable(array.real, freeze=freeze), array.twin, frozen)


def borrow_export(world: World) -> None:
    if world.exports:
        export = world.pick(world.exports)
        world.keep(ol.to_variable(export.real), export.twin, export.freezes)


def view(world: World) -> None:
    base = world.pick(world.variables)
    views: list[Callable[[Any], Any]] = [lambda x: x.T, lambda x: x[::-1], lambda x: x[:, ::2]]
    make = world.pick(views)
    world.keep(make(base.real), make(base.twin), base.freezes)


def export(world: World) -> None:
    base = world.pick(world.variables)
    routes: list[Callable[[ol.Variable], Array]] = [ol.Variable.numpy, np.asarray]
    if min(base.real.strides) >= 0:  # DLPack would hand out a copy of the others
        routes.append(np.from_dlpack)
    world.exports.append(Handle(world.pick(routes)(base.real), base.twin, base.freezes))


def queue_conversion(world: World) -> None:
    source, dtype = world.pick(world.variables + world.arrays), world.pick(["f4", "f8"])
    freeze = isinstance(source.real, np.ndarray)
    copy = ol.to_variable(source.real, None, False, dtype, freeze=freeze, non_blocking=True)
    world.keep(copy, source.twin.astype(dtype))


def queue_copy(world: World) -> None:
    target = world.pick(world.variables)
    source = world.pick([h for h in world.variables if h.twin.shape == target.twin.shape])
    if not target.real.readonly:
        target.real.copy_(source.real, non_blocking=world.chance(0.8))
        target.twin[...] = source.twin.copy()


def write(world: World) -> None:
    target = world.pick(world.variables + world.arrays + world.exports)
    if target.freezes or any(target is export for export in world.exports):
        ol.synchronize()  # an older export of frozen memory is out of a freeze's reach
    is_variable = isinstance(target.real, ol.Variable)
    if not target.real.readonly if is_variable else target.real.flags.writeable:
        values = world.digits(target.twin.shape[1:])
        target.real[...] = values
        target.twin[...] = values


def operate(world: World) -> None:
    x = world.pick(world.variables)
    y = world.pick([h for h in world.variables + world.arrays if h.twin.shape == x.twin.shape])
    if world.chance() or x.real.readonly:
        world.keep(ol.maximum(x.real, y.real) - 1, np.maximum(x.twin, y.twin) - 1)
    else:
        x.real *= -1
        x.twin *= -1


def forward(world: World) -> None:
    x = world.pick(world.variables)
    weight = ol.ones(x.twin.shape, "f8")
    weight.stop_gradient = False
    world.graphs.append(((weight * x.real).sum(), weight, x.twin.copy()))


def backward(world: World) -> None:
    if world.graphs:
        loss, weight, seen = world.graphs.pop(int(world.random.integers(len(world.graphs))))
        loss.backward()
        np.testing.assert_array_equal(np.asarray(weight.gradient()), seen)
        np.testing.assert_equal(loss.item(), seen.sum(dtype="f8"))


def limit(world: World) -> None:
    ol.memory.empty_cache()
    ol.memory.set_limit(int(world.random.integers(1 << 18)) if world.chance(0.1) else None)


def release(world: World) -> None:
    for handles in (world.variables, world.exports):
        while len(handles) > world.random.integers(12):
            handles.pop(int(world.random.integers(len(handles))))


def compare(world: World) -> None:
    handle = world.pick(world.variables + world.arrays + world.exports)
    np.testing.assert_array_equal(np.asarray(handle.real), handle.twin, strict=True)


def compare_flags(world: World) -> None:
    ol.synchronize()
    frozen = {n for handle in world.variables + world.exports for n in handle.freezes}
    found = {n for n, array in enumerate(world.arrays) if not array.real.flags.writeable}
    np.testing.assert_equal(found, frozen)


STEPS = [borrow, borrow_export, view, export, queue_conversion, queue_copy, write, operate]
STEPS += [forward, backward, limit, release, compare, compare, compare_flags]
STEPS = 2 * STEPS + interop_steps.STEPS


def play(seed: int, steps: int, counts: Counter[str]) -> None:
    world = World(np.random.default_rng(seed))
    for shape, dtype in [((4, 4), "f4"), ((4, 4), "f8"), ((3, 5), "f4"), ((160, 160), "f4")]:
        values = world.digits(shape).astype(dtype)
        world.arrays.append(Handle(values, values.copy()))
    del values
    references = [sys.getrefcount(array.real) for array in world.arrays]
    for _ in range(steps):
        step = world.pick(STEPS) if world.variables else borrow
        try:
            step(world)
            counts["steps"] += 1
        except MemoryError:
            counts["refused by the limit"] += 1
    ol.memory.set_limit(None)
    world.variables, world.exports, world.graphs = [], [], []
    compare_flags(world)
    for array in world.arrays:
        np.testing.assert_array_equal(array.real, array.twin)
    np.testing.assert_equal([sys.getrefcount(array.real) for array in world.arrays], references)


def run(scale: float, seed: int) -> str:
    before, counts = held(), Counter[str]()
    for game in range(max(1, round(500 * scale))):
        try:
            play(seed + game, 1000, counts)
            np.testing.assert_equal(held(), before)
        except Exception as error:
            error.add_note(f"to repeat it: --seed {seed + game}")
            raise
    return ", ".join(f"{count:,} {what}" for what, count in counts.items())
