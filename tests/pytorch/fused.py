"""Computes fused and grouped GEMMs with PyTorch, for finddb's reference to be compared with.

Usage: fused.py DIRECTORY. Each entry of DIRECTORY/cases.json is one GEMM. For operand X of case N
it writes N.X with random contents, and N.X.out with what it should hold afterwards.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from answers import TYPES
from torch import Tensor

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": torch.clone,
    "relu": torch.relu,
    "gelu": lambda x: torch.nn.functional.gelu(x, approximate="tanh"),
    "silu": torch.nn.functional.silu,
    "sigmoid": torch.sigmoid,
    "abs": torch.abs,
}


def run(case: dict[str, Any], buffers: dict[str, Tensor]) -> None:
    """Changes the outputs among the buffers."""
    m, n, k, batch = case["sizes"]

    def matrix(name: str, rows: int = m, columns: int = n) -> Tensor:
        layout = case["operands"][name]
        steps = (layout["leading"], 1) if name in case["transposed"] else (1, layout["leading"])
        return buffers[name].as_strided((batch, rows, columns), (layout["stride"], *steps))

    def vector(name: str, along_n: bool = False) -> Tensor:
        values = buffers.get(name, torch.ones(1, dtype=torch.float64))
        return values.reshape((1, -1) if along_n else (-1, 1))

    a, b = matrix("A", m, k) * vector("ScaleA"), matrix("B", k, n) * vector("ScaleB", True)
    value = case["alpha"] * vector("ScaleAlpha", case["scale_alpha_along_n"]) * (a @ b)
    value = value + case["beta"] * vector("ScaleC") * matrix("C")
    if "Bias" in buffers:
        shape = (batch, 1, n) if case["bias_along_n"] else (batch, m, 1)
        value = value + buffers["Bias"].as_strided(
            shape, (case["operands"]["Bias"]["stride"], 1, 1)
        )
    if "E" in buffers:
        matrix("E").copy_(value)
    value = ACTIVATIONS[case["activation"]](value)
    if "Amax" in buffers:
        buffers["Amax"].fill_(value.abs().max())
    matrix("D" if "D" in buffers else "C").copy_(value * vector("ScaleD"))


def main(directory: Path) -> None:
    torch.manual_seed(1)
    torch.set_num_threads(1)
    for number, case in enumerate(json.loads((directory / "cases.json").read_text())):
        types = {name: TYPES[layout["type"]] for name, layout in case["operands"].items()}
        before = {
            name: (2 * torch.rand(layout["elements"]) - 1).to(types[name]).double()
            for name, layout in case["operands"].items()
        }
        after = {name: buffer.clone() for name, buffer in before.items()}
        run(case, after)
        for suffix, buffers in [("", before), (".out", after)]:
            for name, buffer in buffers.items():
                stored = buffer.to(types[name]).view(torch.uint8).numpy().tobytes()
                (directory / f"{number}.{name}{suffix}").write_bytes(stored)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
