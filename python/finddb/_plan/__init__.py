"""Runs built-in solvers on the caller's arrays."""

from .layers import linear
from .plans import Plan, plan

__all__ = ["Plan", "linear", "plan"]
