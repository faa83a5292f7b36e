"""Spaces of Python values. The store holds only numbers and text, so the rest goes by name."""

import ast
import copy
import enum
import functools
import inspect
import itertools
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from . import _native

Scalar = bool | int | float | str
Config = dict[str, Any]
SpaceLike = Mapping[str, Iterable[Any]] | Iterable[Any]

# Stands for a parameter that one config of a list leaves out.
_UNSET = "(unset)"


def scalar(value: Any) -> Scalar:
    """A stand-in for a value that is the same in every process."""
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, bool | str):
        return value
    if isinstance(value, numbers.Integral):
        return int(value) if -(2**63) <= int(value) < 2**63 else str(value)
    if isinstance(value, numbers.Real):
        return float(value)
    if isinstance(value, tuple | list):
        return "(" + " ".join(str(scalar(item)) for item in value) + ")"
    if isinstance(value, set | frozenset):
        return scalar(sorted(str(scalar(item)) for item in value))
    text = getattr(value, "__name__", None) or str(value)
    if " at 0x" in text:
        raise TypeError(f"{text} has no name that another process would know it by")
    return text


class Space:
    def __init__(
        self, space: SpaceLike, restrictions: Iterable[str], preferred: Mapping[str, Any]
    ) -> None:
        """`preferred` values make the default config, as far as a mapping of lists has them."""
        self._values: dict[str, dict[Scalar, Any]] = {}
        if isinstance(space, Mapping):
            names = list(space)
            lists = [self._encode_all(name, values) for name, values in space.items()]
            default = [
                (name, code)
                for name, wanted in preferred.items()
                for code, value in self._values.get(name, {}).items()
                if type(value) is type(wanted) and value == wanted
            ]
        else:
            names, lists = self._table(space)
            default = list(zip(names, lists[0], strict=True))
        rules = [restrictions] if isinstance(restrictions, str) else list(restrictions)
        self.names: Sequence[str] = names
        # These are the other names in the restrictions. Each problem gives them values.
        self.free_names = {name for rule in rules for name in _names_in(rule)} - set(names)
        self._recipe = names, lists, not isinstance(space, Mapping), rules, default
        self.native = self._bare = self._build([] if self.free_names else rules, [])

    def _table(self, space: Iterable[Any]) -> tuple[list[str], list[list[Scalar]]]:
        configs = [as_mapping(config) for config in space]
        if not configs:
            raise ValueError("the space has no configs")
        names = list({name: None for config in configs for name in config})
        rows = [tuple(self._encode(it, row.get(it, _UNSET)) for it in names) for row in configs]
        return names, [list(row) for row in dict.fromkeys(rows)]

    def narrowed(self, configs: Iterable[Any]) -> "Space":
        """Other configs under the same restrictions. Values keep the names that they have here."""
        space = copy.copy(self)
        names, rows = self._table(configs)
        space.names, rules = names, self._recipe[3]
        space._recipe = names, rows, True, rules, list(zip(names, rows[0], strict=True))
        space.native = space._bare = space._build([] if self.free_names else rules, [])
        return space

    def for_problem(self, fields: Iterable[tuple[str, Scalar]]) -> "Space":
        """The configs that the restrictions allow, given the fields of a problem's key."""
        if not self.free_names:
            return self
        space = copy.copy(self)
        space.native = self._build(
            self._recipe[3], [it for it in fields if it[0] in self.free_names]
        )
        return space

    def for_any_problem(self) -> tuple[_native.Space, list[str]]:
        """The space without the restrictions that need a problem's fields, and those."""
        return self._bare, self._recipe[3] if self.free_names else []

    def _build(self, rules: list[str], constants: list[tuple[str, Scalar]]) -> _native.Space:
        names, lists, is_table, _, default = self._recipe
        return _native.Space(names, lists, is_table, rules, constants, default)

    def decode(self, config: Mapping[str, Scalar]) -> Config:
        values = ((name, self._values[name][code]) for name, code in config.items())
        return {name: value for name, value in values if value is not _UNSET}

    def encode(self, config: Config) -> list[tuple[str, Scalar]]:
        return [(name, self._encode(name, config.get(name, _UNSET))) for name in self.names]

    def some(self, count: int) -> list[Config]:
        """The default config and then others, `count` at most."""
        return [self.decode(config) for config in self.native.some(count)]

    def functions(self) -> list[Any]:
        """The functions among the values, whose source is part of what is being timed."""
        values = (value for known in self._values.values() for value in known.values())
        return [it for it in values if inspect.isfunction(it) or _is_nameless(it)]

    def _encode_all(self, name: str, values: Iterable[Any]) -> list[Scalar]:
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise TypeError(f"parameter `{name}` needs a list of values, not {values!r}")
        return [self._encode(name, value) for value in values]

    def _encode(self, name: str, value: Any) -> Scalar:
        known = self._values.setdefault(name, {})
        code = plain = type(value).__name__ if _is_nameless(value) else scalar(value)
        numbers_left = itertools.count(2)
        while not _is_alike(known.setdefault(code, value), value):
            if not (inspect.isfunction(value) or _is_nameless(value)):
                raise ValueError(f"two values of `{name}` are both called {code}")
            # Lambdas go by their order. The fingerprint has their sources in that order.
            code = f"{plain}{next(numbers_left)}"
        return code


def _is_nameless(value: Any) -> bool:
    """Whether it is a partial or a callable object, which go by their order as lambdas do."""
    return callable(value) and not hasattr(value, "__name__") and " at 0x" in str(value)


def _names_in(rule: str) -> set[str]:
    try:
        nodes = list(ast.walk(ast.parse(rule.strip(), mode="eval")))
    except (SyntaxError, ValueError):  # The library explains the mistake.
        return set()
    bound = [it.func for it in nodes if isinstance(it, ast.Call)]
    bound += [it.value for it in nodes if isinstance(it, ast.Attribute)]
    names = [it for it in nodes if isinstance(it, ast.Name) and it not in bound]
    return {it.id for it in names} - {it.id for it in names if isinstance(it.ctx, ast.Store)}


def _is_alike(a: Any, b: Any) -> bool:
    """A comprehension makes a new lambda for each config, and they all do the same."""
    if isinstance(a, functools.partial) and isinstance(b, functools.partial):
        return _is_alike(a.func, b.func) and (a.args, a.keywords) == (b.args, b.keywords)
    if inspect.isfunction(a) and inspect.isfunction(b):
        a, b = ((it.__code__, it.__closure__, it.__defaults__, it.__kwdefaults__) for it in (a, b))
    return a is b or bool(a == b)


def as_mapping(config: Any) -> Mapping[str, Any]:
    if isinstance(config, Mapping):
        return config
    if not hasattr(config, "all_kwargs"):
        raise TypeError(f"a config is a dict or a triton.Config, not {config!r}")
    hook = {"pre_hook": config.pre_hook} if config.pre_hook else {}
    return {**config.all_kwargs(), **hook}
