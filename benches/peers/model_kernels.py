"""The workloads from language models, as a competent Triton user would write them."""

import triton
import triton.language as tl
from triton_kernels import grouped_tile


@triton.jit
def matmul_transposed(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    out: tl.tensor_descriptor,
    M: tl.tensor,
    N: tl.tensor,
    K: tl.tensor,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    """out[M, N] = a[K, M].T @ b[K, N], persistent."""
    rows, cols = tl.cdiv(M, BM), tl.cdiv(N, BN)
    for index in tl.range(tl.program_id(0), rows * cols, tl.num_programs(0), flatten=True):
        tm, tn = grouped_tile(index, rows, cols, 8)
        acc = tl.zeros((BM, BN), tl.float32)
        for step in range(tl.cdiv(K, BK)):
            acc = tl.dot(a.load([step * BK, tm * BM]).T, b.load([step * BK, tn * BN]), acc)
        out.store([tm * BM, tn * BN], acc.to(out.dtype))


@triton.jit
def matmul_batched(
    a: tl.tensor_descriptor,
    b: tl.tensor_descriptor,
    out: tl.tensor_descriptor,
    batch: tl.tensor,
    M: tl.tensor,
    N: tl.tensor,
    K: tl.tensor,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    """Persistent, over matrices that are stacked by rows. The tiles divide M and N."""
    rows, cols = M // BM, N // BN
    for index in tl.range(tl.program_id(0), batch * rows * cols, tl.num_programs(0), flatten=True):
        which = index // (rows * cols)
        tm, tn = grouped_tile(index % (rows * cols), rows, cols, 8)
        m, n = which * M + tm * BM, which * N + tn * BN
        acc = tl.zeros((BM, BN), tl.float32)
        for step in range(tl.cdiv(K, BK)):
            acc = tl.dot(a.load([m, step * BK]), b.load([n, step * BK]).T, acc)
        out.store([m, tn * BN], acc.to(out.dtype))


@triton.jit
def matmul_swiglu(
    x: tl.tensor_descriptor,
    w_gate: tl.tensor_descriptor,
    w_up: tl.tensor_descriptor,
    out: tl.tensor_descriptor,
    M: tl.tensor,
    N: tl.tensor,
    K: tl.tensor,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
) -> None:
    rows, cols = tl.cdiv(M, BM), tl.cdiv(N, BN)
    for index in tl.range(tl.program_id(0), rows * cols, tl.num_programs(0), flatten=True):
        tm, tn = grouped_tile(index, rows, cols, 8)
        gate, up = tl.zeros((BM, BN), tl.float32), tl.zeros((BM, BN), tl.float32)
        for step in range(tl.cdiv(K, BK)):
            left = x.load([tm * BM, step * BK])
            gate = tl.dot(left, w_gate.load([tn * BN, step * BK]).T, gate)
            up = tl.dot(left, w_up.load([tn * BN, step * BK]).T, up)
        out.store([tm * BM, tn * BN], (gate * tl.sigmoid(gate) * up).to(out.dtype))


@triton.jit
def widen(nibble: tl.tensor) -> tl.tensor:
    """Four bits less 8, through the mantissa of a bf16 from 128 up."""
    bits = nibble.to(tl.int16) | 0x4300
    return bits.to(tl.bfloat16, bitcast=True) - tl.full((), 136.0, tl.bfloat16)


@triton.jit
def matmul_int4(
    x: tl.tensor,
    w: tl.tensor,
    scales: tl.tensor,
    out: tl.tensor,
    N: tl.tensor,
    K: tl.constexpr,
    M: tl.constexpr,
    TMA: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    """Groups of 128 weights in 64 bytes, low nibbles first. With TMA, x and w are descriptors."""
    first = tl.program_id(0) * BN
    m, n, k = tl.arange(0, M), first + tl.arange(0, BN), tl.arange(0, 64)
    acc = tl.zeros((BN, M), tl.float32)
    for group in range(K // 128):
        if TMA:
            packed = w.load([first, group * 64])
            low, high = x.load([0, group * 128]).T, x.load([0, group * 128 + 64]).T
        else:
            packed = tl.load(w + n[:, None] * (K // 2) + group * 64 + k[None, :])
            at = x + m[None, :] * K + group * 128 + k[:, None]
            low, high = tl.load(at), tl.load(at + 64)
        sums = tl.dot(widen(packed >> 4), high, tl.dot(widen(packed & 15), low))
        acc += sums * tl.load(scales + n * (K // 128) + group).to(tl.float32)[:, None]
    tl.store(out + m[None, :] * N + n[:, None], acc)


@triton.jit
def fast_tanh(x: tl.tensor) -> tl.tensor:
    return tl.inline_asm_elementwise(
        "tanh.approx.f32 $0, $1;", "=r,r", [x], dtype=tl.float32, is_pure=True, pack=1
    )


@triton.jit
def attend_capped(
    acc: tl.tensor,
    top: tl.tensor,
    total: tl.tensor,
    q: tl.tensor,
    k: tl.tensor_descriptor,
    v: tl.tensor_descriptor,
    head: tl.tensor,
    first: tl.tensor,
    last: tl.tensor,
    rows: tl.tensor,
    inner: tl.tensor,
    outer: tl.tensor,
    window: tl.tensor,
    EDGE: tl.constexpr,
    BN: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """EDGE is -1 where the window starts, 1 on the diagonal, and 0 between."""
    for start in range(first, last, BN):
        s = fast_tanh(tl.dot(q, k.load([head + start, 0]).T) * inner)
        keys = start + tl.arange(0, BN)
        if EDGE == -1:
            s = tl.where(keys[None, :] > rows[:, None] - window, s, float("-inf"))
        if EDGE == 1:
            s = tl.where(keys[None, :] <= rows[:, None], s, float("-inf"))
        new_top = tl.maximum(top, tl.max(s, 1) * outer)
        p = tl.exp2(s * outer - new_top[:, None])
        fade = tl.exp2(top - new_top)
        total = total * fade + tl.sum(p, 1)
        acc = tl.dot(p.to(q.dtype), v.load([head + start, 0]), acc * fade[:, None])
        top = new_top
    return acc, top, total


@triton.jit
def attention_window(
    q: tl.tensor_descriptor,
    k: tl.tensor_descriptor,
    v: tl.tensor_descriptor,
    out: tl.tensor_descriptor,
    S: tl.tensor,
    inner: tl.tensor,
    outer: tl.tensor,
    window: tl.tensor,
    GROUP: tl.constexpr,
    D: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    """Scores in base 2 are outer * tanh(inner * q.k). BN divides BM, which divides the window."""
    row, own = tl.program_id(0) * BM, tl.program_id(1) * S
    head, rows = tl.program_id(1) // GROUP * S, row + tl.arange(0, BM)
    query = q.load([own + row, 0])
    acc, total = tl.zeros((BM, D), tl.float32), tl.zeros((BM,), tl.float32)
    top = total - outer
    first, whole = tl.maximum(row - window, 0), tl.maximum(row - window + BM, 0)
    acc, top, total = attend_capped(
        acc, top, total, query, k, v, head, first, whole, rows, inner, outer, window, -1, BN
    )
    acc, top, total = attend_capped(
        acc, top, total, query, k, v, head, whole, row, rows, inner, outer, window, 0, BN
    )
    acc, top, total = attend_capped(
        acc, top, total, query, k, v, head, row, row + BM, rows, inner, outer, window, 1, BN
    )
    out.store([own + row, 0], (acc / total[:, None]).to(out.dtype))


@triton.jit
def paged_decode(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    pages: tl.tensor,
    lens: tl.tensor,
    out: tl.tensor,
    max_pages: tl.tensor,
    scale: tl.tensor,
    HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    D: tl.constexpr,
    PAGE: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    """A program for each sequence and cached head. Its queries are padded to a dot's 16 rows."""
    head, sequence = tl.program_id(0), tl.program_id(1)
    g, d = tl.arange(0, 16)[:, None], tl.arange(0, D)[None, :]
    own = ((sequence * HEADS + head) * GROUP + g) * D + d
    query, length = tl.load(q + own, g < GROUP, 0.0), tl.load(lens + sequence)
    acc, total = tl.zeros((16, D), tl.float32), tl.zeros((16,), tl.float32)
    top = tl.full((16,), float("-inf"), tl.float32)
    for start in range(0, length, BN):
        t = start + tl.arange(0, BN)
        live = t < length
        page = tl.load(pages + sequence * max_pages + t // PAGE, live, 0).to(tl.int64)
        at = ((page * PAGE + t % PAGE) * HEADS + head)[:, None] * D + d
        s = tl.dot(query, tl.load(k + at, live[:, None], 0.0).T) * scale
        s = tl.where(live[None, :], s, float("-inf"))
        new_top = tl.maximum(top, tl.max(s, 1))
        p = tl.exp2(s - new_top[:, None])
        fade = tl.exp2(top - new_top)
        total = total * fade + tl.sum(p, 1)
        acc = tl.dot(p.to(query.dtype), tl.load(v + at, live[:, None], 0.0), acc * fade[:, None])
        top = new_top
    tl.store(out + own, acc / total[:, None], g < GROUP)
