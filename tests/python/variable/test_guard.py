"""The scope of guard: its place and its automatic names."""

import asyncio
import threading

import pytest
from support import run_python

import onloan as ol
from onloan import dygraph

CPU, SHARED = ol.CPUPlace(), ol.SharedPlace()


def default_place():
    return ol.empty(1).place


def serial():
    return int(ol.empty(1).name.rpartition("_")[2])


def test_guards_nest_and_restore_however_they_are_left():
    with dygraph.guard(SHARED):
        kept = ol.ones(1)
        with pytest.raises(KeyError), dygraph.guard(CPU):
            assert (serial(), serial(), default_place()) == (0, 1, CPU)
            raise KeyError
        assert (serial(), default_place()) == (1, SHARED)
        with dygraph.guard():
            assert (serial(), default_place()) == (0, SHARED)
    assert (default_place(), kept.tolist(), kept.name) == (CPU, [1], "generated_tensor_0")


def test_names_outside_a_guard_are_distinct_and_stable():
    first, second = ol.empty(1), ol.empty(1)
    assert first.name == first.name != second.name
    first.name = "mine"
    assert first.name == "mine"


def test_an_abandoned_generator_does_not_keep_its_guard_in_force():
    def suspended():
        with dygraph.guard(SHARED):
            yield

    generator = suspended()
    with dygraph.guard(CPU):
        next(generator)
    assert default_place() == CPU
    with dygraph.guard(SHARED):
        generator.close()
        assert default_place() == SHARED


def test_one_guard_serves_many_threads_and_binds_no_other():
    scope, barrier, seen = dygraph.guard(SHARED), threading.Barrier(3), []

    def work():
        with scope:
            barrier.wait()
            seen.append((serial(), default_place()))
            barrier.wait()

    threads = [threading.Thread(target=work) for _ in range(2)]
    for thread in threads:
        thread.start()
    barrier.wait()
    here = default_place()
    barrier.wait()
    for thread in threads:
        thread.join()
    assert (here, seen) == (CPU, [(0, SHARED)] * 2)


def test_each_task_has_its_own_scope():
    async def plain():
        await asyncio.sleep(0)
        return default_place()

    async def both():
        return await asyncio.gather(dygraph.guard(SHARED)(plain)(), plain())

    assert asyncio.run(both()) == [SHARED, CPU]


def test_a_decorated_function():
    @dygraph.guard(SHARED)
    def recurse(depth):
        """Text."""
        return [(serial(), default_place()), *(recurse(depth - 1) if depth else [])]

    assert (recurse(1), recurse.__doc__, default_place()) == ([(0, SHARED)] * 2, "Text.", CPU)


def test_a_decorated_generator_is_guarded_only_while_it_runs():
    @dygraph.guard(SHARED)
    def produce():
        received = yield serial()
        try:
            yield received, serial()
        except KeyError:
            yield default_place()

    generator = produce()
    assert (next(generator), default_place(), generator.send("x")) == (0, CPU, ("x", 1))
    assert (generator.throw(KeyError()), list(generator)) == (SHARED, [])


def test_a_decorated_async_generator():
    @dygraph.guard(SHARED)
    async def produce():
        for _ in range(2):
            await asyncio.sleep(0)
            yield default_place()

    async def consume():
        return [(place, default_place()) async for place in produce()]

    assert asyncio.run(consume()) == [(SHARED, CPU)] * 2


def test_a_guard_needs_a_place():
    with pytest.raises(TypeError, match="CPUPlace"):
        dygraph.guard("cpu")


def test_a_long_chain_of_scopes_ends_without_recursion():
    code = """
        import contextvars

        def nest():
            for _ in range(500_000):
                ol.no_grad().__enter__()

        contextvars.Context().run(nest)
        print(ol.ones(1).place)
    """
    assert run_python(code) == "CPUPlace()\n"
