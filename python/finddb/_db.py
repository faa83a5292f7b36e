"""The stores, settings, and what a look-up returns."""

import atexit
import ctypes
import functools
import logging
import os
import sys
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypedDict

from . import _native

Path = str | os.PathLike[str]
Setting = bool | int | Path | Sequence[str] | None
Layer = tuple[tuple[str, str], ...]

# The settings of the enclosing `with finddb.settings(...)` blocks, the innermost first.
SCOPE: ContextVar[tuple[Layer, ...]] = ContextVar("finddb_scope", default=())
# Autograd's threads inherit no context variable, but they do inherit what PyTorch keeps for the
# thread that called `backward`. There a list holds that thread's settings.
_STASH = "finddb_scope"
_stashed = threading.local()
_is_stash_used = False


@dataclass(frozen=True, kw_only=True)
class Answer:
    """The winner for one problem."""

    problem: str
    """The problem's key, as `finddb db-admin` shows it."""
    config: dict[str, Any]
    time_ms: float | None
    """A guess has none."""
    objective: float | None = None
    """The value of `tune_kernel`'s objective, if it was given one."""
    source: str
    """`measured`, `user`, `system`, `stale`, `predicted` or `default`."""
    checked: bool
    """Whether the winner's output was compared with a reference."""
    uncompared: list[str] = field(default_factory=list)
    """The written buffers that were not compared element by element, each with the reason."""
    measured: int
    """How many configs this call tried."""
    provisional: bool
    """Whether a limit ended the measuring early. The next call continues it."""


class Row(TypedDict):
    """One stored measurement: a time, or a failure with a note on why."""

    problem: str
    device: str
    toolchain: str
    solver: str
    config: str | None
    time_ms: float | None
    samples: int
    workspace: int
    checked: bool
    failure: str | None
    note: str | None
    date: int | None
    store: str


class FindDb:
    """A user store over read-only system stores, with settings for all that uses them.

    What is not given comes from the `FINDDB_*` variables. `device` is `cpu`, `cuda:N` or `hip:N`,
    and is needed only where a call's arrays do not show it. Besides settings, it takes
    `toolchain`, `shared_dir`, `strict`, `in_memory`, `timeout`, `icache_flush`, `rotating_buffers`,
    `in_model`, `kernel_options`, `cache_dir`, `miopen_variables` and `ignore_environment`.
    """

    def __init__(
        self,
        path: Path | None = None,
        *,
        system_stores: Iterable[Path] = (),
        device: str | None = None,
        **settings: Setting,
    ) -> None:
        if isinstance(system_stores, str):
            raise TypeError("system_stores is a list of paths")
        self._path = None if path is None else os.path.abspath(path)
        self._system_stores = [os.path.abspath(store) for store in system_stores]
        self._device = device
        self._options = _as_text(settings)
        _native.Handle.validate(self._options + _as_text({"device": device}))
        self._handles: dict[tuple[str, str | None], _native.Handle] = {}

    def rows(self) -> list[Row]:
        """Every measurement that still counts, in a form that `pandas.DataFrame` takes."""
        handles = [self._handle("cpu")]
        if dict(self._options).get("in_memory") == "1":  # Then each device has a store of its own.
            handles = list(self._handles.values())
        rows = handles[0].rows()
        return rows + [row for it in handles[1:] for row in it.rows() if row["store"] == "user"]

    def flush(self) -> None:
        """Writes what a store in trouble has left in memory, and raises if it still cannot."""
        for handle in list(self._handles.values()):
            handle.flush()

    def sync(self) -> None:
        """Exchanges results with the other nodes of a shared directory, at once."""
        for handle in list(self._handles.values()) or [self._handle("cpu")]:
            handle.sync()

    def _handle(self, device: str, worker: str | None = None) -> _native.Handle:
        if handle := self._handles.get((device, worker)):
            return handle
        options = _as_text({"device": device, "worker": worker}) + self._options
        handle = _native.Handle(self._path, self._system_stores, options)
        _OPENED.add(self)
        return self._handles.setdefault((device, worker), handle)


_OPENED: weakref.WeakSet[FindDb] = weakref.WeakSet()


@atexit.register
def _flush_all() -> None:
    # Python may end without dropping the handles.
    for db in list(_OPENED):
        try:
            db.flush()
        except _native.Error as error:
            logging.getLogger("finddb").warning("some results were not stored: %s", error)


_added_system_stores: list[Path] = []


@functools.cache
def default_db() -> FindDb:
    if not _added_system_stores:
        return FindDb()
    named = os.environ.get("FINDDB_SYSTEM_DB", "").split(os.pathsep)
    return FindDb(system_stores=[*_added_system_stores, *filter(None, named)])


def add_default_system_store(path: Path) -> None:
    _added_system_stores.append(path)
    default_db.cache_clear()


@contextmanager
def settings(**settings: Setting) -> Iterator[None]:
    """Overrides every other setting inside a `with` block.

    It holds for this thread or task only, and for the backward passes that it starts.
    """
    token = SCOPE.set((layer_of(settings), *scope()))
    _stash()
    try:
        yield
    finally:
        SCOPE.reset(token)
        _stash()


def scope() -> tuple[Layer, ...]:
    if (layers := SCOPE.get()) or not _is_stash_used:
        return layers
    native = sys.modules["torch"]._C
    if native._current_graph_task_id() < 0 or not native._is_key_in_tls(_STASH):
        return ()
    return tuple(native._get_obj_in_tls(_STASH))


def _stash() -> None:
    global _is_stash_used
    native: Any = getattr(sys.modules.get("torch"), "_C", None)
    if not hasattr(native, "_stash_obj_in_tls") or native._current_graph_task_id() >= 0:
        return
    if not hasattr(_stashed, "layers"):
        _stashed.layers = []
        # Some releases of PyTorch take over a reference that they were only lent.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(_stashed.layers))
        native._stash_obj_in_tls(_STASH, _stashed.layers)
    _stashed.layers[:] = SCOPE.get()
    _is_stash_used = True


def layer_of(settings: Mapping[str, Setting]) -> Layer:
    """Settings as the text that their variables would hold. A mistake raises `ValueError`."""
    layer = _as_text(settings)
    _native.Settings([layer])
    return layer


def _as_text(settings: Mapping[str, Setting]) -> Layer:
    return tuple((name, _text(value)) for name, value in settings.items() if value is not None)


def _text(value: object) -> str:
    if isinstance(value, os.PathLike):
        return str(os.path.abspath(value))
    if isinstance(value, list | tuple):
        return ";".join(map(str, value))
    return str(int(value) if isinstance(value, bool) else value)
