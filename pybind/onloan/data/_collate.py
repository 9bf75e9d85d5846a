"""A list of samples as a batch."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from .. import _core
from . import _structure
from ._outputs import Output, output_function
from ._workers import worker_destination


def collate(
    samples: Sequence[Any],
    fields: Any = None,
    *,
    place: _core.Place | None = None,
    output: Output = "variable",
) -> Any:
    """The samples as one batch, with the structure and values of torch's `default_collate`.

    Mappings, named tuples, tuples, lists and dataclasses are walked, numbers and arrays are
    stacked, and strings stay a sequence.

    fields: one `Field`, or a structure of them that mirrors part of a sample's.
    place: where the batch lives; by default the guard's place, and SharedPlace in a DataLoader's
        worker, from where it reaches the training loop with no further copy.
    output: "variable", "numpy", "torch", or a function that is applied to each Variable.
    """
    # An iterator might refill one buffer for every sample.
    if type(samples) is not list and (
        isinstance(samples, str | bytes | Mapping) or not hasattr(samples, "__len__")
    ):
        raise TypeError(f"collate takes a list of samples, not a {type(samples).__name__}")
    if _core.is_loader_worker():
        caller = sys._getframe(1).f_globals.get("__name__")
        place, function, postpone = worker_destination(
            place, output, caller == "torch.utils.data._utils.fetch"
        )
    else:
        function, postpone = output_function(output), None
    samples = tuple(samples)
    if fields is not None and samples and not isinstance(samples[0], Mapping):
        _structure.check_mask(fields)
    return _core.collate(samples, fields, place, function, postpone, _structure)
