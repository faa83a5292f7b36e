"""Pickles a kernel by value, with just the globals that it names.

A worker cannot import a kernel's module: that would run the user's script, or start PyTorch.
"""

import ast
import builtins
import functools
import importlib
import io
import marshal
import pickle
import sys
import threading
import types
from collections.abc import Set as AbstractSet
from typing import Any

import triton

from .._fingerprint import names_in

# These belong to launching, and some hold the GPU's handles.
_LEFT_BEHIND = {"device_caches", "used_global_vals", "pre_run_hooks", "launch_metadata", "kernel"}
_LEFT_BEHIND |= {"_hash_lock", "compile", "run", "__globals__"}
# Only a kernel's text tells that it names these, which a worker has no need of.
_HEAVY = ("torch", "numpy", "jax", "cupy")


def dumps(value: object) -> bytes:
    buffer = io.BytesIO()
    _Pickler(buffer, pickle.HIGHEST_PROTOCOL).dump(value)
    return buffer.getvalue()


def _is_importable(module: object) -> bool:
    package = str(module).partition(".")[0]
    return package in ("triton", "finddb") or package in sys.stdlib_module_names - {"__main__"}


def _is_kernel(value: object) -> bool:
    return isinstance(value, triton.runtime.jit.JITCallable)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType) and _is_importable(value.__name__):
            return importlib.import_module, (value.__name__,)
        if isinstance(value, _Members):
            return _empty_module, (value.name,), value.members
        if _is_kernel(value):
            if (
                _is_importable(value.__module__)
                and _found(value.__module__, value.__name__) is value
            ):
                return _found, (value.__module__, value.__name__)
            state = {name: it for name, it in vars(value).items() if name not in _LEFT_BEHIND}
            state |= {
                "hash": value.cache_key,
                "fn": _Function(value.fn, *_names_in_text(value.src)),
            }
            return object.__new__, (type(value),), state, None, None, _fill_kernel
        if isinstance(value, types.FunctionType) and not _is_importable(value.__module__):
            names = frozenset(names_in(value.__code__))
            value = _Function(value, names, names)
        if isinstance(value, _Function):
            return value.reduced()
        if isinstance(value, getattr(sys.modules.get("torch"), "dtype", ())):
            return _Named, (str(value),)
        kind = value if isinstance(value, type) else type(value)
        if not (_is_importable(kind.__module__) or kind.__module__ is None):
            raise pickle.PicklingError(f"a worker would have to import {kind.__module__}")
        return NotImplemented


def _found(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name, None)


@functools.lru_cache(1024)
def _names_in_text(text: str) -> tuple[frozenset[str], frozenset[str]]:
    """The variables and the attributes. Annotations count too, which the code does not show."""
    nodes = list(ast.walk(ast.parse(text)))
    variables = frozenset(it.id for it in nodes if isinstance(it, ast.Name))
    return variables, frozenset(it.attr for it in nodes if isinstance(it, ast.Attribute))


class _Named:
    """Stands for one of PyTorch's types. A kernel that needs more than its name raises."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return self._name


class _Members:
    """A module of the user's, cut down to the members that a function may name."""

    def __init__(self, module: types.ModuleType, members: AbstractSet[str], path: set[str]) -> None:
        self.name = module.__name__
        is_needed = self.name not in path and self.name.partition(".")[0] not in _HEAVY
        names = members if is_needed else frozenset()
        self.members = _named(vars(module), names, members, path | {self.name})


def _named(
    scope: dict[str, Any], names: AbstractSet[str], members: AbstractSet[str], path: set[str]
) -> dict[str, Any]:
    def portable(value: Any) -> Any:
        is_users = isinstance(value, types.ModuleType) and not _is_importable(value.__name__)
        return _Members(value, members, path) if is_users else value

    return {name: portable(scope[name]) for name in names & scope.keys()}


class _Function:
    def __init__(
        self, function: types.FunctionType, names: AbstractSet[str], members: AbstractSet[str]
    ) -> None:
        self._function, self._names, self._members = function, names, members

    def reduced(self) -> Any:
        function, code = self._function, self._function.__code__
        # A local variable hides a global of the same name.
        names = self._names - set(code.co_varnames)
        scope = _named(function.__globals__, names, self._members, set())
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        captured = {name: it.cell_contents for name, it in cells.items()}
        held = ("__defaults__", "__kwdefaults__", "__module__", "__name__", "__qualname__")
        attributes = vars(function) | {name: getattr(function, name) for name in held}
        state = scope, _named(captured, captured.keys(), self._members, set()), attributes
        return _empty_function, (marshal.dumps(code),), state, None, None, _fill_function


def _empty_module(name: str) -> types.ModuleType:
    return types.ModuleType(name)


def _empty_function(marshalled: bytes) -> types.FunctionType:
    code = marshal.loads(marshalled)
    cells = tuple(types.CellType() for _ in code.co_freevars)
    return types.FunctionType(code, {"__builtins__": vars(builtins)}, closure=cells)


def _fill_function(function: types.FunctionType, state: tuple[dict[str, Any], ...]) -> None:
    scope, captured, attributes = state
    function.__globals__.update(scope, __name__=attributes["__module__"])
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        cell.cell_contents = captured[name]
    for name, value in attributes.items():
        setattr(function, name, value)


def _fill_kernel(kernel: Any, state: dict[str, Any]) -> None:
    vars(kernel).update(state, __globals__=state["fn"].__globals__, _hash_lock=threading.RLock())
    vars(kernel).update(used_global_vals={}, launch_metadata=None)
