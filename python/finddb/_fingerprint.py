"""The text that stands for a function in the store. When it changes, the function is tuned again."""

import ast
import enum
import functools
import inspect
import numbers
import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from types import CodeType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from ._arrays import library_of
from ._flow import syntax_of

_MUTATORS = {"add", "append", "appendleft", "clear", "discard", "extend", "insert", "pop"}
_MUTATORS |= {"popleft", "popitem", "put", "remove", "setdefault", "update"}
_NAMED = (enum.Enum, ModuleType, dict, list)
# Captured values are described down to this depth.
_DEPTH = 3
# A longer list or dict holds data, and is not searched to its end for functions.
_MAX_TABLE = 1000


def is_triton(value: object) -> bool:
    interface = getattr(sys.modules.get("triton"), "KernelInterface", ())
    # Before 3.6, the interpreter's kernels have no base class.
    return isinstance(value, interface) or type(value).__name__ == "InterpretedFunction"


def unwrapped(function: Any) -> Any:
    while is_triton(function):
        function = function.fn
    return function


class Code:
    """Some functions, and in turn the Triton kernels and the code of the same project that they name."""

    def __init__(
        self, functions: Iterable[Any], arguments: Mapping[str, Any] | None = None
    ) -> None:
        """With `arguments`, the code that is reached through a call's own objects counts too."""
        self.scope: dict[str, Any] = {}
        """The globals, captured variables, defaults and class attributes that the code names."""
        self.names: set[str] = set()
        """Every global and attribute that it names."""
        self.changed: set[str] = set()
        """The variables through which it assigns, or adds to a container."""
        self._seen: set[int] = set()
        self.text = [line for it in functions for line in self._sources(it, arguments or {})]
        """All the text whose change makes old timings worthless, as far as it can be found.

        That is each function's source, its constants in capitals and the values that it captures.
        """

    def _sources(self, function: Any, given: Mapping[str, Any]) -> Iterator[str]:
        if is_triton(function):
            yield f"triton {sys.modules['triton'].__version__}"
        instance = getattr(function, "__self__", None)
        function = inspect.unwrap(unwrapped(function))
        if isinstance(function, functools.partial):
            yield from self._sources(function.func, given)
            yield f"bound to {_described([function.args, function.keywords])}"
            for bound in filter(callable, [*function.args, *function.keywords.values()]):
                yield from self._sources(bound, {})
        elif callable(function) and not inspect.isroutine(function):
            kind, instance = type(function), function
            function = getattr(kind, "forward", None) if _is_module(function) else kind.__call__
        function = getattr(function, "__func__", function)
        if inspect.isfunction(function) and id(function) not in self._seen:
            self._seen.add(id(function))
            yield _source(function)
            yield from self._named_by(function, {"self": instance, **given})

    def _named_by(self, function: Any, given: Mapping[str, Any]) -> Iterator[str]:
        scope, captured = scope_of(function), _captured(function)
        names = list(scope)
        self.names.update(names)
        if tree := syntax_of(function):
            self.changed.update(name for node in ast.walk(tree) for name in _changed_by(node))
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        self._note(function, {**scope, "defaults": defaults}.items())
        todo = [*scope.items(), *(it for it in given.items() if not _is_constant(it[1]))]
        for name, value in todo:
            last = name.rpartition(".")[2]
            if (last.isupper() and _is_constant(value)) or type(value).__name__ == "constexpr":
                yield f"{name} = {value}"
                captured.pop(name, None)
                continue
            if callable(value) and not isinstance(value, type):
                inner = getattr(value, "__dict__", {}).get("__wrapped__", value)
                inner = inner.__func__ if isinstance(inner, staticmethod) else inner
                target = inner.func if isinstance(inner, functools.partial) else inner
                if is_triton(inner) or _is_ours(getattr(target, "__globals__", {}), function):
                    yield from self._sources(inner, {})
                    captured.pop(name, None)
                elif _is_ours(_globals_of(type(inner)), function):
                    yield from self._sources(inner, {})
            if name.count(".") < _DEPTH:
                members = list(self._members(value, names, function))
                todo += [(f"{name}.{key}", it) for key, it in members]
        for name, value in captured.items():
            is_object = not (callable(value) or library_of(value) or isinstance(value, _NAMED))
            if is_object and (held := getattr(value, "__dict__", None)):
                # Only the attributes that the code names count, since the others may be running state.
                value = {it: held[it] for it in names if it in held}
            if (text := _described(value)) != "?":
                yield f"{name} = {text}"

    def _members(self, value: Any, names: list[str], function: Any) -> Iterable[tuple[Any, Any]]:
        """What code with these names may reach through a value, as `helpers.scale` does."""
        if isinstance(value, dict | list | tuple):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            return [(f"[{key}]", it) for key, it in islice(items, _MAX_TABLE) if callable(it)]
        is_namespace = isinstance(value, ModuleType | type)
        if not _is_ours(_globals_of(value if is_namespace else type(value)), function):
            return ()
        if is_namespace:
            wanted = vars(value) if isinstance(value, type) else names
            members = [(it, vars(value)[it]) for it in wanted if it in vars(value)]
            self._note(value, (it for it in members if it[0] in names))
            return members
        held = getattr(value, "__dict__", {})
        held = {**held, **held.get("_modules", {})}
        shared = [
            (it, inspect.getattr_static(type(value), it, None)) for it in names if it not in held
        ]
        self._note(type(value), shared)
        methods = [(name, it.fget if isinstance(it, property) else it) for name, it in shared]
        methods = [(name, MethodType(it, value)) for name, it in methods if inspect.isfunction(it)]
        static = [it for it in shared if isinstance(it[1], staticmethod)]
        # An instance's own numbers are running state, even in capitals.
        own = [(it, held[it]) for it in names if it in held and not _is_constant(held[it])]
        return methods + static + own

    def _note(self, owner: Any, values: Iterable[tuple[str, Any]]) -> None:
        for name, value in values:
            if self.scope.setdefault(name, value) is not value:
                self.scope[f"{owner.__name__}.{name}"] = value


def scope_of(function: Any) -> dict[str, Any]:
    """The globals and the captured variables that a function names."""
    code = function.__code__
    scope = {name: function.__globals__.get(name) for name in names_in(code)}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            scope[name] = cell.cell_contents
        except ValueError:  # It is not assigned yet.
            continue
    return scope


def _is_module(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch.nn"), "Module", ()))


def _globals_of(owner: ModuleType | type) -> Mapping[str, Any]:
    module = sys.modules.get(owner.__module__) if isinstance(owner, type) else owner
    return vars(module) if module else {}


def _is_ours(module: Mapping[str, Any], function: Any) -> bool:
    """Whether a module's globals are those of the function's package, or of uninstalled code."""
    if module is function.__globals__:
        return True
    package = str(module.get("__name__")).partition(".")[0]
    if package == "finddb" or not (file := module.get("__file__")):
        return False
    is_installed = os.path.realpath(file).startswith(_installed_folders())
    return package == str(function.__module__).partition(".")[0] or not is_installed


@functools.cache
def _installed_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    folders += [it for it in sys.path if it.endswith(("site-packages", "dist-packages"))]
    return tuple(os.path.realpath(folder) + os.sep for folder in folders)


def _captured(function: Any) -> dict[str, Any]:
    """What a closure was made with. Whatever it changes, such as a counter, is left out."""
    scope, code = scope_of(function), function.__code__
    captured = {name: scope[name] for name in code.co_freevars if name in scope}
    if "<locals>" not in function.__qualname__:
        return {}
    tree = syntax_of(function)
    written = ast.unparse(tree.args) if tree else _source(function)
    for name, it in inspect.signature(function, follow_wrapped=False).parameters.items():
        # The source shows a literal default already, but not the value behind `size=size`.
        is_shown = any(f"{name}{sign}{it.default!r}" in written for sign in ("=", " = "))
        if it.default is not it.empty and not is_shown:
            captured[name] = it.default
    for node in ast.walk(tree) if tree else ():
        for name in _changed_by(node):
            captured.pop(name, None)
    if tree is None and _MUTATORS.intersection(code.co_names):
        return {name: it for name, it in captured.items() if _is_constant(it)}
    return captured


def _changed_by(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Nonlocal):
        return node.names
    is_stored = isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
    if not (is_stored or getattr(node, "attr", None) in _MUTATORS) or isinstance(node, ast.Name):
        return []
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return [node.id] if isinstance(node, ast.Name) else []


def _described(value: Any, depth: int = _DEPTH) -> str:
    """Text that is the same in every process, with `?` for whatever has none."""
    if value is None or isinstance(value, numbers.Number | str | bytes | range | enum.Enum):
        return repr(value)
    if library_of(value):
        return f"{value.dtype}{tuple(value.shape)}"
    if type(value).__name__ == "dtype" or type(value).__name__.endswith("DType"):
        return str(value)
    if callable(value):
        return str(getattr(value, "__name__", "?"))
    if depth == 0:
        return "?"
    if isinstance(value, tuple | list | set | frozenset):
        items = [_described(item, depth - 1) for item in value]
        return f"[{', '.join(items if isinstance(value, tuple | list) else sorted(items))}]"
    if isinstance(value, SimpleNamespace) or hasattr(value, "__dataclass_fields__"):
        value = getattr(value, "__dict__", None)
    if isinstance(value, dict):
        return _described([(key, _described(it, depth - 1)) for key, it in value.items()])
    return "?"


def _is_constant(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return isinstance(value, int | float | str)


def _source(function: Any) -> str:
    try:
        lines = inspect.getsource(function).splitlines()
    except OSError:  # Typed at a prompt.
        return _instructions(function.__code__)
    # Without the decorators, so that a wider space or another setting keeps what was measured.
    start = next((at for at, line in enumerate(lines) if line.lstrip().startswith("def ")), 0)
    return "\n".join(lines[start:])


def _instructions(code: CodeType) -> str:
    constants = [
        _instructions(it) if isinstance(it, CodeType) else repr(it)
        for it in code.co_consts
        if not isinstance(it, frozenset)
    ]
    return f"{code.co_code.hex()} {code.co_names} {constants}"


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)
