"""Computes convolutions and GEMMs with PyTorch, for finddb's references to be compared with.

Usage: answers.py DIRECTORY. For case N of DIRECTORY/cases.json it writes the raw tensors N.0, N.1
and N.2 (x, w, y or A, B, C) with random contents, and N.out, which is what the computed one should
hold afterwards. Sums are taken in float64 and rounded to the case's type.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

Case = dict[str, Any]
TYPES = {"FP32": torch.float32, "FP16": torch.float16, "BF16": torch.bfloat16}


def random_values(shape: list[int], case: Case) -> Tensor:
    """Values from -1 to 1 that the case's type holds exactly."""
    return (2 * torch.rand(shape) - 1).to(TYPES[case["type"]]).double()


def convolution(case: Case) -> list[Tensor]:
    """The three tensors and the result, each with its axes in memory order."""
    x, w = (random_values(case[name], case).requires_grad_() for name in "xw")
    options = {name: case[name] for name in ("stride", "padding", "dilation", "groups")}
    name = "conv"
    if case["transposed"]:
        name = "conv_transpose"
        options["output_padding"] = case["output_padding"]
    y = getattr(torch.nn.functional, f"{name}{x.dim() - 2}d")(x, w, **options)
    dy = random_values(list(y.shape), case)
    results = [*torch.autograd.grad(y, [x, w], dy), y]
    tensors = [x, w, dy, results[case["computed"]]]
    channels_last = [*case["channels_last"], case["channels_last"][case["computed"]]]
    return [t.movedim(1, -1) if last else t for t, last in zip(tensors, channels_last)]


def gemm(case: Case) -> list[Tensor]:
    """The three buffers, gaps included, and C's afterwards."""
    m, n, k, batch = case["sizes"]

    def view(buffer: Tensor, operand: int) -> Tensor:
        rows, columns = [(m, k), (k, n), (m, n)][operand]
        leading = case["leading"][operand]
        steps = (leading, 1) if case["transposes"][operand] else (1, leading)
        return buffer.as_strided((batch, rows, columns), (case["strides"][operand], *steps))

    a, b, c = (random_values([length], case) for length in case["lengths"])
    result = c.clone()
    scalars = {"alpha": case["alpha"], "beta": case["beta"]}
    view(result, 2).copy_(torch.baddbmm(view(c, 2), view(a, 0), view(b, 1), **scalars))
    return [a, b, c, result]


def main(directory: Path) -> None:
    torch.manual_seed(1)
    torch.set_num_threads(1)
    for number, case in enumerate(json.loads((directory / "cases.json").read_text())):
        tensors = gemm(case) if "sizes" in case else convolution(case)
        for suffix, tensor in zip(["0", "1", "2", "out"], tensors):
            stored = torch.empty(tensor.numel(), dtype=TYPES[case["type"]])
            stored.copy_(tensor.detach().reshape(-1))
            (directory / f"{number}.{suffix}").write_bytes(
                stored.view(torch.uint8).numpy().tobytes()
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
