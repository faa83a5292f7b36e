"""Compiles one problem's configs side by side, and gives up on stragglers.

Workers put each kernel into Triton's own cache, where the first launch finds it.
"""

import contextvars
import copy
import math
import os
import statistics
import time
from collections.abc import Mapping, Sequence
from concurrent import futures
from contextlib import suppress
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import triton

from .._space import Config, Space
from .._subject import Call, Compiler
from . import _pool
from ._pool import Job, Request

if TYPE_CHECKING:
    from ._kernel import KernelSubject

# A search comes to every config of a space this small, so all of them are queued at once.
_SMALL_SPACE = 64
# A config is given up once it has compiled this many times as long as any that is nearly the
# fastest, and for this many seconds. Long code is large tiles, which may win, or spilled registers.
_NEARLY_FASTEST = 1.15
_PATIENT_FACTOR, _PATIENT_SECONDS = 3.0, 1.0
# These apply once a few configs that took clearly longer than those to compile have lost.
_IMPATIENT_FACTOR, _IMPATIENT_SECONDS = 1.5, 0.5
_CLEARLY_LONGER, _FEW = 1.2, 2
# With no times to go by, it takes this many times the median compilation.
_UNTIMED_FACTOR = 10.0
_POLL_SECONDS = 0.02

# Triton's cache keys of the configs that were compiled for trials.
tried: set[str] = set()


def jit_function_of(function: Any) -> Any:
    """The innermost kernel, or `None` under the interpreter."""
    while function is not None and not isinstance(function, triton.JITFunction):
        function = getattr(function, "fn", None)
    return function


class _InterceptedError(Exception):
    """Carries the arguments of Triton's `compile`."""


def _intercept(source: Any, target: Any, options: dict[str, Any], **_: Any) -> None:
    raise _InterceptedError(source, target, options)


def _intercepted(function: Any) -> Any:
    """A copy of a kernel and its heuristics that raises where the original would compile."""
    if not isinstance(function, triton.JITFunction):
        twin = copy.copy(function)
        twin.fn = _intercepted(function.fn)
        return twin
    # Both are made on first use, and the copy must share them.
    _ = (
        function.cache_key,
        function.device_caches[triton.runtime.driver.active.get_current_device()],
    )
    twin = copy.copy(function)
    twin.compile, twin.pre_run_hooks = _intercept, []
    return twin


def _request(subject: "KernelSubject", config: Config, call: Call) -> Request | None:
    return request_for(subject.function, call[0], dict(**call[1], **subject.hooked(config, *call)))


def request_for(kernel: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Request | None:
    """Gives `None` if this process has compiled the launch already."""
    try:
        # A fresh context keeps it out of any `AsyncCompileMode` of the program's.
        contextvars.Context().run(_intercepted(kernel).run, *args, warmup=True, **kwargs)
    except _InterceptedError as caught:
        source, target, options = caught.args
        source.fn = jit_function_of(kernel)
        return Request.of(source, target, options)
    return None


def start_launcher(subject: "KernelSubject", config: Config, call: Call) -> None:
    """Has the launcher built while the caller compiles the config."""
    # A hook must run only once on the call's own arguments.
    if subject.is_compiled and "pre_hook" not in config:
        with suppress(Exception):
            if (request := _request(subject, config, call)) and not request.is_cached():
                _pool.in_thread(build_launcher, request)


class KernelCompiler(Compiler):
    def __init__(self, subject: "KernelSubject", is_background: bool) -> None:
        self._subject, self._is_background = subject, is_background
        # A config has no job if it is compiled already, or is left to its first launch.
        self._jobs: dict[str, Job | None] = {}
        self._times_ms: dict[str, float] = {}
        self._launcher: futures.Future[None] | None = None

    def lanes(self, space: Space) -> int:
        size = len(space.some(_SMALL_SPACE + 1))
        # A few more than the cores keep them busy while a config is being timed.
        return size if size <= _SMALL_SPACE else _pool.cores() + 4

    def start(self, configs: Sequence[Config], call: Call) -> None:
        new = {name: it for it in in_order(configs) if (name := name_of(it)) not in self._jobs}
        if len(new) > 1:
            _pool.prepare()
        for name, config in new.items():
            self._jobs[name] = None
            # Whatever goes wrong here recurs in the config's first launch, which reports it.
            with suppress(Exception):
                if request := _request(self._subject, config, call):
                    tried.add(request.key)
                    self._jobs[name] = _pool.submit(request)
                    self._launcher = self._launcher or _pool.in_thread(build_launcher, request)

    def _jobs_of(self, config: Config) -> list[Job]:
        return [job] if (job := self._jobs.get(name_of(config))) else []

    def was_compiled(self, config: Config) -> bool:
        return all(job.has_failed_before for job in self._jobs_of(config))

    def is_busy(self) -> bool:
        return any(job and not job.future.done() for job in self._jobs.values())

    def wait(self, configs: Sequence[Config], seconds: float) -> int | None:
        jobs, end = [self._jobs_of(it) for it in configs], time.monotonic() + seconds
        while True:
            for at, own in enumerate(jobs):
                if all(job.future.done() for job in own):
                    return at
            # Only now has every config that is ready been timed.
            if self._give_up_stragglers():
                continue
            if (left := end - time.monotonic()) <= 0:
                return None
            pending = [job.future for own in jobs for job in own if not job.future.done()]
            futures.wait(pending, min(left, _POLL_SECONDS), futures.FIRST_COMPLETED)

    def _give_up_stragglers(self) -> bool:
        jobs = {name: job for name, job in self._jobs.items() if job and not job.has_failed_before}
        built = {name: it.seconds for name, it in jobs.items() if it.seconds is not None}
        if self._is_background or 2 * len(built) < len(jobs) or not built:
            return False
        limit = patience_seconds(built, self._times_ms)
        late = [job for job in jobs.values() if job.running_seconds() > limit]
        for job in late:
            job.give_up(
                f"it was given up after compiling for {limit:.1f} s, far longer than others"
            )
        return bool(late)

    def failure(self, config: Config) -> tuple[str, str] | None:
        while self.wait([config], 1.0) is None:
            pass
        if self._launcher:
            self._launcher.result()
        return next(filter(None, (job.future.result() for job in self._jobs_of(config))), None)

    def note_time(self, config: Config, time_ms: float) -> None:
        self._times_ms[name_of(config)] = time_ms

    def close(self) -> None:
        for job in filter(None, self._jobs.values()):
            job.give_up("it was no longer needed")
        self._jobs.clear()


def in_order(configs: Sequence[Config]) -> list[Config]:
    """After the first config come, in turns, those with the most and the least work for a thread.

    Code is unrolled over that work. So long compilations start early and hold up nothing at the
    end, while short ones keep arriving to be timed.
    """
    rest = sorted(configs[1:], key=_work_per_warp)
    return [*configs[:1], *(rest[it // 2 if it % 2 else ~(it // 2)] for it in range(len(rest)))]


def _work_per_warp(config: Config) -> float:
    sizes = (it for name, it in config.items() if type(it) is int and not name.startswith("num_"))
    return math.prod(max(it, 1) for it in sizes) / float(config.get("num_warps") or 4)


def patience_seconds(built: Mapping[str, float], times_ms: Mapping[str, float]) -> float:
    """How long a config may compile, given how long others have compiled and how fast they run."""
    good_ms = _NEARLY_FASTEST * min(times_ms.values(), default=0.0)
    good = [name for name, it in times_ms.items() if it <= good_ms]
    # A config that came from the cache does not tell how long good ones take.
    if 2 * len(times_ms) < len(built) or not built.keys() >= set(good):
        return max(_UNTIMED_FACTOR * statistics.median(built.values()), _PATIENT_SECONDS)
    longest = max(built[name] for name in good)
    if sum(built.get(name, 0.0) > _CLEARLY_LONGER * longest for name in times_ms) >= _FEW:
        return max(_IMPATIENT_FACTOR * longest, _IMPATIENT_SECONDS)
    return max(_PATIENT_FACTOR * longest, _PATIENT_SECONDS)


def name_of(config: Config) -> str:
    return repr(sorted(config.items()))


def build_launcher(request: Request) -> None:
    """Before 3.7, Triton builds a C launcher on a kernel's first launch. This has it cached by then."""
    # The build comes first, and what follows it fails for lack of a compiled kernel.
    with suppress(Exception):
        if not any("tensordesc" in str(it) for it in request.source.signature.values()):
            triton.runtime.driver.active.launcher_cls(request.source, SimpleNamespace())


os.register_at_fork(after_in_child=tried.clear)
