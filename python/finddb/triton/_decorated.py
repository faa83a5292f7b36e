"""`finddb.autotune` on a Triton kernel."""

import functools
from collections.abc import Mapping
from typing import Any

from triton.runtime.autotuner import Autotuner, Heuristics

from .._db import Answer
from .._range import Arguments
from .._space import Config, Space
from .._tuner import untraced
from ._kernel import KernelSubject, KernelTuner, triton_config

# Triton's own pruning and warm-up see this many configs of a space of lists.
_MAX_LISTED = 4096


def subject_of(function: Any, given: Any, space: Space, options: dict[str, Any]) -> KernelSubject:
    """The kernel under an autotuner of Triton's, which holds its pruning and hooks."""
    if isinstance(given, Mapping) or not all(hasattr(it, "all_kwargs") for it in given):
        given = [triton_config(it) for it in space.some(_MAX_LISTED)]
    names = {it: options.pop(it) for it in ("reset_to_zero", "restore_value")}
    return KernelSubject(Autotuner(function, function.arg_names, given, [], **names, **options))


class TunedKernel(Autotuner):  # type: ignore[misc]
    """It is one of Triton's autotuners, since PyTorch, vLLM and `triton.heuristics` expect one."""

    def __init__(self, tuner: KernelTuner) -> None:
        functools.update_wrapper(self, tuner.subject.plain, updated=())
        self.__dict__.update(vars(tuner.kernel), perf_model=None)
        del self.early_config_prune
        while isinstance(self.fn, Heuristics):  # For PyTorch, `early_config_prune` applies them.
            self.fn: Any = self.fn.fn
        self.__wrapped__, self._tuner = tuner.subject.function, tuner

    @property
    def best_config(self) -> Any:
        return self._tuner.kernel.best_config

    @functools.cached_property
    def early_config_prune(self) -> Any:
        """Only PyTorch reads this. The kernel's own pruning is on the tuner's autotuner."""
        from ._traced import pruner

        return pruner(self._tuner)

    def run(self, *args: Any, warmup: bool = False, **kwargs: Any) -> Any:
        return untraced(self._tuner.launch)(args, kwargs, warmup)

    __call__ = run

    def prune_configs(self, kwargs: dict[str, Any]) -> Any:
        self._tuner.kernel.nargs = getattr(self, "nargs", None)
        return self._tuner.kernel.prune_configs(kwargs)

    def warmup(self, *args: Any, **kwargs: Any) -> Any:
        return self._tuner.kernel.warmup(*args, **kwargs)

    def find(self, /, *args: Any, **kwargs: Any) -> Answer:
        """The answer for a call, tuned if need be, without making the call. It takes `grid=`."""
        return self._tuner.answer(args, kwargs)

    def tune_range(self, arguments: Arguments) -> list[tuple[range, Config]]:
        """Tunes the declared `range`. `arguments` turns a size into a dict of them, with `grid`."""
        kernel = self._tuner.kernel
        if kernel.early_config_prune or kernel.perf_model:
            raise TypeError("a range cannot follow `prune_configs_by`: give `restrictions` instead")
        return self._tuner.tune_range(arguments)

    def __reduce__(self) -> Any:
        return self.__qualname__
