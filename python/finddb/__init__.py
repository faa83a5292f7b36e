"""Finds the fastest correct config of a function or a kernel, and remembers it."""

from . import admin

# It is not in `__all__`, where it would hide Triton itself.
from . import triton as triton
from ._autotune import Tuned, autotune
from ._db import Answer, FindDb, Row, settings
from ._kernel import tune_kernel
from ._native import (
    Error,
    NoAnswerError,
    StoreBusyError,
    StoreDamagedError,
    StoreError,
    StoreFullError,
    StoreNewerFormatError,
    __version__,
)
from ._plan import Plan, linear, plan
from ._trial import Run

__all__ = [
    "Answer",
    "Error",
    "FindDb",
    "NoAnswerError",
    "Plan",
    "Row",
    "Run",
    "StoreBusyError",
    "StoreDamagedError",
    "StoreError",
    "StoreFullError",
    "StoreNewerFormatError",
    "Tuned",
    "__version__",
    "admin",
    "autotune",
    "linear",
    "plan",
    "settings",
    "tune_kernel",
]
