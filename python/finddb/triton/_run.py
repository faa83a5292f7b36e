"""Starts the program of `finddb run`, so that each Python in it imports `_startup/sitecustomize`."""

import os
import signal
import sys


def main(program: list[str]) -> int:
    startup = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_startup")
    paths = filter(None, [startup, os.environ.get("PYTHONPATH")])
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)
    # Python ignores these signals, and the program would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(program[0], program)
    except OSError as error:
        print(f"error: cannot run `{program[0]}`: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
