"""Released libraries under `finddb run`, on Triton's interpreter."""

import os
import subprocess
import sys
import textwrap

import finddb


def run(tmp_path, source):
    (tmp_path / "train.py").write_text(textwrap.dedent(source))
    command = [sys.executable, "-m", "finddb", "run", "--", sys.executable, tmp_path / "train.py"]
    environment = {**os.environ, "TRITON_INTERPRET": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    rows = finddb.FindDb().rows()
    assert all(row["checked"] and not row["failure"] for row in rows)
    assert "Triton's own tuner" not in done.stderr
    return {row["solver"] for row in rows}


def test_flash_linear_attention_is_tuned(tmp_path):
    source = """
        import torch
        import fla.ops
        from fla.ops.utils.cumsum import chunk_local_cumsum_scalar

        x = torch.randn(1, 32, 2)
        sums = chunk_local_cumsum_scalar(x, 16)
        torch.testing.assert_close(sums, x.view(2, 16, 2).cumsum(1).view_as(x))
    """
    assert run(tmp_path, source) == {"chunk_local_cumsum_scalar_kernel"}


def test_liger_is_tuned(tmp_path):
    source = """
        import torch
        import liger_kernel.ops
        from liger_kernel.ops.fused_moe_kernels import _token_gather_weighted_sum_kernel as kernel

        rows, shares, places = torch.randn(4, 16), torch.rand(4), torch.randperm(4).int()
        out = torch.empty(2, 16)
        kernel[(2,)](rows, shares, places, out, 16, 2, 16, 1, 16, 1, w_is_None=False)
        torch.testing.assert_close(out, (rows[places] * shares[:, None]).view(2, 2, 16).sum(1))
    """
    assert run(tmp_path, source) == {"_token_gather_weighted_sum_kernel"}
