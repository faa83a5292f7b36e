"""Pays for the first check ahead of time, in small parts, while the configs compile.

A GPU loads each of an array library's kernels on its first use, and a check uses dozens.
"""

import math
import operator
from collections.abc import Iterator
from typing import Any

from .._arrays import copied, is_inexact, is_same_array, library_of, parts, pieces
from .._subject import Call
from . import reductions
from .clocks import Clock
from .generators import Generators
from .runs import copying, unobserved

_steps: dict[str, Iterator[object]] = {}


def rehearse(clock: Clock, call: Call) -> bool:
    """Does the next part of a check on a few values. It gives false once no part is left."""
    arrays = (it for _, it in parts(call, "") if (library := library_of(it)) and library.device(it))
    array = next((it for it in arrays if is_inexact(it) and math.prod(it.shape)), None)
    if array is None:
        return False
    with unobserved(), copying():
        if clock.device not in _steps:
            _steps[clock.device] = _parts(clock, copied(next(pieces(array, 1024))))
        return next(_steps[clock.device], None) is not None


def _parts(clock: Clock, array: Any) -> Iterator[object]:
    yield Generators(())
    yield is_same_array(array, other := copied(array))
    yield [reductions.constant_in(array)]
    yield reductions.summary(array, other)
    yield reductions.difference(array, other, other, (1.0, 1.0), operator.or_)
    yield [reductions.plain_difference(array, other, (1.0, 1.0))]
    with clock.reserved():
        times = clock.times_ms(1, tuple, tuple, False)
    yield times
