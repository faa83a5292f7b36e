"""The `finddb` command, which is inside the native module."""

import functools
import os
import signal
import sys

from . import _native


def main() -> int:
    return run(os.path.abspath(sys.argv[0]))


def run(script: str) -> int:
    # Python's handler would only take note of Ctrl-C until the command is over.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    if "run" in sys.argv[1:]:  # That command starts its program through this package.
        os.environ["FINDDB_PYTHON"] = sys.executable
    return _native.main(script, sys.argv[1:])


@functools.cache
def installed_script() -> str | None:
    """The command that was installed with this package. Worker processes start from it."""
    from importlib import metadata

    try:
        files = metadata.files("finddb") or []
    except metadata.PackageNotFoundError:
        return None
    paths = (os.path.abspath(file.locate()) for file in files if file.name == "finddb")
    return next((path for path in paths if os.access(path, os.X_OK)), None)
