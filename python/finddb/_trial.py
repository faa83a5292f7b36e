"""Runs configs on one call's arguments. The library chooses them and calls in here."""

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from . import _native
from ._arguments import Arguments
from ._arrays import library_of, parts
from ._check import Expectation, Tolerance, as_array, frozen, is_comparable, is_same
from ._clocks import Clock
from ._space import Config, Scalar, Space
from ._subject import Subject

# If this many configs raise, the call is at fault and not they.
_OPENINGS = 12
_RESULT = "the result"
_KINDS = {
    "OutOfResources": "limit",
    "CompilationError": "compile",
    "CompileException": "compile",
    "PTXASError": "compile",
    "MemoryError": "memory",
    "OutOfMemoryError": "memory",
}


@dataclass(frozen=True)
class Checking:
    is_on: bool
    reference: Callable[..., Any] | None
    tolerance: Tolerance


class Trial:
    def __init__(
        self,
        subject: Subject,
        space: Space,
        checking: Checking,
        clock: Clock,
        call: tuple[Sequence[Any], dict[str, Any]],
    ) -> None:
        self._subject = subject
        self._space = space
        self._checking = checking
        self._clock = clock
        self._call = call
        # Copying waits until something is measured: most look-ups end in the store.
        self._arguments: Arguments | None = None
        self._expectation: Expectation | None = None
        self._has_output = False
        self._returned_arrays: list[Any] = []
        self._announced: list[Config] = []
        self._runs_a_sample: dict[tuple[Scalar, ...], int] = {}
        self._is_device_lost = False

    def announce(self, encoded: Mapping[str, Scalar]) -> None:
        self._announced.append(self._space.decode(encoded))

    def check(self, encoded: Mapping[str, Scalar]) -> bool:
        config = self._space.decode(encoded)
        # A first run comes before any thread, since it sets the compiler up.
        arguments = self._arguments or self._begin()
        if config in self._announced:
            self._subject.compile_ahead(self._announced, self._space, self._clock, *self._call)
            self._announced = []
        with self._blaming_the_config():
            # An allocator hands freed memory out again, with the last run's right answer in it.
            # A config that leaves part of its result unwritten must find poison there instead.
            poison = [_poisoned_like(array) for array in self._returned_arrays]
            del poison
            result = self._subject.run(config, arguments.args, arguments.kwargs)
            self._clock.synchronize()
        difference = self._expectation and self._expectation.difference(
            self._outcome(result, arguments)
        )
        arguments.restore()
        if difference:
            raise _native.CandidateError("wrong", difference)
        return self._has_output

    def sample(self, encoded: Mapping[str, Scalar], count: int) -> list[float]:
        config, clock = self._space.decode(encoded), self._clock
        arguments = self._arguments or self._begin()
        prepare = arguments.restore_written

        def run() -> Any:
            return self._subject.run(config, arguments.args, arguments.kwargs)

        samples = []
        with self._blaming_the_config():
            if (runs := self._runs_a_sample.get(tuple(encoded.values()))) is None:
                samples = clock.times_ms(1, prepare, run)
                runs = max(1, int(clock.sample_ms / (samples[0] + clock.overhead_ms)))
                self._runs_a_sample[tuple(encoded.values())] = runs
                samples = samples if runs == 1 else []
            times = clock.times_ms((count - len(samples)) * runs, prepare, run)
            prepare()
        return samples + [
            statistics.median(times[at : at + runs]) for at in range(0, len(times), runs)
        ]

    def close(self) -> None:
        """Leaves the arguments as they came, however the measuring ended."""
        if self._arguments and not self._is_device_lost:
            self._arguments.restore()

    def _begin(self) -> Arguments:
        """Copies the arguments and runs the reference. What this raises is not stored."""
        arguments = self._arguments = Arguments(self._subject.names, *self._call)
        reference = self._checking.reference
        if reference is None:
            result = self._run_any_config(arguments)
        else:
            result = reference(*arguments.args, **self._subject.own_kwargs(arguments.kwargs))
        if self._checking.is_on:
            expected, originals = {}, arguments.originals
            for path, value in self._outcome(result, arguments).items():
                is_input = path in originals and is_same(value, originals[path])
                expected[path] = originals[path] if is_input else frozen(value)
                self._has_output |= not is_input
                if path.startswith(_RESULT) and library_of(value):
                    self._returned_arrays.append(expected[path])
            self._expectation = Expectation(expected, self._checking.tolerance, reference is None)
        arguments.restore()
        if reference is not None:
            self._run_any_config(arguments)
            arguments.restore()
        return arguments

    def _run_any_config(self, arguments: Arguments) -> Any:
        errors = []
        for config in self._space.some(_OPENINGS):
            try:
                result = self._subject.run(config, arguments.args, arguments.kwargs)
                self._clock.synchronize()
                return result
            except Exception as error:
                errors.append(error)
                if not self._device_works():
                    break
                arguments.restore()
        raise errors[0]

    def _outcome(self, result: Any, arguments: Arguments) -> dict[str, Any]:
        returned = ((path, as_array(it)) for path, it in parts(result, _RESULT, is_result=True))
        return {path: it for path, it in returned if is_comparable(it)} | arguments.values()

    @contextmanager
    def _blaming_the_config(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            message = f"{type(error).__name__}: {error}".encode(errors="replace").decode()
            if not self._device_works():
                # The cause tells the library to stop, and is what the caller gets.
                raise _native.CandidateError("crash", message) from error
            self.close()
            kinds = (_KINDS.get(kind.__name__) for kind in type(error).__mro__)
            raise _native.CandidateError(next(filter(None, kinds), "launch"), message) from None

    def _device_works(self) -> bool:
        try:
            self._clock.synchronize()
        except Exception:
            self._is_device_lost = True
        return not self._is_device_lost


def _poisoned_like(array: Any) -> Any:
    library = library_of(array)
    return library and library.poisoned_like(array)
