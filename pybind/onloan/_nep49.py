"""The scope in which NumPy's arrays come from onloan."""

from contextlib import ContextDecorator
from typing import Self

import numpy as np

from . import _core


class NumpyScope(_core.HandlerScope, ContextDecorator):
    def __init__(self, place: _core.Place | None, is_for_tests: bool, /) -> None:
        self._arguments = place, is_for_tests
        # Changes no setting. Every ufunc looks up NumPy's error state, which is slow while that
        # context variable is unset and another, such as the handler, is set.
        np.seterr()

    def _recreate_cm(self) -> Self:
        return type(self)(*self._arguments)
