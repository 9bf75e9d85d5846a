"""From samples, arrays or tables to a model's batch, in one pass."""

from ._batches import batches
from ._collate import collate
from ._field import Field

__all__ = ["Field", "batches", "collate"]
