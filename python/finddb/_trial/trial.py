"""Checks and times configs on one call. The library chooses them and calls in here."""

import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from .. import _native
from .._space import Config, Scalar, Space
from .._subject import Call, Compiler, Subject
from .checker import Checker
from .clocks import Clock
from .compare import Checking, Finding
from .rehearsal import rehearse
from .runs import RunError, Runs, copying, unobserved

# The library announces at least this many configs ahead, so that the first have witnesses.
_MIN_LANES = 3
# Short runs are not repeated within a sample if putting the arguments back takes this long.
_SLOW_RESTORE_SECONDS = 0.02
# A kernel's time varies less than a function's, so its samples are shorter.
_KERNEL_SAMPLE_MS = 0.8
_KINDS = {
    "OutOfResources": "limit",
    "CompilationError": "compile",
    "CompileException": "compile",
    "PTXASError": "compile",
    "MemoryError": "memory",
    "OutOfMemoryError": "memory",
}


def kind_of(error: BaseException) -> str:
    """The kind of failure that a config is stored with."""
    return next(filter(None, (_KINDS.get(it.__name__) for it in type(error).__mro__)), "launch")


class Trial:
    """It holds copies of arrays from the first check until `close`, and nothing afterwards."""

    seconds: float | None = None
    """If it is set, the trial never waits for a compiler, and pauses after measuring this long."""
    may_make_call = False
    """Whether the first run may stand for the call, should it turn out that it cannot be undone."""
    may_be_race = False
    """The announced configs may be the winners of other sizes, which tend to share their faults."""
    is_paused = False
    """The library reads this after each wait, and then leaves the rest to a later call."""

    def __init__(
        self,
        name: str,
        subject: Subject,
        space: Space,
        checking: Checking,
        clock: Clock,
        call: Call,
        compiler: Compiler,
    ) -> None:
        self._name, self._subject, self._space = name, subject, space
        self._checking, self.clock, self._call, self._compiler = checking, clock, call, compiler
        self.lanes = max(compiler.lanes(space), _MIN_LANES)
        self.refused = 0
        self._announced: list[Config] = []
        self._started = 0
        self._runs_per_sample: dict[tuple[Scalar, ...], int] = {}
        # Copying waits until something is measured: most look-ups end in the store.
        self._checker: Checker | None = None
        self._runs: Runs | None = None
        self._began = 0.0

    def announce(self, encoded: Mapping[str, Scalar]) -> None:
        self._announced.append(self._space.decode(encoded))

    def wait(self, encoded: Sequence[Mapping[str, Scalar]], seconds: float) -> int | None:
        configs = [self._space.decode(it) for it in encoded]
        if self.seconds is None:
            # No config may run here, since the library could not hold an abort against it.
            with unobserved(), copying():
                runs = self._prepared()
            while self._compiler.is_busy() and rehearse(self.clock, runs.call):
                pass
            return self._compiler.wait(configs, seconds)
        ready = None
        if self.seconds:
            if "pre_hook" in self._space.names:  # Hooks run before compiling, and must be undone.
                with unobserved(), copying():
                    self._prepared()
            self._start_compiling(self._call)
            if self._checker is None:
                ready = None if rehearse(self.clock, self._call) or self._compiler.is_busy() else 0
            # The finals follow the last config without a pause, so it begins a turn.
            elif len(configs) > 1 and time.monotonic() < self._began + self.seconds:
                ready = self._compiler.wait(configs, 0)
        self.is_paused = ready is None
        return ready

    def check(self, encoded: Mapping[str, Scalar]) -> Finding:
        config = self._space.decode(encoded)
        with self._measuring() as checker:
            if failure := self._compiler.failure(config):
                raise _native.CandidateError(*failure, None)
            return checker.check(config)

    def recheck(self, encoded: Mapping[str, Scalar], count: int) -> bool | None:
        with self._measuring() as checker:
            return checker.recheck(self._space.decode(encoded), count)

    def sample(self, encoded: Mapping[str, Scalar], count: int) -> list[float]:
        with self._measuring() as checker, self.clock.reserved():
            samples = self.clock.alone(partial(self._sample, checker.runs, encoded, count))
        self._compiler.note_time(self._space.decode(encoded), min(samples))
        return samples

    def finish_compiling(self) -> None:
        """Waits for the configs that have been started, for another tuner's sake."""
        for config in self._announced[: self._started]:
            self._compiler.failure(config)

    def close(self) -> None:
        runs, self._runs, self._checker = self._runs, None, None
        if runs:
            with unobserved():
                runs.close()

    def _sample(self, runs: Runs, encoded: Mapping[str, Scalar], count: int) -> list[float]:
        clock, key, config = self.clock, tuple(encoded.values()), self._space.decode(encoded)
        run, prepare = runs.work(config, runs.real), partial(runs.prepare, config, runs.real)
        is_kernel = self._subject.is_kernel
        samples = []
        with runs.running():
            if (repeats := self._runs_per_sample.get(key)) is None:
                start = time.perf_counter()
                samples = clock.times_ms(1, prepare, run, is_kernel)
                length = min(clock.sample_ms, _KERNEL_SAMPLE_MS) if is_kernel else clock.sample_ms
                repeats = max(1, int(length / (samples[0] + clock.overhead_ms)))
                if time.perf_counter() - start > _SLOW_RESTORE_SECONDS:
                    repeats = 1
                self._runs_per_sample[key] = repeats
                samples = samples if repeats == 1 else []
            times = clock.times_ms((count - len(samples)) * repeats, prepare, run, is_kernel)
        return samples + [
            statistics.median(times[at : at + repeats]) for at in range(0, len(times), repeats)
        ]

    @contextmanager
    def _measuring(self) -> Iterator[Checker]:
        with unobserved(), copying():
            runs = self._prepared()
            checker = self._checker or self._begin(runs)
            try:
                yield checker
            except _native.CandidateError as failure:
                self.refused += failure.args[0] == "wrong"
                raise
            except RunError as failure:
                if failure.is_device_lost:
                    # The cause tells the library to stop, and is what the caller gets.
                    raise _native.CandidateError("crash", str(failure), None) from failure.error
                raise _native.CandidateError(kind_of(failure.error), str(failure), None) from None

    def _prepared(self) -> Runs:
        """Copies the arguments once, and starts to compile whatever has been announced."""
        if runs := self._runs:
            self._start_compiling(runs.call)
            return runs
        runs = self._runs = Runs(
            self._subject, self._space, self._checking, self.clock, self._call, self.may_make_call
        )
        self._start_compiling(runs.call)
        if "pre_hook" in self._space.names:  # The hooks have run, and may have written.
            runs.real.changes()
        return runs

    def _begin(self, runs: Runs) -> Checker:
        """Settles what is right. What this raises is not stored."""
        subject, space, checking = self._subject, self._space, self._checking
        in_turn = partial(self._compiler.in_turn, call=runs.call)
        checker = Checker(self._name, subject, space, checking, runs, in_turn, self._witnesses())
        self._checker, self._began = checker, time.monotonic()
        return checker

    def _witnesses(self) -> list[Config]:
        """The configs that a resumed search has left must not just vouch for each other."""
        first = self._space.some(_native.WITNESSES)
        if first[0] in self._announced and not self.may_be_race:
            return list(self._announced)
        return first + [it for it in self._announced if it not in first]

    def _start_compiling(self, call: Call) -> None:
        new = self._announced[self._started :] if self._started else self._witnesses()
        self._started = len(self._announced)
        self._compiler.start(new, call)
