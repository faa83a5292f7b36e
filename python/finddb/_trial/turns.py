"""What background mode keeps from one of a problem's turns to the next, so that each is short."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from .._space import Config, Scalar
from .compare import Finding


class TurnOverError(Exception):
    """The turn has no time left to check the leading config as a winner, so the next one does that."""


@dataclass
class Passed:
    """The checks that configs have passed, which need no repeating."""

    checks: dict[tuple[Scalar, ...], Finding] = field(default_factory=dict)
    rechecks: dict[tuple[Scalar, ...], bool | None] = field(default_factory=dict)
    witness: Config | None = None
    """The first config that others have agreed with. It stands for them in later turns."""
    is_recheck_due: bool = False
    """The last turn has ended with `TurnOverError`."""


@contextmanager
def without_collections() -> Iterator[None]:
    """With PyTorch imported, a full garbage collection takes longer than a whole turn."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
