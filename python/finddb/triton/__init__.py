"""Puts finddb in the place of Triton's autotuner. Importing this changes nothing."""

from .._db import Path

__all__ = ["disable", "enable"]


def enable(*, bundle: Path | None = None, save_bundle: Path | None = None) -> None:
    """Has finddb tune every `triton.autotune` kernel of this process, whenever it was defined.

    Whatever finddb cannot handle goes to Triton's own tuner, with a warning.

    Args:
        bundle: A folder of winners and compiled kernels. It holds code, so it must be trusted.
        save_bundle: A folder that gets what this process has used, when it exits.
    """
    from . import _takeover

    _takeover.enable(bundle, save_bundle)


def disable() -> None:
    """Gives later calls back to Triton's tuner. The configs that were chosen stay in use."""
    from . import _takeover

    _takeover.disable()
