"""Reduces arrays, on their own device, to the numbers that the library's rules judge by.

Each function waits for the device once or twice. The rows follow the library's `Summary` and
`Difference`.
"""

import contextlib
import math
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from .._arrays import Arrays, aligned_pieces, dtype_of, library_for, piece_size
from .._native import HIGHEST_MASK

Rows = list[list[float]]
# Chooses the elements that count, given those that each of two runs wrote.
Selection = Callable[[Any, Any], Any]


def quietly() -> contextlib.AbstractContextManager[Any]:
    """Keeps NumPy from warning of NaNs and overflows in values that finddb has made up."""
    numpy = sys.modules.get("numpy")
    return numpy.errstate(all="ignore") if numpy else contextlib.nullcontext()


def summary(array: Any, start: Any, is_update: bool = False) -> Rows:
    """Summarises the elements that differ from `start`, or all of them if it is `None`.

    `is_update` says that the run read `start`, so that its distance from there is what it added.
    """
    library, is_update = library_for(array), is_update and start is not None
    with quietly():
        rows = _if_plain(partial(_plain_summary, library, is_update), array, start)
        return rows or library.fetched(
            [
                row
                for piece, before in aligned_pieces(array, start)
                for row in _summaries(library, is_update, piece, before)
            ]
        )


def difference(
    got: Any, wanted: Any, start: Any, tolerance: tuple[float, float], select: Selection
) -> Rows:
    library = library_for(got)

    def counted(a: Any, b: Any, before: Any) -> Any:
        return select(_written(library, a, before), _written(library, b, before))

    def plainly(a: Any, b: Any, before: Any) -> list[Any]:
        return _plain_difference(library, counted(a, b, before), a, b, tolerance)

    with quietly():
        if rows := _if_plain(plainly, got, wanted, start):
            return [[0.0, *it] for it in rows]
        for a, b, before in aligned_pieces(got, wanted, start):
            counts = counted(a, b, before)
            for x, y in zip(*_with_equal_parts(library, a, b), strict=True):
                rows.append(_difference(library.module, counts, x, y, tolerance))
    return library.fetched(rows)


def _if_plain(reduce: Callable[..., list[Any]], *arrays: Any) -> Rows:
    """Gives no rows unless the values that count are all real, finite and above the masks.

    Most are, and then need a third of the operations and of the memory. A row from `reduce` is the
    least value, a number that is finite only if all values are, and then the reductions.
    """
    if any(it is not None and "complex" in dtype_of(it) for it in arrays):
        return []
    pieces = aligned_pieces(*arrays, size=2 * piece_size(arrays[0]))
    rows = library_for(arrays[0]).fetched([reduce(*it) for it in pieces])
    is_plain = all(it[0] > HIGHEST_MASK and math.isfinite(it[1]) for it in rows)
    return [it[2:] for it in rows] if is_plain else []


def _masked(library: Arrays, counts: Any, piece: Any) -> Any:
    """A new array of doubles, with zeros for the elements that do not count."""
    return library.module.where(counts, library.doubles(piece)[0], 0.0)


def _plain_summary(library: Arrays, is_update: bool, piece: Any, before: Any) -> list[Any]:
    written = _written(library, piece, before)
    count, values = written.sum(), _masked(library, written, piece)
    least, sums = values.min(), [values.sum(), (values * values).sum(), abs(values).sum()]
    if is_update:
        values -= _masked(library, written, before)
    change = (values * values).sum() if is_update else sums[1]
    return [least, change, count, count, *sums, change]


def _summaries(library: Arrays, is_update: bool, piece: Any, before: Any) -> Iterator[list[Any]]:
    xp, written = library.module, _written(library, piece, before)
    firsts = library.doubles(before) if is_update else [None] * 2
    for values, first in zip(library.doubles(piece), firsts, strict=False):
        finite = written & xp.isfinite(values)
        values = xp.where(finite, values, 0.0)
        unmasked = xp.where(values > HIGHEST_MASK, abs(values), 0.0)
        sums = [values.sum(), (values * values).sum(), unmasked.sum()]
        if first is not None:
            values = values - xp.where(finite & xp.isfinite(first), first, 0.0)
        change = sums[1] if first is None else (values * values).sum()
        yield [written.sum(), finite.sum(), *sums, change]


def _plain_difference(
    library: Arrays, counts: Any, a: Any, b: Any, tolerance: tuple[float, float]
) -> list[Any]:
    count, b, error = counts.sum(), _masked(library, counts, b), _masked(library, counts, a)
    error -= b
    least, sums = b.min(), _sums(error, b)
    error = abs(error)
    b = abs(b)
    largest = _largest(error, b, tolerance)
    return [least, largest[0], *largest, count, *sums]


def _with_equal_parts(library: Arrays, *pieces: Any) -> Iterator[list[Any]]:
    """A real array has an imaginary part of zero, when the other array is complex."""
    parts = [library.doubles(piece) for piece in pieces]
    for own in parts:
        yield own + [library.module.zeros_like(own[0])] * (max(map(len, parts)) - len(own))


def _difference(xp: Any, counts: Any, a: Any, b: Any, tolerance: tuple[float, float]) -> list[Any]:
    error = a - b
    has_error = xp.isfinite(error)
    unlike = counts & ~(has_error | (a == b) | ((a != a) & (b != b)))
    counts = counts & has_error
    error, b = xp.where(counts, error, 0.0), xp.where(counts, b, 0.0)
    counts = counts & (b > HIGHEST_MASK)
    sums = _sums(xp.where(counts, error, 0.0), xp.where(counts, b, 0.0))
    error, b = abs(error), abs(b)
    return [unlike.sum(), *_largest(error, b, tolerance), counts.sum(), *sums]


def _sums(error: Any, b: Any) -> list[Any]:
    return [error.sum(), (error * b).sum(), (error * error).sum(), (b * b).sum()]


def _largest(size: Any, scale: Any, tolerance: tuple[float, float]) -> list[Any]:
    """The largest error: as it is, relative to the value, and as a share of the tolerance.

    To save memory, it overwrites `scale`. Where there is no error it adds 1, which avoids 0 / 0.
    """
    is_exact = size == 0
    scale += is_exact
    relative = (size / scale).max()
    scale *= tolerance[1]
    scale += tolerance[0]
    scale += is_exact
    return [size.max(), relative, (size / scale).max()]


def count_unequal(got: Any, wanted: Any, start: Any, select: Selection) -> int:
    """Compares exactly, since doubles cannot hold every integer, nor text at all."""
    library, rows = library_for(got), []
    for a, b, before in aligned_pieces(got, wanted, start):
        counts = select(_written(library, a, before), _written(library, b, before))
        rows.append([(counts & library.differs(a, b)).sum()])
    return int(sum(row[0] for row in library.fetched(rows)))


def constant_in(array: Any) -> float | None:
    """The array's only value, if it has just one. NaNs and infinities count as zero."""
    library, seen = library_for(array), set()
    xp = library.module
    for (piece,) in aligned_pieces(array):
        values = sum(library.doubles(piece))
        values = xp.where(xp.isfinite(values), values, 0.0)
        seen.update(library.fetched([[values.min(), values.max()]])[0])
        if len(seen) > 1:
            return None
    return seen.pop() if seen else math.nan


def _written(library: Arrays, piece: Any, before: Any) -> Any:
    if before is None:
        return library.module.ones_like(piece, dtype=bool)
    return library.differs(piece, before)
