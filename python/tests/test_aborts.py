"""A config that aborts the process is ruled out, and the configs checked beside it are not."""

import signal
import subprocess
import sys

import finddb

SCRIPT = """
import os, numpy, finddb

@finddb.autotune({"block": [1, 2, 3, 4]})
def double(x, block):
    if block == 3:
        os.abort()
    return 2 * x

assert double(numpy.arange(1.0, 5.0)).tolist() == [2, 4, 6, 8]
"""


def test_a_witness_that_aborts_is_blamed_and_not_run_again(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "script.py"]
    codes = [subprocess.run(command, cwd=tmp_path, check=False).returncode for _ in range(2)]
    assert codes == [-signal.SIGABRT, 0]
    failed = [row for row in finddb.FindDb().rows() if row["failure"]]
    assert [(row["config"], row["failure"]) for row in failed] == [("block=3", "crash")]
