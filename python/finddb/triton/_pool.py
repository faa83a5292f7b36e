"""Hands compilations to the server's processes, or to threads where they cannot be sent there.

This process holds a GPU context and has threads, so it is never forked. The server is a fresh
Python that imports only Triton.
"""

import atexit
import functools
import itertools
import logging
import os
import queue
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import triton

from .. import _native
from .._arrays import available_bytes
from .._key import remember
from . import _pickling
from ._worker import cache_key

_BYTES_PER_COMPILER = 768 << 20
_SERVE = (
    "import sys; sys.path[:] = sys.argv[3:]; from finddb.triton._server import serve; "
    "serve(int(sys.argv[1]), int(sys.argv[2]))"
)

_log = logging.getLogger("finddb")


class Request(NamedTuple):
    """The arguments of Triton's `compile`, and the key that it caches the kernel under."""

    source: Any
    target: Any
    options: dict[str, Any]
    key: str

    @classmethod
    def of(cls, source: Any, target: Any, options: dict[str, Any]) -> "Request":
        return cls(source, target, options, cache_key(source, target, options))

    def is_cached(self) -> bool:
        cache = triton.runtime.cache.get_cache_manager(self.key)
        return bool(cache.get_group(f"{self.source.name[:150]}.json"))


class Job:
    def __init__(self, request: Request) -> None:
        self.request = request
        # It gives the kind and the text of a failure, or `None` if the config may be launched.
        self.future: futures.Future[tuple[str, str] | None] = futures.Future()
        self.shared_memory_limit = 0
        self.has_failed_before = False
        self.started: float | None = None
        self.seconds: float | None = None
        self.cancel: Callable[[], object] = lambda: None

    def running_seconds(self) -> float:
        is_running = self.started is not None and not self.future.done()
        return time.monotonic() - (self.started or 0) if is_running else 0.0

    def finish(self, failure: tuple[str, str] | None) -> None:
        if self.started is not None and not self.future.done():
            self.seconds = self.running_seconds()
        with suppress(futures.InvalidStateError):
            self.future.set_result(failure)

    def give_up(self, reason: str) -> None:
        with suppress(futures.InvalidStateError):
            self.future.set_result(("timeout", reason))
            self.cancel()


@functools.cache
def cores() -> int:
    return max(1, min(_native.cores(), available_bytes() // _BYTES_PER_COMPILER))


def prepare() -> None:
    """Starts the server, which gets ready while the first request is made."""
    with suppress(OSError):
        _server()


def submit(request: Request) -> Job | None:
    """Gives `None` if there is nothing to compile."""
    if request.is_cached():
        return None
    job = Job(request)
    try:
        _server().send(job)
    except Exception as error:
        _compile_here(job, repr(error))
    return job


def in_thread(function: Callable[..., None], *args: Any) -> "futures.Future[None]":
    return _threads().submit(function, *args)


def _compile_here(job: Job, reason: str) -> None:
    _log.debug("%s compiles in a thread: %s", job.request.source.name, reason)

    def build() -> None:
        job.started = time.monotonic()
        # The config's first launch meets any error again, and reports it.
        with suppress(Exception):
            if not job.future.done():
                triton.compile(job.request.source, job.request.target, job.request.options)
        job.finish(None)

    job.started = None
    try:
        in_thread(build)
    except RuntimeError:  # Python is exiting.
        job.finish(None)


@functools.cache
def _threads() -> futures.ThreadPoolExecutor:
    return futures.ThreadPoolExecutor(cores() + 1, thread_name_prefix="finddb-compile")


@functools.cache
def _shared_memory_limit(device: int) -> int:
    return int(triton.runtime.driver.active.utils.get_device_properties(device)["max_shared_mem"])


class _Server:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            paths = [*sys.path, os.path.normpath(os.path.join(__file__, "../../.."))]
            # In a session of its own, Ctrl-C does not reach it. It ends when the socket closes.
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-c", _SERVE, str(theirs.fileno()), str(cores()), *paths],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=None if _log.isEnabledFor(logging.DEBUG) else subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        ours.setblocking(True)
        self.connection = Connection(ours.detach())
        self._jobs: dict[int, Job] = {}
        # Triton caches no failures, so every size would compile these again to the same end.
        self._too_big: dict[tuple[str, int], str] = {}
        self._numbers = itertools.count()
        self._changing = threading.Lock()
        self._is_gone = False
        # The server reads nothing until it has imported Triton, and the caller must not wait.
        self._outbox: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()
        for work in self._transmit, self._receive:
            threading.Thread(target=work, name="finddb-compile", daemon=True).start()

    def send(self, job: Job) -> None:
        source, target, options, key = job.request
        limit = _shared_memory_limit(triton.runtime.driver.active.get_current_device())
        job.shared_memory_limit = limit
        if text := self._too_big.get((key, limit)):
            job.has_failed_before = True
            return job.finish(("limit", text))
        environment = {**os.environ, "TRITON_CACHE_DIR": triton.knobs.cache.dir}
        payload = _pickling.dumps((source, target, options, key, limit))
        number = next(self._numbers)
        with self._changing:
            if self._is_gone:
                raise BrokenPipeError("the compile server has ended")
            self._jobs[number], job.cancel = job, functools.partial(self._cancel, number)
        self._outbox.put((number, (key, environment, payload)))

    def _cancel(self, number: int) -> None:
        if self._jobs.pop(number, None):
            self._outbox.put((number, None))

    def _transmit(self) -> None:
        with suppress(OSError):  # The receiver notices that too, and moves the jobs.
            while True:
                self.connection.send(self._outbox.get())

    def _receive(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                number, event, text = self.connection.recv()
                if event == "started":
                    if job := self._jobs.get(number):
                        job.started = time.monotonic()
                elif job := self._jobs.pop(number, None):
                    if event == "limit":
                        remember(self._too_big, (job.request.key, job.shared_memory_limit), text)
                    if event == "unable":
                        _compile_here(job, text)
                    else:
                        job.finish(None if event == "done" else (event, text))
        with self._changing:
            self._is_gone = True
            jobs, self._jobs = self._jobs, {}
        for job in list(jobs.values()):
            _compile_here(job, "the compile server has ended")

    def stop(self) -> None:
        self._jobs.clear()
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)


_server = functools.cache(_Server)


@atexit.register
def _stop() -> None:
    if _server.cache_info().currsize:
        _server().stop()


def _after_fork() -> None:
    if _server.cache_info().currsize:
        _server().connection.close()
    _server.cache_clear()
    _threads.cache_clear()


os.register_at_fork(after_in_child=_after_fork)
