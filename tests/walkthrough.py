"""Follows a walk-through of the manual in an empty folder, and compares what is printed.

Usage: walkthrough.py PAGE [--exact]

A block whose first line is a comment with a file's name is written to that file. In a `console`
block, each line that starts with `$ ` is run, and the lines below it must match what it prints on a
terminal. Measurements vary, so any number or CPU matches any other, unless `--exact` is given.
"""

import difflib
import os
import pty
import re
import subprocess
import sys
import tempfile
import termios
from pathlib import Path

COLUMNS = 100


def run(command: str, folder: Path) -> str:
    """Returns what the command prints on a terminal."""
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, COLUMNS))
    variables = {name: it for name, it in os.environ.items() if not name.startswith("FINDDB_")}
    variables |= {"HOME": str(folder), "FINDDB_DEVICE": "cpu", "NO_COLOR": "1"}
    arguments = ["bash", "-o", "pipefail", "-c", command]
    child = subprocess.Popen(arguments, cwd=folder, env=variables, stdout=terminal, stderr=terminal)
    os.close(terminal)
    printed = b""
    try:
        while piece := os.read(screen, 4096):
            printed += piece
    except OSError:  # A terminal reports its end as an error.
        os.close(screen)
    # Status 1 means that there are gaps, which the output then shows.
    ending = "" if child.wait() in (0, 1) else f"exit status {child.returncode}\n"
    return printed.decode().replace("\r\n", "\n") + ending


def steady(text: str, exact: bool) -> list[str]:
    """Returns the words of a text, without what differs between runs."""
    return (text if exact else re.sub(r"cpu-\S+|\d+(\.\d+)?", "#", text)).split()


def follow(page: str, folder: Path, exact: bool) -> list[str]:
    """Returns how the output of each command differs from the page."""
    blocks = re.findall(r"^```(\w*)\n(.*?)^```$", page, re.DOTALL | re.MULTILINE)
    assert any(language == "console" for language, _ in blocks), "the page runs nothing"
    differences = []
    for language, text in blocks:
        if name := re.match(r"(?:#|//) (\S+)\n", text):
            (folder / name[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / name[1]).write_text(text)
        elif language == "console":
            for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
                command, shown = re.split(r"(?<!\\)\n", step, maxsplit=1)
                printed = run(command, folder)
                if steady(printed, exact) != steady(shown, exact):
                    lines = difflib.ndiff(shown.splitlines(), printed.splitlines())
                    differences += [f"$ {command}", *lines]
    return differences


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        found = follow(Path(sys.argv[1]).read_text(), Path(home), "--exact" in sys.argv[2:])
    sys.exit("\n".join([f"{sys.argv[1]} is out of date:", *found]) if found else 0)
