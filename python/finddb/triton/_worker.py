"""Compiles a kernel in a process that has no GPU."""

import hashlib
import importlib
import os
import pickle
from contextlib import suppress
from typing import Any

import triton
from triton._C import libtriton


class _Driver:
    """A kernel may ask for its target while it compiles."""

    target: Any = None
    shared_memory_limit = 0

    def get_current_target(self) -> Any:
        return self.target


_driver = _Driver()


def cache_key(source: Any, target: Any, options: dict[str, Any]) -> str:
    """What Triton's `compile` files the kernel under."""
    backend = triton.compiler.make_backend(target)
    parsed, variables = backend.parse_options(options), libtriton.get_cache_invalidating_env_vars()
    key = triton.runtime.cache.get_cache_key(source, backend, parsed, variables)
    return hashlib.sha256(key.encode()).hexdigest()


def prepare() -> None:
    """Does once, before the workers are forked, what each would have to do."""
    importlib.import_module("triton.compiler.code_generator")
    triton.runtime.driver.set_active(_driver)
    triton.runtime.cache.triton_key()
    to_llvm = libtriton.llvm.to_module

    # Triton notices only at the launch, and most of the compiler's time is still to come here.
    def unless_too_big(module: Any, *args: Any) -> Any:
        shared = module.get_int_attr("ttg.shared") or 0
        if shared > _driver.shared_memory_limit:
            raise triton.OutOfResources(shared, _driver.shared_memory_limit, "shared memory")
        return to_llvm(module, *args)

    with suppress(AttributeError):
        libtriton.llvm.to_module = unless_too_big


def build(environment: dict[str, str], payload: bytes) -> tuple[str, str]:
    """Gives `done`, `unable` if the program must compile it itself, or a failure's kind and text."""
    try:
        if os.environ != environment:
            os.environ.clear()
            os.environ.update(environment)
        source, target, options, key, _driver.shared_memory_limit = pickle.loads(payload)
        _driver.target = target
        if cache_key(source, target, options) != key:
            return "unable", "the worker's Triton is set up in another way"
        triton.compile(source, target, options)
    except triton.OutOfResources as error:
        return "limit", f"OutOfResources: {error}"
    except Exception as error:
        # Any other error may come from what the copy of the kernel lacks.
        return "unable", repr(error)
    return "done", ""
