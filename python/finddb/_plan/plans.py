"""Runs the winner among the built-in solvers on the caller's arrays and stream."""

import logging
import os
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from .. import _native
from .._arrays import dtype_of
from .._command import installed_script
from .._db import Answer, FindDb, Layer, Setting, default_db, layer_of, scope
from .._tuner import untraced
from .memory import Memory, memory_of, on_current_gpu

# The arrays' name for each type of a key.
TYPES = {
    "FP32": "float32",
    "FP16": "float16",
    "BF16": "bfloat16",
    "FP64": "float64",
    "INT8": "int8",
    "INT32": "int32",
    "INT64": "int64",
    "FP8": "float8_e4m3fn",
    "BF8": "float8_e5m2",
}


class Operand(NamedTuple):
    """One of the arrays that a plan takes."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""
    is_written: bool


class Plan:
    """A compiled winner, from `finddb.plan`. Call it with an array for each of its `operands`.

    On a GPU, a call puts the kernels on the current stream of the arrays' library, and does not
    wait for them. That stream may be capturing a graph.
    """

    def __init__(self, native: _native.Plan, ordinal: int) -> None:
        self.answer = Answer(**native.answer())
        self.solver = native.solver
        self.device = "cpu" if native.backend == "cpu" else f"{native.backend}:{ordinal}"
        self.operands = tuple(
            Operand(name, TYPES.get(dtype, dtype), *_unzipped(axes), is_written)
            for (name, dtype, axes), is_written in native.arrays()
        )
        self._run, self._workspace = native.run, native.workspace
        self._ordinal = None if self.device == "cpu" else ordinal
        self._accepted: list[Hashable] | None = None

    def __repr__(self) -> str:
        return f"<finddb.Plan of {self.answer.problem} by {self.solver} on {self.device}>"

    def __call__(self, *arrays: Any) -> None:
        untraced(self._call)(arrays)

    def _call(self, arrays: Sequence[Any]) -> None:
        traits = [memory_of(it).traits(it) for it in arrays]
        if traits != self._accepted:
            self._check(arrays)
            self._accepted = traits
        memory = memory_of(arrays[0])
        self._launch(memory, arrays)
        for operand, array in zip(self.operands, arrays, strict=True):
            if operand.is_written:
                memory.note_written(array)

    def _launch(self, memory: Memory, arrays: Sequence[Any]) -> None:
        workspace = memory.workspace(arrays[0], self._workspace) if self._workspace else None
        self._run(
            [*map(memory.address, arrays)],
            0 if workspace is None else memory.address(workspace),
            0 if self._ordinal is None else memory.stream(self._ordinal),
        )

    def _check(self, arrays: Sequence[Any]) -> None:
        if len(arrays) != len(self.operands):
            names = ", ".join(it.name for it in self.operands)
            raise TypeError(f"{self.answer.problem} takes {names}, and got {len(arrays)} arrays")
        memory = common_memory(arrays)
        for operand, array in zip(self.operands, arrays, strict=True):
            name = f"`{operand.name}` of {self.answer.problem}"
            check_use(name, array, self.device, operand.dtype, operand.is_written)
            shape, strides = tuple(array.shape), memory.strides(array)
            given, wanted = long_axes(shape, strides), long_axes(operand.shape, operand.strides)
            if _unzipped(given)[0] != _unzipped(wanted)[0]:
                raise ValueError(f"{name} must have the shape {operand.shape}, not {shape}")
            if given != wanted:
                raise ValueError(f"{name} must have the strides {operand.strides}, not {strides}")


def plan(
    problem: str,
    *,
    alpha: float | None = None,
    beta: float | None = None,
    device: str | None = None,
    db: FindDb | None = None,
    **settings: Setting,
) -> Plan:
    """Finds the fastest built-in solver of a GEMM or a convolution, and compiles it.

    Args:
        problem: A key such as `gemm-TN-4096x16x1024-BF16`.
        alpha, beta: A GEMM's scalars, in place of those of the key.
        device: `cpu`, `cuda:N` or `hip:N`. By default it is that of `db` or `FINDDB_DEVICE`, or the
            current GPU of PyTorch or CuPy, or else the first GPU that there is, or the CPU.
        db: The stores, in place of the default ones.
        settings: As for `autotune`.
    """
    db, example = db or default_db(), on_current_gpu()
    memory = None if example is None else memory_of(example)
    device = device or db._device or os.environ.get("FINDDB_DEVICE")
    device = str(device or (memory.device(example) if memory else "auto")).strip().lower()
    return planned(problem, (alpha, beta), device, memory, db, (*scope(), layer_of(settings)))


def planned(
    problem: str,
    scalars: tuple[float | None, float | None],
    device: str,
    memory: Memory | None,
    db: FindDb,
    layers: Sequence[Layer],
) -> Plan:
    handle = db._handle(device, None if device == "cpu" else installed_script())
    ordinal = int(device.partition(":")[2]) if device.startswith(("cuda:", "hip:")) else 0
    stream, is_captured = None, False
    if memory and device != "cpu":
        stream, is_captured = memory.stream(ordinal), memory.is_capturing(ordinal)
        if not is_captured:
            # The caller's queued work would disturb the times.
            memory.synchronize(ordinal)
    made = Plan(_native.Plan(handle, _native.Settings(layers), problem, scalars, stream), ordinal)
    if is_captured and made.answer.provisional:
        message = "%s cannot be tuned during a capture, so the graph keeps a guess: call it before"
        logging.getLogger("finddb").warning(message, made.answer.problem)
    return made


def common_memory(arrays: Iterable[Any]) -> Memory:
    first, *others = dict.fromkeys(map(memory_of, arrays))
    if others:
        names = " and ".join(it.module.__name__ for it in (first, *others))
        raise TypeError(f"the arrays must be of one library, not of {names}")
    return first


def check_use(name: str, array: Any, device: str, dtype: str, is_written: bool) -> None:
    memory = memory_of(array)
    if memory.device(array) != device:
        raise ValueError(f"{name} must be on {device}, not on {memory.device(array)}")
    if dtype_of(array) != dtype:
        raise TypeError(f"{name} must be of {dtype}, not {dtype_of(array)}")
    if fault := memory.fault(array, is_written):
        raise ValueError(f"{name} {fault}")


def long_axes(shape: Sequence[int], strides: Sequence[float]) -> list[tuple[int, float]]:
    """An axis of size 1 may have any stride, or be missing."""
    return [axis for axis in zip(shape, strides, strict=True) if axis[0] != 1]


def _unzipped(axes: Sequence[tuple[int, Any]]) -> tuple[tuple[int, ...], tuple[Any, ...]]:
    return tuple(it[0] for it in axes), tuple(it[1] for it in axes)
