"""A mixture-of-experts layer that takes the configs of vLLM's and SGLang's files.

Each token goes to a few experts, and a *pair* is one token with one of them. The pairs are sorted
by expert and padded once, to whole tiles of `BLOCK_SIZE_M`. Both products then use that order and
the same config, so a config is timed and checked as one layer.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

SPACE = {
    "BLOCK_SIZE_M": [64, 16, 32, 128, 256],
    "BLOCK_SIZE_N": [64, 32, 128, 256],
    "BLOCK_SIZE_K": [64, 128, 256],
    "GROUP_SIZE_M": [1, 16, 32, 64],
    "num_warps": [4, 8],
    "num_stages": [3, 2, 4, 5],
}


@triton.jit(do_not_specialize=["pairs", "tile_rows"])
def pad(order, counts, slots, owners, tiles, pairs, tile_rows, experts, WIDTH: tl.constexpr):  # type: ignore[no-untyped-def]
    """Copies one expert's pairs into its tiles of `slots`. The number `pairs` marks an empty slot."""
    expert, lanes = tl.program_id(0), tl.arange(0, WIDTH)
    every = tl.load(counts + lanes, mask=lanes < experts, other=0)
    earlier, count = tl.where(lanes < expert, every, 0), tl.load(counts + expert)
    order += tl.sum(earlier)
    first = tl.sum(tl.cdiv(earlier, tile_rows))
    padded = tl.cdiv(count, tile_rows) * tile_rows
    done = 0
    while done < padded:
        at = done + lanes
        pair = tl.load(order + at, mask=at < count, other=pairs)
        tl.store(slots + first * tile_rows + at, pair, mask=at < padded)
        tl.store(
            owners + first + at // tile_rows, expert, mask=(at < padded) & (at % tile_rows == 0)
        )
        done += WIDTH
    if expert == experts - 1:
        tl.store(tiles, first + padded // tile_rows)


@triton.jit(do_not_specialize=["pairs", "most_tiles"])
def product(  # type: ignore[no-untyped-def]
    a,
    weights,
    c,
    scales,
    slots,
    owners,
    tiles,
    pairs,
    most_tiles,
    PAIRS_PER_ROW: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    BLOCK_SIZE_M: tl.constexpr,
    BLOCK_SIZE_N: tl.constexpr,
    BLOCK_SIZE_K: tl.constexpr,
    GROUP_SIZE_M: tl.constexpr,
):
    """Sets each pair's row of `c` to its row of `a` times its expert's transposed weights."""
    # The tiles of a group go down before they go across, so that they share weights in the cache.
    per_group = GROUP_SIZE_M * tl.cdiv(N, BLOCK_SIZE_N)
    top, within = tl.program_id(0) // per_group * GROUP_SIZE_M, tl.program_id(0) % per_group
    height = tl.minimum(most_tiles - top, GROUP_SIZE_M)
    tile = top + within % height
    if tile < tl.load(tiles):
        pair = tl.load(slots + tile * BLOCK_SIZE_M + tl.arange(0, BLOCK_SIZE_M)).to(tl.int64)
        columns = within // height * BLOCK_SIZE_N + tl.arange(0, BLOCK_SIZE_N)
        depths, is_pair = tl.arange(0, BLOCK_SIZE_K), pair < pairs
        left = a + (pair // PAIRS_PER_ROW * K)[:, None] + depths[None, :]
        right = weights + tl.load(owners + tile).to(tl.int64) * N * K
        right += (columns % N * K)[None, :] + depths[:, None]
        total = tl.zeros((BLOCK_SIZE_M, BLOCK_SIZE_N), tl.float32)
        for start in range(0, K, BLOCK_SIZE_K):
            is_inside = depths < K - start
            rows = tl.load(left + start, mask=is_pair[:, None] & is_inside[None, :], other=0)
            total = tl.dot(rows, tl.load(right + start, mask=is_inside[:, None], other=0), total)
        if scales is not None:
            total *= tl.load(scales + pair, mask=is_pair, other=0)[:, None]
        is_wanted = is_pair[:, None] & (columns < N)[None, :]
        tl.store(c + pair[:, None] * N + columns[None, :], total, mask=is_wanted)


def moe(
    x: Tensor,
    up: Tensor,
    down: Tensor,
    scales: Tensor,
    order: Tensor,
    counts: Tensor,
    **config: Any,
) -> Tensor:
    """`order` lists the pairs by expert, and `counts` says how many each expert has."""
    (tokens, per_token), (experts, hidden, size) = scales.shape, down.shape
    pairs, tile_rows = tokens * per_token, config["BLOCK_SIZE_M"]
    most_tiles = min(pairs, pairs // tile_rows + experts)
    slots, owners, tiles = map(order.new_empty, (most_tiles * tile_rows, most_tiles, 1))
    width = max(256, triton.next_power_of_2(experts))
    pad[(experts,)](order, counts, slots, owners, tiles, pairs, tile_rows, experts, width)

    def multiply(a: Tensor, weights: Tensor, factors: Tensor | None, pairs_per_row: int) -> Tensor:
        _, n, k = weights.shape
        c = a.new_empty(pairs, n)
        tables = slots, owners, tiles, pairs, most_tiles
        grid = (most_tiles * triton.cdiv(n, config["BLOCK_SIZE_N"]),)
        product[grid](a, weights, c, factors, *tables, pairs_per_row, n, k, **config)
        return c

    gates, values = multiply(x, up, None, per_token).split(size, 1)
    results = multiply(torch.nn.functional.silu(gates) * values, down, scales, 1)
    return results.view(tokens, per_token, hidden).sum(1)


def reference(
    x: Tensor, up: Tensor, down: Tensor, scales: Tensor, order: Tensor, counts: Tensor
) -> Tensor:
    result = torch.zeros_like(x, dtype=torch.float32)
    for expert, pairs in enumerate(order.long().split(counts.tolist())):
        tokens = pairs // scales.shape[1]
        gates, values = (x[tokens] @ up[expert].T).chunk(2, 1)
        rows = (torch.nn.functional.silu(gates) * values) @ down[expert].T
        result.index_add_(0, tokens, rows * scales.flatten()[pairs, None])
    return result.to(x.dtype)


def random_weights(experts: int, size: int, hidden: int, device: str) -> tuple[Tensor, Tensor]:
    # Triton's interpreter has no bfloat16.
    like: dict[str, Any] = {
        "device": device,
        "dtype": torch.float16 if device == "cpu" else torch.bfloat16,
    }
    up = torch.randn(experts, 2 * size, hidden, **like).div_(hidden**0.5)
    return up, torch.randn(experts, hidden, size, **like).div_(size**0.5)


def random_call(tokens: int, per_token: int, up: Tensor, down: Tensor) -> tuple[Tensor, ...]:
    """Returns the arguments of `moe` for tokens that are routed at random."""
    experts, hidden, _ = down.shape
    torch.manual_seed(tokens)
    x = torch.randn(tokens, hidden, device=up.device, dtype=up.dtype)
    scores, chosen = torch.randn(tokens, experts, device=up.device).topk(per_token)
    order, counts = chosen.flatten().argsort(), chosen.flatten().bincount(minlength=experts)
    return x, up, down, scores.softmax(1), order.int(), counts.int()
