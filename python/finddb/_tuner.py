"""Answers a function's calls: from memory, from the store, or by trial runs."""

import copy
import dataclasses
import functools
import inspect
import logging
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from typing import Any, TypeVar

from . import _native
from ._arrays import is_abstract, parts
from ._db import Answer, FindDb, Layer, default_db, scope
from ._fingerprint import Code
from ._key import Key, identifier, layouts, remember
from ._range import Arguments, RangeTrials
from ._space import Config, Scalar, Space
from ._subject import Call, Compiler, Subject
from ._trial import (
    CallMadeError,
    Checking,
    Passed,
    RunError,
    Trial,
    TurnOverError,
    UntunableError,
    find_fallback,
    without_collections,
)
from ._trial.clocks import Clock, clock_for

T = TypeVar("T")

# A call that the winner raises on tries this many other configs.
FALLBACKS = 12
# After this many calls that could not be tuned, tries grow rarer, down to one call in `_MAX_WAIT`.
_EAGER_TRIES, _MAX_WAIT = 8, 1024
# In background mode a call measures for about this long. Then no call does for `_PAUSE` times as
# long as it took.
_TURN_SECONDS, _PAUSE = 0.08, 1

_log = logging.getLogger("finddb")

# One thread tunes at a time. The others wait here, where Ctrl-C reaches them.
_tuning = threading.RLock()
_next_turn = 0.0


def _after_fork() -> None:
    global _tuning
    _tuning = threading.RLock()


os.register_at_fork(after_in_child=_after_fork)


def untraced(function: Callable[..., T]) -> Callable[..., T]:
    """After a graph break, `torch.compile` traces every function that is called. This stops it."""
    if "torch._dynamo" not in sys.modules:
        return function
    torch = sys.modules["torch"]
    callback = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", None)
    is_on = callback and (torch.compiler.is_dynamo_compiling() or callback() is not None)
    return torch.compiler.disable(function) if is_on else function


class Site:
    """One problem, and the config that its calls use."""

    def __init__(
        self, lookup: _native.Lookup, space: Space, is_capturing: Callable[[], bool]
    ) -> None:
        self.lookup = lookup
        self.is_capturing = is_capturing
        self.space = space
        self.config: Config | None = None
        # These serve the array layouts that the winner has raised on.
        self.fallbacks: dict[tuple[Any, ...], Config] = {}
        # After `tries` calls that could not be tuned, the next `wait` calls just use `untuned`.
        self.untuned: Config = {}
        self.tries = self.wait = 0
        # It lasts from call to call while the problem is tuned in the background.
        self.compiler: Compiler | None = None
        self.passed = Passed()
        self.is_guess = self.was_captured = self.writes_widely = False


class Tuner:
    site_type = Site

    def __init__(
        self,
        subject: Subject,
        space: Space,
        key: Key,
        checking: Checking,
        name: str | None = None,
        version: str = "",
        db: FindDb | None = None,
        layer: Layer = (),
    ) -> None:
        self.subject, self.space, self._key, self._checking = subject, space, key, checking
        named = (
            subject.plain.func if isinstance(subject.plain, functools.partial) else subject.plain
        )
        self.name = name or identifier(getattr(named, "__name__", type(named).__name__))
        self._version, self._db, self._layer = version, db, layer
        self._default = None if space.free_names else space.some(1)[0]
        self._by_token: dict[tuple[Any, ...], Site] = {}
        self._by_problem: dict[tuple[Any, ...], Site] = {}

    def config(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Config:
        """The config for a call that is about to be made."""
        if site := self._by_token.get(self._key.token(args, kwargs)):
            if site.config is not None and site.lookup.is_current():
                if site.fallbacks:
                    return site.fallbacks.get(layouts(args, kwargs), site.config)
                return site.config
            if site.wait > 0:
                site.wait -= 1
                return site.untuned
            is_waiting = site.compiler and (
                time.monotonic() < _next_turn or site.compiler.is_busy()
            )
            if is_waiting and not (site.is_guess and site.is_capturing()):
                return site.untuned
        if is_abstract(part for _, part in parts((args, kwargs), "")):
            return self.default(args, kwargs)
        return self.answer(args, kwargs, is_call=True).config

    def default(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Config:
        if self._default is not None:
            return self._default
        return self.space.for_problem(self._key.fields(args, kwargs)).some(1)[0]

    def fallback(
        self, failed: Config, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Config | None:
        """The config with which to repeat a call that has raised, if there is one."""
        site = self._by_token.get(self._key.token(args, kwargs))
        if site is None or not kwargs.keys().isdisjoint(self.space.names):
            return None
        clock = self._clock(args, kwargs)
        with clock.entered():
            if not clock.can_run():
                return None
            ranked = [site.space.decode(it) for it in site.lookup.fastest(FALLBACKS)]
            others = [it for it in ranked if it != failed]
            if not others:
                return None
            with _tuning:
                config, may_repeat = find_fallback(
                    self.subject, site.space, self._checking, clock, (args, kwargs), failed, others
                )
        if config is None:
            return None
        self._note_fallback(site, failed, config, layouts(args, kwargs))
        return config if may_repeat else None

    def _note_fallback(
        self, site: Site, failed: Config, config: Config, layout: tuple[Any, ...]
    ) -> None:
        if not site.fallbacks:
            problem = site.lookup.problem
            _log.warning("%s: %s raised, so calls like this one use %s", problem, failed, config)
        remember(site.fallbacks, layout, config)

    def answer(
        self,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        is_call: bool = False,
        may_measure: bool = True,
    ) -> Answer:
        """With `is_call` it may raise `CallMadeError`, if a trial run has to stand for the call."""
        for name, _ in self._key.named(args, kwargs):
            if name in self.space.names:
                raise TypeError(f"`{name}` is tuned, so the call must leave it out")
        clock = self._clock(args, kwargs)
        with clock.entered():
            site = self._site(clock, args, kwargs)
            is_captured = may_measure and clock.is_capturing()
            may_measure &= not is_captured
            with _tuning if may_measure and not site.lookup.is_settled else nullcontext():
                answer = self._answer(site, clock, (args, kwargs), may_measure, is_call)
        site.is_guess = answer.source in ("predicted", "default")
        if is_captured:
            self._note_capture(site)
        return answer

    def tune_range(
        self, arguments: Arguments, leading: Sequence[Any] = ()
    ) -> list[tuple[range, Config]]:
        """`leading` arguments, such as `self`, come before those that are made."""
        layers = [*scope(), self._layer, (self._db or default_db())._options]
        compiler = functools.partial(self.subject.compiler, False)
        trials = RangeTrials(
            layers, self._key, self.space, arguments, leading, compiler, self._trial_of_range
        )
        clock = self._clock(*trials.call)
        with clock.entered(), _tuning, closing(trials):
            site = self._site(clock, *trials.call)
            try:
                parts = site.lookup.tune_range(trials.of, trials.current().lanes)
            except UntunableError as reason:
                raise _native.Error(f"{self.name} cannot be tuned at {trials}: {reason}") from None
            except RunError as failure:
                raise failure.error from None
        return [(range(first, last + 1), site.space.decode(it)) for first, last, it in parts]

    def _trial_of_range(self, call: Call, compiler: Compiler) -> Trial:
        space, clock = self.space.for_problem(self._key.fields(*call)), self._clock(*call)
        checking = dataclasses.replace(self._checking, needs_majority=True)
        trial = Trial(self.name, self.subject, space, checking, clock, call, compiler)
        trial.may_be_race = trial.is_in_range = True
        return trial

    def _note_capture(self, site: Site) -> None:
        if site.is_guess and site.lookup.may_search and not site.was_captured:
            site.was_captured = True
            _log.warning(
                "%s is captured in a graph before it is tuned, so the graph keeps a guess. "
                "Call it once before the capture",
                site.lookup.problem,
            )

    def _answer(
        self, site: Site, clock: Clock, call: Call, may_measure: bool, is_call: bool
    ) -> Answer:
        global _next_turn
        lookup, start = site.lookup, time.monotonic()
        is_background = lookup.is_background and is_call
        # In background mode the first call only learns whether there is anything to measure.
        seconds = (_TURN_SECONDS if site.compiler else 0.0) if is_background else None
        compiler = (is_background and site.compiler) or self.subject.compiler(is_background)
        trial = Trial(self.name, self.subject, site.space, self._checking, clock, call, compiler)
        trial.seconds, trial.may_make_call = seconds, is_call and not site.writes_widely
        try:
            found = (
                self._take_turn(site, trial)
                if seconds and may_measure
                else self._resolve(site, trial, may_measure)
            )
            config = site.space.decode(found.pop("config"))
            site.config = dict(config) if lookup.is_settled else None
            if may_measure:
                site.untuned = dict(config)
                site.compiler = compiler if is_background and not lookup.is_settled else None
            return Answer(problem=lookup.problem, config=config, **found)
        except CallMadeError:
            site.writes_widely = True
            raise
        except UntunableError as reason:
            # The traceback's frames would keep the copies of the arrays alive.
            traceback.clear_frames(reason.__traceback__)
            return self._untuned(site, trial, str(reason))
        except RunError as failure:
            error = failure.error
        finally:
            if compiler is not site.compiler:
                compiler.close()
            trial.close()
            if seconds:
                _next_turn = (now := time.monotonic()) + _PAUSE * (now - start)
        raise error

    def _take_turn(self, site: Site, trial: Trial) -> dict[str, Any]:
        trial.passed = site.passed
        try:
            with without_collections():
                found = self._resolve(site, trial, True)
            site.passed.is_recheck_due = False
            site.passed.finals.clear()
            return found
        except TurnOverError as over:
            traceback.clear_frames(over.__traceback__)
        site.passed.is_recheck_due = True
        # A new leader may have a data race, so the calls keep their config until it is rechecked.
        kept = {"config": dict(site.space.encode(site.untuned))}
        return (
            self._resolve(site, trial, False)
            | kept
            | ({"source": "default"} if site.is_guess else {})
        )

    def _resolve(self, site: Site, trial: Trial, may_measure: bool) -> dict[str, Any]:
        return site.lookup.resolve(trial, trial.lanes, may_measure)

    def _untuned(self, site: Site, trial: Trial, reason: str) -> Answer:
        """Answers with what is stored, or else with the default config, and never with a guess."""
        problem = site.lookup.problem
        if site.tries == 0:
            _log.warning("%s runs untuned: %s", problem, reason)
        site.tries += 1
        site.wait = min(2 ** min(max(site.tries - _EAGER_TRIES, 0), 16) - 1, _MAX_WAIT)
        found = site.lookup.resolve(trial, 1, False)
        found["provisional"] = True
        config = site.space.decode(found.pop("config"))
        if found["source"] == "predicted":
            config, found["source"] = site.space.some(1)[0], "default"
        site.untuned, site.compiler = dict(config), None
        return Answer(problem=problem, config=config, **found)

    def _clock(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Clock:
        values = (part for _, part in parts((args, kwargs), ""))
        return clock_for(values, (self._db or default_db())._device)

    def _site(self, clock: Clock, args: Sequence[Any], kwargs: dict[str, Any]) -> Site:
        token = self._key.token(args, kwargs)
        if site := self._by_token.get(token):
            return site
        fields = self._key.fields(args, kwargs)
        identity = (scope(), clock.device, *sorted((name, repr(it)) for name, it in fields))
        site = self._by_problem.get(identity) or self._new_site(fields, (args, kwargs), clock)
        remember(self._by_problem, identity, site)
        remember(self._by_token, token, site)
        return site

    def _new_site(self, fields: list[tuple[str, Scalar]], call: Call, clock: Clock) -> Site:
        # The methods of an argument, such as `self`, are known only from a call.
        objects = {name: it for name, it in self._key.named(*call) if not inspect.isroutine(it)}
        sources = Code([self.subject.plain], objects).text
        methods = [
            it for it in sources if it.lstrip().startswith("def ") and it not in self._fingerprint
        ]
        return self._site_in(self.space.for_problem(fields), fields, clock, methods)

    def _site_in(
        self,
        space: Space,
        fields: list[tuple[str, Scalar]],
        clock: Clock,
        methods: Sequence[str] = (),
    ) -> Site:
        lookup = _native.Lookup(
            (self._db or default_db())._handle(clock.device),
            _native.Settings([*scope(), self._layer]),
            self.name,
            fields,
            "\n".join([self._fingerprint, *methods]),
            space.for_any_problem(),
            self._checking.is_on and self._checking.reference is None,
        )
        return self.site_type(lookup, space, copy.copy(clock).is_capturing)

    @functools.cached_property
    def _fingerprint(self) -> str:
        # Not before the first call, when the functions that it names are all defined.
        checking = self._checking
        functions = [
            self.subject.function,
            checking.reference,
            checking.compare,
            *self.space.functions(),
        ]
        # A wrong output rules a config out for good, so what counts as wrong belongs here too.
        terms = f"{checking.is_on} {checking.atol} {checking.rtol}"
        if checking.outputs is not None or checking.scratch:
            terms += f" {sorted(checking.outputs or ())} {sorted(checking.scratch)}"
        return "\n".join([self._version, terms, *Code(functions).text])
