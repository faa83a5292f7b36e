"""Walks all that arguments refer to, and rebuilds them around other values."""

import array
import copy
import enum
import functools
import inspect
import io
import logging
import numbers
import pathlib
import queue
import struct
import sys
import threading
import types
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .._arrays import is_reinterpreted, library_of, reinterpreted, reinterpreted_like
from .generators import is_generator

CONTAINERS = (list, dict, set, bytearray, deque, array.array)
SCALARS = (numbers.Number, str, bytes, type(None))
# Code and a process's shared services are not part of a call's data.
_NOT_DATA = (
    type,
    types.ModuleType,
    types.FunctionType,
    types.BuiltinFunctionType,
    enum.Enum,
    pathlib.PurePath,
    logging.Logger,
    logging.Handler,
    threading.Thread,
    threading.Condition,
    threading.Event,
    threading.Semaphore,
)
_NOT_DATA_PACKAGES = {"finddb", "concurrent", "asyncio", "multiprocessing"}
# Apart from arrays and generators, these packages' native objects are types, handles and locks.
_STATELESS_PACKAGES = {
    "builtins",
    "numpy",
    "torch",
    "cupy",
    "triton",
    "_thread",
    "weakref",
    "typing",
}
_BY_IDENTITY = (None, vars(object)["__hash__"])
_POINTER = struct.calcsize("P")


class Attribute(NamedTuple):
    name: str


class Node(NamedTuple):
    path: str
    value: Any
    argument: str
    is_attribute: bool
    """Whether the path goes through an object."""


def walk(named: Mapping[str, Any]) -> Iterator[Node]:
    """Yields every value under its shortest path. Only scalars may come more than once."""
    todo = deque(Node(name, value, name, False) for name, value in named.items())
    seen: dict[int, Any] = {}
    while todo:
        node = todo.popleft()
        if isinstance(node.value, SCALARS):
            yield node
        elif id(node.value) not in seen:
            seen[id(node.value)] = node.value
            if is_reinterpreted(node.value):
                yield node._replace(value=reinterpreted(node.value))
                continue
            yield node
            for key, item in items_of(node.value):
                is_named = isinstance(key, Attribute)
                path = f"{node.path}.{key.name}" if is_named else f"{node.path}[{key!r}]"
                todo.append(Node(path, item, node.argument, node.is_attribute or is_named))


def items_of(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict | types.MappingProxyType):
        yield from list(value.items())
    elif isinstance(value, list | tuple | deque):
        yield from enumerate(list(value))
    elif isinstance(value, types.MethodType | types.BuiltinMethodType):
        yield Attribute("__self__"), value.__self__
    elif isinstance(value, functools.partial):
        yield from ((Attribute(it), getattr(value, it)) for it in ("func", "args", "keywords"))
    elif library_of(value) and getattr(value.dtype, "kind", "") == "O":
        yield from (it for it in enumerate(value.flat) if not isinstance(it[1], SCALARS))
    elif library_of(value) and getattr(value, "is_leaf", False) and value.grad is not None:
        yield Attribute("grad"), value.grad
    if has_attributes(value):
        held = attributes(value)
        if type(value).__name__ == "TensorDescriptor":  # The rest of it follows the config.
            held = {"base": held.get("base")}
        yield from ((Attribute(name), item) for name, item in held.items())


def is_table(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series)


def _package(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _is_data(value: object) -> bool:
    if isinstance(value, _NOT_DATA + SCALARS) or _package(type(value)) in _NOT_DATA_PACKAGES:
        return False
    if _package(type(value)) == "triton":
        return type(value).__name__ == "TensorDescriptor"
    if _package(type(value)) == "pandas":
        return isinstance(value, sys.modules["pandas"].api.extensions.ExtensionArray)
    return not (library_of(value) or is_table(value) or is_generator(value))


def has_attributes(value: object) -> bool:
    kind: type = type(value)
    return bool(_has_dict(kind) or _slots(kind)) and _is_data(value)


@functools.cache
def _has_dict(kind: type) -> bool:
    """A few of Python's own types, such as `TypeVar`, have one that they do not show."""
    return bool(kind.__dictoffset__) and any("__dict__" in vars(it) for it in kind.__mro__)


@functools.cache
def _slots(kind: type) -> dict[str, Any]:
    classes = [it for it in kind.__mro__ if "__slots__" in vars(it)]
    members = (item for it in classes for item in vars(it).items())
    return {name: it for name, it in members if isinstance(it, types.MemberDescriptorType)}


def attributes(value: Any) -> dict[str, Any]:
    kind: type = type(value)
    held = dict(vars(value)) if _has_dict(kind) else {}
    for name, slot in _slots(kind).items():
        try:
            held[name] = slot.__get__(value)
        except AttributeError:  # The slot is empty.
            continue
    return held


def set_attributes(value: Any, wanted: Mapping[str, Any]) -> None:
    """Bypasses `__setattr__`, which may refuse or have effects of its own."""
    kind: type = type(value)
    slots, held = _slots(kind), attributes(value)
    for name in held.keys() - wanted.keys():
        if name in slots:
            slots[name].__delete__(value)
        else:
            del vars(value)[name]
    for name, item in wanted.items():
        if name in held and held[name] is item:
            continue
        if name in slots:
            slots[name].__set__(value, item)
        else:
            vars(value)[name] = item


def _has_native_state(kind: type) -> bool:
    pointers = len(_slots(kind)) + (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    return kind.__basicsize__ > object.__basicsize__ + pointers * _POINTER


def can_be_undone(value: Any) -> bool:
    """Whether a change to the value itself, apart from what it holds, can be put back."""
    if not _is_data(value) or any(value is it for it in (sys.stdout, sys.stderr)):
        return True
    if isinstance(value, io.IOBase | queue.Queue | memoryview):
        return isinstance(value, memoryview) and value.readonly
    kind: type = type(value)
    if isinstance(value, (*CONTAINERS, tuple, types.SimpleNamespace)):
        return True
    if not _has_native_state(kind):
        return True
    if isinstance(value, Iterator):
        return False
    # By Python's convention, a type that hashes by value is immutable.
    is_immutable = inspect.getattr_static(kind, "__hash__") not in _BY_IDENTITY
    is_immutable &= all(_package(it) != "_ctypes" for it in kind.__mro__)
    native = [it for it in kind.__mro__ if _has_native_state(it)]
    is_known = any(_package(it) in _STATELESS_PACKAGES for it in native)
    return is_immutable or is_known or (callable(value) and _package(kind) != "sqlite3")


def _can_be_rebuilt(value: Any) -> bool:
    if isinstance(value, dict | list | deque):
        return True
    if isinstance(value, tuple):
        return type(value) is tuple or hasattr(value, "_make")
    # A copy's finaliser would release what the original still uses.
    is_plain = isinstance(value, types.SimpleNamespace) or not _has_native_state(type(value))
    return is_plain and has_attributes(value) and not hasattr(type(value), "__del__")


def replaced(named: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the values with `new` ones at some paths. Whatever leads there is a shallow copy.

    A value stays if it is held only by an object that cannot be copied.
    """
    done: dict[int, Any] = {}
    holders: dict[int, list[Any]] = {}
    for node in walk(named):
        if node.path in new:
            done[id(node.value)] = new[node.path]
        for _, item in items_of(node.value):
            holders.setdefault(id(item), []).append(node.value)
    leading, todo = set(), list(done)
    while todo:
        for holder in holders.get(todo.pop(), ()):
            if id(holder) not in leading and _can_be_rebuilt(holder):
                leading.add(id(holder))
                todo.append(id(holder))

    def rebuilt(value: Any) -> Any:
        if id(value) in done or id(value) not in leading:
            return done.get(id(value), value)
        if isinstance(value, tuple):
            return getattr(type(value), "_make", tuple)(map(rebuilt, value))
        is_container = isinstance(value, CONTAINERS)
        twin = done[id(value)] = copy.copy(value) if is_container else _empty_like(value)
        held = attributes(value) if has_attributes(value) else {}
        for key, item in items_of(value):
            if isinstance(key, Attribute):
                held[key.name] = rebuilt(item)
            elif (other := rebuilt(item)) is not item:
                twin[key] = other
        if held:
            set_attributes(twin, held)
        return twin

    result = {
        name: reinterpreted_like(value, new[name])
        if name in new and is_reinterpreted(value)
        else rebuilt(value)
        for name, value in named.items()
    }
    # `rebuilt` refers to itself, so it would hold the arrays until the next garbage collection.
    done.clear()
    return result


def _empty_like(value: Any) -> Any:
    base: Any = types.SimpleNamespace if isinstance(value, types.SimpleNamespace) else object
    return base.__new__(type(value))
