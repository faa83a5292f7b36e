"""Reduces arrays, on their own device, to the numbers that the library's rules judge by.

Each function waits for the device once. The rows follow the library's `Summary` and `Difference`.
"""

import contextlib
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .._arrays import Arrays, aligned_pieces, library_for, piece_size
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
    library, rows = library_for(array), []
    xp = library.module
    with quietly():
        for piece, before in aligned_pieces(array, start):
            written = _written(library, piece, before)
            firsts = library.doubles(before) if is_update and before is not None else [None] * 2
            for values, first in zip(library.doubles(piece), firsts, strict=False):
                finite = written & xp.isfinite(values)
                values = xp.where(finite, values, 0.0)
                unmasked = xp.where(values > HIGHEST_MASK, abs(values), 0.0)
                sums = [values.sum(), (values * values).sum(), unmasked.sum()]
                if first is not None:
                    values = values - xp.where(finite & xp.isfinite(first), first, 0.0)
                change = sums[1] if first is None else (values * values).sum()
                rows.append([written.sum(), finite.sum(), *sums, change])
    return library.fetched(rows)


def difference(
    got: Any, wanted: Any, start: Any, tolerance: tuple[float, float], select: Selection
) -> Rows:
    library, rows = library_for(got), []
    with quietly():
        for a, b, before in aligned_pieces(got, wanted, start):
            counts = select(_written(library, a, before), _written(library, b, before))
            for x, y in zip(*_with_equal_parts(library, a, b), strict=True):
                rows.append(_difference(library.module, counts, x, y, tolerance))
    return library.fetched(rows)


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
    return [unlike.sum(), *_largest(xp, error, b, tolerance), counts.sum(), *sums]


def plain_difference(got: Any, wanted: Any, tolerance: tuple[float, float]) -> Rows | None:
    """The same for all elements, at a fraction of the cost, if all are real, finite and no mask."""
    library, rows, counts = library_for(got), [], []
    with quietly():
        for a, b in aligned_pieces(got, wanted, size=2 * piece_size(got)):
            counts.append(math.prod(a.shape))
            a, b = library.doubles(a), library.doubles(b)
            if len(a) + len(b) > 2:
                return None
            a, b = a[0] - b[0], b[0]
            least, sums = b.min(), _sums(a, b)
            a, b = abs(a), abs(b)
            rows.append([least, *_largest(library.module, a, b, tolerance), *sums])
    rows = library.fetched(rows)
    if not all(it[0] > HIGHEST_MASK and math.isfinite(it[1]) for it in rows):
        return None
    return [[0.0, *it[1:4], count, *it[4:]] for it, count in zip(rows, counts, strict=True)]


def _sums(error: Any, b: Any) -> list[Any]:
    return [error.sum(), (error * b).sum(), (error * error).sum(), (b * b).sum()]


def _largest(xp: Any, size: Any, scale: Any, tolerance: tuple[float, float]) -> list[Any]:
    """The largest error: as it is, relative to the value, and as a share of the tolerance."""
    is_off = size != 0
    relative = xp.where(is_off, size / scale, 0.0).max()
    share = xp.where(is_off, size / (tolerance[0] + tolerance[1] * scale), 0.0).max()
    return [size.max(), relative, share]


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
