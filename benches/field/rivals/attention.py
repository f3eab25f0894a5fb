"""Flash attention in Triton over many queries: dense, variable-length, paged and block-sparse."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from rivals.autotune import flat, tuned

LOG2E = tl.constexpr(1.4426950408889634)


ATTENTION = [(m, n, m // 16, s) for m in (64, 128) for n in (64, 128) for s in (2, 3)]


@triton.jit
def online(
    s: tl.tensor, c: tl.tensor, top: tl.tensor, total: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    new = tl.maximum(top, tl.max(s, 1) * c)
    p, fade = tl.exp2(s * c - new[:, None]), tl.exp2(top - new)
    return p, fade[:, None], new, total * fade + tl.sum(p, 1)


@triton.jit
def begin(R: tl.constexpr, D: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    return (
        tl.full([R], -float("inf"), tl.float32),
        tl.zeros([R], tl.float32),
        tl.zeros([R, D], tl.float32),
    )


def dense_boxes(a: dict[str, Any]) -> dict[str, list[int]]:
    m, n, rest = a["BM"], a["BN"], a["D1"] or 16
    return dict(
        Q=[m, a["D0"]],
        K=[n, a["D0"]],
        V=[n, a["V0"]],
        Out=[m, a["V0"]],
        Q1=[m, rest],
        K1=[n, rest],
        V1=[n, rest],
        Out1=[m, rest],
        Bias=[m, n],
    )


@tuned("BM BN", ATTENTION, ["S", "D0", "D1", "V0", "CAUSAL", "BIAS", "ALIBI"], dense_boxes)
@triton.jit
def dense_kernel(
    Q: tl.tensor_descriptor,
    K: tl.tensor_descriptor,
    V: tl.tensor_descriptor,
    Out: tl.tensor_descriptor,
    Q1: tl.tensor_descriptor,
    K1: tl.tensor_descriptor,
    V1: tl.tensor_descriptor,
    Out1: tl.tensor_descriptor,
    Bias: tl.tensor_descriptor,
    slopes: tl.tensor,
    scale: tl.tensor,
    S: tl.tensor,
    H: tl.tensor,
    D0: tl.constexpr,
    D1: tl.constexpr,
    V0: tl.constexpr,
    MORE: tl.constexpr,
    CAUSAL: tl.constexpr,
    BIAS: tl.constexpr,
    ALIBI: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    m, head = (tl.num_programs(0) - 1 - tl.program_id(0)) * BM, tl.program_id(1)
    base, i = head * S, m + tl.arange(0, BM)
    q = Q.load([base + m, 0])
    top, total, acc = begin(BM, V0)
    if D1:
        q1 = Q1.load([base + m, D0])
    if MORE:
        acc1 = tl.zeros([BM, D1], tl.float32)
    if ALIBI:
        slope = tl.load(slopes + head % H) / scale
    clear = m // BN * BN if CAUSAL else S
    for edge in tl.static_range(2 if CAUSAL else 1):
        for n in range(clear if edge else 0, m + BM if edge else clear, BN):
            s, j = tl.dot(q, K.load([base + n, 0]).T), n + tl.arange(0, BN)
            if D1:
                s = tl.dot(q1, K1.load([base + n, D0]).T, s)
            if BIAS:
                s += Bias.load([head % H * S + m, n]).to(tl.float32) * (1 / scale)
            if ALIBI:
                s += (j[None, :] - i[:, None]).to(tl.float32) * slope
            if edge:
                s = tl.where(j[None, :] <= i[:, None], s, -float("inf"))
            p, fade, top, total = online(s, scale * LOG2E, top, total)
            acc = tl.dot(p.to(q.dtype), V.load([base + n, 0]), acc * fade)
            if MORE:
                acc1 = tl.dot(p.to(q.dtype), V1.load([base + n, V0]), acc1 * fade)
    Out.store([base + m, 0], (acc / total[:, None]).to(q.dtype))
    if MORE:
        Out1.store([base + m, V0], (acc1 / total[:, None]).to(q.dtype))


def triton_dense(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool,
    bias: Tensor | None = None,
    slopes: Tensor | None = None,
) -> Tensor:
    (b, h, s, d), dv, out = q.shape, v.shape[-1], torch.empty_like(v)
    d0, v0 = 1 << d.bit_length() - 1, 1 << dv.bit_length() - 1
    views = [flat(x) for x in (q, k, v, out, q, k, v, out, q if bias is None else bias)]
    dense_kernel[lambda c: (s // c["BM"], b * h)](
        *views,
        slopes,
        d**-0.5,
        s,
        h,
        d0,
        d - d0,
        v0,
        dv > v0,
        causal,
        bias is not None,
        slopes is not None,
    )
    return out


@tuned(
    "BM BN", ATTENTION, ["H"], lambda a: dict(Q=[a["BM"], 128], K=[a["BN"], 128], V=[a["BN"], 128])
)
@triton.jit
def varlen_kernel(
    Q: tl.tensor_descriptor,
    K: tl.tensor_descriptor,
    V: tl.tensor_descriptor,
    starts: tl.tensor,
    out: tl.tensor,
    scale: tl.tensor,
    H: tl.constexpr,
    GROUP: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    m, h, b = (tl.num_programs(0) - 1 - tl.program_id(0)) * BM, tl.program_id(1), tl.program_id(2)
    first = tl.load(starts + b)
    length = tl.load(starts + b + 1) - first
    if m >= length:
        return
    q, i, column, clear = (
        Q.load([first + m, h * 128]),
        m + tl.arange(0, BM),
        h // GROUP * 128,
        m // BN * BN,
    )
    top, total, acc = begin(BM, 128)
    for edge in tl.static_range(2):
        for n in range(clear if edge else 0, tl.minimum(m + BM, length) if edge else clear, BN):
            s = tl.dot(q, K.load([first + n, column]).T)
            if edge:
                s = tl.where(n + tl.arange(0, BN)[None, :] <= i[:, None], s, -float("inf"))
            p, fade, top, total = online(s, scale * LOG2E, top, total)
            acc = tl.dot(p.to(q.dtype), V.load([first + n, column]), acc * fade)
    to = out + ((first + i[:, None]) * H + h) * 128 + tl.arange(0, 128)
    tl.store(to, acc / total[:, None], i[:, None] < length)


@tuned("BM BN", ATTENTION, ["QL"])
@triton.jit
def paged_kernel(
    Q: tl.tensor,
    K: tl.tensor,
    V: tl.tensor,
    table: tl.tensor,
    lens: tl.tensor,
    out: tl.tensor,
    scale: tl.tensor,
    QL: tl.tensor,
    P: tl.tensor,
    H: tl.constexpr,
    KH: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    m, h, b = (tl.num_programs(0) - 1 - tl.program_id(0)) * BM, tl.program_id(1), tl.program_id(2)
    length, i, d = tl.load(lens + b), m + tl.arange(0, BM), tl.arange(0, 128)
    past, rows = length - QL, ((b * QL + i[:, None]) * H + h) * 128 + d
    q, clear = tl.load(Q + rows, i[:, None] < QL), (past + m) // BN * BN
    top, total, acc = begin(BM, 128)
    for edge in tl.static_range(2):
        for n in range(
            clear if edge else 0, tl.minimum(past + m + BM, length) if edge else clear, BN
        ):
            t = n + tl.arange(0, BN)
            live = t < length if edge else tl.full([BN], True, tl.int1)
            slot = tl.load(table + b * P + t // 16, live, 0) * 16 + t % 16
            at = (slot[:, None] * KH + h // (H // KH)) * 128 + d
            s = tl.dot(q, tl.load(K + at, live[:, None], 0.0).T)
            if edge:
                s = tl.where(t[None, :] <= past + i[:, None], s, -float("inf"))
            p, fade, top, total = online(s, scale * LOG2E, top, total)
            acc = tl.dot(p.to(q.dtype), tl.load(V + at, live[:, None], 0.0), acc * fade)
    tl.store(out + rows, acc / total[:, None], i[:, None] < QL)


@tuned(
    "BM BN",
    ATTENTION,
    ["S"],
    lambda a: dict(Q=[a["BM"], 128], Out=[a["BM"], 128], K=[a["BN"], 128], V=[a["BN"], 128]),
)
@triton.jit
def sparse_kernel(
    Q: tl.tensor_descriptor,
    K: tl.tensor_descriptor,
    V: tl.tensor_descriptor,
    Out: tl.tensor_descriptor,
    counts: tl.tensor,
    lists: tl.tensor,
    scale: tl.tensor,
    S: tl.tensor,
    L: tl.tensor,
    BM: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    base = tl.program_id(1) * S
    m = base + tl.program_id(0) * BM
    q, end = Q.load([m, 0]), tl.load(counts + m // 128) * 128
    top, total, acc = begin(BM, 128)
    block = tl.load(lists + m // 128 * L)
    for at in range(0, end, BN):
        n = base + block * 128 + at % 128
        block = tl.load(lists + m // 128 * L + (at + BN) // 128, at + BN < end, 0)
        p, fade, top, total = online(tl.dot(q, K.load([n, 0]).T), scale * LOG2E, top, total)
        acc = tl.dot(p.to(q.dtype), V.load([n, 0]), acc * fade)
    Out.store([m, 0], (acc / total[:, None]).to(q.dtype))
