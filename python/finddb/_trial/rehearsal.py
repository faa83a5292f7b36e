"""Pays for the first check ahead of time, in small parts, while the configs compile.

A GPU loads each of an array library's kernels on its first use, and a check uses dozens for each
type of element.
"""

import math
import operator
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .._arrays import (
    copied,
    dtype_of,
    is_inexact,
    is_same_array,
    library_for,
    library_of,
    parts,
    pieces,
)
from .._subject import Call
from . import reductions
from .clocks import Clock
from .generators import Generators
from .runs import unobserved

# How many parts are done, for each device and type.
_done: Counter[tuple[str, str]] = Counter()


def rehearse(clock: Clock, call: Call) -> bool:
    """Does the next part of a check on a few values. It gives false once no part is left."""
    for _, array in parts(call, ""):
        library = library_of(array)
        if not (library and library.device(array) and is_inexact(array) and math.prod(array.shape)):
            continue
        key = clock.device, dtype_of(array)
        if (at := _done[key]) < len(_PARTS):
            _done[key] += 1
            # Whatever goes wrong here recurs in the check, if that needs the same part.
            with unobserved(), suppress(MemoryError, RuntimeError):
                _PARTS[at](clock, copied(next(pieces(array, 1024))))
            return True
    return False


def _time_nothing(clock: Clock) -> None:
    with clock.reserved():
        clock.times_ms(1, tuple, tuple, False)


_PARTS: list[Callable[[Clock, Any], object]] = [
    lambda _, __: Generators(()),
    lambda _, it: is_same_array(it, copied(it)),
    lambda _, it: reductions.constant_in(it),
    lambda _, it: reductions.summary(it, it),
    lambda _, it: reductions.difference(it, it, it, (1.0, 1.0), operator.or_),
    lambda _, it: library_for(it).randomised(it, 0, False, False),
    lambda clock, _: _time_nothing(clock),
]
