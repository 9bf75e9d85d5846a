"""The model: Variables and arrays beside NumPy twins that alias in the same way."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

import onloan as ol

Array = NDArray[Any]


@dataclass
class Handle:
    """A Variable or an ndarray, and its twin."""

    real: Any
    twin: Array
    freezes: frozenset[int] = frozenset()  # the numbers of the arrays that it keeps frozen
    resize: Callable[[], object] | None = None  # would free its memory, but for a pin


@dataclass
class World:
    random: np.random.Generator
    arrays: list[Handle] = field(default_factory=list)  # these stay to the end
    variables: list[Handle] = field(default_factory=list)
    exports: list[Handle] = field(default_factory=list)
    graphs: list[tuple[ol.Variable, ol.Variable, Array]] = field(default_factory=list)

    def pick(self, items: list[Any]) -> Any:
        return items[self.random.integers(len(items))]

    def chance(self, probability: float = 0.5) -> bool:
        return bool(self.random.random() < probability)

    def digits(self, shape: tuple[int, ...]) -> Array:
        return np.asarray(self.random.integers(0, 9, shape))

    def keep(self, real: ol.Variable, twin: Array, freezes: frozenset[int] = frozenset()) -> None:
        self.variables.append(Handle(real, np.asarray(twin), freezes))
