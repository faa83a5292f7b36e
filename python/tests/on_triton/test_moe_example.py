"""examples/moe, on a small layer under Triton's interpreter."""

import json
import pathlib
import subprocess
import sys

import finddb

EXAMPLE = pathlib.Path(__file__).parents[3] / "examples/moe/tune.py"
PRIOR = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 64, "GROUP_SIZE_M": 32}
PRIOR |= {"num_warps": 8, "num_stages": 5}


def test_the_example_starts_from_another_file_and_writes_its_winners(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "E=8,N=64,device_name=Other.json").write_text(json.dumps({"4": PRIOR}))

    def tune(*more):
        sizes = "--experts 3 --size 24 --hidden 72 --top-k 2 --tokens 1 30 --evals 2"
        command = [sys.executable, EXAMPLE, *sizes.split(), *more]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        *lines, path = done.stdout.splitlines()
        return lines, path, json.loads(pathlib.Path(path).read_text())

    lines, path, written = tune("--priors", ".")
    assert path.startswith("tuned/E=3,N=24,device_name=")
    assert list(written) == ["1", "30"]
    for line, config in zip(lines, written.values(), strict=True):
        assert f"with {' '.join(map(str, config.values()))} (2 tried" in line
    rows = [row for row in finddb.FindDb().rows() if "hidden=72" in row["problem"]]
    assert all(row["checked"] and not row["failure"] for row in rows)
    prior = ",".join(f"{name}={value}" for name, value in sorted(PRIOR.items()))
    assert any("tokens=1," in row["problem"] and row["config"] == prior for row in rows)

    lines, path, again = tune("--host", "sglang")
    assert path.startswith("tuned/configs/triton_3_")
    assert again == written and all("(0 tried" in line for line in lines)
