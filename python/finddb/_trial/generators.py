"""The random generators that a run may draw from."""

import random
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

# The functions that get and set one generator's state.
_Access = tuple[Callable[[], Any], Callable[[Any], object]]


def _access(value: Any) -> _Access | None:
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return value.getstate, value.setstate
    if numpy := sys.modules.get("numpy.random"):
        value = value.bit_generator if isinstance(value, numpy.Generator) else value
        if isinstance(value, numpy.BitGenerator):
            return partial(getattr, value, "state"), partial(setattr, value, "state")
        if isinstance(value, numpy.RandomState):
            return partial(value.get_state, legacy=False), value.set_state
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Generator):
        return value.get_state, value.set_state
    return None


def _global_accesses() -> Iterator[_Access | None]:
    yield random.getstate, random.setstate
    if numpy := sys.modules.get("numpy"):
        yield partial(numpy.random.get_state, legacy=False), numpy.random.set_state
    if torch := sys.modules.get("torch"):
        on_gpus = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
        yield from map(_access, [torch.default_generator, *on_gpus])


def is_generator(value: object) -> bool:
    return _access(value) is not None


class Generators:
    """The global generators of Python, NumPy and PyTorch, and any among `values`."""

    def __init__(self, values: Iterable[Any], may_draw: bool = True) -> None:
        accesses = [*_global_accesses(), *map(_access, values)] if may_draw else []
        self._saved = [(*it, it[0]()) for it in accesses if it]

    def restore(self) -> bool:
        """Puts the states back, and says whether anything was drawn."""
        drawn = [(put, state) for get, put, state in self._saved if not _is_same(get(), state)]
        for put, state in drawn:
            put(state)
        return bool(drawn)


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, dict):
        return all(_is_same(item, b.get(name)) for name, item in a.items())
    return bool((a == b).all() if hasattr(a, "all") else a == b)
