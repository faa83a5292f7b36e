"""Finds a config for a call that the winner has raised on."""

from collections.abc import Iterable
from functools import partial

from .._space import Config, Space
from .._subject import Call, Subject
from .arguments import UntunableError
from .clocks import Clock
from .compare import Checking
from .probe import poisoned, varied_paths, with_random_values
from .runs import RunError, Runs, copying, unobserved


def find_fallback(
    subject: Subject,
    space: Space,
    checking: Checking,
    clock: Clock,
    call: Call,
    winner: Config,
    others: Iterable[Config],
) -> tuple[Config | None, bool]:
    """Returns the first of `others` that serves the call, and whether this call may still use it.

    It may not if the winner changed its inputs before it raised, since nothing had copied them.
    """
    try:
        with unobserved(), copying():
            runs = Runs(subject, space, checking, clock, call)
            try:
                return _find(runs, winner, others)
            finally:
                runs.close()
    except (UntunableError, RunError, TypeError):
        return None, False


def _find(runs: Runs, winner: Config, others: Iterable[Config]) -> tuple[Config | None, bool]:
    real = runs.real
    if runs.attempt(winner, real):
        return None, False
    damaged = set(real.changes())
    outcome = next(filter(None, (runs.attempt(config, real) for config in others)), None)
    if outcome is None:
        return None, True
    outcome.kept()
    # A second run may write what the first has written already, which only other values show.
    floats = varied_paths(real)
    shaken = with_random_values(real, dict.fromkeys(floats, 0), is_gentle=True)
    runs.attempt(winner, shaken)
    damaged |= shaken.changes().keys()
    is_overwritten = damaged <= set(floats) and poisoned(
        outcome, damaged, partial(runs.attempt, outcome.config)
    )
    return outcome.config, bool(is_overwritten)
