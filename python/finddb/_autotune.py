"""The decorator."""

import functools
import inspect
import logging
import os
import threading
import traceback
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import Any, Generic, TypeVar

from . import _native
from ._arrays import parts
from ._clocks import Clock, clock_for
from ._db import SCOPE, Answer, FindDb, Layer, Setting, default_db, layer_of
from ._fingerprint import is_triton, sources
from ._key import Key, KeyLike, identifier, layouts
from ._space import Config, Space, SpaceLike
from ._subject import Subject, TritonSubject
from ._trial import Checking, Run, RunError, Trial, UntunableError, find_fallback

R = TypeVar("R")

_LAZY_KINDS = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)

# A call that the winner raises on tries this many other configs.
_FALLBACKS = 12
# After this many calls that could not be tuned, tries grow rarer, down to one call in `_MAX_WAIT`.
_EAGER_TRIES, _MAX_WAIT = 8, 1024

_log = logging.getLogger("finddb")

# One thread tunes at a time. The others wait here, where Ctrl-C reaches them.
_tuning = threading.RLock()


def _after_fork() -> None:
    global _tuning
    _tuning = threading.RLock()


os.register_at_fork(after_in_child=_after_fork)


def autotune(
    space: SpaceLike,
    key: KeyLike = (),
    *,
    restrictions: Iterable[str] = (),
    reference: Callable[..., Any] | None = None,
    check: bool = True,
    atol: float | None = None,
    rtol: float | None = None,
    compare: Callable[[Run, Run], object] | None = None,
    outputs: Iterable[str] | None = None,
    scratch: Iterable[str] = (),
    name: str | None = None,
    version: str = "",
    db: FindDb | None = None,
    **settings: Setting,
) -> "Callable[[Callable[..., R]], Tuned[R]]":
    """Makes a function, or a Triton kernel, run with its fastest correct config.

    The first call with a new key searches the space on that call's own arguments, puts back
    whatever the trial runs overwrote, and stores all results for later processes.

    Args:
        space: Each parameter's values, or a list of configs (dicts or `triton.Config`s).
            The function gets a config as keyword arguments.
        key: The names of the arguments that decide which config is fastest, or a function of the
            arguments that returns a dict of such values. An array counts by its shape and axis
            order. The device and the types of all arrays are added.
        restrictions: Python expressions that a config must make true. They may name the parameters,
            the key's fields, and scalar arguments, which then join the key.
        reference: Takes the call's arguments and does the right thing with them. Without one,
            configs must agree with each other.
        check: Whether to compare results and arguments with the reference's.
        atol, rtol: How far they may differ. Otherwise half the digits of their type must agree.
        compare: Takes a config's `Run` and the expected one, and returns whether they agree. It
            replaces the built-in comparison, for outputs that differ between right configs.
        outputs: The arguments that the function writes. Arrays in other arguments, apart from
            `scratch`, are then neither copied nor compared.
        scratch: The arguments that it writes, but whose contents do not matter afterwards.
        name: The name in the store, in place of the function's.
        version: Change it when an installed library changes what the function does.
        db: The stores, in place of the default ones.
        settings: Such as `evals=20` or `find_mode="fast"`: the `FINDDB_*` variables in lower case.
    """
    if callable(space):
        raise TypeError("autotune needs a space: write @finddb.autotune(space=..., key=...)")
    written = None if outputs is None else _names(outputs)
    checking = Checking(check, reference, atol, rtol, compare, written, _names(scratch))
    layer = layer_of(settings)

    def decorate(function: Callable[..., R]) -> Tuned[R]:
        if any(is_lazy(function) for is_lazy in _LAZY_KINDS):
            raise TypeError("a generator or async function cannot be timed: tune what it calls")
        subject = TritonSubject(function) if is_triton(function) else Subject(function)
        configs = Space(space, restrictions, subject.defaults)
        if not (subject.takes_any_keyword or is_triton(function)):
            for unknown in set(configs.names) - subject.parameters:
                raise ValueError(f"the space has `{unknown}`, which the function does not take")
        if not subject.takes_any_keyword:
            for unknown in (checking.writable or checking.scratch) - subject.parameters:
                raise ValueError(f"`{unknown}` is to be written, but the function does not take it")
        keys = Key(key, subject, configs.free_names)
        tuner = _Tuner(subject, configs, keys, checking, name, version, db, layer)
        return Tuned(tuner)

    return decorate


def _names(names: Iterable[str]) -> frozenset[str]:
    return frozenset([names] if isinstance(names, str) else names)


class _Site:
    """One problem, and the config that its calls use."""

    __slots__ = ("config", "fallbacks", "lookup", "space", "tries", "untuned", "wait")

    def __init__(self, lookup: _native.Lookup, space: Space) -> None:
        self.lookup = lookup
        self.space = space
        self.config: Config | None = None
        # These serve the array layouts that the winner has raised on.
        self.fallbacks: dict[tuple[Any, ...], Config] = {}
        # After `tries` calls that could not be tuned, the next `wait` calls just use `untuned`.
        self.untuned: Config = {}
        self.tries = self.wait = 0


class _Tuner:
    def __init__(
        self,
        subject: Subject,
        space: Space,
        key: Key,
        checking: Checking,
        name: str | None,
        version: str,
        db: FindDb | None,
        layer: Layer,
    ) -> None:
        self.subject = subject
        self._space = space
        self._key = key
        self._checking = checking
        named = (
            subject.plain.func if isinstance(subject.plain, functools.partial) else subject.plain
        )
        self._name = name or identifier(getattr(named, "__name__", type(named).__name__))
        self._version = version
        self._db = db
        self._layer = layer
        self._by_token: dict[tuple[Any, ...], _Site] = {}
        self._by_problem: dict[tuple[Any, ...], _Site] = {}

    def config(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Config:
        site = self._by_token.get(self._key.token(args, kwargs))
        if site is not None and site.config is not None and site.lookup.is_current():
            if site.fallbacks:
                return site.fallbacks.get(layouts(args, kwargs), site.config)
            return site.config
        if site is not None and site.wait > 0:
            site.wait -= 1
            return site.untuned
        return self.answer(args, kwargs).config

    def fallback(
        self, failed: Config, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Config | None:
        """The config with which to repeat a call that has raised, if there is one."""
        site = self._by_token.get(self._key.token(args, kwargs))
        clock = self._clock(args, kwargs)
        if site is None or not kwargs.keys().isdisjoint(self._space.names):
            return None
        with clock.entered():
            if not clock.can_run():
                return None
            ranked = [site.space.decode(it) for it in site.lookup.fastest(_FALLBACKS)]
            others = [it for it in ranked if it != failed]
            if not others:
                return None
            with _tuning:
                config, may_repeat = find_fallback(
                    self.subject, site.space, self._checking, clock, (args, kwargs), failed, others
                )
        if config is None:
            return None
        if not site.fallbacks:
            problem = site.lookup.problem
            _log.warning("%s: %s raised, so calls like this one use %s", problem, failed, config)
        site.fallbacks[layouts(args, kwargs)] = config
        return config if may_repeat else None

    def answer(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Answer:
        for name, _ in self._key.named(args, kwargs):
            if name in self._space.names:
                raise TypeError(f"`{name}` is tuned, so the call must leave it out")
        db = self._db or default_db()
        clock = self._clock(args, kwargs)
        with clock.entered():
            site = self._site(db, clock, args, kwargs)
            lookup = site.lookup
            may_measure = not clock.is_capturing()
            trial = Trial(
                self._name, self.subject, site.space, self._checking, clock, (args, kwargs)
            )
            with _tuning if may_measure and not lookup.is_settled else nullcontext():
                try:
                    found = lookup.resolve(trial, trial.lanes, may_measure)
                    config = self._space.decode(found.pop("config"))
                    site.config = dict(config) if lookup.is_settled else None
                    return Answer(problem=lookup.problem, config=config, **found)
                except UntunableError as reason:
                    # The traceback's frames would keep the copies of the arrays alive.
                    traceback.clear_frames(reason.__traceback__)
                    return self._untuned(site, trial, str(reason))
                except RunError as failure:
                    error = failure.error
                finally:
                    trial.close()
        raise error

    def _untuned(self, site: _Site, trial: Trial, reason: str) -> Answer:
        """Answers with what is stored, or else with the default config, and never with a guess."""
        problem = site.lookup.problem
        if site.tries == 0:
            _log.warning("%s runs untuned: %s", problem, reason)
        site.tries += 1
        site.wait = min(2 ** min(max(site.tries - _EAGER_TRIES, 0), 16) - 1, _MAX_WAIT)
        found = site.lookup.resolve(trial, 1, False)
        found["provisional"] = True
        config = self._space.decode(found.pop("config"))
        if found["source"] == "predicted":
            config, found["source"] = site.space.some(1)[0], "default"
        site.untuned = dict(config)
        return Answer(problem=problem, config=config, **found)

    def _clock(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Clock:
        values = (part for _, part in parts((args, kwargs), ""))
        return clock_for(values, (self._db or default_db())._device)

    def _site(self, db: FindDb, clock: Clock, args: Sequence[Any], kwargs: dict[str, Any]) -> _Site:
        token = self._key.token(args, kwargs)
        if site := self._by_token.get(token):
            return site
        fields = self._key.fields(args, kwargs)
        space = self._space.for_problem(fields)
        lookup = _native.Lookup(
            db._handle(clock.device),
            _native.Settings([*SCOPE.get(), self._layer]),
            self._name,
            fields,
            self._fingerprint,
            space.native,
            self._checking.is_on and self._checking.reference is None,
        )
        identity = (SCOPE.get(), clock.device, lookup.problem)
        site = self._by_token[token] = self._by_problem.setdefault(identity, _Site(lookup, space))
        return site

    @functools.cached_property
    def _fingerprint(self) -> str:
        # Not before the first call, when the functions that it names are all defined.
        checking = self._checking
        functions = [
            self.subject.function,
            checking.reference,
            checking.compare,
            *self._space.functions(),
        ]
        # A wrong output rules a config out for good, so what counts as wrong belongs here too.
        terms = f"{checking.is_on} {checking.atol} {checking.rtol}"
        if checking.outputs is not None or checking.scratch:
            terms += f" {sorted(checking.outputs or ())} {sorted(checking.scratch)}"
        return "\n".join([self._version, terms, *sources(functions, set())])


class Tuned(Generic[R]):
    """A function or Triton kernel under `autotune`. Call it as before, less the tuned parameters."""

    __wrapped__: Callable[..., R]

    def __init__(self, tuner: _Tuner) -> None:
        functools.update_wrapper(self, tuner.subject.plain, updated=())
        self.__wrapped__ = tuner.subject.function
        self._tuner = tuner

    def __call__(self, /, *args: Any, **kwargs: Any) -> R:
        tuner = self._tuner
        config = tuner.config(args, kwargs)
        try:
            return tuner.subject.run(config, args, kwargs)  # type: ignore[no-any-return]
        except Exception as error:
            # Activation checkpointing ends a recomputation by raising through the function.
            if isinstance(error, OSError) or type(error).__name__ == "_StopRecomputationError":
                raise
            if (fallback := tuner.fallback(config, args, kwargs)) is None:
                raise
        return tuner.subject.run(fallback, args, kwargs)  # type: ignore[no-any-return]

    def __getitem__(self, grid: Any) -> Callable[..., R]:
        """Launches a Triton kernel: `kernel[grid](...)`."""
        return functools.partial(self, grid=grid)

    def find(self, /, *args: Any, **kwargs: Any) -> Answer:
        """The answer for a call, tuned if need be, without making the call.

        A Triton kernel takes its grid as `grid=`.
        """
        return self._tuner.answer(args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "Tuned[R]":
        return self if instance is None else _BoundTuned(self._tuner, instance)

    def __reduce__(self) -> Any:
        return self.__qualname__  # type: ignore[attr-defined]


class _BoundTuned(Tuned[R]):
    def __init__(self, tuner: _Tuner, instance: object) -> None:
        self._tuner = tuner
        self._instance = instance

    def __call__(self, /, *args: Any, **kwargs: Any) -> R:
        return super().__call__(self._instance, *args, **kwargs)

    def find(self, /, *args: Any, **kwargs: Any) -> Answer:
        return super().find(self._instance, *args, **kwargs)

    def __reduce__(self) -> Any:
        return getattr, (self._instance, self._tuner.subject.plain.__name__)
