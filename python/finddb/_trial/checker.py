"""Settles what a right run of one call does, and holds configs to it."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice

from .. import _native
from .._arrays import is_out_of_memory
from .._space import Config, Space
from .._subject import Subject
from .arguments import UntunableError
from .compare import Checking, Comparison, Expectation, Finding, Outcome, is_state
from .probe import (
    informative_outcome,
    require_real_inputs,
    require_work,
    with_outputs_cleared,
    without_cancellation,
)
from .runs import RunError, Runs
from .witnesses import hold_vote

# If this many configs raise, the call is at fault and not they.
_OPENINGS = 12
# Voters are drawn at random, so it takes this many for their majority to reflect the space's.
_VOTERS = 3 * _native.WITNESSES


class Checker:
    def __init__(
        self,
        name: str,
        subject: Subject,
        space: Space,
        checking: Checking,
        runs: Runs,
        in_turn: Callable[[list[Config]], Iterator[Config]],
        witnesses: list[Config],
    ) -> None:
        """Raises `RunError` if the reference raises, or every config that it tries.

        `in_turn` yields configs as they compile. The first of `witnesses` to do so are heard.
        """
        self._name, self._subject, self._space = name, subject, space
        self._checking, self.runs, self._in_turn = checking, runs, in_turn
        self._arguments = runs.real
        self._expectation: Expectation | None = None
        # Without a reference, a config is checked only once another has agreed with it.
        self._is_confirmed = checking.reference is not None
        self._is_settled = checking.reference is not None
        self._may_vary = True
        self._advice = ""
        self._explained: dict[str, str] = dict.fromkeys(sorted(checking.scratch), "scratch")
        self._heard: list[tuple[Config, Comparison]] = []

        first = self._run_any_config(witnesses)
        if not checking.is_on or (checking.reference is None and len(space.some(2)) == 1):
            return
        author = None if checking.reference else first.config
        if author is None:
            first = runs.run(None, runs.real)
        if runs.poison_results_like(first.kept()):
            first = runs.run(author, runs.real).kept()
            runs.poison_results_like(first)
        attempt = partial(runs.attempt, author)
        first = with_outputs_cleared(first, attempt, subject.flow.only_written)
        if checking.is_vouched_for and not first.values and not runs.real.parities:
            # A config that writes nothing must not hide what the others write.
            others = islice(in_turn(witnesses), _native.WITNESSES)
            outcomes = (runs.attempt(it, first.arguments) for it in others)
            first = next((it.kept() for it in outcomes if it and it.values), first)
            author = first.config
        only_read = subject.flow.only_read if author is not None else frozenset()
        if runs.real.writable is not None:
            only_read = frozenset(runs.real.named).difference(runs.real.writable)
        stored_to = frozenset[str]().union(*subject.flow.addresses)
        outcome = informative_outcome(first, partial(runs.attempt, author), only_read, stored_to)
        if not checking.is_vouched_for:
            require_real_inputs(outcome, checking.scratch, only_read if subject.is_kernel else None)
        runs.poison_results_like(outcome)
        self._arguments = outcome.arguments
        self._expectation = self._expect(outcome)
        del first, outcome
        self._leave_out_running_state(author)
        self._hear(islice(in_turn(witnesses), _native.WITNESSES))
        # Only now is it clear that the fault is not with a default config that writes nothing.
        require_work(self._expectation.outcome, subject.is_kernel and not checking.scratch)

    def _leave_out_running_state(self, author: Config | None) -> None:
        """An attribute that differs between two runs of one config, such as a time, is no output."""
        assert self._expectation
        paths = self._expectation.outcome.values.keys()
        attributes = set(filter(is_state, paths))
        if attributes and attributes != paths:
            again = self.runs.attempt(author, self._arguments)
            objections = (
                self._expectation.differences(again, operator.or_).objections if again else {}
            )
            self._expectation.left_out |= attributes & objections.keys()

    def _hear(self, witnesses: Iterator[Config]) -> None:
        """Compares the first few configs before any is stored, so that no row is taken back."""
        if self._expectation is None or self._is_settled:
            return
        self._heard.append((self._expectation.outcome.config, Comparison()))
        for witness in self._outcomes(witnesses):
            comparison = self._compare(witness)
            if comparison.objections:
                if self._dispute(witness, comparison, is_hearing=True):
                    self._hear(chain([witness.config], witnesses))
                return
            self._heard.append((witness.config, comparison))
        if not self._is_confirmed:
            # A search that goes on from stored rows may have announced no other config.
            others = self._in_turn(self._space.some(_native.WITNESSES))
            outcome = next(self._outcomes(others), None)
            comparison = self._compare(outcome) if outcome else Comparison()
            if outcome and comparison.objections and self._dispute(outcome, comparison, True):
                self._hear(iter([outcome.config]))

    def check(self, config: Config) -> Finding:
        comparison = next((it for heard, it in self._heard if heard == config), None)
        if comparison is None:
            comparison = self._judge(self.runs.run(config, self._arguments))
        return self._finding(comparison)

    def recheck(self, config: Config, count: int) -> bool | None:
        """Checks `count` more runs, and says whether they all gave the same bits."""
        runs, arguments = self.runs, self._arguments
        first = runs.run(config, arguments)
        digests, draws = first.digests(), runs.generators.restore()
        self._judge(first.kept() if draws else first)
        has_same_bits = True
        for _ in range(max(count - 1, 1)):
            outcome = runs.run(config, arguments)
            if not outcome.has_same_bits(digests):
                has_same_bits = False
                self._judge(outcome)
        # Random numbers that change only the rounding make a config nondeterministic. Those that
        # change the result, as dropout's do, are part of the operation.
        for _ in range(count if draws and has_same_bits else 0):
            outcome = runs.run(config, arguments, reseed=False)
            if not outcome.has_same_bits(digests):
                return bool(self._expect(first).differences(outcome, operator.or_).objections)
        return has_same_bits if digests else None

    def _judge(self, outcome: Outcome) -> Comparison:
        if outcome.arguments is not self._arguments:
            outcome = self.runs.run(outcome.config, self._arguments)
        comparison = self._compare(outcome)
        if comparison.objections and not self._is_settled:
            if self._dispute(outcome.kept(), comparison, is_hearing=False):
                return self._judge(outcome)
            comparison = self._compare(outcome)
        if objection := comparison.objection:
            finding = Finding(True, comparison.largest_errors, [])
            message = f"{objection}{self._advice}".encode(errors="replace").decode()
            raise _native.CandidateError("wrong", message, finding)
        return comparison

    def _compare(self, outcome: Outcome) -> Comparison:
        if self._expectation is None:
            return Comparison()
        comparison = self._expectation.compare(outcome)
        if not comparison.objections:
            self._explained |= comparison.explained
            self._is_confirmed |= outcome.config != self._expectation.outcome.config
        return comparison

    def _finding(self, comparison: Comparison) -> Finding:
        expectation = self._expectation
        if not (expectation and self._is_confirmed):
            return Finding(False, None, [])
        skipped = {path for path, why in self._explained.items() if why != "only its total"}
        is_checked = bool(expectation.outcome.values.keys() - skipped)
        uncompared = [f"`{path}` ({why})" for path, why in self._explained.items()]
        return Finding(is_checked, comparison.largest_errors, uncompared)

    def _dispute(self, outcome: Outcome, comparison: Comparison, is_hearing: bool) -> bool:
        """Holds a vote, unless other inputs would tell better. Says whether checks now use those."""
        assert self._expectation
        believed, varied = self._expectation, None
        if self._may_vary and self._checking.compare is None:
            attempt = partial(self.runs.attempt, believed.outcome.config)
            paths = comparison.objections
            norms = {it: [believed.outcome.norm(it), outcome.norm(it)] for it in paths}
            are_finite = all(math.isfinite(comparison.errors[it][0]) for it in paths)
            varied = without_cancellation(self._arguments, norms, attempt, is_hearing, are_finite)
        if varied is None:
            self._vote()
            return False
        self._arguments, self._expectation = varied.arguments, self._expect(varied)
        self._expectation.left_out = believed.left_out
        self._may_vary, self._heard = False, []
        return True

    def _vote(self) -> None:
        assert self._expectation
        self._is_settled, self._heard = True, []
        voters = self._in_turn(self._space.some(_VOTERS))
        default = self._expectation
        left_out = set(default.left_out)

        def outcomes() -> Iterator[Outcome]:
            for outcome in self._outcomes(voters):
                self._compare(outcome)
                yield outcome

        self._expectation, self._advice = hold_vote(
            self._name, default, outcomes(), self._expect, self._checking
        )
        self._is_confirmed |= self._expectation is not default or default.left_out != left_out

    def _outcomes(self, configs: Iterable[Config]) -> Iterator[Outcome]:
        """Leaves out the config that is believed, and those that raise."""
        assert self._expectation
        believed = self._expectation.outcome.config
        others = (self.runs.attempt(it, self._arguments) for it in configs if it != believed)
        return filter(None, others)

    def _expect(self, outcome: Outcome) -> Expectation:
        return Expectation(outcome, self._checking, self._subject.flow)

    def _run_any_config(self, witnesses: list[Config]) -> Outcome:
        failures = []
        configs = chain.from_iterable(self._in_turn([it]) for it in self._space.some(_OPENINGS))
        # A library vouches for its default config no more than for the others, so any may begin.
        # But the first run of all may have to stand for the call.
        if self._checking.is_vouched_for and not self.runs.real.parities:
            configs = chain(self._in_turn(witnesses), configs)
        for config in configs:
            try:
                return self.runs.run(config, self.runs.real)
            except RunError as failure:
                if "does not require grad" in str(failure) and self.runs.real.attach():
                    return self._run_any_config(witnesses)
                failures.append(failure)
                if failure.is_device_lost:
                    break
        if not failures:
            raise UntunableError("none of its configs could be compiled")
        if is_out_of_memory(failures[0].error):
            raise UntunableError("it runs out of memory beside the copies that trial runs need")
        raise failures[0]
