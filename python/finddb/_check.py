"""What a right run leaves behind, and whether another run has left the same."""

import math
import numbers
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ._arrays import Arrays, library_of, pieces

# Masked scores are set to -1e4, -1e9 or the type's least value, which would hide any error.
_SMALLEST_MASK = 9e3


@dataclass(frozen=True)
class Tolerance:
    """A value passes within `atol + rtol * abs(reference)`."""

    atol: float | None
    rtol: float | None

    def __post_init__(self) -> None:
        if not all(part is None or part >= 0 for part in (self.atol, self.rtol)):
            raise ValueError("atol and rtol must not be negative")

    def bounds(self, epsilon: float, scale: float) -> tuple[float, float]:
        """Unless told otherwise, half the type's digits must agree at the values' typical size."""
        if self.atol is None and self.rtol is None:
            return math.sqrt(epsilon) * scale, math.sqrt(epsilon)
        return self.atol or 0.0, self.rtol or 0.0


def is_comparable(value: object) -> bool:
    return library_of(value) is not None or isinstance(
        value, numbers.Number | str | bytes | bytearray | set | frozenset
    )


def as_array(value: Any) -> Any:
    """NumPy's form of another library's array, such as a pandas table. Anything else as it is."""
    if is_comparable(value) or not hasattr(type(value), "__array__"):
        return value
    try:
        array = value.__array__()
    except Exception:  # It may be on a GPU, or sparse.
        return value
    # Objects, such as a table's missing values, need not be equal to themselves.
    return array if array.dtype.kind != "O" else value


def frozen(value: Any) -> Any:
    """A comparable value as it is now, safe from later runs."""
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
        self._scales: dict[str, float] = {}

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
        atol, rtol = self._tolerance.bounds(epsilon, abs(b))
        return abs(a - b) <= atol + rtol * abs(b)

    def _count_wrong(self, library: Arrays, path: str, got: Any, wanted: Any) -> int:
        pairs = zip(pieces(got), pieces(wanted), strict=True)
        epsilon = max(0.0 if self._is_a_config else library.epsilon(got), library.epsilon(wanted))
        if not epsilon:
            return sum(int((a != b).sum()) for a, b in pairs)
        if path not in self._scales:
            self._scales[path] = _typical_size(library, wanted)
        atol, rtol = self._tolerance.bounds(epsilon, self._scales[path])
        count = 0
        for piece, wanted_piece in pairs:
            a, b = library.widened(piece), library.widened(wanted_piece)
            a = a.to(b.dtype) if hasattr(a, "to") else a
            is_close = library.module.isclose(a, b, rtol=rtol, atol=atol, equal_nan=True)
            count += int((~is_close).sum())
        return count


def _typical_size(library: Arrays, array: Any) -> float:
    """The mean magnitude, with zero for what is not finite or stands for minus infinity."""
    size, total = math.prod(array.shape), 0.0
    for piece in map(library.widened, pieces(array) if size else ()):
        magnitudes = library.module.nan_to_num(abs(piece), nan=0.0, posinf=0.0)
        lowest = float((magnitudes * (piece.real < 0)).max())
        if lowest >= _SMALLEST_MASK:
            magnitudes = magnitudes * (piece.real > -0.99 * lowest)
        total += float((magnitudes / size).sum())
    return total
