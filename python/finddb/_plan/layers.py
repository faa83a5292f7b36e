"""A model's linear layer, with a plan for each shape that it meets."""

import itertools
import math
import time
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from .._arrays import dtype_of
from .._db import FindDb, Layer, default_db, scope
from .._key import remember
from .._tuner import untraced
from .memory import Memory, memory_of
from .plans import TYPES, Plan, check_use, common_memory, long_axes, planned

# A provisional answer is looked up again after this many seconds.
_RETRY_SECONDS = 1.0


class _Site(NamedTuple):
    """What `linear` does with arguments of one kind. Without a plan, the result is empty."""

    plan: Plan | None
    shape: tuple[int, ...]
    retry_at: float | None


_sites: dict[Hashable, _Site] = {}


def linear(x: Any, weight: Any, bias: Any = None, *, db: FindDb | None = None) -> Any:
    """`x @ weight.T + bias` by the fastest built-in solver, which a new shape's first call finds.

    It takes arrays of PyTorch, CuPy or NumPy, and records no gradient.
    """
    return untraced(_linear)(x, weight, bias, db)


def _linear(x: Any, weight: Any, bias: Any, db: FindDb | None) -> Any:
    memory, db, layers = memory_of(x), db or default_db(), scope()
    of_bias = None if bias is None else memory_of(bias).traits(bias)
    key = memory.traits(x), memory_of(weight).traits(weight), of_bias, db, layers
    site = _sites.get(key)
    if site is None or (site.retry_at is not None and _is_due(site, memory)):
        site = _site(x, weight, bias, db, layers)
        remember(_sites, key, site)
    y = memory.empty(x, site.shape)
    if site.plan:
        site.plan._launch(memory, (weight, x, y) if bias is None else (weight, x, y, bias))
    return y


def _is_due(site: _Site, memory: Memory) -> bool:
    ordinal = site.plan._ordinal if site.plan else None
    is_captured = ordinal is not None and memory.is_capturing(ordinal)
    return time.monotonic() >= (site.retry_at or 0) and not is_captured


def _site(x: Any, weight: Any, bias: Any, db: FindDb, layers: Sequence[Layer]) -> _Site:
    arrays = {"x": x, "weight": weight} | ({} if bias is None else {"bias": bias})
    memory = common_memory(arrays.values())
    device, dtype = memory.device(x), dtype_of(x)
    if device != "cpu" and not device.startswith(("cuda:", "hip:")):
        raise ValueError(f"`x` must be on the CPU or a GPU, not on {device}")
    if dtype not in ("float16", "bfloat16", "float32", "float64"):
        raise TypeError(f"`x` must be of float16, bfloat16, float32 or float64, not {dtype}")
    for name, array in arrays.items():
        check_use(f"`{name}`", array, device, dtype, is_written=False)
    if weight.ndim != 2 or not x.ndim or x.shape[-1] != weight.shape[1] or not x.shape[-1]:
        shapes = f"{tuple(x.shape)} and {tuple(weight.shape)}"
        raise ValueError(f"`x` and `weight` must have the shapes (..., K) and (M, K), not {shapes}")
    (m, k), n = weight.shape, math.prod(x.shape[:-1])
    if bias is not None and tuple(bias.shape) != (m,):
        raise ValueError(f"`bias` must have the shape {(m,)}, not {tuple(bias.shape)}")
    shape = (*x.shape[:-1], m)
    if not m * n:
        return _Site(None, shape, None)

    def leading(name: str, array: Any) -> int:
        if step := _row_step(array.shape, memory.strides(array)):
            return step
        strides = memory.strides(arrays[name])
        raise ValueError(
            f"`{name}` must have contiguous, evenly spaced rows, not strides {strides}"
        )

    is_transposed = not _row_step(weight.shape, memory.strides(weight))
    lda, ldb = leading("weight", weight.T if is_transposed else weight), leading("x", x)
    type_name = next(name for name, it in TYPES.items() if it == dtype)
    problem = f"gemm-{'N' if is_transposed else 'T'}N-{m}x{n}x{k}-{type_name}_lda{lda}_ldb{ldb}"
    if bias is not None:
        leading("bias", bias)
        problem += f"_bias{type_name}"
    made = planned(problem, (None, None), device, memory, db, layers)
    is_captured = made._ordinal is not None and memory.is_capturing(made._ordinal)
    retry_at = time.monotonic() + (0 if is_captured else _RETRY_SECONDS)
    return _Site(made, shape, retry_at if made.answer.provisional else None)


def _row_step(shape: Sequence[int], strides: Sequence[float]) -> int | None:
    """The distance between an array's rows, if it is one matrix whose rows are contiguous."""
    outer = long_axes(shape[:-1], strides[:-1])
    step = outer[-1][1] if outer else shape[-1]
    is_even = all(a[1] == b[0] * b[1] for a, b in itertools.pairwise(outer))
    is_contiguous = shape[-1] == 1 or strides[-1] == 1
    return int(step) if is_even and is_contiguous and step == int(step) >= shape[-1] else None
