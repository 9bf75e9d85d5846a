"""From samples, arrays or tables to a model's batch, in one pass."""

from ._batches import batches
from ._collate import collate
from ._field import Field
from ._gather import gather
from ._shards import Shards

__all__ = ["Field", "Shards", "batches", "collate", "gather"]
