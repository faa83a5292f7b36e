"""Spends a time budget on tuned functions, whose arguments only the host can make."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .. import _native
from .._db import SCOPE, Answer, Setting, layer_of

Finder = Callable[[dict[str, Any]], Answer]


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What came of tuning one problem."""

    problem: str
    solver: str | None
    answer: Answer | None
    """It is provisional if the budget has left work, which tuning the problem again continues."""
    error: str | None
    """Why there is no answer."""


class _TurnLayer(tuple[tuple[str, str], ...]):
    """The settings of one turn, which equal no other turn's.

    A tuned function searches a key only once under equal settings. Each turn must ask the store
    anew, since the key's rows may have been pruned meanwhile.
    """

    __eq__ = object.__eq__
    __hash__ = object.__hash__


def tune_functions(
    keys: Sequence[str], functions: Mapping[str, Finder], deadline: float | None
) -> list[Outcome]:
    """Gives each problem an equal share of the time left, and repeats that for the unfinished."""
    outcomes: dict[str, Outcome] = {}
    unfinished = list(keys)
    while unfinished:
        turns, unfinished = unfinished, []
        for at, key in enumerate(turns):
            share = None if deadline is None else (deadline - time.monotonic()) / (len(turns) - at)
            earlier = outcomes[key].answer if key in outcomes else None
            if earlier and (share is None or share <= 0):
                continue
            outcome = _turn(key, functions, share, is_repeat=earlier is not None)
            if answer := outcome.answer:
                if answer.provisional and answer.measured:
                    unfinished.append(key)
                if earlier:
                    answer = replace(answer, measured=earlier.measured + answer.measured)
            outcomes[key] = replace(outcome, answer=answer)
    return list(outcomes.values())


def _turn(
    key: str, functions: Mapping[str, Finder], seconds: float | None, *, is_repeat: bool
) -> Outcome:
    operation, fields = _native.Store.split_key(key)
    settings: dict[str, Setting] = {
        # The host may serve in fast mode, which never measures.
        "find_mode": "normal",
        # An enforced Search would start over in every turn.
        "find_enforce": "none" if is_repeat else None,
        "time_limit_ms": None if seconds is None else max(0, round(seconds * 1000)),
    }
    token = SCOPE.set((_TurnLayer(layer_of(settings)), *SCOPE.get()))
    try:
        answer = functions[operation](fields)
    except _native.NoAnswerError as error:
        return Outcome(problem=key, solver=None, answer=None, error=str(error))
    finally:
        SCOPE.reset(token)
    if not isinstance(answer, Answer):
        raise TypeError(f"functions[{operation!r}] must return what `find` does, not {answer!r}")
    if answer.problem != key:
        raise ValueError(f"the arguments that were made for {key} have the key {answer.problem}")
    return Outcome(problem=key, solver=operation, answer=answer, error=None)
