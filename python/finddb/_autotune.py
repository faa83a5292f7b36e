"""The decorator."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from ._db import Answer, FindDb, Setting, layer_of
from ._fingerprint import is_triton
from ._key import Key, KeyLike
from ._range import Arguments
from ._space import Config, Space, SpaceLike
from ._subject import Subject
from ._trial import Checking, Run
from ._tuner import Tuner, untraced

R = TypeVar("R")

_LAZY_KINDS = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)

# Triton's arguments for timing and caching, which finddb does by its own means.
_NEEDLESS = {"warmup", "rep", "use_cuda_graph", "do_bench", "cache_results"}


def autotune(
    space: SpaceLike | None = None,
    key: KeyLike | None = (),
    prune_configs_by: Mapping[str, Any] | None = None,
    reset_to_zero: Iterable[str] | None = None,
    restore_value: Iterable[str] | None = None,
    pre_hook: Callable[..., object] | None = None,
    post_hook: Callable[..., object] | None = None,
    *,
    configs: SpaceLike | None = None,
    restrictions: Iterable[str] = (),
    reference: Callable[..., Any] | None = None,
    check: bool = True,
    atol: float | None = None,
    rtol: float | None = None,
    compare: Callable[[Run, Run], object] | None = None,
    outputs: Iterable[str] | None = None,
    scratch: Iterable[str] = (),
    kernels: Iterable[Any] = (),
    name: str | None = None,
    version: str = "",
    db: FindDb | None = None,
    **settings: Setting | Callable[..., Any],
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
        prune_configs_by, reset_to_zero, restore_value, pre_hook, post_hook: As for
            `triton.autotune`, and only for a Triton kernel. Triton's other arguments are ignored.
        configs: Triton's name for the space.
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
        kernels: The Triton kernels that a Python function launches. They then compile on all
            cores, and Python's own time does not count. To learn what to compile, finddb calls the
            function with these launches left out, so its other code must not index by their results.
        name: The name in the store, in place of the function's.
        version: Change it when an installed library changes what the function does.
        db: The stores, in place of the default ones.
        settings: Such as `evals=20` or `find_mode="fast"`: the `FINDDB_*` variables in lower case.
            `range="n=1..4096"` declares the sizes of a field of the key, for `tune_range`.
    """
    if callable(space) or (space is None) == (configs is None):
        raise TypeError("autotune needs a space: write @finddb.autotune(space=..., key=...)")
    given: Any = configs if space is None else space
    listed = given if isinstance(given, Mapping) else list(given)
    written = None if outputs is None else _names(outputs)
    checking = Checking(check, reference, atol, rtol, compare, written, _names(scratch))
    own: dict[str, Any] = {name: it for name, it in settings.items() if name not in _NEEDLESS}
    layer, launched = layer_of(own), [kernels] if is_triton(kernels) else list(kernels)
    for_triton = {
        "prune_configs_by": prune_configs_by,
        "reset_to_zero": reset_to_zero,
        "restore_value": restore_value,
        "pre_hook": pre_hook,
        "post_hook": post_hook,
    }

    def decorate(function: Callable[..., R]) -> Tuned[R]:
        if any(is_lazy(function) for is_lazy in _LAZY_KINDS):
            raise TypeError("a generator or async function cannot be timed: tune what it calls")
        if is_triton(function):
            from .triton import _decorated, _kernel

            if launched:
                raise TypeError("`kernels` is only for a Python function that launches them")
            tuned = Space(listed or [{"num_warps": 4}], restrictions, Subject(function).defaults)
            subject: Subject = _decorated.subject_of(function, listed, tuned, dict(for_triton))
        else:
            for option in (name for name, it in for_triton.items() if it):
                raise TypeError(f"`{option}` is only for a Triton kernel")
            subject = Subject(function)
            if launched:
                from .triton._launches import LaunchingSubject

                subject = LaunchingSubject(function, launched)
            tuned = Space(listed, restrictions, subject.defaults)
            for unknown in (
                () if subject.takes_any_keyword else set(tuned.names) - subject.parameters
            ):
                raise ValueError(f"the space has `{unknown}`, which the function does not take")
        if not subject.takes_any_keyword:
            for unknown in (checking.writable or checking.scratch) - subject.parameters:
                raise ValueError(f"`{unknown}` is to be written, but the function does not take it")
        keys = Key(key or (), subject, tuned.free_names)
        recipe = subject, tuned, keys, checking, name, version, db, layer
        if is_triton(function):
            return _decorated.TunedKernel(_kernel.KernelTuner(*recipe))
        tuner = Tuner(*recipe)
        if launched:
            from .triton import _kernel

            # A bundle takes the winners of the names in here.
            _kernel.launched.setdefault(tuner.name, set())
        return Tuned(tuner)

    return decorate


def _names(names: Iterable[str]) -> frozenset[str]:
    return frozenset([names] if isinstance(names, str) else names)


def _is_exporting() -> bool:
    compiler = getattr(sys.modules.get("torch"), "compiler", None)
    # `torch.compile` takes `is_exporting()` to be true in all that it traces.
    return bool(getattr(compiler, "_is_exporting_flag", False))


class Tuned(Generic[R]):
    """A function or Triton kernel under `autotune`. Call it as before, less the tuned parameters."""

    __wrapped__: Callable[..., R]

    def __init__(self, tuner: Tuner) -> None:
        functools.update_wrapper(self, tuner.subject.plain, updated=())
        self.__wrapped__ = tuner.subject.function
        self._tuner = tuner

    def __call__(self, /, *args: Any, **kwargs: Any) -> R:
        tuner = self._tuner
        if _is_exporting():
            return tuner.subject.run(tuner.default(args, kwargs), args, kwargs)  # type: ignore[no-any-return]
        return untraced(self._call)(args, kwargs)

    def _call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> R:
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

    def tune_range(self, arguments: Arguments) -> list[tuple[range, Config]]:
        """Tunes the declared `range`, and returns the sizes and the config of each of its parts.

        `arguments` takes a size, and returns the arguments of a call as a tuple or as a dict.
        """
        return self._tuner.tune_range(arguments)

    def __get__(self, instance: object, owner: type | None = None) -> "Tuned[R]":
        return self if instance is None else _BoundTuned(self._tuner, instance)

    def __reduce__(self) -> Any:
        return self.__qualname__  # type: ignore[attr-defined]


class _BoundTuned(Tuned[R]):
    def __init__(self, tuner: Tuner, instance: object) -> None:
        self._tuner = tuner
        self._instance = instance

    def __call__(self, /, *args: Any, **kwargs: Any) -> R:
        return super().__call__(self._instance, *args, **kwargs)

    def find(self, /, *args: Any, **kwargs: Any) -> Answer:
        return super().find(self._instance, *args, **kwargs)

    def tune_range(self, arguments: Arguments) -> list[tuple[range, Config]]:
        return self._tuner.tune_range(arguments, [self._instance])

    def __reduce__(self) -> Any:
        return getattr, (self._instance, self._tuner.subject.plain.__name__)
