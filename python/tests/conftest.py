import os
import signal
import subprocess
import sys
import textwrap
import types
from pathlib import Path

import pytest

import finddb


@pytest.fixture(autouse=True)
def own_environment(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("FINDDB_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("FINDDB_DB", str(tmp_path / "user.db"))
    finddb._db.default_db.cache_clear()
    # A shell starts its background jobs with Ctrl-C ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def spend(monkeypatch):
    """Stops the clock, so that a config takes just the milliseconds that it says it spends."""
    clock = types.SimpleNamespace(now=0, perf_counter_ns=lambda: clock.now)
    monkeypatch.setattr(finddb._trial.clocks, "time", clock)

    def spend(ms):
        clock.now += int(ms * 1e6)

    return spend


@pytest.fixture
def run_script(tmp_path):
    """Runs Python source in a process of its own, and gives what it printed."""

    def run(source):
        path = tmp_path / "script.py"
        path.write_text(textwrap.dedent(source))
        done = subprocess.run([sys.executable, path], capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


@pytest.fixture(scope="session")
def emulator(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hip")
    subprocess.run([Path(__file__).parents[2] / "tests/mock_hip/build.sh", folder], check=True)
    return folder / "libmock_hip.so"


@pytest.fixture
def on_the_emulator(emulator, monkeypatch, own_environment):
    for library in ("HIP", "HIPRTC", "CUDA", "NVRTC"):
        monkeypatch.setenv(f"FINDDB_{library}_LIBRARY", str(emulator))
    monkeypatch.setenv("FINDDB_LOCK_DIR", str(emulator.parent))
    monkeypatch.setenv("FINDDB_CACHE_DIR", str(emulator.parent / "cache"))
