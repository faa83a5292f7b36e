"""Trial runs on one call's arguments: undoing them, and judging what they wrote."""

from .arguments import UntunableError
from .compare import Checking, Run
from .fallback import find_fallback
from .runs import RunError
from .trial import Trial

__all__ = ["Checking", "Run", "RunError", "Trial", "UntunableError", "find_fallback"]
