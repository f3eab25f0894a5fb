"""Convolutions in Triton: causal ones of four taps, and 3 × 3 as an implicit GEMM."""

import triton
import triton.language as tl

from rivals.autotune import tuned_product


@tuned_product([], [2, 4, 8], BL=[512, 1024, 2048])
@triton.jit
def causal_conv_kernel(
    x: tl.tensor,
    w: tl.tensor,
    bias: tl.tensor,
    y: tl.tensor,
    D: tl.tensor,
    L: tl.tensor,
    BL: tl.constexpr,
) -> None:
    line, t = tl.program_id(0), tl.program_id(1) * BL + tl.arange(0, BL)
    acc = tl.zeros((BL,), tl.float32) + tl.load(bias + line % D).to(tl.float32)
    for tap in tl.static_range(4):
        past = t + tap - 3
        v = tl.load(x + line * L + past, mask=(past >= 0) & (past < L), other=0.0)
        acc += tl.load(w + line % D * 4 + tap).to(tl.float32) * v.to(tl.float32)
    tl.store(y + line * L + t, acc * tl.sigmoid(acc), mask=t < L)


@tuned_product(
    [], [2, 4, 8], keep=lambda BL, BD, warps: BD * BL <= 2048 * warps, BL=[8, 16, 32], BD=[128, 512]
)
@triton.jit
def causal_conv_last_kernel(
    x: tl.tensor,
    w: tl.tensor,
    bias: tl.tensor,
    y: tl.tensor,
    D: tl.tensor,
    L: tl.tensor,
    BL: tl.constexpr,
    BD: tl.constexpr,
) -> None:
    d, t = (
        tl.program_id(0) * BD + tl.arange(0, BD),
        tl.program_id(1) * BL + tl.arange(0, BL)[:, None],
    )
    at = (tl.program_id(2) * L + t) * D + d
    acc = tl.zeros((BL, BD), tl.float32) + tl.load(bias + d, mask=d < D).to(tl.float32)
    for tap in tl.static_range(4):
        v = tl.load(x + at + (tap - 3) * D, mask=(t + tap >= 3) & (t < L) & (d < D), other=0.0)
        acc += tl.load(w + d * 4 + tap, mask=d < D).to(tl.float32) * v.to(tl.float32)
    tl.store(y + at, acc * tl.sigmoid(acc), mask=(t < L) & (d < D))


@tuned_product(
    [],
    [4, 8],
    [3, 4],
    keep=lambda BM, BN, BK, warps: BM * BN <= 4096 * warps,
    BM=[128, 256],
    BN=[128, 256],
    BK=[64],
)
@triton.jit
def conv_kernel(
    x: tl.tensor,
    w: tl.tensor,
    y: tl.tensor,
    M: tl.tensor,
    H: tl.tensor,
    W: tl.tensor,
    C: tl.tensor,
    CO: tl.tensor,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    o, m = tl.program_id(0) * BN + tl.arange(0, BN), tl.program_id(1) * BM + tl.arange(0, BM)
    row, col = m // W % H, m % W
    acc = tl.zeros((BM, BN), tl.float32)
    for step in range(9 * tl.cdiv(C, BK)):
        dy, dx, c = step % 9 // 3 - 1, step % 3 - 1, step // 9 * BK + tl.arange(0, BK)
        inside = (m < M) & (row + dy >= 0) & (row + dy < H) & (col + dx >= 0) & (col + dx < W)
        patch = tl.load(
            x + (m + dy * W + dx)[:, None] * C + c, mask=inside[:, None] & (c < C), other=0.0
        )
        taps = tl.load(
            w + (o * 9 + step % 9) * C + c[:, None], mask=(o < CO) & (c[:, None] < C), other=0.0
        )
        acc = tl.dot(patch, taps, acc)
    tl.store(y + m[:, None] * CO + o, acc, mask=(m[:, None] < M) & (o < CO))
