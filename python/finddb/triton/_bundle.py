"""A folder of winners and compiled kernels, with which a new container neither times nor compiles.

`winners.db` is a pack, and `kernels/` is laid out like Triton's cache. Both are keyed by the device
and by Triton's version, so whatever does not fit is a miss.
"""

import atexit
import fcntl
import functools
import hashlib
import logging
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import triton
from triton.runtime import cache

from .. import _db, _native, admin
from . import _compiler, _kernel

_WINNERS, _KERNELS, _DIGEST = "winners.db", "kernels", "sha256"

_log = logging.getLogger("finddb")
_source: Path | None = None
# The files that Triton has taken from its cache or put there, by the folder of their key.
_touched: dict[str, dict[str, str]] = {}


class _Cache(cache.FileCacheManager):  # type: ignore[misc]
    """Triton's cache, with the bundle behind it."""

    def __init__(self, key: str, override: bool = False, dump: bool = False) -> None:
        super().__init__(key, override, dump)
        self._is_cache = not (override or dump)
        self._bundled = _intact(_source / _KERNELS / key) if _source and self._is_cache else None

    def get_file(self, filename: str) -> str | None:
        path: str | None = super().get_file(filename)
        if path is None and self._bundled and (self._bundled / filename).is_file():
            path = str(self._bundled / filename)
        self._touch({filename: path} if path else {})
        return path

    def get_group(self, filename: str) -> dict[str, str] | None:
        group: dict[str, str] | None = super().get_group(filename)
        if not group and self._bundled and (self._bundled / filename).is_file():
            group = {it.name: str(it) for it in _files_in(self._bundled)}
        self._touch(group or {})
        return group

    def put(self, data: Any, filename: str, binary: bool = True) -> str:
        path: str = super().put(data, filename, binary)
        self._touch({} if filename.startswith("__grp__") else {filename: path})
        return path

    def _touch(self, files: dict[str, str]) -> None:
        if files and self._is_cache:
            _touched.setdefault(self.key, {}).update(files)


def _files_in(folder: Path) -> list[Path]:
    return sorted(it for it in folder.iterdir() if it.name != _DIGEST)


def _digest(folder: Path) -> bytes:
    files = [(it.name, hashlib.sha256(it.read_bytes()).digest()) for it in _files_in(folder)]
    return hashlib.sha256(repr(files).encode()).hexdigest().encode()


def _is_intact(folder: Path) -> bool:
    try:
        return (folder / _DIGEST).read_bytes() == _digest(folder)
    except OSError:
        return False


@functools.cache
def _intact(folder: Path) -> Path | None:
    """A kernel's folder in the bundle, unless it is missing or damaged."""
    if _is_intact(folder):
        return folder
    if os.path.exists(folder):
        _log.warning("%s is damaged, so its kernel is compiled again", folder)
    return None


def use(source: _db.Path | None, destination: _db.Path | None) -> None:
    global _source
    if source is not None:
        folder = Path(source).absolute()
        if not (folder / _WINNERS).is_file():
            raise FileNotFoundError(f"{source} is no bundle: it has no {_WINNERS}")
        _source = folder
        _db.add_default_system_store(folder / _WINNERS)
    if triton.knobs.cache.manager_class not in (None, cache.FileCacheManager, _Cache):
        _log.warning("a bundle holds only winners here, since Triton has another cache manager")
    else:
        triton.knobs.cache.manager_class = _Cache
    if destination is not None:
        Path(destination).mkdir(parents=True, exist_ok=True)
        atexit.register(_save_or_warn, Path(destination).absolute())


def _save_or_warn(folder: Path) -> None:
    try:
        if _touched or _kernel.launched:
            save(folder)
    except (OSError, _native.Error) as error:
        _log.warning("the bundle %s was not saved: %s", folder, error)


def save(folder: Path) -> None:
    """Adds to what is there, since every rank and every run may bring kernels of its own."""
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            _save_kernels(folder / _KERNELS, Path(scratch))
            _save_winners(folder / _WINNERS, Path(scratch))
    finally:
        os.close(lock)


def _save_kernels(kernels: Path, scratch: Path) -> None:
    winners = set().union(*_kernel.launched.values())
    losers = {cache._base32(key) for key in _compiler.tried - winners}
    kernels.mkdir(exist_ok=True)
    for key, files in list(_touched.items()):
        # Triton's own tuning results name no device, and a compilation that failed has no record.
        paths = [it for name, it in files.items() if not name.endswith(".autotune.json")]
        is_whole = any(it.endswith((".json", ".so")) for it in paths)
        if key in losers or not is_whole:
            continue
        (scratch / key).mkdir()
        for path in paths:
            shutil.copy(path, scratch / key)
        (scratch / key / _DIGEST).write_bytes(_digest(scratch / key))
        if not _is_intact(kernels / key):
            shutil.rmtree(kernels / key, ignore_errors=True)
            (scratch / key).rename(kernels / key)


def _save_winners(file: Path, scratch: Path) -> None:
    _db.default_db().flush()
    packs = [it for it in (file, _source and _source / _WINNERS) if it and it.exists()]
    if _kernel.launched:
        admin.Store().pack(scratch / "own.db", admin.Filter(solvers=sorted(_kernel.launched)))
        packs.append(scratch / "own.db")
    merged = admin.Store(_db.FindDb(scratch / "merged.db", ignore_environment=True))
    merged.merge(packs)
    merged.pack(scratch / _WINNERS)
    (scratch / _WINNERS).replace(file)
