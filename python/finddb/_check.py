"""Compares the outputs of a run with those of the reference."""

import math
import numbers
import struct
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from ._arrays import Arrays, library_of, pieces
from ._native import default_tolerance


@dataclass(frozen=True)
class Tolerance:
    """A value passes within `atol + rtol * abs(reference)`."""

    atol: float | None
    rtol: float | None

    def __post_init__(self) -> None:
        if not all(part is None or part >= 0 for part in (self.atol, self.rtol)):
            raise ValueError("atol and rtol must not be negative")

    def bounds(self, epsilon: float, reference: Callable[[], bytes]) -> tuple[float, float]:
        """`(atol, rtol)` as given, or else the library's default for the reference's doubles."""
        if self.atol is None and self.rtol is None:
            return default_tolerance(epsilon, reference())
        return self.atol or 0.0, self.rtol or 0.0


def is_comparable(value: object) -> bool:
    return library_of(value) is not None or isinstance(
        value, numbers.Number | str | bytes | bytearray | set | frozenset
    )


def as_array(value: Any) -> Any:
    """Converts another library's array, such as a pandas table, to NumPy. Other values stay."""
    if is_comparable(value) or not hasattr(type(value), "__array__"):
        return value
    try:
        array = value.__array__()
    except Exception:  # The array may be sparse, or on a GPU.
        return value
    # Objects, such as a table's missing values, need not be equal to themselves.
    return array if array.dtype.kind != "O" else value


def frozen(value: Any) -> Any:
    """Copies a mutable value, so that later runs cannot change it."""
    if library := library_of(value):
        return library.copy(value)
    return value.copy() if isinstance(value, bytearray | set) else value


def is_same(a: Any, b: Any) -> bool:
    library = library_of(a)
    if library is not library_of(b):
        return False
    if library is None:
        return a is b or bool(a == b)
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    return all(map(library.is_same, pieces(a), pieces(b)))


class Expectation:
    def __init__(self, values: Mapping[str, Any], tolerance: Tolerance, is_a_config: bool) -> None:
        """`values` must not change any more. Only a reference may be more exact than a config."""
        self._is_a_config = is_a_config
        self._values = values
        self._tolerance = tolerance
        self._bounds: dict[tuple[str, int, float], tuple[float, float]] = {}

    def difference(self, values: Mapping[str, Any]) -> str | None:
        for path in values.keys() ^ self._values.keys():
            return f"only {'it' if path in values else 'the reference'} has {path}"
        for path, wanted in self._values.items():
            if not is_same(values[path], wanted) and (how := self._how(path, values[path], wanted)):
                return f"{path} {how}"
        return None

    def _how(self, path: str, got: Any, wanted: Any) -> str | None:
        library = library_of(wanted)
        if library is not library_of(got):
            return f"is a {type(got).__name__}, and the reference's a {type(wanted).__name__}"
        if library is None:
            is_close = self._is_close_number(got, wanted)
            return None if is_close else f"is {got!r:.80}, and the reference has {wanted!r:.80}"
        if got.shape != wanted.shape:
            return f"has the shape {tuple(got.shape)}, and the reference {tuple(wanted.shape)}"
        count = self._count_wrong(library, path, got, wanted)
        size = math.prod(wanted.shape)
        return f"differs from the reference in {count} of {size} values" if count else None

    def _is_close_number(self, got: Any, wanted: Any) -> bool:
        if not isinstance(got, numbers.Complex) or isinstance(got, numbers.Integral):
            return False
        if not isinstance(wanted, numbers.Complex):
            return False
        epsilon = sys.float_info.epsilon
        typed: Any = wanted if self._is_a_config else got
        if hasattr(typed, "dtype") and typed.dtype.kind in "fc":
            epsilon = float(sys.modules["numpy"].finfo(typed.dtype).eps)
        a, b = complex(got), complex(wanted)
        if not math.isfinite(abs(b)):
            return a != a and b != b
        atol, rtol = self._tolerance.bounds(epsilon, partial(struct.pack, "d", abs(b)))
        return abs(a - b) <= atol + rtol * abs(b)

    def _count_wrong(self, library: Arrays, path: str, got: Any, wanted: Any) -> int:
        pairs = zip(pieces(got), pieces(wanted), strict=True)
        epsilon = max(0.0 if self._is_a_config else library.epsilon(got), library.epsilon(wanted))
        if not epsilon:
            return sum(int((a != b).sum()) for a, b in pairs)
        count = 0
        for index, (piece, wanted_piece) in enumerate(pairs):
            key = path, index, epsilon
            if key not in self._bounds:
                reference = partial(library.doubles, wanted_piece)
                self._bounds[key] = self._tolerance.bounds(epsilon, reference)
            atol, rtol = self._bounds[key]
            a, b = library.widened(piece), library.widened(wanted_piece)
            a = a.to(b.dtype) if hasattr(a, "to") else a
            is_close = library.module.isclose(a, b, rtol=rtol, atol=atol, equal_nan=True)
            count += int((~is_close).sum())
        return count
