"""NumPy, PyTorch and CuPy arrays behind one interface. No library is imported before its user does."""

import ctypes
import dataclasses
import functools
import math
import operator
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

# Outputs are compared in pieces of about this many elements, to bound the memory it takes.
_PIECE = 1 << 24


class NumPyArrays:
    # What a call's key takes from every array, and from one that the key names.
    traits = operator.attrgetter("dtype")
    layout = operator.attrgetter("shape", "strides")

    def __init__(self, module: Any) -> None:
        self.module = module

    def device(self, array: Any) -> str | None:
        """The GPU that the array is on."""
        return None

    def strides(self, array: Any) -> tuple[int, ...]:
        return tuple(array.strides)

    def stand_in(self, array: Any) -> Any:
        """What trial runs get: the same memory, but nothing else that they could change."""
        return array

    def copy(self, array: Any) -> Any:
        return array.copy(order="K")

    def assign(self, array: Any, source: Any) -> None:
        array[...] = source

    def is_same(self, a: Any, b: Any) -> bool:
        return bool(((a == b) | ((a != a) & (b != b))).all())

    def epsilon(self, array: Any) -> float:
        """The gap after 1 in the array's type. Zero if the type is exact."""
        return float(self.module.finfo(array.dtype).eps) if array.dtype.kind in "fc" else 0.0

    def widened(self, array: Any) -> Any:
        return array.astype(self.module.promote_types(array.dtype, "float32"), copy=False)

    def doubles(self, array: Any) -> bytes:
        """The values as doubles. A complex value gives its magnitude, with its real part's sign."""
        if array.dtype.kind == "c":
            array = self.module.copysign(abs(array), array.real)
        return bytes(array.astype("float64", copy=False).tobytes())

    def poisoned_like(self, array: Any) -> Any:
        return self.module.full_like(array, math.nan if self.epsilon(array) else 1)


class CuPyArrays(NumPyArrays):
    traits = operator.attrgetter("dtype", "device.id")

    def device(self, array: Any) -> str | None:
        return f"{'hip' if self.module.cuda.runtime.is_hip else 'cuda'}:{array.device.id}"


class TorchArrays(NumPyArrays):
    traits = operator.attrgetter("dtype", "device")

    @staticmethod
    def layout(array: Any) -> tuple[Any, ...]:  # type: ignore[override]
        return array.shape, array.stride()

    def device(self, array: Any) -> str | None:
        if array.is_cuda:
            return f"{'hip' if self.module.version.hip else 'cuda'}:{array.device.index}"
        if array.device.type != "cpu":
            raise ValueError(f"finddb cannot time on the device `{array.device}`")
        return None

    def strides(self, array: Any) -> tuple[int, ...]:
        return tuple(array.stride())

    def stand_in(self, array: Any) -> Any:
        # `data` has a version count and a graph of its own, so autograd sees no trial run.
        return array.data.requires_grad_(array.requires_grad and array.is_leaf)

    def copy(self, array: Any) -> Any:
        return array.data.clone()

    def assign(self, array: Any, source: Any) -> None:
        if array.shape != source.shape:  # An operator has resized its `out`.
            array.resize_(source.shape)
        array.data.copy_(source)

    def is_same(self, a: Any, b: Any) -> bool:
        if a.is_floating_point():
            bits = getattr(self.module, f"int{8 * a.element_size()}")
            return bool(a.data.resolve_neg().view(bits).equal(b.data.resolve_neg().view(bits)))
        return super().is_same(a.data, b.data)

    def epsilon(self, array: Any) -> float:
        is_inexact = array.is_floating_point() or array.is_complex()
        return float(self.module.finfo(array.dtype).eps) if is_inexact else 0.0

    def widened(self, array: Any) -> Any:
        return array.data.float() if array.element_size() < 4 else array.data

    def doubles(self, array: Any) -> bytes:
        values = array.data.abs().copysign(array.data.real) if array.is_complex() else array.data
        values = values.cpu().double().resolve_neg().contiguous()
        # PyTorch has no `tobytes`, and NumPy may not be installed.
        return ctypes.string_at(values.data_ptr(), 8 * values.numel())


Arrays = NumPyArrays
_LIBRARIES = [
    ("numpy", "ndarray", NumPyArrays),
    ("cupy", "ndarray", CuPyArrays),
    ("torch", "Tensor", TorchArrays),
]


@functools.cache
def _library_of_type(kind: type) -> Arrays | None:
    for module_name, class_name, library in _LIBRARIES:
        module = sys.modules.get(module_name)
        if issubclass(kind, getattr(module, class_name, ())):
            return library(module)
    return None


def library_of(value: object) -> Arrays | None:
    """`None` for anything but an array."""
    return _library_of_type(type(value))  # type: ignore[arg-type]


def parts(
    value: Any, path: str, is_result: bool = False, holders: tuple[int, ...] = ()
) -> Iterator[tuple[str, Any]]:
    """A value and all that it holds, each with the path that leads to it."""
    if id(value) in holders:
        return
    yield path, value
    if isinstance(value, Mapping):
        for key, item in value.items():
            place = f"{path}[{key!r}]" if path else str(key)
            yield from parts(item, place, is_result, (*holders, id(value)))
    elif isinstance(value, list | tuple | deque):
        for index, item in enumerate(value):
            yield from parts(item, f"{path}[{index}]", is_result, (*holders, id(value)))
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            item, place = getattr(value, field.name, None), f"{path}.{field.name}"
            held = parts(item, place, is_result, (*holders, id(value)))
            # Of an argument only the arrays: the rest of a tensor descriptor may follow the config.
            yield from (it for it in held if is_result or library_of(it[1]))


def pieces(array: Any) -> Iterator[Any]:
    size = math.prod(array.shape)
    if size <= _PIECE:
        yield array
    elif len(array) == 1:
        yield from pieces(array[0])
    else:
        yield from pieces(array[: len(array) // 2])
        yield from pieces(array[len(array) // 2 :])
