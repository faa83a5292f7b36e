"""Tunes a mixture-of-experts layer for each token count, and writes the file for vLLM or SGLang."""

import argparse
import os
import re
import time
from collections.abc import Sequence

import layer
import torch
import triton
from torch import Tensor

import finddb
import finddb.admin

TOKENS = [1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 1536, 2048, 3072, 4096]


def key(x: Tensor, up: Tensor, down: Tensor, scales: Tensor, *_: Tensor) -> dict[str, int]:
    """`E`, `N` and `tokens` are the fields that a file is written from, and that its entries get."""
    (tokens, active), (experts, hidden, size) = scales.shape, down.shape
    return {"E": experts, "N": size, "active": active, "hidden": hidden, "tokens": tokens}


# The function is called `moe`, as imported entries are, so they guide its Searches.
tuned_moe = finddb.autotune(
    layer.SPACE, key, kernels=[layer.pad, layer.product], reference=layer.reference, outputs=[]
)(layer.moe)


def parse(words: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--experts", type=int, default=128, help="E, the experts on one GPU")
    parser.add_argument("--size", type=int, default=384, help="N, an expert's inner size there")
    parser.add_argument("--hidden", type=int, default=2048, help="the model's hidden size")
    parser.add_argument("--top-k", type=int, default=8, help="the experts of each token")
    parser.add_argument("--tokens", type=int, nargs="+", default=TOKENS, help="the token counts")
    parser.add_argument("--evals", type=int, default=60, help="configs to try for each count")
    parser.add_argument("--budget", type=float, default=170, help="seconds for all the counts")
    parser.add_argument("--priors", nargs="+", default=[], help="files or folders to import first")
    parser.add_argument("--host", choices=["vllm", "sglang"], default="vllm", help="who reads it")
    parser.add_argument("--out", default="tuned", help="the folder to write into")
    options = parser.parse_args(words)
    if min(options.size, options.hidden, options.top_k, *options.tokens) < 1:
        parser.error("sizes and token counts must be 1 or more")
    if options.top_k > options.experts:
        parser.error("--top-k cannot exceed --experts")
    if not (triton.knobs.runtime.interpret or torch.cuda.is_available()):
        parser.error("there is no GPU: TRITON_INTERPRET=1 runs a small layer on the CPU")
    return options


def tune(options: argparse.Namespace) -> str:
    """Returns the path of the file."""
    store, end = finddb.admin.Store(), time.monotonic() + options.budget
    if options.priors:
        store.import_(options.priors)
    device = "cpu" if triton.knobs.runtime.interpret else "cuda"
    weights = layer.random_weights(options.experts, options.size, options.hidden, device)
    for done, tokens in enumerate(options.tokens):
        start = time.monotonic()
        # The first counts compile what later ones reuse, so they may take twice an even share.
        share_ms = 2000 * (end - start) / (len(options.tokens) - done + 1)
        with finddb.settings(evals=options.evals, time_limit_ms=max(int(share_ms), 1)):
            answer = tuned_moe.find(*layer.random_call(tokens, options.top_k, *weights))
        if answer.time_ms is None or not answer.checked:
            raise SystemExit(f"{tokens} tokens have no checked config yet: run this again")
        print(
            f"{tokens:5} tokens: {answer.time_ms:.4f} ms with",
            *(answer.config[name] for name in layer.SPACE),
            f"({answer.measured} tried in {time.monotonic() - start:.1f} s"
            + (", and the next run goes on)" if answer.provisional else ")"),
            flush=True,
        )

    folder = options.out
    if options.host == "sglang":
        # SGLang raises an error if the folder's name holds more than numbers.
        release = re.findall(r"\d+", triton.__version__)[:3]
        folder = os.path.join(folder, "configs", "_".join(["triton", *release]))
    own = finddb.admin.Filter(matching=answer.problem.partition("tokens=")[0])
    return store.export(f"{options.host}-moe", f"{folder}/", own, force=True)["file"]


if __name__ == "__main__":
    print(tune(parse()))
