"""OL_BORROW_EXACT, for values that have no dtype of their own to compare in."""

import numbers
from typing import Any

import numpy as np

from ._core import Variable


def check_objects(value: Any, converted: Variable) -> None:
    given = np.array(np.asarray(value, object).tolist(), object).ravel()
    for before, after in zip(given, converted.ravel().tolist(), strict=True):
        must_stay = isinstance(before, numbers.Integral) or isinstance(after, int)
        if must_stay and (int(before) if isinstance(before, np.integer) else before) != after:
            raise ValueError(f"the conversion would change {before!r} to {after!r}; cast it first")
