"""A Python function that launches several Triton kernels, and is tuned as a whole."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from triton.runtime.autotuner import Autotuner

from .._fingerprint import is_triton
from .._space import Config, Space
from .._subject import Call, Compiler, Subject
from . import _pool
from ._compiler import KernelCompiler, build_launcher, jit_function_of, name_of, request_for
from ._pool import Job

Launch = tuple[Any, Call]


class LaunchingSubject(Subject):
    only_launches = True

    def __init__(self, function: Any, kernels: Iterable[Any]) -> None:
        super().__init__(function)
        self._kernels = list(dict.fromkeys(kernels))
        for kernel in self._kernels:
            if isinstance(kernel, Autotuner) or not is_triton(kernel):
                raise TypeError(f"`kernels` takes `triton.jit` functions, and not {kernel!r}")
        self._is_compiled = all(jit_function_of(it) is not None for it in self._kernels)

    def compiler(self, is_background: bool) -> Compiler:
        return LaunchCompiler(self, is_background) if self._is_compiled else Compiler()

    def runs_to_compile(self, space: Space) -> bool:
        return self._is_compiled

    def launches(self, config: Config, call: Call) -> list[Launch]:
        """Calls the function with its kernels left out, and returns what it would have launched."""
        # Whatever goes wrong here recurs in the config's first run, which reports it.
        with _recorded(self._kernels) as launches, suppress(Exception):
            self.run(config, *call)
        return launches


@contextmanager
def _recorded(kernels: Sequence[Any]) -> Iterator[list[Launch]]:
    launches: list[Launch] = []
    thread = threading.get_ident()

    def record(kernel: Any, run: Any, /, *args: Any, warmup: bool, **kwargs: Any) -> Any:
        if threading.get_ident() != thread:
            return run(*args, warmup=warmup, **kwargs)
        return launches.append((kernel, (args, kwargs)))

    replaced = [vars(it).get("run") for it in kernels]
    try:
        for kernel in kernels:
            kernel.run = partial(record, kernel, kernel.run)
        yield launches
    finally:
        for kernel, own in zip(kernels, replaced, strict=True):
            vars(kernel).pop("run", None)
            vars(kernel).update({"run": own} if own else {})


class LaunchCompiler(KernelCompiler):
    """Its jobs and times go by the kernels' cache keys, since configs may share a kernel."""

    def __init__(self, subject: Any, is_background: bool) -> None:
        super().__init__(subject, is_background)
        self._launching: LaunchingSubject = subject
        self._keys: dict[str, list[str]] = {}
        self._signatures: set[str] = set()

    def start(self, configs: Sequence[Config], call: Call) -> None:
        for config in (it for it in configs if name_of(it) not in self._keys):
            _pool.prepare()
            keys = self._keys[name_of(config)] = []
            for kernel, launch in self._launching.launches(config, call):
                with suppress(Exception):
                    if request := request_for(kernel, *launch):
                        keys.append(request.key)
                        self._submit(request)

    def _submit(self, request: _pool.Request) -> None:
        if request.key not in self._jobs:
            self._jobs[request.key] = _pool.submit(request)
        if (signature := repr(request.source.signature)) not in self._signatures:
            self._signatures.add(signature)
            _pool.in_thread(build_launcher, request)

    def _jobs_of(self, config: Config) -> list[Job]:
        return [job for key in self._keys.get(name_of(config), ()) if (job := self._jobs[key])]

    def note_time(self, config: Config, time_ms: float) -> None:
        for key in self._keys.get(name_of(config), ()):
            self._times_ms[key] = min(time_ms, self._times_ms.get(key, time_ms))

    def close(self) -> None:
        super().close()
        self._keys.clear()
