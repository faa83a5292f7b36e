"""One call's arguments, which trial runs may overwrite and which are put back after each."""

import array
import copy
import io
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from ._arrays import library_of, parts
from ._check import frozen, is_comparable, is_same


class Arguments:
    def __init__(self, names: Sequence[str], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.args = [_stand_in(value) for value in args]
        self.kwargs = {name: _stand_in(value) for name, value in kwargs.items()}
        labels = [*names, *(f"argument {at}" for at in range(len(names), len(args)))]
        self._named = dict(zip(labels, self.args, strict=False)) | self.kwargs
        for path, value in parts(self._named, ""):
            # Files are iterators too, but are mostly there to be written to.
            if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
                raise TypeError(f"trial runs would use up the iterator `{path}`: pass a list")
        self._live = self.values()
        self.originals = {path: frozen(value) for path, value in self._live.items()}
        self._containers: list[tuple[Any, Any]] = [
            (value, copy.copy(value))
            for _, value in parts(self._named, "")
            if isinstance(value, list | dict | set | bytearray | deque | array.array)
        ]
        self._written: set[str] = set()

    def values(self) -> dict[str, Any]:
        """Every comparable part as it is now, by its path."""
        return {path: value for path, value in parts(self._named, "") if is_comparable(value)}

    def restore(self) -> None:
        """Puts back whatever has changed. The rest may be read-only, so it is not written."""
        self._written |= {
            path
            for path, value in self._live.items()
            if library_of(value) and not is_same(value, self.originals[path])
        }
        self.restore_written()

    def restore_written(self) -> None:
        """Puts back what runs are known to change, without waiting for the device."""
        for container, original in self._containers:
            if isinstance(container, list | bytearray | array.array):
                container[:] = original
            elif isinstance(container, deque):
                container.clear()
                container.extend(original)
            elif not _holds_the_same(container, original):
                container.clear()
                container.update(original)
        for path in self._written:
            if library := library_of(self._live[path]):
                library.assign(self._live[path], self.originals[path])


def _holds_the_same(container: Any, original: Any) -> bool:
    if isinstance(container, set):
        return bool(container == original)
    return len(container) == len(original) and all(
        key in container and container[key] is value for key, value in original.items()
    )


def _stand_in(value: Any) -> Any:
    if library := library_of(value):
        return library.stand_in(value)
    if not any(getattr(part, "requires_grad", False) for _, part in parts(value, "")):
        return value
    if type(value) in (list, tuple):
        return type(value)(map(_stand_in, value))
    if type(value) is dict:
        return {key: _stand_in(item) for key, item in value.items()}
    return value
