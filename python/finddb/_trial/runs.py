"""Runs code on one call's arguments so that it leaves no trace, and says whose fault an error is."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from .. import _native
from .._arrays import is_out_of_memory, library_for, library_of
from .._fingerprint import Code
from .._space import Config, Space
from .._subject import Call, Subject
from .arguments import Arguments, UntunableError, by_name, with_aliases
from .clocks import Clock
from .compare import RESULT, Checking, Outcome
from .generators import Generators
from .objects import SCALARS, Attribute, has_attributes, is_table, items_of, walk
from .parity import TooManyWritesError
from .reductions import quietly

# Below this many levels of a global, a holder of arrays is put back whole.
_STATE_DEPTH = 3


class RunError(Exception):
    """The tuned function or its reference has raised `error`."""

    def __init__(self, error: Exception, is_device_lost: bool) -> None:
        super().__init__(f"{type(error).__name__}: {error}".encode(errors="replace").decode())
        self.error, self.is_device_lost = error, is_device_lost


class CallMadeError(Exception):
    """The first trial run cannot be undone, so it stands for the call, which must not be repeated."""

    def __init__(self, config: Config, result: Any) -> None:
        self.config, self.result = config, result


class Runs:
    def __init__(
        self,
        subject: Subject,
        space: Space,
        checking: Checking,
        clock: Clock,
        call: Call,
        may_make_call: bool = False,
    ) -> None:
        self._subject, self._space, self._checking, self._clock = subject, space, checking, clock
        named = by_name(subject.names, *call)
        code = Code([] if subject.is_kernel else [subject.plain], named)
        scope = code.scope
        state = (part for it in scope.items() for part in _state_in(*it, code, _STATE_DEPTH))
        function = subject.plain, dict(state)
        must_undo = checking.is_on and checking.outputs is None
        if must_undo and subject.flow.writes_elsewhere(subject.defaults | named):
            raise UntunableError(
                "it writes through pointers that it loads or casts, which cannot be undone"
            )
        # This is known only of a kernel without hooks, whose runs have no Python to draw numbers.
        known = subject.writable(named, space)
        writable = known if checking.writable is None else checking.writable
        with copying():
            self.real = Arguments.of_call(
                function,
                named,
                len(call[0]),
                writable,
                may_make_call if subject.is_kernel else None,
            )
        self.real.is_rigid = known is not None and checking.reference is None
        self.real.indices = with_aliases(subject.flow.indices, named)
        self.call: Call = self.real.args, self.real.kwargs
        held = [node.value for node in self.real.nodes.values()]
        self.generators = Generators([*held, *scope.values()], may_draw=not self.real.is_rigid)
        self._returned: list[Any] = []
        self._is_device_lost = self._is_call_made = False
        self._scanned: list[tuple[Config | None, Arguments]] = []

    def run(self, config: Config | None, arguments: Arguments, reseed: bool = True) -> Outcome:
        """Runs a config, or with `None` the reference, and raises `RunError` if that fails."""
        self.prepare(config, arguments)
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
        result = results.pop()
        if arguments.parities and (config, arguments) not in self._scanned:
            self._scan(config, result, is_thorough=not self._scanned)
            self._scanned.append((config, arguments))
        # A kernel returns its compiled code.
        result = None if self._subject.is_kernel else result
        return Outcome(config or {}, result, arguments, self._checking.scratch)

    def prepare(self, config: Config | None, arguments: Arguments) -> None:
        self._subject.end_trial()
        arguments.restore()
        if config is not None:
            self._subject.begin_trial(config, arguments.args, arguments.kwargs)

    def _scan(self, config: Config | None, result: Any, is_thorough: bool) -> None:
        for path, parity in self.real.parities.items():
            try:
                parity.scan(is_thorough)
            except TooManyWritesError:
                if config is not None and not self._scanned:
                    self._is_call_made = True
                    raise CallMadeError(config, result) from None
                raise _native.Error(
                    f"a trial run wrote far more of `{path}` than the first, and it is too large "
                    "to have been copied, so its former values are lost"
                ) from None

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
        if not (self._is_device_lost or self._is_call_made):
            try:
                self._subject.end_trial()
                self.real.restore()
                if self._scanned:
                    self._scan(None, None, is_thorough=True)
                self.real.changes()
            finally:
                self.real.restore()
                self.generators.restore()


def _state_in(name: str, value: Any, code: Code, depth: int) -> Iterator[tuple[str, Any]]:
    """Yields the parts of a global or a captured value that are put back after each run.

    What holds no array is mostly a log or a cache. What the code only reads from may be shared
    with other threads, so only the arrays in it count, and not their holder.
    """
    is_used = callable(value) or any(callable(getattr(type(value), it, None)) for it in code.names)
    is_changed = name.rpartition(".")[2] in code.changed or (is_used and has_attributes(value))
    if library_of(value) or is_table(value) or is_changed or not depth:
        if any(library_of(it.value) or is_table(it.value) for it in walk({"": value})):
            yield name, value
        return
    for key, item in items_of(value):
        is_unnamed = isinstance(key, Attribute) and key.name not in code.names
        if not (is_unnamed or isinstance(item, SCALARS)):
            place = f"{name}.{key.name}" if isinstance(key, Attribute) else f"{name}[{key!r}]"
            yield from _state_in(place, item, code, depth - 1)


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
