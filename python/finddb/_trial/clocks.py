"""Times runs on the CPU, or by events on the stream that the caller is working on."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

from .. import _native
from .._arrays import is_out_of_memory, library_of

T = TypeVar("T")
Work = Callable[[], object]

# More than any GPU's last cache. Writing this much also keeps the GPU busy while Python makes the
# next launch, so that the events enclose the kernel and not the wait for it.
_FLUSH_BYTES = 256 << 20
_MIN_FLUSH_BYTES = 16 << 20
# A kernel's run is repeated, behind a longer flush, if the GPU had to wait for its launch.
_MAX_LATE_RUNS, _MAX_FLUSHES = 8, 32

# Its `is_held` is set while this thread has a device's lock, which cannot be taken twice.
_device_lock = threading.local()


class Clock:
    """The CPU's."""

    # A sample is the median of as many runs as fit in this time, each with its overhead.
    sample_ms = 0.5
    overhead_ms = 0.03

    def __init__(self, device: str) -> None:
        self.device = device

    def entered(self) -> AbstractContextManager[Any]:
        """Makes the device the current one."""
        return nullcontext()

    def is_capturing(self) -> bool:
        return False

    def can_run(self) -> bool:
        """Whether trial runs are possible: the device works, and no graph is being captured."""
        try:
            if self.is_capturing():
                return False
            self.synchronize()
        except Exception:
            return False
        return True

    def synchronize(self) -> None:
        """Waits for the work in flight, and raises its errors."""

    def alone(self, work: Callable[[], T]) -> T:
        """Does `work` while no other measurement of finddb's, in any process, uses the device."""
        return work()

    def reserved(self) -> AbstractContextManager[Any]:
        """Holds the memory that timing needs, so that a lack of it is not blamed on a config."""
        return nullcontext()

    def times_ms(self, count: int, prepare: Work, run: Work, is_launch: bool) -> list[float]:
        """`is_launch` says that `run` only launches a kernel, so that its own time must not count."""
        times = []
        for _ in range(count):
            prepare()
            start = time.perf_counter_ns()
            result = run()
            times.append(max(time.perf_counter_ns() - start, 1) / 1e6)
            del result
        return times


class _GpuClock(Clock):
    sample_ms = 3.0
    overhead_ms = 0.1

    def __init__(self, device: str, module: Any) -> None:
        super().__init__(device)
        self._module = module
        self._index = int(device.partition(":")[2] or 0)
        self._events: list[Any] = []
        self._scratch: Any = None
        self._flushes = 1

    def alone(self, work: Callable[[], T]) -> T:
        if getattr(_device_lock, "is_held", False):
            return work()
        _device_lock.is_held = True
        try:
            return _native.with_device_lock(self._pci_address(), work)
        finally:
            _device_lock.is_held = False

    @contextmanager
    def reserved(self) -> Iterator[None]:
        size = min(max(self._cache_bytes(), _MIN_FLUSH_BYTES), _FLUSH_BYTES)
        while self._scratch is None:
            try:
                self._scratch = self._allocate(size // 8)
            except Exception as error:
                size //= 2
                if size < _MIN_FLUSH_BYTES or not is_out_of_memory(error):
                    raise
        self._flushes = max(self._flushes, _FLUSH_BYTES // size)
        try:
            yield
        finally:
            self._scratch = None

    def times_ms(self, count: int, prepare: Work, run: Work, is_launch: bool) -> list[float]:
        self._events = self._events + [self._event() for _ in range(2 * count - len(self._events))]
        pairs = list(zip(self._events[: 2 * count : 2], self._events[1::2], strict=False))
        stream, late_runs = self._stream(), 0 if is_launch else _MAX_LATE_RUNS
        # A head start for Python over the GPU.
        if pairs:
            self._flush(self._flushes)
        for start, end in pairs:
            while True:
                prepare()
                self._flush(self._flushes)
                start.record(stream)
                run()
                end.record(stream)
                if late_runs == _MAX_LATE_RUNS or not self._has_passed(start):
                    break
                late_runs += 1
                self._flushes = min(self._flushes + 2, _MAX_FLUSHES)
        self.synchronize()
        return [max(self._elapsed_ms(start, end), 1e-6) for start, end in pairs]

    def synchronize(self) -> None:
        self._stream().synchronize()

    def _stream(self) -> Any:
        raise NotImplementedError

    def _event(self) -> Any:
        raise NotImplementedError

    def _elapsed_ms(self, start: Any, end: Any) -> float:
        raise NotImplementedError

    def _has_passed(self, event: Any) -> bool:
        raise NotImplementedError

    def _cache_bytes(self) -> int:
        return _FLUSH_BYTES

    def _flush(self, times: int) -> None:
        """Overwrites the scratch array in one launch, since Python's launches are nearly as slow."""
        raise NotImplementedError

    def _allocate(self, words: int) -> Any:
        raise NotImplementedError

    def _pci_address(self) -> str:
        raise NotImplementedError


class _TorchClock(_GpuClock):
    def entered(self) -> AbstractContextManager[Any]:
        return self._module.cuda.device(self._index)  # type: ignore[no-any-return]

    def is_capturing(self) -> bool:
        return bool(self._module.cuda.is_current_stream_capturing())

    def _stream(self) -> Any:
        return self._module.cuda.current_stream(self._index)

    def _event(self) -> Any:
        return self._module.cuda.Event(enable_timing=True)

    def _elapsed_ms(self, start: Any, end: Any) -> float:
        return float(start.elapsed_time(end))

    def _has_passed(self, event: Any) -> bool:
        return bool(event.query())

    def _cache_bytes(self) -> int:
        # AMD's GPUs have a larger cache behind this one.
        gpu = (
            None
            if self._module.version.hip
            else self._module.cuda.get_device_properties(self._index)
        )
        return getattr(gpu, "L2_cache_size", _FLUSH_BYTES)

    def _flush(self, times: int) -> None:
        self._scratch.expand(times, -1).fill_(0)

    def _allocate(self, words: int) -> Any:
        return self._module.empty(words, dtype=self._module.int64, device=f"cuda:{self._index}")

    def _pci_address(self) -> str:
        gpu = self._module.cuda.get_device_properties(self._index)
        if not hasattr(gpu, "pci_bus_id"):
            # An old PyTorch does not tell, so this keeps out only other Python processes.
            return str(getattr(gpu, "uuid", self._index))
        return f"{gpu.pci_domain_id:04x}:{gpu.pci_bus_id:02x}:{gpu.pci_device_id:02x}.0"


class _CuPyClock(_GpuClock):
    def entered(self) -> AbstractContextManager[Any]:
        return self._module.cuda.Device(self._index)  # type: ignore[no-any-return]

    def is_capturing(self) -> bool:
        try:
            return bool(self._stream().is_capturing())
        except RuntimeError:  # CuPy cannot capture on every platform.
            return False

    def _stream(self) -> Any:
        return self._module.cuda.get_current_stream()

    def _event(self) -> Any:
        return self._module.cuda.Event()

    def _elapsed_ms(self, start: Any, end: Any) -> float:
        return float(self._module.cuda.get_elapsed_time(start, end))

    def _has_passed(self, event: Any) -> bool:
        return bool(event.done)

    def _flush(self, times: int) -> None:
        self._module.broadcast_to(self._scratch, (times, self._scratch.size)).fill(0)

    def _allocate(self, words: int) -> Any:
        return self._module.empty(words, dtype="int64")

    def _pci_address(self) -> str:
        return str(self._module.cuda.Device(self._index).pci_bus_id)


_GPU_CLOCKS = {"torch": _TorchClock, "cupy": _CuPyClock}


def clock_for(values: Iterable[Any], device: str | None) -> Clock:
    """The clock of the first array that is on a GPU, or else that of `device`."""
    for value in values:
        if (library := library_of(value)) and (found := library.device(value)):
            return _GPU_CLOCKS[library.module.__name__](found, library.module)
    named = (device or "").strip().lower()
    if named.partition(":")[0] in ("gpu", "cuda", "hip"):
        for name, clock in _GPU_CLOCKS.items():
            if name in sys.modules:
                return clock(named, sys.modules[name])
        raise ValueError(f"timing a function on `{device}` needs PyTorch or CuPy to be imported")
    return Clock(device or "cpu")
