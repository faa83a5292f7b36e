"""Replaces `Autotuner.run`, which reaches every kernel that exists already, and every subclass."""

import atexit
import copy
import logging
import os
import re
import sys
from collections.abc import Sequence
from typing import Any

import triton
from triton.runtime.autotuner import Autotuner

from .. import _native
from .._db import Path
from .._key import Key
from .._space import Space
from .._trial import Checking
from .._tuner import untraced
from ._kernel import KernelSubject, KernelTuner, LeftToTritonError, tally

OLDEST = (3, 5)

_log = logging.getLogger("finddb")
_tritons_run, _tritons_bench = Autotuner.run, getattr(Autotuner, "_bench", None)


def enable(bundle: Path | None, save_bundle: Path | None) -> None:
    global _tritons_run, _tritons_bench
    if tuple(map(int, re.findall(r"\d+", triton.__version__)[:2])) < OLDEST:
        _log.warning(
            "Triton %s tunes by itself, since finddb needs %d.%d", triton.__version__, *OLDEST
        )
        return
    if bundle is not None or save_bundle is not None:
        from . import _bundle

        _bundle.use(bundle, save_bundle)
    if Autotuner.run is not run:
        _tritons_run, Autotuner.run = Autotuner.run, run
        if getattr(Autotuner, "_bench", _bench) is not _bench:
            _tritons_bench, Autotuner._bench = Autotuner._bench, _bench
        atexit.unregister(_report)
        atexit.register(_report)


def disable() -> None:
    if Autotuner.run is run:
        Autotuner.run = _tritons_run
    if getattr(Autotuner, "_bench", None) is _bench:
        Autotuner._bench = _tritons_bench


class _StandIn:
    """What finddb keeps on one of Triton's autotuners."""

    def __init__(self, kernel: Any) -> None:
        self.tuner: KernelTuner | None = None
        self.has_warned = False
        self.kernel, self.configs = kernel, copy.copy(kernel.configs)
        try:
            if type(kernel)._bench is not Autotuner._bench or "_bench" in vars(kernel):
                raise TypeError("it times configs in its own way, which may rule some out")
            subject = KernelSubject(kernel)
            key = Key([it for it in kernel.keys if it in subject.parameters], subject, ())
            space, checking = Space(kernel.configs, (), {}), Checking(is_vouched_for=True)
            self.tuner = KernelTuner(subject, space, key, checking, stands_in=True)
        except Exception as error:
            self.warn(kernel, error)

    def warn(self, kernel: Any, cause: BaseException) -> None:
        if not self.has_warned:
            self.has_warned = True
            tally["left"] += 1
            name = getattr(kernel.base_fn, "__name__", kernel)
            _log.warning("%s goes to Triton's own tuner: %s", name, str(cause) or repr(cause))

    def __reduce__(self) -> Any:
        """A copy of the autotuner starts without one."""
        return type(None), ()


def run(self: Any, *args: Any, warmup: bool = False, **kwargs: Any) -> Any:
    if len(self.configs) <= 1:
        return _tritons_run(self, *args, warmup=warmup, **kwargs)
    return untraced(_stand_in)(self, args, kwargs, warmup)


def _bench(self: Any, *args: Any, **kwargs: Any) -> Any:
    """Only here does a subclass show whose own `run` never calls Triton's."""
    if "_finddb" not in vars(self) and type(self).run is not run:
        self._finddb = _StandIn(self)
        self._finddb.warn(self, TypeError(f"{type(self).__name__} has a `run` of its own"))
    return _tritons_bench(self, *args, **kwargs)  # type: ignore[misc]


def _stand_in(kernel: Any, args: Sequence[Any], kwargs: dict[str, Any], warmup: bool) -> Any:
    stand_in = kernel.__dict__.get("_finddb")
    # A library may copy an autotuner, or replace its configs.
    if stand_in is None or stand_in.kernel is not kernel or stand_in.configs != kernel.configs:
        stand_in = kernel._finddb = _StandIn(kernel)
    cause = None
    if stand_in.tuner:
        try:
            return stand_in.tuner.launch(args, kwargs, warmup)
        except LeftToTritonError as left:
            cause = left.__cause__
            if isinstance(cause, _native.NoAnswerError) and "strict replay" in str(cause):
                raise cause from None
            cause = cause and cause.with_traceback(None)
    # If the call itself is at fault, Triton raises, and there is nothing to warn of.
    result = _tritons_run(kernel, *args, warmup=warmup, **kwargs)
    if cause:
        stand_in.warn(kernel, cause)
    return result


def _report() -> None:
    if not +tally or os.environ.get("FINDDB_QUIET"):
        return

    def counted(kind: str, noun: str) -> str:
        return f"{tally[kind]} {noun}{'' if tally[kind] == 1 else 's'}"

    parts = [
        f"tuned {counted('tuned', 'key')} in {tally['ms'] / 1000:.1f} s",
        f"reused {tally['reused']}",
        f"refused {counted('refused', 'wrong config')}",
    ]
    parts += [f"guessed {tally['guessed']}"] if tally["guessed"] else []
    parts += [f"left {counted('left', 'kernel')} to Triton"] if tally["left"] else []
    print(f"finddb: {', '.join(parts)}", file=sys.stderr)
