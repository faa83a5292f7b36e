"""What tells one problem from another among a function's calls."""

import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice, repeat
from typing import Any, TypeVar

from ._arrays import dtype_of, is_reinterpreted, library_of, parts, reinterpreted
from ._db import scope
from ._space import Scalar, scalar
from ._subject import Subject

KeyLike = Iterable[str] | Callable[..., Mapping[str, Any]]

_PLAIN = frozenset([int, float, bool, str, type(None)])
# A function remembers this many keys. The store has the others.
_REMEMBERED = 4096

K = TypeVar("K")
V = TypeVar("V")


def remember(cache: dict[K, V], key: K, value: V) -> list[K]:
    """Adds an entry. A full cache first forgets its older half, whose keys are returned."""
    forgotten = list(cache)[: _REMEMBERED // 2] if len(cache) >= _REMEMBERED else []
    for old in forgotten:
        cache.pop(old, None)
    cache[key] = value
    return forgotten


@dataclass(eq=False, slots=True)
class _Reader:
    """What a token takes from calls whose arguments have the same names and types."""

    plain: Callable[[tuple[Any, ...]], Any]
    others: list[tuple[int, Callable[[Any], Any]]]


class Key:
    def __init__(self, key: KeyLike, subject: Subject, restricted: Iterable[str]) -> None:
        """An argument that a restriction names joins the key, since it decides what may run."""
        self._subject = subject
        self._function = key if callable(key) else None
        self._keyed = frozenset(() if callable(key) else [key] if isinstance(key, str) else key)
        if not subject.takes_any_keyword:
            for name in self._keyed - subject.parameters:
                raise ValueError(f"the key names `{name}`, which the function does not take")
        for name in restricted:
            # `x_0` is a field of the array `x`.
            owners = [it for it in subject.parameters if f"{name}_".startswith(f"{it}_")]
            if not (owners or self._function or subject.takes_any_keyword):
                raise ValueError(f"a restriction names `{name}`, which is no parameter or argument")
            if name in subject.parameters or not self._function:
                self._keyed |= {max(owners, key=len, default=name)}
        self._names = subject.names
        self._rest = subject.rest
        self._readers: dict[tuple[Any, ...], _Reader] = {}

    def token(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """Equal only for calls with equal `fields`, and cheap enough for every call."""
        values = (*args, *kwargs.values())
        form = (*map(type, values), *kwargs)
        if (reader := self._readers.get(form)) is None:
            remember(self._readers, form, reader := self._reader(args, kwargs))
        token = [scope(), reader, reader.plain(values)]
        for at, read in reader.others:
            token.append(read(values[at]))
        if self._function:
            token += self._computed(args, kwargs)
        return tuple(token)

    def _reader(self, args: Sequence[Any], kwargs: dict[str, Any]) -> _Reader:
        plain: list[int] = []
        others: list[tuple[int, Callable[[Any], Any]]] = []
        names = [*islice(chain(self._names, repeat(self._rest)), len(args)), *kwargs]
        own = self._subject.own_kwargs(kwargs)
        for at, (name, value) in enumerate(zip(names, [*args, *kwargs.values()], strict=True)):
            is_keyed = name in self._keyed
            if type(value) in _PLAIN:
                plain += [at] if is_keyed else []
            elif library := library_of(value):
                others.append((at, library.traits))
                others += [(at, library.layout)] if is_keyed else []
            elif is_keyed:
                others.append((at, lambda value: tuple(fields_of("_", value))))
            elif type(value).__name__ == "TensorDescriptor":
                others.append((at, operator.attrgetter("base.dtype", "base.device")))
            elif at < len(args) or name in own:
                others.append((at, _traits_within))
        return _Reader(operator.itemgetter(*plain) if plain else len, others)

    def fields(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[tuple[str, Scalar]]:
        """The key's values, and the type of every array."""
        fields = dict(self._computed(args, kwargs))
        for name, value in (self._subject.defaults | dict(self.named(args, kwargs))).items():
            if name in self._keyed:
                fields.update(fields_of(name, value))
            elif arrays := [part for _, part in parts(value, "") if library_of(part)]:
                fields[f"{identifier(name)}_dtype"] = dtype_of(arrays[0])
        return [(name, value) for name, value in fields.items() if name]

    def named(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        names = self._names
        rest = [(self._rest, args[len(names) :])] if len(args) > len(names) else ()
        return chain(zip(names, args, strict=False), rest, kwargs.items())

    def _computed(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[tuple[str, Scalar]]:
        if self._function is None:
            return []
        values = self._function(*args, **self._subject.own_kwargs(kwargs))
        if not isinstance(values, Mapping):
            raise TypeError(f"the key function must return a dict of names, not {values!r}")
        return [field for name, value in values.items() for field in fields_of(name, value)]


def fields_of(name: str, value: Any) -> Iterator[tuple[str, Scalar]]:
    """Each size is a field of its own, so that the library can tell which problems are alike."""
    name = name if name.isascii() and name.isidentifier() else identifier(name)
    value = reinterpreted(value) if is_reinterpreted(value) else value
    if library := library_of(value):
        yield from fields_of(name, tuple(value.shape))
        yield f"{name}_dtype", dtype_of(value)
        if device := library.device(value):
            # Only tokens need it: the store files a row under the kind of device.
            yield "", device
        strides = library.strides(value)
        axes = [axis for axis, size in enumerate(value.shape) if size > 1]
        if (order := sorted(axes, key=lambda axis: -abs(strides[axis]))) != axes:
            yield f"{name}_order", "-".join(map(str, order))
    elif isinstance(value, tuple | list):
        for index, item in enumerate(value):
            yield from fields_of(f"{name}_{index}", item)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from fields_of(f"{name}_{key}", item)
    else:
        yield name, scalar(value)


def layouts(args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """The shapes and strides of a call's arrays, of which a key holds only a part."""
    values = (value for _, value in parts((args, kwargs), ""))
    return tuple(library.layout(it) for it in values if (library := library_of(it)))


def _traits_within(value: Any) -> Any:
    """Those of the first array that a value holds."""
    return next((it.traits(part) for _, part in parts(value, "") if (it := library_of(part))), None)


def identifier(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]|^(?=\d)|^$", "_", name)
