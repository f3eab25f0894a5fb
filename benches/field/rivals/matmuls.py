"""Products in Triton: a mixture of experts, fp8 with block scales, and 4-bit weights."""

import triton
import triton.language as tl

from rivals.autotune import tuned


@triton.jit
def moe_body(
    X: tl.tensor,
    W: tl.tensor,
    ids: tl.tensor,
    experts: tl.tensor,
    padded: tl.tensor,
    gates: tl.tensor,
    out: tl.tensor,
    R: tl.tensor,
    choices: tl.tensor,
    N: tl.constexpr,
    K: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    n, block, k = tl.program_id(0) * BN + tl.arange(0, BN), tl.program_id(1), tl.arange(0, BK)
    if block * BM >= tl.load(padded):
        return
    rows = tl.load(ids + block * BM + tl.arange(0, BM))
    live = rows < R
    x = X + (rows // choices)[:, None] * K + k
    w = W + tl.load(experts + block).to(tl.int64) * N * K + n[None, :] * K + k[:, None]
    acc = tl.zeros([BM, BN], tl.float32)
    for at in range(0, K, BK):
        acc = tl.dot(tl.load(x + at, live[:, None], 0.0), tl.load(w + at), acc)
    tl.store(out + rows[:, None] * N + n, acc * tl.load(gates + rows, live)[:, None], live[:, None])


MOE = {
    bm: tuned(
        "BN BK", [(n, k, warps, s) for n in widths for k in (64, 128) for s in (3, 4)], ["R", "N"]
    )(moe_body)
    for bm, widths, warps in [(16, (64, 128), 4), (128, (128, 256), 8)]
}


@tuned(
    "BM BN",
    [(m, n, m // 16, s) for m in (64, 128) for n in (64, 128) for s in (4, 6)],
    ["M", "N"],
    lambda a: dict(A=[a["BM"], 128], B=[a["BN"], 128], C=[a["BM"], a["BN"]]),
)
@triton.jit
def fp8_kernel(
    A: tl.tensor_descriptor,
    B: tl.tensor_descriptor,
    C: tl.tensor_descriptor,
    a_scales: tl.tensor,
    b_scales: tl.tensor,
    M: tl.tensor,
    N: tl.tensor,
    KB: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    i, j = tl.swizzle2d(
        tl.program_id(0) // (N // BN), tl.program_id(0) % (N // BN), M // BM, N // BN, 16
    )
    acc = tl.zeros([BM, BN], tl.float32)
    for g in range(KB):
        scale = tl.load(a_scales + g * M + i * BM + tl.arange(0, BM)) * tl.load(
            b_scales + j * BN // 128 * KB + g
        )
        acc += tl.dot(A.load([i * BM, g * 128]), B.load([j * BN, g * 128]).T) * scale[:, None]
    C.store([i * BM, j * BN], acc.to(C.dtype))


@triton.jit
def w4_body(
    X: tl.tensor,
    words: tl.tensor,
    scales: tl.tensor,
    points: tl.tensor,
    out: tl.tensor,
    M: tl.tensor,
    N: tl.constexpr,
    K: tl.constexpr,
    SWAP: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    m, n = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    shifts = tl.arange(0, 8) * 4
    half: tl.constexpr = X.dtype.element_ty
    acc = tl.zeros([BN, BM] if SWAP else [BM, BN], tl.float32)
    for g in range(K // 128):
        x = tl.load(X + m[:, None] * K + g * 128 + tl.arange(0, 128), m[:, None] < M, 0.0)
        packed = tl.load(words + (g * 16 + tl.arange(0, 16)[:, None]) * N + n)
        scale, point = tl.load(scales + g * N + n), tl.load(points + g * N + n)
        if SWAP:
            bits = packed.T[:, :, None] >> shifts & 15 | (0x4300 if half == tl.bfloat16 else 0x6400)
            biased = bits.to(tl.int16).to(half, bitcast=True).reshape(BN, 128)
            w = (biased - (point + (128 if half == tl.bfloat16 else 1024))[:, None]) * scale[
                :, None
            ]
            acc = tl.dot(w, x.T, acc)
        else:
            nibbles = (packed[:, None, :] >> shifts[:, None] & 15).reshape(128, BN)
            acc = tl.dot(x, (nibbles.to(half) - point) * scale, acc)
    tl.store(out + m[:, None] * N + n, acc.T if SWAP else acc, m[:, None] < M)


@tuned("BG BN", [(g, n, w, 3) for g in (2, 4) for n in (32, 64) for w in (4, 8)], ["N"])
@triton.jit
def row_kernel(
    X: tl.tensor,
    words: tl.tensor,
    scales: tl.tensor,
    points: tl.tensor,
    out: tl.tensor,
    N: tl.constexpr,
    G: tl.constexpr,
    BG: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    n, acc = tl.program_id(0) * BN + tl.arange(0, BN), tl.zeros([BG, 16, BN], tl.float32)
    for first in range(0, G, BG):
        g = first + tl.arange(0, BG)[:, None, None]
        row = g * 16 + tl.arange(0, 16)[:, None]
        packed, total = tl.load(words + row * N + n), tl.zeros_like(acc)
        point = tl.load(points + g * N + n).to(tl.float32) + 8388608.0
        for j in tl.static_range(8):
            biased = (packed >> 4 * j & 15 | 0x4B000000).to(tl.float32, bitcast=True)
            total += (biased - point) * tl.load(X + row * 8 + j).to(tl.float32)
        acc += total * tl.load(scales + g * N + n).to(tl.float32)
    tl.store(out + n, tl.sum(tl.sum(acc, 0), 0))
