"""NumPy, PyTorch and CuPy arrays behind one interface. No library is imported before its user does."""

import dataclasses
import functools
import itertools
import math
import operator
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

# Outputs are compared in pieces of about this many elements, to bound the memory it takes.
_PIECE = 1 << 22
# A copy that is smaller than this is made without asking how much memory is free.
_SMALL_BYTES = 64 << 20
_DIGEST_BYTES = 8 << 10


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
        _require_main_memory(array.nbytes)
        return array.copy(order="K")

    def fits_twice(self, array: Any) -> bool:
        """Whether a copy fits on the array's device, and leaves as much for the runs."""
        return _fits_main_memory(array.nbytes)

    def snapshot(self, array: Any) -> Any:
        """A copy that is only to be read."""
        return self.copy(array)

    def digest(self, array: Any) -> Any:
        """The array itself, or a smaller one that changes whenever its bits do."""
        return array

    def assign(self, array: Any, source: Any) -> None:
        array[...] = source

    def beside(self, piece: Any, other: Any) -> Any:
        """The piece, on the device of `other`."""
        return piece

    def differs(self, a: Any, b: Any) -> Any:
        """Compares each pair of elements: floats by their bits, and others by value."""
        if a.dtype == b.dtype and a.dtype.kind == "f" and a.itemsize <= 8:
            return self.module.asarray(a.view(f"i{a.itemsize}") != b.view(f"i{a.itemsize}"))
        return self.module.asarray((a != b) & ((a == a) | (b == b)))

    def is_same(self, a: Any, b: Any) -> bool:
        return not self.differs(a, b).any()

    def epsilon(self, array: Any) -> float:
        """The gap after 1 in the array's type. Zero if the type is exact."""
        return float(self.module.finfo(array.dtype).eps) if array.dtype.kind in "fc" else 0.0

    def doubles(self, array: Any) -> list[Any]:
        """The values as doubles: one array, or two for complex values."""
        array = self.module.asarray(array)
        if array.dtype.kind not in "biufc":  # Text and the like count as ones.
            return [self.module.ones(array.shape)]
        parts = [array.real, array.imag] if array.dtype.kind == "c" else [array]
        return [part.astype("float64", copy=False) for part in parts]

    def fetched(self, rows: list[list[Any]]) -> list[list[float]]:
        """Brings rows of reductions from the device, in one transfer."""
        return [[float(number) for number in row] for row in rows]

    def poisoned_like(self, array: Any) -> Any:
        return self.module.full_like(array, math.nan if self.epsilon(array) else 1)

    def unlike(self, array: Any) -> Any:
        """Zeros and ones that differ from each of the array's integers."""
        return (array == 0).astype(array.dtype)

    def may_overlap(self, a: Any, b: Any) -> bool:
        return bool(self.module.may_share_memory(a, b))

    def constant_like(self, array: Any, value: float) -> Any:
        """One value in the array's shape, which takes no memory."""
        return self.module.broadcast_to(self.module.full((), value, array.dtype), array.shape)

    def randomised(self, array: Any, seed: int, fills: bool, is_gentle: bool) -> Any:
        """A copy with the same strides, filled with random values or else scaled by them."""
        xp, size = self.module, array.itemsize
        is_plain = type(array) is xp.ndarray and all(
            0 <= it and not it % size for it in array.strides
        )
        if is_plain:
            span = span_of(array.shape, [it // size for it in array.strides])
            flat = xp.lib.stride_tricks.as_strided(array, (span,), (size,)).copy()
            twin = xp.lib.stride_tricks.as_strided(flat, array.shape, array.strides)
        else:
            twin = array.copy(order="K")
            flat = (
                twin.ravel("K") if type(array) is xp.ndarray else twin.view(xp.ndarray).ravel("K")
            )
        generator = sys.modules["numpy"].random.RandomState(seed)
        for piece in pieces(flat):
            noise = generator.random_sample(piece.shape if fills or not is_gentle else (1,))
            piece[...] = _randomised(piece, xp.asarray(noise), fills, is_gentle)
        return twin


def span_of(shape: Any, strides: Any) -> int:
    """The distance from an array's first element to the end of its last, in elements."""
    return 1 + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))


def _randomised(values: Any, noise: Any, fills: bool, is_gentle: bool) -> Any:
    """`noise` lies between 0 and 1. Factors stay clear of 1, so that even bf16 values change."""
    if fills:
        return 0.5 + noise / 2 if is_gentle else 2 * noise - 1
    return values * (0.5 + 0.4 * noise)


class CuPyArrays(NumPyArrays):
    traits = operator.attrgetter("dtype", "device.id")

    def device(self, array: Any) -> str | None:
        return f"{'hip' if self.module.cuda.runtime.is_hip else 'cuda'}:{array.device.id}"

    def copy(self, array: Any) -> Any:
        return array.copy(order="K")

    def fits_twice(self, array: Any) -> bool:
        return True

    def fetched(self, rows: list[list[Any]]) -> list[list[float]]:
        numbers = [number.astype("float64") for row in rows for number in row]
        return self.module.stack(numbers).reshape(len(rows), -1).tolist() if rows else []


class TorchArrays(NumPyArrays):
    traits = operator.attrgetter("dtype", "device")

    @staticmethod
    def layout(array: Any) -> tuple[Any, ...]:  # type: ignore[override]
        return array.shape, array.stride()

    def device(self, array: Any) -> str | None:
        if array.is_cuda:
            return f"{'hip' if self.module.version.hip else 'cuda'}:{array.device.index}"
        if array.device.type not in ("cpu", "meta"):
            raise ValueError(f"finddb cannot time on the device `{array.device}`")
        return None

    def strides(self, array: Any) -> tuple[int, ...]:
        return tuple(array.stride())

    def stand_in(self, array: Any) -> Any:
        # `data` has a version count and a graph of its own, so autograd sees no trial run.
        return array.data.requires_grad_(array.requires_grad and array.is_leaf)

    def copy(self, array: Any) -> Any:
        if array.layout != self.module.strided:
            raise RuntimeError("a sparse tensor has no elements to put back")
        size = array.numel() * array.element_size()
        if array.is_cuda and self.fits_twice(array):
            try:
                return array.data.clone()
            except self.module.cuda.OutOfMemoryError:
                pass
        _require_main_memory(size)
        if not array.is_cuda:
            return array.data.clone()
        twin = self.module.empty(array.shape, dtype=array.dtype, device="cpu")
        self.assign(twin, array.data)
        return twin

    def fits_twice(self, array: Any) -> bool:
        size = array.numel() * array.element_size()
        if not array.is_cuda:
            return _fits_main_memory(size)
        return bool(size < _SMALL_BYTES or size <= self._free_bytes(array.device) // 2)

    def snapshot(self, array: Any) -> Any:
        if array.layout == self.module.strided and array.numel() > _PIECE:
            first = array.data[(0,) * array.ndim].clone().expand(array.shape)
            if is_same_array(array, first):
                return first
        return self.copy(array)

    def digest(self, array: Any) -> Any:
        if array.numel() <= _PIECE:
            return array
        torch, sums = self.module, []
        for piece in pieces(array.data, 4 * _PIECE):
            data = piece.resolve_conj().resolve_neg().contiguous().view(-1).view(torch.uint8)
            if data.storage_offset() % 8 or len(data) % _DIGEST_BYTES:
                data = torch.cat([data, data.new_zeros(-len(data) % _DIGEST_BYTES)])
            # A value that moves changes the sum of its row or of its column.
            words = data.view(torch.int64).view(-1, _DIGEST_BYTES // 8)
            sums += [words.sum(0), words.sum(1)]
        return torch.cat(sums)

    def _free_bytes(self, device: Any) -> int:
        cuda = self.module.cuda
        cached = cuda.memory_reserved(device) - cuda.memory_allocated(device)
        return int(cuda.mem_get_info(device)[0] + cached)

    def assign(self, array: Any, source: Any) -> None:
        if array.shape != source.shape:  # An operator has resized its `out`.
            array.resize_(source.shape)
        if 0 in array.stride():  # PyTorch refuses to write one place twice.
            once = tuple(slice(None if step else 1) for step in array.stride())
            array, source = array.data[once], source[once]
        if array.device == source.device:
            array.data.copy_(source)
            return
        # A copy between devices may need a temporary as large as itself.
        for piece, other in zip(pieces(array.data), pieces(source), strict=True):
            piece.copy_(other)

    def beside(self, piece: Any, other: Any) -> Any:
        return piece.data.to(other.device)

    def _bits(self, array: Any) -> Any:
        if not array.is_floating_point():
            return array.data
        return array.data.resolve_neg().view(getattr(self.module, f"int{8 * array.element_size()}"))

    def differs(self, a: Any, b: Any) -> Any:
        if a.dtype == b.dtype and not a.is_complex():
            return self._bits(a) != self._bits(b)
        return (a != b) & ((a == a) | (b == b))

    def is_same(self, a: Any, b: Any) -> bool:
        if a.is_complex():
            return super().is_same(a, b)
        return bool(self._bits(a).equal(self._bits(b)))

    def epsilon(self, array: Any) -> float:
        is_inexact = array.is_floating_point() or array.is_complex()
        return float(self.module.finfo(array.dtype).eps) if is_inexact else 0.0

    def doubles(self, array: Any) -> list[Any]:
        parts = [array.real, array.imag] if array.is_complex() else [array]
        return [part.double() for part in parts]

    def fetched(self, rows: list[list[Any]]) -> list[list[float]]:
        # A column has one type, so it converts in one operation.
        columns = [self.module.stack(it).double() for it in zip(*rows, strict=True)]
        return self.module.stack(columns, 1).tolist() if rows else []

    def unlike(self, array: Any) -> Any:
        return (array == 0).to(array.dtype)

    def may_overlap(self, a: Any, b: Any) -> bool:
        if not a.layout == b.layout == self.module.strided:
            return True
        return bool(a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr())

    def constant_like(self, array: Any, value: float) -> Any:
        return array.data.new_full((), value).expand(array.shape)

    def randomised(self, array: Any, seed: int, fills: bool, is_gentle: bool) -> Any:
        torch, data = self.module, array.data
        offset, span = data.storage_offset(), span_of(data.shape, data.stride())
        # A kernel may read around a view, so all of the storage is copied unless it is far larger.
        # Either way the copy is aligned as the view is, since Triton compiles for the alignment.
        whole = data.untyped_storage().nbytes() // data.element_size()
        is_whole = whole <= 4 * span + _PIECE
        first = 0 if is_whole else offset - offset % 256
        flat = data.as_strided((whole if is_whole else offset + span - first,), (1,), first).clone()
        generator = torch.Generator(data.device).manual_seed(seed)
        for piece in pieces(flat[offset - first : offset - first + span]):
            shape = piece.shape if fills or not is_gentle else (1,)
            noise = torch.rand(shape, generator=generator, device=data.device, dtype=torch.float32)
            values = piece.float() if piece.element_size() < 4 else piece
            piece.copy_(_randomised(values, noise, fills, is_gentle))
        twin = flat.as_strided(data.shape, data.stride(), offset - first)
        return twin.data.requires_grad_(array.requires_grad)


Arrays = NumPyArrays
_TORCH_TYPES = {
    "fp64": "float64",
    "fp32": "float32",
    "fp16": "float16",
    "bf16": "bfloat16",
    "fp8e4nv": "float8_e4m3fn",
    "fp8e4b8": "float8_e4m3fnuz",
    "fp8e5": "float8_e5m2",
    "fp8e5b16": "float8_e5m2fnuz",
}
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
            return _library(library, module)
    return None


@functools.cache
def _library(kind: type[Arrays], module: Any) -> Arrays:
    """A library has one instance, which its array class and all subclasses share."""
    return kind(module)


def library_of(value: object) -> Arrays | None:
    """`None` for anything but an array."""
    return _library_of_type(type(value))  # type: ignore[arg-type]


def library_for(array: object) -> Arrays:
    library = library_of(array)
    assert library
    return library


def dtype_of(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


def is_inexact(array: Any) -> bool:
    return library_for(array).epsilon(array) > 0


def may_overlap(a: Any, b: Any) -> bool:
    """One library's array can be a view of another's, and then neither can tell."""
    library, other = library_for(a), library_for(b)
    return library.may_overlap(a, b) if library is other else library.device(a) == other.device(b)


def copied(array: Any) -> Any:
    """A copy on the array's device or, for a tensor that does not fit there, in main memory."""
    return library_for(array).copy(array)


def assign(array: Any, source: Any) -> None:
    library_for(array).assign(array, source)


def is_same_array(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    # Each piece costs a wait for the device, and this comparison needs little memory.
    is_apart = getattr(a, "device", None) != getattr(b, "device", None)
    size = _PIECE if is_apart else 8 * _PIECE
    if not is_apart and 0 < math.prod(a.shape) <= size:
        return library_for(a).is_same(a, b)
    return all(library_for(a).is_same(*pair) for pair in aligned_pieces(a, b, size=size))


def is_out_of_memory(error: BaseException) -> bool:
    is_torchs = type(error).__name__ == "OutOfMemoryError" or "can't allocate memory" in str(error)
    return is_torchs or isinstance(error, MemoryError)


def _fits_main_memory(size: int) -> bool:
    return size < _SMALL_BYTES or size <= available_bytes() // 2


def _require_main_memory(size: int) -> None:
    """Linux grants more memory than it has, and then kills the process that touches it."""
    if not _fits_main_memory(size):
        raise MemoryError


def available_bytes() -> int:
    try:
        with open("/proc/meminfo", encoding="ascii") as lines:
            return next(int(it.split()[1]) << 10 for it in lines if it.startswith("MemAvailable"))
    except (OSError, StopIteration):
        return sys.maxsize


def is_abstract(values: Iterable[Any]) -> bool:
    """Whether PyTorch is tracing or transforming the call, so that trial runs would mean nothing."""
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    tensors = (it for it in values if isinstance(it, torch.Tensor))
    is_transformed = torch._C._are_functorch_transforms_active() or torch.jit.is_tracing()
    return is_transformed or any(
        it.is_meta or type(it).__name__ in ("FakeTensor", "FunctionalTensor") for it in tensors
    )


def is_reinterpreted(value: object) -> bool:
    """Whether the value comes from `triton.reinterpret`."""
    return (
        type(value).__name__ == "TensorWrapper"
        and library_of(getattr(value, "base", 0)) is not None
    )


def reinterpreted(wrapper: Any) -> Any:
    """The wrapped tensor, viewed as the type that the kernel sees if PyTorch has that type."""
    name = str(wrapper.dtype).removeprefix("torch.")
    dtype = getattr(sys.modules["torch"], _TORCH_TYPES.get(name, name), None)
    fits = getattr(dtype, "itemsize", None) == wrapper.base.element_size()
    return wrapper.base.data.view(dtype) if fits else wrapper.base.data


def reinterpreted_like(wrapper: Any, tensor: Any) -> Any:
    return type(wrapper)(tensor.view(wrapper.base.dtype), wrapper.dtype)


def parts(
    value: Any, path: str, is_result: bool = False, holders: tuple[int, ...] = ()
) -> Iterator[tuple[str, Any]]:
    """A value and all that it holds, each with the path that leads to it."""
    if id(value) in holders:
        return
    yield path, reinterpreted(value) if is_reinterpreted(value) else value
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


def pieces(array: Any, size: int = _PIECE) -> Iterator[Any]:
    if math.prod(array.shape) <= size:
        yield array
    elif len(array) == 1:
        yield from pieces(array[0], size)
    else:
        yield from pieces(array[: len(array) // 2], size)
        yield from pieces(array[len(array) // 2 :], size)


def piece_size(array: Any) -> int:
    """A comparison holds several doubles for each element of a piece."""
    return min(max(math.prod(array.shape) // 32, _PIECE // 4), _PIECE)


def aligned_pieces(*arrays: Any, size: int | None = None) -> Iterator[list[Any]]:
    """Yields matching pieces of arrays of one shape, on one device. A `None` stays `None`."""
    if not math.prod(arrays[0].shape):
        return
    size = size or piece_size(arrays[0])
    library = library_for(arrays[0])
    home = next((it for it in arrays if getattr(it, "is_cuda", False)), arrays[0])
    split = (itertools.repeat(None) if it is None else pieces(it, size) for it in arrays)
    for row in zip(*split, strict=False):
        yield [None if it is None else library.beside(it, home) for it in row]
