"""The context managers that also decorate. `_core.BaseScope` enters and leaves them."""

import functools
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, cast

from ._core import BaseScope, Place

__tracebackhide__ = True

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Value = TypeVar("_Value")

# What runs when a scope is left, last first. Each gets `has_failed` and `is_own_context`.
Exits = list[Callable[[bool, bool], object]]


def on_success(exits: Exits, check: Callable[[], object]) -> None:
    exits.append(lambda has_failed, _: has_failed or check())


class _Decorator(BaseScope):
    __slots__ = ()

    def _for_generator(self) -> tuple[AbstractContextManager[Any], AbstractContextManager[Any]]:
        """The scope for a generator's whole life, and the one for each of its turns."""
        raise NotImplementedError

    def __call__(self, function: _Function) -> _Function:
        import inspect  # noqa: PLC0415 - slow to import, and only decorators need it

        # Its methods would run outside the scope, and a test class would no longer be collected.
        if inspect.isclass(function):
            raise TypeError(f"a scope can't decorate the class {function.__name__}, only methods")

        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        async def call_coroutine(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        def call_generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            generator = function(*args, **kwargs)
            life, turns = self._for_generator()
            resume, argument = generator.send, None
            with life:
                while True:
                    try:
                        with turns:
                            item = resume(argument)
                    except StopIteration as stop:
                        return stop.value
                    except GeneratorExit:  # being closed is no failure, so the checks still run
                        return None
                    try:
                        resume, argument = generator.send, (yield item)
                    except BaseException as error:
                        resume, argument = generator.throw, error

        async def call_async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
            generator = function(*args, **kwargs)
            life, turns = self._for_generator()
            resume, argument = generator.asend, None
            with life:
                while True:
                    try:
                        with turns:
                            item = await resume(argument)
                    except (StopAsyncIteration, GeneratorExit):
                        return
                    try:
                        resume, argument = generator.asend, (yield item)
                    except BaseException as error:
                        resume, argument = generator.athrow, error

        wrapper: Callable[..., Any] = call
        if inspect.iscoroutinefunction(function):
            wrapper = call_coroutine
        elif inspect.isgeneratorfunction(function):
            wrapper = call_generator
        elif inspect.isasyncgenfunction(function):
            wrapper = call_async_generator
        return cast("_Function", functools.wraps(function)(wrapper))


class Scope(_Decorator):
    """What `guard` and `no_grad` return: a reusable context manager and decorator."""

    __slots__ = ("_settings",)

    def __init__(self, is_guard: bool, no_grad: bool, place: Place | None) -> None:
        self._settings = is_guard, no_grad, place

    def __reduce__(self) -> tuple[type["Scope"], tuple[bool, bool, Place | None]]:
        return Scope, self._settings

    def _for_generator(self) -> tuple[nullcontext[None], BaseScope]:
        return nullcontext(), BaseScope(*self._settings, resumable=True)


class EffectScope(_Decorator, Generic[_Value]):
    """A reusable scope that calls `start(exits)` on each entry, and gives what that returns.

    `start` must end its effects through callbacks from `_core`, since Ctrl-C can't interrupt those.
    """

    __slots__ = ("_is_per_task", "_open")

    def __new__(cls, start: Callable[[Exits], _Value], *, is_per_task: bool = False) -> Self:
        return super().__new__(cls)

    def __init__(self, start: Callable[[Exits], _Value], *, is_per_task: bool = False) -> None:
        self._open, self._is_per_task = start, is_per_task

    if TYPE_CHECKING:

        def __enter__(self) -> _Value: ...

    def _for_generator(self) -> tuple[AbstractContextManager[Any], AbstractContextManager[Any]]:
        return (nullcontext(), self) if self._is_per_task else (self, nullcontext())
