"""What a launch needs of an array's library: addresses, the current stream and new memory."""

import functools
import sys
import threading
from collections.abc import Hashable
from typing import Any

from .._arrays import CuPyArrays, NumPyArrays, TorchArrays, library_of

# The largest workspace that is kept between calls. It has room for what cuBLASLt is given.
_KEPT_BYTES = 33 << 20


class NumPyMemory:
    def __init__(self, arrays: NumPyArrays) -> None:
        self.module = arrays.module
        self.arrays = arrays

    def traits(self, array: Any) -> Hashable:
        """All that the checks of an array depend on. It is taken at every call."""
        return array.dtype, array.shape, array.strides, array.flags.writeable

    def device(self, array: Any) -> str:
        return self.arrays.device(array) or "cpu"

    def strides(self, array: Any) -> tuple[float, ...]:
        """In elements."""
        size = array.itemsize
        return tuple(it / size if it % size else it // size for it in array.strides)

    def fault(self, array: Any, is_written: bool) -> str | None:
        """Why the array cannot be used, whatever its type and layout."""
        return "is read-only" if is_written and not array.flags.writeable else None

    def address(self, array: Any) -> int:
        return int(array.ctypes.data)

    def note_written(self, array: Any) -> None:
        """Tells the library that the array has changed behind its back."""

    def empty(self, like: Any, shape: tuple[int, ...]) -> Any:
        return self.module.empty(shape, like.dtype)

    def workspace(self, like: Any, size: int) -> Any:
        """Memory for the next launch on the current stream."""
        return self.module.empty(size, "uint8")

    def stream(self, ordinal: int) -> int:
        return 0

    def is_capturing(self, ordinal: int) -> bool:
        return False

    def synchronize(self, ordinal: int) -> None:
        """Waits for the current stream."""


class CuPyMemory(NumPyMemory):
    def traits(self, array: Any) -> Hashable:
        return array.dtype, array.shape, array.strides, array.device.id

    def fault(self, array: Any, is_written: bool) -> str | None:
        return None

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def empty(self, like: Any, shape: tuple[int, ...]) -> Any:
        with like.device:
            return super().empty(like, shape)

    def workspace(self, like: Any, size: int) -> Any:
        with like.device:
            if not self.is_capturing(like.device.id):
                return super().workspace(like, size)
            # CuPy's pool would give the memory to others while a graph still uses it. This way the
            # graph allocates it, and frees it after the launch, when the array is dropped.
            return self.module.ndarray(size, "uint8", self.module.cuda.malloc_async(size))

    def stream(self, ordinal: int) -> int:
        return int(self.module.cuda.get_current_stream(ordinal).ptr)

    def is_capturing(self, ordinal: int) -> bool:
        cuda = self.module.cuda
        return not cuda.runtime.is_hip and bool(cuda.get_current_stream(ordinal).is_capturing())

    def synchronize(self, ordinal: int) -> None:
        with self.module.cuda.Device(ordinal):
            self.module.cuda.get_current_stream(ordinal).synchronize()


class TorchMemory(NumPyMemory):
    def __init__(self, arrays: NumPyArrays) -> None:
        super().__init__(arrays)
        self._kept = threading.local()

    def traits(self, array: Any) -> Hashable:
        is_tracked = array.requires_grad and self.module.is_grad_enabled()
        return array.dtype, array.shape, array.stride(), array.device, is_tracked, array.is_neg()

    def device(self, array: Any) -> str:
        return super().device(array) if array.is_cuda else str(array.device)

    def strides(self, array: Any) -> tuple[float, ...]:
        return tuple(array.stride())

    def fault(self, array: Any, is_written: bool) -> str | None:
        if array.requires_grad and self.module.is_grad_enabled():
            return "requires a gradient, which finddb does not record: use torch.no_grad()"
        return "is a negated view: use resolve_neg()" if array.is_neg() else None

    def address(self, array: Any) -> int:
        return array.data_ptr()  # type: ignore[no-any-return]

    def note_written(self, array: Any) -> None:
        self.module.autograd.graph.increment_version(array)

    def empty(self, like: Any, shape: tuple[int, ...]) -> Any:
        return like.new_empty(shape)

    def workspace(self, like: Any, size: int) -> Any:
        native, ordinal = self.module._C, like.get_device()
        is_current = ordinal >= 0 and ordinal == native._cuda_getDevice()
        if not is_current or size > _KEPT_BYTES or native._cuda_isCurrentStreamCapturing():
            # The allocator reuses it only later on the same stream, and keeps it for a graph.
            return like.new_empty(size, dtype=self.module.uint8)
        # Allocating takes a good part of a call, so each thread keeps one for each stream.
        kept, key = vars(self._kept), f"{ordinal} {self.stream(ordinal)}"
        if (workspace := kept.get(key)) is None or workspace.numel() < size:
            workspace = kept[key] = like.new_empty(size, dtype=self.module.uint8)
        return workspace

    def stream(self, ordinal: int) -> int:
        # `current_stream` takes longer than a launch.
        return self.module._C._cuda_getCurrentRawStream(ordinal)  # type: ignore[no-any-return]

    def is_capturing(self, ordinal: int) -> bool:
        with self.module.cuda.device(ordinal):
            return bool(self.module.cuda.is_current_stream_capturing())

    def synchronize(self, ordinal: int) -> None:
        self.module.cuda.current_stream(ordinal).synchronize()


Memory = NumPyMemory
_KINDS = {NumPyArrays: NumPyMemory, CuPyArrays: CuPyMemory, TorchArrays: TorchMemory}
_BY_TYPE: dict[type, Memory] = {}


def memory_of(array: object) -> Memory:
    """Raises `TypeError` for anything but an array."""
    if memory := _BY_TYPE.get(type(array)):
        return memory
    if (arrays := library_of(array)) is None:
        raise TypeError(f"expected an array of PyTorch, CuPy or NumPy, not {type(array).__name__}")
    return _BY_TYPE.setdefault(type(array), _memory(arrays))


@functools.cache
def _memory(arrays: NumPyArrays) -> Memory:
    return _KINDS[type(arrays)](arrays)


def on_current_gpu() -> Any:
    """An empty array on the current GPU of PyTorch or CuPy, if the program uses one."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        return torch.empty(0, device="cuda")
    cupy = sys.modules.get("cupy")
    return cupy.empty(0) if cupy and cupy.is_available() else None
