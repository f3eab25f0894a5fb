"""Dropout and a residual sum in Triton."""

import triton
import triton.language as tl

from rivals.autotune import tuned_product


@tuned_product(["FOUR"], [4, 8], B=[1024, 2048, 4096])
@triton.jit
def dropout_kernel(
    x: tl.tensor,
    residual: tl.tensor,
    y: tl.tensor,
    n: tl.tensor,
    p: tl.tensor,
    seed: tl.tensor,
    FOUR: tl.constexpr,
    B: tl.constexpr,
) -> None:
    i = tl.program_id(0) * B + tl.arange(0, B)
    if FOUR:
        a, b, c, d = tl.rand4x(seed, tl.program_id(0) * (B // 4) + tl.arange(0, B // 4))
        draws = tl.reshape(tl.join(tl.join(a, c), tl.join(b, d)), (B,))
    else:
        draws = tl.rand(seed, i)
    kept = tl.where(draws > p, tl.load(x + i, mask=i < n).to(tl.float32) / (1 - p), 0.0)
    tl.store(y + i, kept + tl.load(residual + i, mask=i < n).to(tl.float32), mask=i < n)
