"""Locks between one user's processes on a machine. The system frees them when a process dies."""

import errno
import fcntl
import functools
import hashlib
import os
import time
from contextlib import suppress

_POLL_SECONDS = 0.01
# A holder that takes longer than this is probably suspended, or is waiting for this process.
_PATIENCE_SECONDS = 120


@functools.cache
def _file() -> int | None:
    folder = os.environ.get("FINDDB_LOCK_DIR") or "/tmp"
    path = os.path.join(folder, f"finddb-user-{os.getuid()}.lock")
    try:
        return os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    except OSError:
        return None


class Lock:
    """It only saves work, so where there can be no locks, everyone gets it."""

    def __init__(self, *name: object) -> None:
        digest = hashlib.blake2b(repr(name).encode(errors="replace"), digest_size=7).digest()
        self._byte = int.from_bytes(digest, "big")

    def try_acquire(self) -> bool:
        try:
            self._change(fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return error.errno not in (errno.EACCES, errno.EAGAIN)
        return True

    def acquire(self) -> None:
        end = time.monotonic() + _PATIENCE_SECONDS
        while not self.try_acquire() and time.monotonic() < end:
            time.sleep(_POLL_SECONDS)

    def release(self) -> None:
        with suppress(OSError):
            self._change(fcntl.LOCK_UN)

    def _change(self, operation: int) -> None:
        if (file := _file()) is not None:
            fcntl.lockf(file, operation, 1, self._byte)
