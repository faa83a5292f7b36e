"""Checks and times configs on one call. The library chooses them and calls in here."""

import statistics
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from .. import _native
from .._clocks import Clock
from .._space import Config, Scalar, Space
from .._subject import Subject
from .checker import Checker
from .compare import Checking, Finding
from .runs import Call, RunError, Runs, copying, unobserved

# The library announces at least this many configs ahead, so that the first have witnesses.
_MIN_LANES = 3
# Short runs are not repeated within a sample if putting the arguments back takes this long.
_SLOW_RESTORE_SECONDS = 0.02
_KINDS = {
    "OutOfResources": "limit",
    "CompilationError": "compile",
    "CompileException": "compile",
    "PTXASError": "compile",
    "MemoryError": "memory",
    "OutOfMemoryError": "memory",
}


class Trial:
    """It holds copies of arrays from the first check until `close`, and nothing afterwards."""

    def __init__(
        self,
        name: str,
        subject: Subject,
        space: Space,
        checking: Checking,
        clock: Clock,
        call: Call,
    ) -> None:
        self._name, self._subject, self._space = name, subject, space
        self._checking, self._clock, self._call = checking, clock, call
        self.lanes = max(subject.lanes(space), _MIN_LANES)
        self._announced: list[Config] = []
        self._runs_per_sample: dict[tuple[Scalar, ...], int] = {}
        # Copying waits until something is measured: most look-ups end in the store.
        self._checker: Checker | None = None
        self._runs: Runs | None = None

    def announce(self, encoded: Mapping[str, Scalar]) -> None:
        self._announced.append(self._space.decode(encoded))

    def check(self, encoded: Mapping[str, Scalar]) -> Finding:
        config = self._space.decode(encoded)
        with self._measuring() as checker:
            if config in self._announced:
                self._compile_announced()
            return checker.check(config)

    def recheck(self, encoded: Mapping[str, Scalar], count: int) -> bool | None:
        with self._measuring() as checker:
            return checker.recheck(self._space.decode(encoded), count)

    def sample(self, encoded: Mapping[str, Scalar], count: int) -> list[float]:
        with self._measuring() as checker:
            return self._clock.alone(partial(self._sample, checker.runs, encoded, count))

    def close(self) -> None:
        runs, self._runs, self._checker = self._runs, None, None
        if runs:
            with unobserved():
                runs.close()

    def _sample(self, runs: Runs, encoded: Mapping[str, Scalar], count: int) -> list[float]:
        clock, key = self._clock, tuple(encoded.values())
        run, prepare = runs.work(self._space.decode(encoded), runs.real), runs.real.restore
        samples = []
        clock.reserve()
        with runs.running():
            if (repeats := self._runs_per_sample.get(key)) is None:
                start = time.perf_counter()
                samples = clock.times_ms(1, prepare, run)
                repeats = max(1, int(clock.sample_ms / (samples[0] + clock.overhead_ms)))
                if time.perf_counter() - start > _SLOW_RESTORE_SECONDS:
                    repeats = 1
                self._runs_per_sample[key] = repeats
                samples = samples if repeats == 1 else []
            times = clock.times_ms((count - len(samples)) * repeats, prepare, run)
        return samples + [
            statistics.median(times[at : at + repeats]) for at in range(0, len(times), repeats)
        ]

    @contextmanager
    def _measuring(self) -> Iterator[Checker]:
        with unobserved(), copying():
            checker = self._checker or self._begin()
            try:
                yield checker
            except RunError as failure:
                if failure.is_device_lost:
                    # The cause tells the library to stop, and is what the caller gets.
                    raise _native.CandidateError("crash", str(failure), None) from failure.error
                kinds = (_KINDS.get(kind.__name__) for kind in type(failure.error).__mro__)
                kind = next(filter(None, kinds), "launch")
                raise _native.CandidateError(kind, str(failure), None) from None

    def _begin(self) -> Checker:
        """Copies the arguments and settles what is right. What this raises is not stored."""
        self._runs = Runs(self._subject, self._space, self._checking, self._clock, self._call)
        # The checker's first run comes before any compiler thread, since it sets the compiler up.
        checker = self._checker = Checker(
            self._name, self._subject, self._space, self._checking, self._runs, self._compile
        )
        witnesses = self._announced[: _native.WITNESSES]
        self._compile_announced()
        checker.hear(witnesses)
        return checker

    def _compile_announced(self) -> None:
        announced, self._announced = self._announced, []
        self._compile(announced)

    def _compile(self, configs: list[Config]) -> None:
        self._subject.compile_ahead(configs, self._space, self._clock, *self._call)
