"""Eager mode: `to_variable`, and the scopes that steer it."""

import functools
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any, TypeVar, cast, overload

from ._core import BaseScope, Place, to_variable

__all__ = ["Scope", "guard", "no_grad", "to_variable"]

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Scope(BaseScope):
    """What `guard` and `no_grad` return: a reusable context manager and decorator."""

    __slots__ = ("_settings",)

    def __init__(self, is_guard: bool, place: Place | None) -> None:
        self._settings = is_guard, place

    def __reduce__(self) -> tuple[type["Scope"], tuple[bool, Place | None]]:
        return Scope, self._settings

    def __call__(self, function: _Function) -> _Function:
        import inspect  # noqa: PLC0415 - slow to import, and only decorators need it

        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        async def call_coroutine(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        def call_generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            generator = function(*args, **kwargs)
            turns = BaseScope(*self._settings, resumable=True)
            resume, argument = generator.send, None
            while True:
                try:
                    with turns:
                        item = resume(argument)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, argument = generator.send, (yield item)
                except BaseException as error:
                    resume, argument = generator.throw, error

        async def call_async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
            generator = function(*args, **kwargs)
            turns = BaseScope(*self._settings, resumable=True)
            resume, argument = generator.asend, None
            while True:
                try:
                    with turns:
                        item = await resume(argument)
                except StopAsyncIteration:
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


def guard(place: Place | None = None) -> Scope:
    """Give a block or function a default place, and automatic names that start afresh.

    With no place, the enclosing default stays. The scope is the running thread or asyncio task.
    Eager mode is on with or without a guard, and Variables outlive theirs.
    """
    if place is not None and not isinstance(place, Place):
        raise TypeError(f"expected a place such as onloan.CPUPlace(), not {place!r}")
    return Scope(True, place)


@overload
def no_grad(function: None = None, /) -> Scope: ...
@overload
def no_grad(function: _Function, /) -> _Function: ...
def no_grad(function: _Function | None = None, /) -> Scope | _Function:
    """Record nothing for backward in a block or function.

    The scope is the running thread or asyncio task. As a decorator, the parentheses are optional.
    """
    scope = Scope(False, None)
    return scope if function is None else scope(function)
