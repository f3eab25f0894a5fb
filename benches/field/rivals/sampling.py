"""Choosing the next token in Triton: argmax, and top-k with top-p. Each takes two kernels."""

import triton
import triton.language as tl

from rivals.autotune import tuned


@tuned("", [(w, 1) for w in (2, 4, 8, 16)], ["V"])
@triton.jit
def best_kernel(
    logits: tl.tensor, values: tl.tensor, tokens: tl.tensor, V: tl.tensor, CHUNK: tl.constexpr
) -> None:
    first, b = tl.program_id(0) * CHUNK, tl.program_id(1)
    n, to = first + tl.arange(0, CHUNK), b * tl.num_programs(0) + tl.program_id(0)
    value, at = tl.max(tl.load(logits + b * V + n, n < V, -float("inf")), 0, return_indices=True)
    tl.store(values + to, value)
    tl.store(tokens + to, first + at)


@triton.jit
def winner_kernel(
    values: tl.tensor, tokens: tl.tensor, out: tl.tensor, P: tl.tensor, BP: tl.constexpr
) -> None:
    b, p = tl.program_id(0), tl.arange(0, BP)
    tl.store(
        out + b,
        tl.load(tokens + b * P + tl.argmax(tl.load(values + b * P + p, p < P, -float("inf")), 0)),
    )


@triton.jit
def flip(bits: tl.tensor) -> tl.tensor:
    """Makes the bits of floats order as integers do, and back."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)


@tuned("", [(w, 1) for w in (4, 8, 16, 32)], ["V"])
@triton.jit
def top_kernel(logits: tl.tensor, keys: tl.tensor, V: tl.tensor, CHUNK: tl.constexpr) -> None:
    n, b = tl.program_id(0) * CHUNK + tl.arange(0, CHUNK), tl.program_id(1)
    bits = tl.load(logits + b * V + n, n < V, -float("inf")).to(tl.int32, bitcast=True)
    best = tl.topk(flip(bits).to(tl.int64) << 32 | (V - n), 64)
    tl.store(keys + (b * tl.num_programs(0) + tl.program_id(0)) * 64 + tl.arange(0, 64), best)


@tuned("", [(w, 1) for w in (4, 8, 16, 32)], ["C"])
@triton.jit
def sample_kernel(
    keys: tl.tensor,
    draws: tl.tensor,
    out: tl.tensor,
    top_p: tl.tensor,
    V: tl.tensor,
    C: tl.tensor,
    BC: tl.constexpr,
) -> None:
    b, c = tl.program_id(0), tl.arange(0, BC)
    best = tl.topk(tl.load(keys + b * C + c, c < C, -(2**63)), 64)
    p = tl.softmax(flip((best >> 32).to(tl.int32)).to(tl.float32, bitcast=True))
    upto = tl.cumsum(p, 0)
    mass = tl.sum(tl.where(upto - p < top_p, p, 0.0))
    rank = tl.sum((upto < tl.load(draws + b) * mass).to(tl.int32))
    tl.store(out + b, V - tl.sum(tl.where(tl.arange(0, 64) == rank, best.to(tl.int32), 0)))
