"""Checks and times configs on one call. The library chooses them and calls in here."""

import statistics
import time
from collections import Counter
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
from .turns import Passed, TurnOverError

# The library announces at least this many configs ahead, so that the first have witnesses.
_MIN_LANES = 3
# Short runs are not repeated within a sample if putting the arguments back takes this long.
_SLOW_RESTORE_SECONDS = 0.02
# A kernel's time varies less than a function's, so its samples are shorter.
_KERNEL_SAMPLE_MS = 0.4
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
    is_in_range = False
    """It is one turn of one size in the job of a range."""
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
        self._is_short_race = False
        self._runs_per_sample: dict[tuple[Scalar, ...], int] = {}
        # Copying waits until something is measured: most look-ups end in the store.
        self._checker: Checker | None = None
        self._runs: Runs | None = None
        self._began = time.monotonic()
        self._has_progressed = False
        # The new config that is being measured. Once another comes without a wait, the finals are on.
        self._newcomer: Mapping[str, Scalar] | None = None
        self._rounds: Counter[tuple[Scalar, ...]] = Counter()
        self._finals_seconds = 0.0
        self.passed = Passed()

    def is_compiled(self, encoded: Mapping[str, Scalar]) -> bool:
        """In background mode no call waits for the Search, so nothing is gained by a race."""
        if self.seconds is None:
            with unobserved(), copying():
                self._prepared()
            self._is_short_race = self._compiler.was_compiled(self._space.decode(encoded))
            self.may_be_race |= self._is_short_race
        return self._is_short_race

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
        if self.seconds and not self.passed.is_recheck_due:
            if self._subject.runs_to_compile(self._space):
                with unobserved(), copying():
                    self._prepared()
            self._start_compiling(self._call)
            if self._checker is None:
                # The turn that begins the checks is the longest, so what it needs has its own turns.
                is_early = self._compiler.is_busy() or self._subject.read_source()
                ready = None if is_early or rehearse(self.clock, self._call) else 0
            # A turn that has only refused configs would leave no answer, so it goes on. Otherwise
            # the last config begins a turn, since the finals follow it.
            elif not self._runs_per_sample or (len(configs) > 1 and not self._is_late()):
                ready = self._compiler.wait(configs, 0)
        self.is_paused, self._newcomer = ready is None, None if ready is None else encoded[ready]
        return ready

    def check(self, encoded: Mapping[str, Scalar]) -> Finding:
        config, key = self._space.decode(encoded), tuple(encoded.values())
        if self.seconds and key in self.passed.checks:
            return self.passed.checks[key]
        with self._measuring() as checker:
            if failure := self._compiler.failure(config):
                raise _native.CandidateError(*failure, None)
            finding = checker.check(config)
        if finding.checked:
            self.passed.checks[key], self._has_progressed = finding, True
            self.passed.witness = self.passed.witness or config
        return finding

    def recheck(self, encoded: Mapping[str, Scalar], count: int) -> bool | None:
        is_for_winner = count > _native.CONTENDER_RECHECKS
        key = *encoded.values(), is_for_winner
        is_in_finals = self._is_in_finals(None if is_for_winner else encoded)
        if self.seconds and key in self.passed.rechecks:
            return self.passed.rechecks[key]
        if is_in_finals:
            self._end_turn_if_late()
        with self._measuring() as checker:
            has_same_bits = checker.recheck(self._space.decode(encoded), count)
        self.passed.rechecks[key], self._has_progressed = has_same_bits, True
        return has_same_bits

    def sample(self, encoded: Mapping[str, Scalar], count: int) -> list[float]:
        if not (self.seconds and self._is_in_finals(encoded)):
            return self._timed(encoded, count)[0]
        key = *encoded.values(), count
        rounds = self.passed.finals.setdefault(key, [])
        if self._rounds[key] == len(rounds):
            self._end_turn_if_late()
            samples, seconds = self._timed(encoded, count)
            rounds.append(samples)
            # If it takes a whole turn to begin, one sample in each would hardly get anywhere.
            self._finals_seconds += seconds
            self._has_progressed |= self._finals_seconds >= self.seconds / 2
        self._rounds[key] += 1
        return rounds[self._rounds[key] - 1]

    @property
    def has_measured(self) -> bool:
        return self._checker is not None

    def finish_compiling(self) -> None:
        """Waits for the configs that have been started, for another tuner's sake."""
        for config in self._announced[: self._started]:
            self._compiler.failure(config)

    def close(self) -> None:
        runs, self._runs, self._checker = self._runs, None, None
        if runs:
            with unobserved():
                runs.close()

    def _is_late(self) -> bool:
        return self.seconds is not None and time.monotonic() >= self._began + self.seconds

    def _is_in_finals(self, encoded: Mapping[str, Scalar] | None) -> bool:
        self._newcomer = self._newcomer if encoded == self._newcomer else None
        return self._newcomer is None

    def _end_turn_if_late(self) -> None:
        # The config in use may be among the refused, and then its successor cannot wait.
        if self._has_progressed and self._is_late() and not self.refused:
            raise TurnOverError

    def _timed(self, encoded: Mapping[str, Scalar], count: int) -> tuple[list[float], float]:
        """The samples, and the seconds that it took to get them."""
        with self._measuring() as checker, self.clock.reserved():
            start = time.monotonic()
            samples = self.clock.alone(partial(self._sample, checker.runs, encoded, count))
        # Other sizes fill a wait for the compiler, so fast configs are no reason to give one up.
        if not self.is_in_range:
            self._compiler.note_time(self._space.decode(encoded), min(samples))
        return samples, time.monotonic() - start

    def _sample(self, runs: Runs, encoded: Mapping[str, Scalar], count: int) -> list[float]:
        clock, key, config = self.clock, tuple(encoded.values()), self._space.decode(encoded)
        run, prepare = runs.work(config, runs.real), partial(runs.prepare, config, runs.real)
        is_launch = self._subject.only_launches
        samples = []
        with runs.running():
            if (repeats := self._runs_per_sample.get(key)) is None:
                start = time.perf_counter()
                samples = clock.times_ms(1, prepare, run, is_launch)
                length = min(clock.sample_ms, _KERNEL_SAMPLE_MS) if is_launch else clock.sample_ms
                repeats = max(1, int(length / (samples[0] + clock.overhead_ms)))
                # A call waits for a short race, and noise evens out over the sizes of a range.
                is_brief = self._is_short_race or (self.is_in_range and is_launch)
                if is_brief or time.perf_counter() - start > _SLOW_RESTORE_SECONDS:
                    repeats = 1
                self._runs_per_sample[key] = repeats
                samples = samples if repeats == 1 else []
            times = clock.times_ms((count - len(samples)) * repeats, prepare, run, is_launch)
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
                self.passed.witness = None if self.refused else self.passed.witness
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
        needs_copies = self._subject.runs_to_compile(self._space)
        if not needs_copies:
            self._start_compiling(self._call)
        runs = self._runs = Runs(
            self._subject, self._space, self._checking, self.clock, self._call, self.may_make_call
        )
        if needs_copies:
            self._start_compiling(runs.call)
            runs.real.changes()
        return runs

    def _begin(self, runs: Runs) -> Checker:
        """Settles what is right. What this raises is not stored."""
        subject, space, checking = self._subject, self._space, self._checking
        in_turn = partial(self._compiler.in_turn, call=runs.call)
        known = self.passed.witness
        # In a range, the first config to be announced may be far from compiled.
        others = [] if self.is_in_range else self._announced[:1]
        witnesses = [known, *others] if known else self._witnesses()
        self._checker = Checker(self._name, subject, space, checking, runs, in_turn, witnesses)
        return self._checker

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
