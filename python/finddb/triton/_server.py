"""The compile server. It has no threads and no GPU context, so it can fork its workers safely.

A job needs the lock of a core, which shares the cores between the servers of a machine's ranks.
"""

import os
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any

from . import _worker
from ._locks import Lock

_IDLE_SECONDS = 10.0
_POLL_SECONDS = 0.02
# The program's own thread checks and times configs, and must not wait for a core.
_NICENESS = 5


class _Worker:
    def __init__(self, others: list[Any]) -> None:
        self.connection, theirs = Pipe()
        # A compiler that is killed leaves its files behind.
        self._folder = tempfile.mkdtemp(prefix="finddb-compile-")
        self.number: int | None = None
        self.locks: list[Lock] = []
        self._process = os.fork()
        if self._process == 0:
            try:
                os.setpgid(0, 0)
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                for connection in (self.connection, *others):
                    connection.close()
                tempfile.tempdir = self._folder
                while True:
                    theirs.send(_worker.build(*theirs.recv()))
            finally:
                os._exit(0)
        with suppress(OSError):
            os.setpgid(self._process, self._process)
        theirs.close()

    def release(self) -> None:
        for lock in self.locks:
            lock.release()
        self.number, self.locks = None, []

    def kill(self) -> int:
        """Ends it with the tools that it has started, and returns its exit code."""
        with suppress(OSError):
            os.killpg(self._process, signal.SIGKILL)
        status = os.waitpid(self._process, 0)[1]
        self.connection.close()
        self.release()
        shutil.rmtree(self._folder, ignore_errors=True)
        return os.waitstatus_to_exitcode(status)


class _Scheduler:
    def __init__(self, client: Connection, cores: int) -> None:
        self._client, self._cores = client, cores
        self._core_locks = [Lock("core", it) for it in sorted(os.sched_getaffinity(0))]
        self._queue: dict[int, tuple[str, dict[str, str], bytes]] = {}
        self.workers: list[_Worker] = []

    def step(self) -> None:
        busy = {it.connection: it for it in self.workers if it.number is not None}
        idle_seconds = _IDLE_SECONDS if self.workers and not busy else None
        ready = wait([self._client, *busy], _POLL_SECONDS if self._queue else idle_seconds)
        if not (ready or busy or self._queue):
            while self.workers:
                self.workers.pop().kill()
        for connection, worker in busy.items():
            if connection in ready:
                self._collect(worker)
        while self._client.poll():
            self._take(*self._client.recv())
        self._dispatch()

    def _take(self, number: int, job: tuple[str, dict[str, str], bytes] | None) -> None:
        if job is not None:
            self._queue[number] = job
            return
        self._queue.pop(number, None)
        for worker in [it for it in self.workers if it.number == number]:
            self.workers.remove(worker)
            worker.kill()

    def _collect(self, worker: _Worker) -> None:
        number = worker.number
        try:
            event, text = worker.connection.recv()
            worker.release()
        except (EOFError, OSError):
            self.workers.remove(worker)
            code = worker.kill()
            # The system kills a process that takes too much memory.
            event = "memory" if code == -signal.SIGKILL else "compile"
            text = f"the compiler ended with status {code}"
        self._client.send((number, event, text))

    def _dispatch(self) -> None:
        for number, (key, *job) in list(self._queue.items()):
            held = [lock for it in self.workers for lock in it.locks]
            running = sum(it.number is not None for it in self.workers)
            if running >= self._cores:
                return
            free = (it for it in self._core_locks if it not in held and it.try_acquire())
            core = next(free, None)
            # One job always runs, since the others' servers may be suspended.
            if core is None and running:
                return
            locks = [core] if core else []
            # Another rank's server may be compiling the same kernel into the same cache.
            if (kernel := Lock("kernel", key)).try_acquire():
                locks.append(kernel)
            elif running:
                for lock in locks:
                    lock.release()
                continue
            worker = next((it for it in self.workers if it.number is None), None)
            if worker is None:
                worker = _Worker([self._client, *(it.connection for it in self.workers)])
                self.workers.append(worker)
            worker.number, worker.locks = number, locks
            del self._queue[number]
            with suppress(OSError):  # A worker that has died is found out by `_collect`.
                worker.connection.send(job)
            self._client.send((number, "started", ""))


def serve(descriptor: int, cores: int) -> None:
    os.set_inheritable(descriptor, False)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.nice(_NICENESS)
    _worker.prepare()
    scheduler = _Scheduler(Connection(descriptor), cores)
    try:
        with suppress(EOFError, ConnectionError):
            while True:
                scheduler.step()
    finally:
        for worker in scheduler.workers:
            worker.kill()
        os._exit(0)
