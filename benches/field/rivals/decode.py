"""Attention in Triton for one new token: split over the keys, and multi-head latent attention."""

import triton
import triton.language as tl

from rivals.attention import LOG2E, begin, online
from rivals.autotune import tuned


@tuned("BN", [(n, w, s) for n in (64, 128) for w in (4, 2) for s in (3, 4)], ["S"])
@triton.jit
def parts_kernel(
    Q: tl.tensor,
    K: tl.tensor,
    V: tl.tensor,
    lens: tl.tensor,
    means: tl.tensor,
    logs: tl.tensor,
    scale: tl.tensor,
    S: tl.tensor,
    P: tl.constexpr,
    G: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    part, h, length = tl.program_id(0), tl.program_id(1), tl.load(lens)
    share, g, d = tl.cdiv(length, P * BN) * BN, tl.arange(0, 16), tl.arange(0, 128)
    q = tl.load(Q + (h * G + g[:, None]) * 128 + d, g[:, None] < G, 0.0)
    top, total, acc = begin(16, 128)
    for n in range(part * share, tl.minimum(length, (part + 1) * share), BN):
        t = n + tl.arange(0, BN)
        at, live = (h * S + t[:, None]) * 128 + d, t[:, None] < length
        s = tl.where(t[None, :] < length, tl.dot(q, tl.load(K + at, live, 0.0).T), -float("inf"))
        p, fade, top, total = online(s, scale * LOG2E, top, total)
        acc = tl.dot(p.to(q.dtype), tl.load(V + at, live, 0.0), acc * fade)
    to = (h * G + g) * P + part
    tl.store(means + to[:, None] * 128 + d, acc / tl.maximum(total, 1e-30)[:, None], g[:, None] < G)
    tl.store(logs + to, top + tl.log2(total), g < G)


@triton.jit
def merge_kernel(means: tl.tensor, logs: tl.tensor, out: tl.tensor, P: tl.constexpr) -> None:
    at, d = tl.program_id(0) * P + tl.arange(0, P), tl.arange(0, 128)
    log = tl.load(logs + at)
    weight = tl.exp2(log - tl.max(log))
    total = tl.sum(tl.load(means + at[:, None] * 128 + d) * weight[:, None], 0)
    tl.store(out + tl.program_id(0) * 128 + d, total / tl.sum(weight))


@tuned("BH BN", [(h, n, 8, s) for h in (64, 32) for n in (64, 32) for s in (2, 3)], ["P"])
@triton.jit
def mla_kernel(
    Q: tl.tensor,
    cache: tl.tensor,
    table: tl.tensor,
    lens: tl.tensor,
    out: tl.tensor,
    scale: tl.tensor,
    P: tl.tensor,
    H: tl.constexpr,
    BH: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    b, d, r = tl.program_id(1), tl.arange(0, 512), 512 + tl.arange(0, 64)
    h, length = b * H + tl.program_id(0) * BH + tl.arange(0, BH)[:, None], tl.load(lens + b)
    q0, q1 = tl.load(Q + h * 576 + d), tl.load(Q + h * 576 + r)
    top, total, acc = begin(BH, 512)
    page = tl.load(table + b * P)
    for n in range(0, length, BN):
        rows = cache + (page * 64 + n % 64 + tl.arange(0, BN)[:, None]) * 576
        page = tl.load(table + b * P + (n + BN) // 64, n + BN < length, 0)
        latent = tl.load(rows + d)
        s = tl.dot(q1, tl.load(rows + r).T, tl.dot(q0, latent.T))
        s = tl.where(n + tl.arange(0, BN)[None, :] < length, s, -float("inf"))
        p, fade, top, total = online(s, scale * LOG2E, top, total)
        acc = tl.dot(p.to(q0.dtype), latent, acc * fade)
    tl.store(out + h * 512 + d, acc / total[:, None])
