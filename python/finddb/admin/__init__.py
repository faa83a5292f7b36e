"""Inspects, maintains and tunes stores, as `finddb db-admin` and `finddb tune` do."""

from . import results
from ._store import Filter, Store
from ._tune import Outcome

__all__ = ["Filter", "Outcome", "Store", "results"]
