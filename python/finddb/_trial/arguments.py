"""One call's arguments, which trial runs may overwrite and which are put back before each."""

import array
import copy
import datetime
import io
import numbers
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from .._arrays import assign, copied, is_same_array, library_for, library_of, may_overlap
from .objects import (
    CONTAINERS,
    SCALARS,
    Node,
    attributes,
    can_be_undone,
    has_attributes,
    is_table,
    replaced,
    set_attributes,
    walk,
)
from .parity import Parity
from .tables import arrays_in, is_pandas

# The path of what the function itself holds: an instance, a partial's arguments, captured arrays.
FUNCTION = "the function"
# The path of the globals, captured values and class attributes among those.
NAMED = f"{FUNCTION}[1]"
# A kernel's tensor that does not fit twice on its device is guarded by parity from the first size
# on. Beyond the second, a copy in main memory would take too long to put back before every run.
_MIN_PARITY_BYTES, _MAX_MOVED_BYTES = 256 << 20, 2 << 30
_TIMES = (datetime.date, datetime.time, datetime.timedelta)
_PLAIN_VALUES = (numbers.Number, str, bytes, bytearray, set, frozenset, array.array, range, *_TIMES)


class UntunableError(Exception):
    """This call cannot be used for tuning. The message says why."""


def is_comparable(value: object) -> bool:
    return library_of(value) is not None or isinstance(value, _PLAIN_VALUES)


def comparable_parts(parts: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """The values that can be compared, by their paths. Other libraries' arrays become NumPy's."""
    found: dict[str, Any] = {}
    for path, value in parts:
        if is_pandas(value):
            found |= {path + place: it for place, it in arrays_in(value)}
        elif is_comparable(value := _as_array(value)):
            found[path] = value
            if type(value).__name__ == "MaskedArray" and value.mask.ndim:
                found[f"{path}[the mask]"] = value.mask
    return found


def _as_array(value: Any) -> Any:
    if is_comparable(value) or not hasattr(type(value), "__array__"):
        return value
    try:
        converted = value.__array__()
    except Exception:  # The array may be sparse, or on a GPU.
        return value
    # Objects need not be equal to themselves.
    return converted if converted.dtype.kind != "O" else value


def frozen(value: Any) -> Any:
    """Copies a mutable value, so that later runs cannot change it."""
    if library_of(value):
        return copied(value)
    return copy.copy(value) if isinstance(value, bytearray | set | array.array) else value


def is_same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if library_of(a) is not library_of(b):
        return False
    return is_same_array(a, b) if library_of(a) else bool(a == b or (a != a and b != b))


def by_name(names: Sequence[str], args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    labels = [*names, *(f"argument {at}" for at in range(len(names), len(args)))]
    named = dict(zip(labels, args, strict=False))
    for name in named.keys() & kwargs.keys():
        raise TypeError(f"the call gives `{name}` twice")
    return named | kwargs


def with_aliases(names: Collection[str], named: Mapping[str, Any]) -> set[str]:
    """A walk yields a value once, and maybe under the name of another argument that holds it too."""
    nodes = walk({name: named[name] for name in names if name in named})
    held = {id(it.value) for it in nodes if not isinstance(it.value, SCALARS)}
    return {*names, *(it.argument for it in (walk(named) if held else ()) if id(it.value) in held)}


class Arguments:
    """Arguments by name, and the values that every run starts from.

    Several instances may share memory and differ in those values. They then share `written`, so
    `restore` before a run is enough, whichever of them ran last.
    """

    def __init__(
        self,
        named: dict[str, Any],
        count: int,
        writable: Collection[str] | None,
        base: "Arguments | None" = None,
        may_use_parity: bool | None = None,
    ) -> None:
        """The first `count` are positional. Only arrays within `writable` arguments are copied.

        `may_use_parity` is `None` unless they are a kernel's.
        """
        self.named, self._count, self.writable = named, count, writable
        passed = [item for item in named.items() if item[0] != FUNCTION]
        self.args, self.kwargs = [value for _, value in passed[:count]], dict(passed[count:])
        self.nodes = {node.path: node for node in walk(named)}
        # A kernel has dozens of sizes and strides, which no run can change.
        self._mutable = {name: it for name, it in named.items() if not isinstance(it, SCALARS)}
        self.arrays = {path: it.value for path, it in self.nodes.items() if library_of(it.value)}
        self.written: set[str] = base.written if base else set()
        self.parities: dict[str, Parity] = base.parities if base else {}
        self.starts: dict[str, Any] = {}
        self.updated: Collection[str] = ()
        """The arrays whose starts are known not to hold the answer by accident."""
        self.is_in_place = False
        """Runs correct the values that they find, so even a zero that they write is a result."""
        for path, value in self._values(self.nodes).items():
            live = self.arrays.get(path)
            if base and live is not None and _is_same_view(live, base.arrays.get(path)):
                is_copied = base.starts[path] is not base.arrays[path]
                self.starts[path] = base.starts[path] if is_copied else live
            elif live is None:
                self.starts[path] = frozen(value)
            elif self._may_change(self.nodes[path]):
                self.starts[path] = self._start_of(path, live, may_use_parity)
            else:
                self.starts[path] = live
        values = [node.value for node in self.nodes.values()]
        self._containers = [(it, copy.copy(it)) for it in values if isinstance(it, CONTAINERS)]
        self._objects = [(it, attributes(it)) for it in values if has_attributes(it)]
        self._tables = [(it, it.copy()) for it in values if is_table(it)]
        leaves = (it for it in self.arrays.values() if getattr(it, "is_leaf", False))
        self._gradients = [(it, it.grad) for it in leaves if it.requires_grad]
        self._detached: list[Any] = []
        self._beneath = base._replaced_views(self.arrays) if base else {}
        self.is_rigid: bool = base.is_rigid if base else False
        """Runs can change only the elements of arrays, as a kernel without hooks does."""
        self.indices: Collection[str] = base.indices if base else ()
        """The arguments that hold indices, whatever their type."""

    def _replaced_views(self, arrays: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
        """The arrays that `arrays` has replaced but still shares memory with, and their starts."""
        return {
            path: (live, self.starts[path])
            for path, live in self.arrays.items()
            if self.starts[path] is not live and not _is_same_view(live, arrays.get(path))
            if any(may_overlap(live, it) for it in arrays.values())
        }

    def _start_of(self, path: str, live: Any, may_use_parity: bool | None) -> Any:
        library = library_for(live)
        if may_use_parity is not None and not library.fits_twice(live):
            if may_use_parity and live.nbytes >= _MIN_PARITY_BYTES:
                self.parities[path] = Parity(live)
                return live
            if live.nbytes > _MAX_MOVED_BYTES:
                raise MemoryError
        return library.snapshot(live)

    @classmethod
    def of_call(
        cls,
        function: Any,
        named: dict[str, Any],
        count: int,
        writable: Collection[str] | None,
        may_use_parity: bool | None,
    ) -> "Arguments":
        writable = writable and with_aliases(writable, named)
        stand_ins, detached = {}, []
        for node in walk(named | {FUNCTION: function}):
            path, value = node.path, node.value
            # What the function merely names may well hold a log file beside its arrays.
            is_written = writable is None or node.argument in writable
            if is_written and not (path.startswith(NAMED) or can_be_undone(value)):
                is_iterator = isinstance(value, Iterator) and not isinstance(value, io.IOBase)
                if is_iterator and not node.is_attribute:
                    raise TypeError(f"trial runs would use up the iterator `{path}`: pass a list")
                raise UntunableError(
                    f"trial runs could change `{path}`, a {type(value).__name__}, for good. "
                    "If they do not, name the arguments that they write in `outputs`"
                )
            if node.argument == FUNCTION:
                continue
            if is_table(value):
                stand_ins[path] = value.copy()
            elif (library := library_of(value)) and _needs_stand_in(node):
                stand_ins[path] = library.stand_in(value)
                if getattr(value, "grad_fn", None):
                    detached.append(path)
        named = replaced(named, stand_ins) | {FUNCTION: function}
        arguments = cls(named, count, writable, None, may_use_parity)
        arguments._detached = [stand_ins[path] for path in detached]
        return arguments

    def attach(self) -> bool:
        """Lets gradients reach the stand-ins for inner nodes of a graph. Says whether there are any.

        This is not the default, since PyTorch refuses to change such a tensor in place.
        """
        detached, self._detached = self._detached, []
        self._gradients += [(it.requires_grad_(), None) for it in detached]
        return bool(detached)

    def with_arrays(self, new: Mapping[str, Any]) -> "Arguments":
        """Returns the arguments with other arrays at some paths."""
        passed = {name: value for name, value in self.named.items() if name != FUNCTION}
        named = replaced(passed, new) | {FUNCTION: self.named[FUNCTION]}
        return Arguments(named, self._count, self.writable, self)

    def with_starts(self, starts: Mapping[str, Any]) -> "Arguments":
        """Returns the same arguments, with other values in some arrays that runs write."""
        twin = copy.copy(self)
        twin.starts = {**self.starts, **starts}
        self.written.update(starts)
        return twin

    def changes(self) -> dict[str, Any]:
        """The comparable values that the last run has changed, by their paths."""
        dirty = {
            path: it for path, it in self.arrays.items() if not is_same_array(it, self.starts[path])
        }
        self.written.update(dirty)
        if self.is_rigid:
            return dirty
        values = self._values({node.path: node for node in walk(self._mutable)})
        scalars = self.named.keys() - self._mutable.keys()
        changes = dict.fromkeys(self.starts.keys() - values.keys() - scalars, "removed")
        for path, value in values.items():
            if path in self.arrays and _is_same_view(value, self.arrays[path]):
                is_changed = path in dirty
            else:
                is_changed = path not in self.starts or not is_same(value, self.starts[path])
            if is_changed:
                changes[path] = value
        return changes

    def restore(self) -> None:
        """Puts back what runs are known to change, without waiting for the device."""
        for container, original in self._containers:
            _refill(container, original)
        for value, held in self._objects:
            set_attributes(value, held)
        for table, original in self._tables:
            table.__init__(original.copy())
        for tensor, gradient in self._gradients:
            tensor.grad = gradient
        for parity in self.parities.values():
            parity.restore()
        for path in self.written & self._beneath.keys():
            assign(*self._beneath[path])
        for path in self.written & self.arrays.keys():
            if self.starts[path] is not self.arrays[path]:
                assign(self.arrays[path], self.starts[path])

    def _may_change(self, node: Node) -> bool:
        is_read_only = not getattr(getattr(node.value, "flags", None), "writeable", True)
        return not is_read_only and (self.writable is None or node.argument in self.writable)

    @staticmethod
    def _values(nodes: Mapping[str, Node]) -> dict[str, Any]:
        passed = (it for it in nodes.values() if is_table(it.value) or is_comparable(it.value))
        return comparable_parts((it.path, it.value) for it in passed)


def _needs_stand_in(node: Node) -> bool:
    """Whether trial runs on this very array could show in autograd's records."""
    if getattr(node.value, "requires_grad", False):
        return not (node.is_attribute and node.value.is_leaf)
    return node.path == node.argument


def _is_same_view(a: Any, b: Any) -> bool:
    """Each walk makes a new view of a reinterpreted tensor, so identity is not enough."""
    if a is b:
        return True
    if not (hasattr(a, "data_ptr") and hasattr(b, "data_ptr")):
        return False
    a, b = ((it.data_ptr(), it.dtype, it.shape, it.stride()) for it in (a, b))
    return bool(a == b)


def _refill(container: Any, original: Any) -> None:
    """Leaves an unchanged container alone, since another thread may be reading it."""
    if isinstance(container, set | bytearray | array.array):
        is_intact = container == original
    else:
        is_intact = len(container) == len(original) and all(
            a is b for a, b in zip(_members(container), _members(original), strict=False)
        )
    if is_intact:
        return
    if isinstance(container, list | bytearray | array.array):
        container[:] = original
    elif isinstance(container, deque):
        container.clear()
        container.extend(original)
    else:
        container.clear()
        container.update(original)


def _members(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)
