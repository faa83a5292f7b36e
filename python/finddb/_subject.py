"""What is tuned: a Python function, or a Triton kernel."""

import functools
import inspect
import os
import sys
from collections.abc import Sequence
from concurrent import futures
from typing import Any

from ._clocks import Clock
from ._fingerprint import unwrapped
from ._flow import Flow, flow_of
from ._space import Config, Space

_MAX_LANES = 16
# Searches of a space this small come to most of it, so idle compilers may as well start on it.
_SMALL_SPACE = 256
# A config that takes longer than this to get ready is being compiled, not found in memory.
_CACHE_HIT_SECONDS = 0.1


class Subject:
    """A function, which takes its config as keyword arguments."""

    raises_before_writing = False

    def __init__(self, function: Any) -> None:
        self.function = function
        self.plain = unwrapped(function)
        try:
            parameters = list(inspect.signature(self.plain).parameters.values())
        except ValueError:  # A built-in function may have no signature.
            parameters = [inspect.Parameter("kwargs", inspect.Parameter.VAR_KEYWORD)]
        self.parameters = {it.name for it in parameters}
        self.names = [it.name for it in parameters if it.kind <= it.POSITIONAL_OR_KEYWORD]
        self.defaults = {it.name: it.default for it in parameters if it.default is not it.empty}
        self.takes_any_keyword = any(it.kind is it.VAR_KEYWORD for it in parameters)
        self.rest = next((it.name for it in parameters if it.kind is it.VAR_POSITIONAL), "args")

    @functools.cached_property
    def flow(self) -> Flow:
        return flow_of(self.plain, isinstance(self, TritonSubject))

    def lanes(self, space: Space) -> int:
        return 1

    def compile_ahead(
        self,
        configs: list[Config],
        space: Space,
        clock: Clock,
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> None:
        """Returns only when nothing compiles any more, since that would disturb the timing."""

    def own_kwargs(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        """The keyword arguments that are the function's own, which a reference also takes."""
        return kwargs

    def run(self, config: Config, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return self.function(*args, **kwargs, **config)


class TritonSubject(Subject):
    """A kernel from `triton.jit`. Its calls carry the grid as a keyword argument."""

    raises_before_writing = True

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._compiled: list[Config] = []

    def lanes(self, space: Space) -> int:
        # Triton compiles on threads itself since it has that mode. Hooks change the arguments.
        if not hasattr(sys.modules["triton"], "AsyncCompileMode") or "pre_hook" in space.names:
            return 1
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
        return min(cores or 1, _MAX_LANES)

    def compile_ahead(
        self,
        configs: list[Config],
        space: Space,
        clock: Clock,
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> None:
        lanes = self.lanes(space)
        if lanes == 1 or len(configs) <= 1:
            return

        def build(config: Config) -> None:
            with clock.entered():
                self.function.run(*args, warmup=True, **kwargs, **config)

        # Errors are left in the futures: the config's first run meets them again.
        pool = futures.ThreadPoolExecutor(lanes, thread_name_prefix="finddb-compile")
        try:
            jobs = [pool.submit(build, config) for config in configs]
            self._compiled += [config for config in configs if config not in self._compiled]
            busy = len(futures.wait(jobs, _CACHE_HIT_SECONDS).not_done)
            if 0 < busy < lanes and len(others := space.some(_SMALL_SPACE + 1)) <= _SMALL_SPACE:
                others = [config for config in others if config not in self._compiled]
                jobs += [pool.submit(build, config) for config in others[: lanes - busy]]
                self._compiled += others[: lanes - busy]
            futures.wait(jobs)
        finally:
            pool.shutdown(cancel_futures=True)

    def own_kwargs(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in kwargs.items() if name in self.parameters}

    def run(self, config: Config, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if "pre_hook" in config:
            config = dict(config)
            config.pop("pre_hook")(
                {**dict(zip(self.names, args, strict=False)), **kwargs, **config}
            )
        return self.function.run(*args, warmup=False, **kwargs, **config)
