"""What is tuned: a Python function, or a Triton kernel."""

import functools
import inspect
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from concurrent import futures
from types import CodeType
from typing import Any

from ._clocks import Clock
from ._space import Config, Space

_MAX_LANES = 16
# Searches of a space this small come to most of it, so idle compilers may as well start on it.
_SMALL_SPACE = 256
# A config that takes longer than this to get ready is being compiled, not found in memory.
_CACHE_HIT_SECONDS = 0.1


class Subject:
    """A function, which takes its config as keyword arguments."""

    def __init__(self, function: Any) -> None:
        self.function = function
        self.plain = _unwrapped(function)
        try:
            parameters = list(inspect.signature(self.plain).parameters.values())
        except ValueError:  # A built-in function may have no signature.
            parameters = [inspect.Parameter("kwargs", inspect.Parameter.VAR_KEYWORD)]
        self.parameters = {it.name for it in parameters}
        self.names = [it.name for it in parameters if it.kind <= it.POSITIONAL_OR_KEYWORD]
        self.defaults = {it.name: it.default for it in parameters if it.default is not it.empty}
        self.takes_any_keyword = any(it.kind is it.VAR_KEYWORD for it in parameters)
        self.rest = next((it.name for it in parameters if it.kind is it.VAR_POSITIONAL), "args")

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
        if lanes == 1 or len(configs) == 1:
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


def is_triton(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("triton"), "KernelInterface", ()))


def _unwrapped(function: Any) -> Any:
    while is_triton(function):
        function = function.fn
    return function


def sources(functions: Iterable[Any], seen: set[int]) -> Iterator[str]:
    """All the text whose change makes old timings worthless, as far as it can be found.

    That is each function's source, its constants in capitals, and in turn the Triton kernels and
    the functions of its module that it names.
    """
    for function in functions:
        if is_triton(function):
            yield f"triton {sys.modules['triton'].__version__}"
        function = inspect.unwrap(_unwrapped(function))
        if isinstance(function, functools.partial):
            yield from sources([function.func], seen)
        elif callable(function) and not inspect.isroutine(function):
            function = type(function).__call__
        function = getattr(function, "__func__", function)
        if not inspect.isfunction(function) or id(function) in seen:
            continue
        seen.add(id(function))
        yield _source(function)
        code = function.__code__
        scope = {name: function.__globals__.get(name) for name in _names(code)}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            try:
                scope[name] = cell.cell_contents
            except ValueError:  # Not assigned yet.
                continue
        for name, value in scope.items():
            if (name.isupper() and _is_constant(value)) or type(value).__name__ == "constexpr":
                yield f"{name} = {value}"
            elif callable(value):
                inner = getattr(value, "__dict__", {}).get("__wrapped__", value)
                is_neighbour = getattr(inner, "__globals__", None) is function.__globals__
                if is_triton(inner) or is_neighbour:
                    yield from sources([inner], seen)


def _is_constant(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return isinstance(value, int | float | str)


def _source(function: Any) -> str:
    try:
        lines = inspect.getsource(function).splitlines()
    except OSError:  # Typed at a prompt.
        return _instructions(function.__code__)
    # Without the decorators, so that a wider space or another setting keeps what was measured.
    start = next((at for at, line in enumerate(lines) if line.lstrip().startswith("def ")), 0)
    return "\n".join(lines[start:])


def _instructions(code: CodeType) -> str:
    constants = [
        _instructions(it) if isinstance(it, CodeType) else repr(it)
        for it in code.co_consts
        if not isinstance(it, frozenset)
    ]
    return f"{code.co_code.hex()} {code.co_names} {constants}"


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
