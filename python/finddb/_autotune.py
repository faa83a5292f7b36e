"""The decorator."""

import functools
import inspect
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import Any, Generic, TypeVar

from . import _native
from ._arrays import parts
from ._check import Tolerance
from ._clocks import Clock, clock_for
from ._db import SCOPE, Answer, FindDb, Layer, Setting, default_db, layer_of
from ._key import Key, KeyLike, identifier
from ._space import Config, Space, SpaceLike
from ._subject import Subject, TritonSubject, is_triton, sources
from ._trial import Checking, Trial

R = TypeVar("R")

_LAZY_KINDS = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)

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
        restrictions: Python expressions over the parameters, which a config must make true.
        reference: Takes the call's arguments and does the right thing with them. Without one,
            configs must agree with the default config.
        check: Whether to compare results and arguments with the reference's.
        atol, rtol: How far they may differ. Otherwise half the digits of their type must agree.
        name: The name in the store, in place of the function's.
        version: Change it when code in another module changes what the function does.
        db: The stores, in place of the default ones.
        settings: Such as `evals=20` or `find_mode="fast"`: the `FINDDB_*` variables in lower case.
    """
    if callable(space):
        raise TypeError("autotune needs a space: write @finddb.autotune(space=..., key=...)")
    checking = Checking(check, reference, Tolerance(atol, rtol))
    layer = layer_of(settings)

    def decorate(function: Callable[..., R]) -> Tuned[R]:
        if any(is_lazy(function) for is_lazy in _LAZY_KINDS):
            raise TypeError("a generator or async function cannot be timed: tune what it calls")
        subject = TritonSubject(function) if is_triton(function) else Subject(function)
        configs = Space(space, restrictions, subject.defaults)
        if not (subject.takes_any_keyword or is_triton(function)):
            for unknown in set(configs.names) - subject.parameters:
                raise ValueError(f"the space has `{unknown}`, which the function does not take")
        tuner = _Tuner(subject, configs, Key(key, subject), checking, name, version, db, layer)
        return Tuned(tuner)

    return decorate


class _Site:
    """One problem, and the config that its calls use."""

    __slots__ = ("config", "lookup")

    def __init__(self, lookup: _native.Lookup) -> None:
        self.lookup = lookup
        self.config: Config | None = None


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
            return site.config
        return self.answer(args, kwargs).config

    def answer(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Answer:
        for name, _ in self._key.named(args, kwargs):
            if name in self._space.names:
                raise TypeError(f"`{name}` is tuned, so the call must leave it out")
        db = self._db or default_db()
        clock = clock_for((part for _, part in parts((args, kwargs), "")), db._device)
        with clock.entered():
            site = self._site(db, clock, args, kwargs)
            lookup, lanes = site.lookup, self.subject.lanes(self._space)
            may_measure = not clock.is_capturing()
            trial = Trial(self.subject, self._space, self._checking, clock, (args, kwargs))
            with _tuning if may_measure and not lookup.is_settled else nullcontext():
                try:
                    found = lookup.resolve(trial, lanes, may_measure)
                    config = self._space.decode(found.pop("config"))
                    site.config = dict(config) if lookup.is_settled else None
                finally:
                    trial.close()
        return Answer(problem=lookup.problem, config=config, **found)

    def _site(self, db: FindDb, clock: Clock, args: Sequence[Any], kwargs: dict[str, Any]) -> _Site:
        token = self._key.token(args, kwargs)
        if site := self._by_token.get(token):
            return site
        lookup = _native.Lookup(
            db._handle(clock.device),
            _native.Settings([*SCOPE.get(), self._layer]),
            self._name,
            self._key.fields(args, kwargs),
            self._fingerprint,
            self._space.native,
        )
        identity = (SCOPE.get(), clock.device, lookup.problem)
        site = self._by_token[token] = self._by_problem.setdefault(identity, _Site(lookup))
        return site

    @functools.cached_property
    def _fingerprint(self) -> str:
        # Not before the first call, when the functions that it names are all defined.
        checking = self._checking
        functions = [self.subject.function, checking.reference, *self._space.functions()]
        # A wrong output rules a config out for good, so what counts as wrong belongs here too.
        terms = f"{checking.is_on} {checking.tolerance.atol} {checking.tolerance.rtol}"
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
        return tuner.subject.run(tuner.config(args, kwargs), args, kwargs)  # type: ignore[no-any-return]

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
