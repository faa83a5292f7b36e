"""Trial runs on one call's arguments: undoing them, and judging what they wrote."""

from .arguments import UntunableError
from .compare import Checking, Run
from .fallback import find_fallback
from .runs import CallMadeError, RunError
from .trial import Trial, kind_of
from .turns import Passed, TurnOverError, without_collections

__all__ = [
    "CallMadeError",
    "Checking",
    "Passed",
    "Run",
    "RunError",
    "Trial",
    "TurnOverError",
    "UntunableError",
    "find_fallback",
    "kind_of",
    "without_collections",
]
