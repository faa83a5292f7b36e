"""What background mode keeps from one of a problem's turns to the next, so that each is short."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from .._space import Config, Scalar
from .compare import Finding


class TurnOverError(Exception):
    """The turn has no time left for the finals or a winner's checks, so the next one goes on."""


@dataclass
class Passed:
    """The checks and the rounds that configs have been through, which need no repeating."""

    checks: dict[tuple[Scalar, ...], Finding] = field(default_factory=dict)
    rechecks: dict[tuple[Scalar, ...], bool | None] = field(default_factory=dict)
    finals: dict[tuple[Scalar, ...], list[list[float]]] = field(default_factory=dict)
    """Each finalist's samples, round by round. The library begins unfinished finals anew."""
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
