"""Tunes and launches the kernel of a Triton autotuner, by the rules that Triton's own tuner keeps."""

import os
import sys
import time
import traceback
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import triton
from triton.runtime.autotuner import Autotuner

from .._arrays import is_abstract, parts
from .._db import Answer, default_db
from .._key import layouts, remember
from .._space import Config, Scalar, Space, as_mapping
from .._subject import Call, Compiler, Subject
from .._trial import CallMadeError, Trial, UntunableError, kind_of
from .._trial.clocks import Clock, clock_for
from .._tuner import FALLBACKS, Site, Tuner
from ._compiler import KernelCompiler, jit_function_of, start_launcher
from ._locks import Lock

_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "pre_hook", "ir_override")
# A guess that cannot launch gives way to the first of this many configs that can.
_MAX_GUESSES = 64

# How many keys were `tuned`, `reused` or `guessed`, and the like.
tally: Counter[str] = Counter()
os.register_at_fork(after_in_child=tally.clear)
# For each kernel's name, the cache keys of the configs that calls have run with.
launched: dict[str, set[str]] = {}


class LeftToTritonError(Exception):
    """Triton's tuner is to make this call. If it is news, `__cause__` says why."""


def triton_config(config: Config) -> Any:
    options = {name: config[name] for name in _OPTIONS if name in config}
    made = triton.Config({name: it for name, it in config.items() if name not in options})
    # What the config leaves out stays unset, since the call or the backend may set it.
    vars(made).update(dict.fromkeys(vars(made).keys() - {"kwargs"}) | options)
    return made


class KernelSubject(Subject):
    """Its calls carry the grid as a keyword argument."""

    is_kernel = only_launches = True

    def __init__(self, kernel: Any) -> None:
        """`kernel` is the autotuner, whose hooks surround trial runs."""
        super().__init__(kernel.fn)
        self.kernel = kernel
        self._open_trial: dict[str, Any] | None = None
        inner = kernel.fn
        while inner is not self.plain:
            if isinstance(inner, Autotuner):
                raise TypeError("it stands above another autotuner")
            inner = inner.fn
        self.is_compiled = jit_function_of(kernel.fn) is not None

    @property
    def _has_own_hooks(self) -> bool:
        hooks = ("user_defined_pre_hook", "user_defined_post_hook")
        return any(getattr(self.kernel, it, False) for it in hooks)

    def compiler(self, is_background: bool) -> Compiler:
        return KernelCompiler(self, is_background) if self.is_compiled else Compiler()

    def writable(self, named: Mapping[str, Any], space: Space) -> Collection[str] | None:
        if self._has_own_hooks or "pre_hook" in space.names:
            return None
        declared = (getattr(self.kernel, it, ()) for it in ("reset_to_zero", "restore_value"))
        return (named.keys() - self.flow.only_read).union(*declared)

    def own_kwargs(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in kwargs.items() if name in self.parameters}

    def named(self, config: Config, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """What Triton gives a hook."""
        named = {**dict(zip(self.names, args, strict=False)), **kwargs, "warmup": False, **config}
        named.pop("pre_hook", None)
        return named

    def begin_trial(self, config: Config, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        if self._has_own_hooks:
            self._open_trial = self.named(config, args, kwargs)
            self.kernel.pre_hook(self._open_trial)
        elif getattr(self.kernel, "reset_to_zero", None):
            # Every write is undone anyway, so `restore_value` needs no copies of its own.
            self.reset(config, args, kwargs)

    def end_trial(self) -> None:
        named, self._open_trial = self._open_trial, None
        if named is not None:
            self.kernel.post_hook(named, exception=None)

    def reset(self, config: Config, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.kernel.pre_hook(self.named(config, args, kwargs), reset_only=True)

    def hooked(self, config: Config, args: Sequence[Any], kwargs: dict[str, Any]) -> Config:
        """Runs the config's own hook, and returns the rest of it."""
        if "pre_hook" not in config:
            return config
        config["pre_hook"](self.named(config, args, kwargs))
        return {name: it for name, it in config.items() if name != "pre_hook"}

    def run(self, config: Config, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        config = self.hooked(config, args, kwargs)
        return self.function.run(*args, warmup=False, **kwargs, **config)


class KernelSite(Site):
    declared: Sequence[Any] = ()
    """The `triton.Config`s that pruning has left."""
    chosen: tuple[Config, Any] | None = None
    """The config of the last launch, and its `triton.Config`."""
    key: tuple[Any, ...] | None = None
    """Triton's key, from the first launch on."""
    guesses: tuple[Config, Config] | None = None
    """A guess that cannot launch, and the config that takes its place."""
    counted_as = ""
    was_measured = False


class KernelTuner(Tuner):
    subject: KernelSubject
    site_type = KernelSite

    def __init__(self, *recipe: Any, stands_in: bool = False) -> None:
        """With `stands_in`, whatever goes wrong in tuning raises `LeftToTritonError`."""
        super().__init__(*recipe)
        self.kernel, self._stands_in = self.subject.kernel, stands_in
        # The entries that this has made in the autotuner's `cache`. Others' entries are obeyed.
        self._published: dict[tuple[Any, ...], Any] = {}
        self._last_result = None

    def launch(self, args: Sequence[Any], kwargs: dict[str, Any], is_warmup: bool) -> Any:
        try:
            site: Any = self._by_token.get(self._key.token(args, kwargs))
            config = site and site.config
            is_warm = (
                config is not None
                and site.chosen is not None
                and site.chosen[0] is config
                and self.kernel.cache.get(site.key) is site.chosen[1]
                and not site.fallbacks
                and site.lookup.is_current()
            )
            if is_warm:
                self.kernel.best_config = site.chosen[1]
            else:
                site, config = self._choose(site, args, kwargs, is_warmup)
        except CallMadeError as made:
            self.kernel.best_config = triton_config(made.config)
            return made.result
        except LeftToTritonError:
            raise
        except Exception as error:
            if not self._stands_in:
                raise
            # The traceback's frames would keep the copies of the arrays alive.
            traceback.clear_frames(error.__traceback__)
            raise LeftToTritonError from error
        try:
            options = self.subject.hooked(config, args, kwargs) if "pre_hook" in config else config
            result = self.subject.function.run(*args, **kwargs, **options, warmup=is_warmup)
        except Exception as error:
            if is_warmup or site is None or kind_of(error) not in ("compile", "limit"):
                raise
            result = self._launch_another(site, config, error, args, kwargs)
        if (result is not self._last_result or not is_warm) and not is_warmup:
            self._last_result = result
            launched.setdefault(self.name, set()).add(getattr(result, "hash", ""))
        return result

    def traced(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Config:
        """The config for a graph that PyTorch is tracing."""
        config = self.answer(args, kwargs, may_measure=False).config
        self._note_capture(self._by_token[self._key.token(args, kwargs)])
        return config

    def _choose(
        self, site: KernelSite | None, args: Sequence[Any], kwargs: dict[str, Any], is_warmup: bool
    ) -> tuple[KernelSite | None, Config]:
        if self._stands_in:
            key = site.key if site and site.key is not None else self._tritons_key(args, kwargs)
            entry = self.kernel.cache.get(key)
            if entry is not None and entry is not self._published.get(key):
                raise LeftToTritonError
            # Once its entry is cleared, Triton takes the key's next call for the first.
            if entry is None and self._published.pop(key, None) and site:
                site.key = None
        if is_abstract(part for _, part in parts((args, kwargs), "")):
            if self._stands_in:
                raise LeftToTritonError
            return None, self.default(args, kwargs)
        if is_warmup:
            config = self.answer(args, kwargs, may_measure=False).config
        else:
            config = self.config(args, kwargs)
        site = self._by_token[self._key.token(args, kwargs)]  # type: ignore[assignment]
        assert site
        if site.is_guess and site.guesses and config == site.guesses[0]:
            config = site.guesses[1]
        elif site.config is not None and config == site.config:
            config = site.config
        if site.key is None and not is_warmup:
            site.key = self._tritons_key(args, kwargs)
            if site.compiler:
                start_launcher(self.subject, config, (args, kwargs))
            # Triton does this after tuning. Here the result must not depend on what is stored.
            is_new = site.key not in self._published and not site.is_capturing()
            if is_new and (len(site.declared) > 1 or self._stands_in):
                self.subject.reset(config, args, kwargs)
        self._adopt(site, config)
        return site, config

    def _adopt(self, site: KernelSite, config: Config) -> None:
        if site.chosen is None or site.chosen[0] is not config:
            same = (it for it in site.declared if as_mapping(it) == config)
            site.chosen = config, next(same, None) or triton_config(config)
        self.kernel.best_config = site.chosen[1]
        if site.key is not None and config is site.config:
            self.kernel.cache[site.key] = site.chosen[1]
            for forgotten in remember(self._published, site.key, site.chosen[1]):
                self.kernel.cache.pop(forgotten, None)

    def _tritons_key(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        named = dict(zip(self.subject.names, args, strict=False)) | self.subject.own_kwargs(kwargs)
        # The decorator's key may name tensors, which an entry must not keep alive.
        if not self._stands_in:
            return tuple(self._key.fields(args, kwargs))
        values = (named[name] for name in self.kernel.keys if name in named)
        return (*values, *(str(it.dtype) for it in named.values() if hasattr(it, "dtype")))

    def _launch_another(
        self,
        site: KernelSite,
        failed: Config,
        error: Exception,
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> Any:
        """A kernel that does not compile or fit has written nothing, so others may simply be tried."""
        for config in self._others(site, failed):
            try:
                result = self.subject.run(config, args, kwargs)
            except Exception as other:
                if kind_of(other) not in ("compile", "limit"):
                    raise
                continue
            if site.is_guess:
                site.untuned, site.guesses = config, (failed, config)
            else:
                self._note_fallback(site, failed, config, layouts(args, kwargs))
            self._adopt(site, config)
            return result
        if not self._stands_in:
            raise error
        if self._published.pop(site.key or (), None):
            self.kernel.cache.pop(site.key, None)
        raise LeftToTritonError from error

    def _others(self, site: Site, failed: Config) -> Iterator[Config]:
        if site.is_guess:
            configs = site.space.some(_MAX_GUESSES)
        else:
            configs = [site.space.decode(it) for it in site.lookup.fastest(FALLBACKS)]
        return (it for it in configs if it != failed)

    def _clock(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Clock:
        clock = super()._clock(args, kwargs)
        if clock.device != "cpu" or not self.subject.is_compiled:
            return clock
        # The tensors are pinned, or stand-ins for a warm-up. Triton launches on the current GPU.
        with suppress(RuntimeError):
            device = triton.runtime.driver.active.get_active_torch_device()
            if device.type == "cuda":
                is_amd = sys.modules["torch"].version.hip
                return clock_for((), f"{'hip' if is_amd else 'cuda'}:{device.index}")
        return clock

    def _new_site(self, fields: list[tuple[str, Scalar]], call: Call, clock: Clock) -> Site:
        kernel, space = self.kernel, self.space
        declared = kernel.configs
        if self._stands_in or kernel.early_config_prune or kernel.perf_model:
            kernel.nargs = dict(zip(self.subject.names, call[0], strict=False))
            try:
                declared = list(kernel.prune_configs({**call[1], "warmup": False}))
            finally:
                kernel.nargs = None
            space = space.narrowed(declared)
        site: Any = self._site_in(space.for_problem(fields), fields, clock)
        site.declared = declared
        return site  # type: ignore[no-any-return]

    def _resolve(self, site: Any, trial: Trial, may_measure: bool) -> dict[str, Any]:
        """The ranks of a job take turns, so the first tunes the key and the others find its rows."""
        store = (self._db or default_db())._path or os.environ.get("FINDDB_DB")
        lock, start = Lock(store, site.lookup.problem), time.monotonic()
        is_locked = may_measure and site.lookup.may_search
        if is_locked and trial.seconds is None:
            # Work in flight may wait for a rank that has yet to launch this kernel.
            trial.clock.synchronize()
            lock.acquire()
        elif is_locked and not lock.try_acquire():
            trial.seconds = 0.0
        try:
            found = site.lookup.resolve(trial, trial.lanes, may_measure)
        except UntunableError:
            if self._stands_in and trial.seconds is None:
                trial.finish_compiling()
            raise
        finally:
            if is_locked:
                lock.release()
            tally["refused"] += trial.refused
            if trial.has_measured:
                site.was_measured = True
                tally["ms"] += round((time.monotonic() - start) * 1000)
        self.kernel.bench_time = time.monotonic() - start
        is_guess = found["source"] in ("predicted", "default")
        kind = "guessed" if is_guess else "tuned" if site.was_measured else "reused"
        tally.subtract(filter(None, [site.counted_as]))
        tally[kind] += 1
        site.counted_as = kind
        if (
            kind == "tuned"
            and site.lookup.is_settled
            and os.getenv("TRITON_PRINT_AUTOTUNING") == "1"
        ):
            print(f"finddb tuned {site.lookup.problem}: {site.space.decode(found['config'])}")
        return found  # type: ignore[no-any-return]

    def _untuned(self, site: Site, trial: Trial, reason: str) -> Answer:
        if self._stands_in:
            raise UntunableError(reason.removesuffix(". A later call will be tried"))
        return super()._untuned(site, trial, reason)
