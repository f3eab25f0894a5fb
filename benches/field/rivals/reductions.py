"""Sums in Triton: an embedding's gradient, a group norm's moments, and whole columns."""

import triton
import triton.language as tl

from rivals.autotune import tuned_product


@tuned_product(["D"], [4, 8], restore=["table"], BT=[1, 4, 16], BD=[256, 1024])
@triton.jit
def embedding_backward_kernel(
    dy: tl.tensor,
    ids: tl.tensor,
    table: tl.tensor,
    rows: tl.tensor,
    D: tl.constexpr,
    BT: tl.constexpr,
    BD: tl.constexpr,
) -> None:
    d, r = tl.program_id(0) * BD + tl.arange(0, BD), tl.program_id(1) * BT + tl.arange(0, BT)
    inside = (r < rows)[:, None] & (d < D)
    g = tl.load(dy + r[:, None] * D + d, mask=inside).to(table.dtype.element_ty)
    tl.atomic_add(
        table + tl.load(ids + r, mask=r < rows)[:, None] * D + d, g, mask=inside, sem="relaxed"
    )


@tuned_product([], [4, 8, 16], B=[1024, 2048, 4096])
@triton.jit
def group_norm_kernel(
    x: tl.tensor,
    w: tl.tensor,
    bias: tl.tensor,
    y: tl.tensor,
    G: tl.constexpr,
    C: tl.constexpr,
    P: tl.constexpr,
    B: tl.constexpr,
) -> None:
    start, group = tl.program_id(0) * C * P, tl.program_id(0) % G
    total, squares = tl.zeros((B,), tl.float32), tl.zeros((B,), tl.float32)
    for first in range(0, C * P, B):
        p = first + tl.arange(0, B)
        v = tl.load(x + start + p, mask=p < C * P, other=0.0).to(tl.float32)
        total += v
        squares += v * v
    mean = tl.sum(total) / (C * P)
    rstd = tl.rsqrt(tl.sum(squares) / (C * P) - mean * mean + 1e-6)
    for c in range(C):
        gain, shift = (
            tl.load(w + group * C + c).to(tl.float32) * rstd,
            tl.load(bias + group * C + c).to(tl.float32),
        )
        for first in range(0, P, B):
            p = first + tl.arange(0, B)
            v = (tl.load(x + start + c * P + p, mask=p < P).to(tl.float32) - mean) * gain + shift
            tl.store(y + start + c * P + p, v * tl.sigmoid(v), mask=p < P)


@tuned_product(
    [],
    [4, 8, 16],
    keep=lambda BR, BN, warps: BR * BN <= 2048 * warps,
    BR=[64, 256, 1024],
    BN=[16, 32, 64],
)
@triton.jit
def column_sum_kernel(
    x: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    BR: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    n = tl.program_id(0) * BN + tl.arange(0, BN)
    acc = tl.zeros((BR, BN), tl.float32)
    for first in range(0, rows, BR):
        r = first + tl.arange(0, BR)[:, None]
        acc += tl.load(x + r * cols + n, mask=(r < rows) & (n < cols), other=0.0).to(tl.float32)
    tl.store(out + n, tl.sum(acc, 0), mask=n < cols)
