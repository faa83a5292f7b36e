"""Finds the fastest correct config of a function or a kernel, and remembers it."""

from ._autotune import Tuned, autotune
from ._db import Answer, FindDb, Row, settings
from ._kernel import tune_kernel
from ._native import Error, NoAnswerError, __version__

__all__ = [
    "Answer",
    "Error",
    "FindDb",
    "NoAnswerError",
    "Row",
    "Tuned",
    "__version__",
    "autotune",
    "settings",
    "tune_kernel",
]
