"""Recurrences in Triton, by chunks of time: gated linear attention, and Mamba's scan."""

import triton
import triton.language as tl

from rivals.autotune import tuned, tuned_product


@tuned("BV", [(v, w, s) for v in (64, 128) for w in (4, 8) for s in (2, 3)], ["T"])
@triton.jit
def linear_kernel(
    Q: tl.tensor,
    K: tl.tensor,
    V: tl.tensor,
    decay: tl.tensor,
    out: tl.tensor,
    scale: tl.tensor,
    T: tl.tensor,
    H: tl.constexpr,
    BV: tl.constexpr,
) -> None:
    c, d, i = tl.program_id(0) * BV + tl.arange(0, BV), tl.arange(0, 128), tl.arange(0, 64)
    state = tl.zeros([128, BV], tl.float32)
    for t in range(0, T, 64):
        at = (tl.program_id(2) * T + t + i) * H + tl.program_id(1)
        rows = at[:, None] * 128
        q, k, v, steps = (
            tl.load(Q + rows + d),
            tl.load(K + rows + d),
            tl.load(V + rows + c),
            tl.load(decay + at),
        )
        g, last = tl.cumsum(steps, 0), tl.sum(steps)
        s = tl.where(
            i[:, None] >= i[None, :], tl.dot(q, k.T) * tl.exp(g[:, None] - g[None, :]), 0.0
        )
        o = tl.dot(s.to(q.dtype), v, tl.dot(q, state.to(q.dtype)) * tl.exp(g)[:, None])
        tl.store(out + rows + c, o * scale)
        state = tl.dot(k.T, (v * tl.exp(last - g)[:, None]).to(q.dtype), state * tl.exp(last))


@triton.jit
def chain(g: tl.tensor, v: tl.tensor, h: tl.tensor, w: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    return g * h, v * h + w


@tuned_product(
    [],
    [1, 2, 4],
    keep=lambda BD, BL, warps: 32 * warps <= BD * BL <= 128 * warps,
    BD=[1, 2, 4],
    BL=[32, 64, 128, 256],
)
@triton.jit
def scan_kernel(
    u: tl.tensor,
    delta: tl.tensor,
    a: tl.tensor,
    b_in: tl.tensor,
    c_out: tl.tensor,
    skip: tl.tensor,
    y: tl.tensor,
    D: tl.tensor,
    L: tl.tensor,
    N: tl.constexpr,
    BD: tl.constexpr,
    BL: tl.constexpr,
) -> None:
    d, b, n = tl.program_id(0) * BD + tl.arange(0, BD), tl.program_id(1), tl.arange(0, N)
    rates, direct = (
        tl.load(a + d[:, None] * N + n)[:, :, None] * 1.44269504,
        tl.load(skip + d)[:, None],
    )
    state = tl.zeros((BD, N, 1), tl.float32)
    for first in range(0, L, BL):
        t = first + tl.arange(0, BL)
        at, shared = (b * D + d[:, None]) * L + t, (b * N + n[:, None]) * L + t
        x, dt = (
            tl.load(u + at, t < L, 0.0).to(tl.float32),
            tl.load(delta + at, t < L, 0.0).to(tl.float32),
        )
        push = (dt * x)[:, None, :] * tl.load(b_in + shared, t < L, 0.0).to(tl.float32)[None]
        gain, push = tl.associative_scan((tl.exp2(dt[:, None, :] * rates), push), 2, chain)
        h = gain * state + push
        tl.store(
            y + at,
            tl.sum(h * tl.load(c_out + shared, t < L, 0.0).to(tl.float32)[None], 1) + direct * x,
            t < L,
        )
        state = tl.sum(tl.where(tl.arange(0, BL) == BL - 1, h, 0.0), 2, keep_dims=True)
