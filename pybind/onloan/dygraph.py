"""Eager mode: `to_variable`, and the scopes that steer it."""

from collections.abc import Callable
from typing import Any, TypeVar, overload

from ._core import Place, to_variable
from ._scope import Scope

__all__ = ["Scope", "guard", "no_grad", "to_variable"]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def guard(place: Place | None = None) -> Scope:
    """Give a block or function a default place, and automatic names that start afresh.

    With no place, the enclosing default stays. The scope is the running thread or asyncio task.
    Eager mode is on with or without a guard, and Variables outlive theirs.
    """
    if place is not None and not isinstance(place, Place):
        raise TypeError(f"expected a place such as onloan.CPUPlace(), not {place!r}")
    return Scope(True, False, place)


@overload
def no_grad(function: None = None, /) -> Scope: ...
@overload
def no_grad(function: _Function, /) -> _Function: ...
def no_grad(function: _Function | None = None, /) -> Scope | _Function:
    """Record nothing for backward in a block or function.

    The scope is the running thread or asyncio task. As a decorator, the parentheses are optional.
    """
    scope = Scope(False, True, None)
    return scope if function is None else scope(function)
