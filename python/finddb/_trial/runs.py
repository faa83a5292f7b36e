"""Runs code on one call's arguments so that it leaves no trace, and says whose fault an error is."""

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from .. import _native
from .._arrays import is_out_of_memory, library_for, library_of
from .._clocks import Clock
from .._fingerprint import scope_of
from .._space import Config, Space
from .._subject import Subject
from .arguments import Arguments, UntunableError
from .compare import RESULT, Checking, Outcome
from .generators import Generators
from .objects import is_table
from .reductions import quietly

Call = tuple[Sequence[Any], dict[str, Any]]


class RunError(Exception):
    """The tuned function or its reference has raised `error`."""

    def __init__(self, error: Exception, is_device_lost: bool) -> None:
        super().__init__(f"{type(error).__name__}: {error}".encode(errors="replace").decode())
        self.error, self.is_device_lost = error, is_device_lost


class Runs:
    def __init__(
        self, subject: Subject, space: Space, checking: Checking, clock: Clock, call: Call
    ) -> None:
        self._subject, self._space, self._checking, self._clock = subject, space, checking, clock
        scope = scope_of(subject.plain)
        named = {name: value for name, value in scope.items() if _holds_arrays(value)}
        with copying():
            self.real = Arguments.of_call(
                (subject.plain, named), subject.names, call, checking.writable
            )
        held = [node.value for node in self.real.nodes.values()]
        self.generators = Generators([*held, *scope.values()])
        self._returned: list[Any] = []
        self._is_device_lost = False

    def run(self, config: Config | None, arguments: Arguments, reseed: bool = True) -> Outcome:
        """Runs a config, or with `None` the reference, and raises `RunError` if that fails."""
        arguments.restore()
        if reseed:
            self.generators.restore()
        # An allocator hands freed memory out again, with the last run's right answer in it.
        # A config that leaves part of its result unwritten must find poison there instead.
        poison = [library_for(it).poisoned_like(it) for it in self._returned]
        del poison
        work, results = self.work(config, arguments), []
        encoded = None if config is None else self._space.encode(config)

        def to_its_end() -> None:
            results.append(work())
            self._clock.synchronize()

        try:
            with self.running(), ExitStack() as stack:
                if arguments.starts is not self.real.starts:
                    stack.enter_context(quietly())
                # The library must know which config runs, in case it aborts the process.
                if not _native.attempt(encoded, to_its_end):
                    raise RuntimeError("this config has crashed before")
        except RunError:
            if not self._is_device_lost:
                arguments.changes()
            raise
        return Outcome(config or {}, results.pop(), arguments, self._checking.scratch)

    def attempt(self, config: Config | None, arguments: Arguments) -> Outcome | None:
        try:
            return self.run(config, arguments)
        except RunError as failure:
            if failure.is_device_lost:
                raise
            return None

    def work(self, config: Config | None, arguments: Arguments) -> Callable[[], Any]:
        args, kwargs = arguments.args, arguments.kwargs
        if config is None and (reference := self._checking.reference):
            return functools.partial(reference, *args, **self._subject.own_kwargs(kwargs))
        return functools.partial(self._subject.run, config or {}, args, kwargs)

    def poison_results_like(self, outcome: Outcome) -> bool:
        """Takes a kept outcome, and says whether its result has arrays."""
        values = outcome.values.items()
        self._returned = [it for path, it in values if path.startswith(RESULT) and library_of(it)]
        return bool(self._returned)

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            try:
                self._clock.synchronize()
            except Exception:
                self._is_device_lost = True
            if not self._is_device_lost and (cause := os_error_behind(error)):
                raise UntunableError(f"a trial run met {type(cause).__name__}: {cause}") from None
            raise RunError(error, self._is_device_lost) from None

    def close(self) -> None:
        """Leaves the arguments and the generators as they came, however the runs ended."""
        if not self._is_device_lost:
            try:
                self.real.restore()
                self.real.changes()
            finally:
                self.real.restore()
                self.generators.restore()


def _holds_arrays(value: object) -> bool:
    """Other globals and captured values are left alone, since they are mostly logs and caches."""
    module = getattr(sys.modules.get("torch.nn"), "Module", ())
    return bool(library_of(value)) or is_table(value) or isinstance(value, module)


def os_error_behind(error: BaseException | None) -> OSError | None:
    """A full disk or a missing file is no config's fault, even if a compiler has wrapped it."""
    while error is not None and not isinstance(error, OSError):
        error = error.__cause__
    return error


@contextmanager
def copying() -> Iterator[None]:
    """Surrounds finddb's own work on arrays, which a plain call would not have needed."""
    try:
        yield
    except (UntunableError, RunError, _native.Error):
        raise
    except (MemoryError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise UntunableError("the copies that trial runs need do not fit in memory") from None
        raise UntunableError(f"its arrays cannot be copied or compared: {error}") from None


@contextmanager
def unobserved() -> Iterator[None]:
    """Hides trial runs from activation checkpointing, which counts the operations that it sees."""
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            hooks = torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda it: it)
            with suppress(RuntimeError):  # `torch.func` forbids such hooks, so none is in force.
                stack.enter_context(hooks)
            dispatch = sys.modules.get("torch.utils._python_dispatch")
            if dispatch and dispatch._get_current_dispatch_mode() is not None:
                stack.enter_context(dispatch._disable_current_modes())
        yield
