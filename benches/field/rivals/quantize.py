"""Quantising to fp8 in Triton, with a scale for each row or for each group of 128 elements."""

import triton
import triton.language as tl

from rivals.autotune import tuned_product


@tuned_product([], [4, 8, 16])
@triton.jit
def quantize_rows_kernel(
    x: tl.tensor, q: tl.tensor, scales: tl.tensor, N: tl.constexpr, BN: tl.constexpr
) -> None:
    row, n = tl.program_id(0), tl.arange(0, BN)
    v = tl.load(x + row * N + n, mask=n < N, other=0.0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(v)), 1e-12) / 448.0
    tl.store(q + row * N + n, (v / scale).to(tl.float8e4nv), mask=n < N)
    tl.store(scales + row, scale)


@tuned_product([], [2, 4, 8], BG=[8, 16, 32, 64])
@triton.jit
def quantize_groups_kernel(
    x: tl.tensor, q: tl.tensor, scales: tl.tensor, groups: tl.tensor, BG: tl.constexpr
) -> None:
    g = tl.program_id(0) * BG + tl.arange(0, BG)
    at, inside = g[:, None] * 128 + tl.arange(0, 128), g[:, None] < groups
    v = tl.load(x + at, mask=inside, other=0.0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(v), 1), 1e-12) / 448.0
    tl.store(q + at, (v / scale[:, None]).to(tl.float8e4nv), mask=inside)
    tl.store(scales + g, scale, mask=g < groups)
