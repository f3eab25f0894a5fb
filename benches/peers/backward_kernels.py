"""The backward passes of layer norm and of causal attention, in Triton."""

import triton
import triton.language as tl


@triton.jit
def layer_norm(
    x: tl.tensor,
    weight: tl.tensor,
    moments: tl.tensor,
    dy: tl.tensor,
    dx: tl.tensor,
    parts: tl.tensor,
    rows: tl.tensor,
    cols: tl.tensor,
    BLOCK: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    """Each program sums the parameters' gradients over its own rows, with no locks."""
    c = tl.arange(0, BLOCK)
    live = c < cols
    w = tl.load(weight + c, live, 0.0).to(tl.float32)
    dw, db = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK,), tl.float32)
    for row in tl.range(tl.program_id(0), rows, tl.num_programs(0), num_stages=STAGES):
        at = tl.cast(row, tl.int64) * cols + c
        mean, scale = tl.load(moments + 2 * row), tl.load(moments + 2 * row + 1)
        normal = (tl.load(x + at, live, 0.0).to(tl.float32) - mean) * scale
        g = tl.load(dy + at, live, 0.0).to(tl.float32)
        pull = g * w
        along, level = tl.sum(pull * normal, 0) / cols, tl.sum(pull, 0) / cols
        tl.store(dx + at, (pull - normal * along - level) * scale, live)
        dw += g * normal
        db += g
    tl.store(parts + tl.program_id(0) * cols + c, dw, live)
    tl.store(parts + (tl.num_programs(0) + tl.program_id(0)) * cols + c, db, live)


@triton.jit
def sum_parts(
    parts: tl.tensor,
    sums: tl.tensor,
    count: tl.tensor,
    cols: tl.tensor,
    BP: tl.constexpr,
    BN: tl.constexpr,
) -> None:
    which, c = tl.program_id(1), tl.program_id(0) * BN + tl.arange(0, BN)
    acc = tl.zeros((BP, BN), tl.float32)
    for start in range(0, count, BP):
        p = start + tl.arange(0, BP)[:, None]
        live = (p < count) & (c[None, :] < cols)
        acc += tl.load(parts + (which * count + p) * cols + c[None, :], live, 0.0)
    tl.store(sums + which * cols + c, tl.sum(acc, 0), c < cols)


@triton.jit
def add_query_gradient(
    acc: tl.tensor,
    query: tl.tensor,
    g: tl.tensor,
    shift: tl.tensor,
    level: tl.tensor,
    k: tl.tensor_descriptor,
    v: tl.tensor_descriptor,
    head: tl.tensor,
    first: tl.tensor,
    last: tl.tensor,
    rows: tl.tensor,
    scale: tl.tensor,
    MASK: tl.constexpr,
    STEP: tl.constexpr,
) -> tl.tensor:
    for start in range(first, last, STEP):
        key = k.load([head + start, 0])
        p = tl.exp2(tl.dot(query, key.T) * scale - shift[:, None])
        if MASK:
            p = tl.where(rows[:, None] >= start + tl.arange(0, STEP)[None, :], p, 0.0)
        ds = p * (tl.dot(g, v.load([head + start, 0]).T) - level[:, None])
        acc = tl.dot(ds.to(key.dtype), key, acc)
    return acc


@triton.jit
def query_gradient(
    q: tl.tensor_descriptor,
    k: tl.tensor_descriptor,
    v: tl.tensor_descriptor,
    out: tl.tensor_descriptor,
    d_out: tl.tensor_descriptor,
    dq: tl.tensor_descriptor,
    log_total: tl.tensor,
    delta: tl.tensor,
    S: tl.tensor,
    scale: tl.tensor,
    D: tl.constexpr,
    BLOCK: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """`scale` and `log_total` are in base 2. It fills `delta` for `key_gradients`."""
    head = tl.program_id(1) * S
    row = (tl.num_programs(0) - 1 - tl.program_id(0)) * BLOCK
    rows = row + tl.arange(0, BLOCK)
    query, g = q.load([head + row, 0]), d_out.load([head + row, 0])
    level = tl.sum(g.to(tl.float32) * out.load([head + row, 0]).to(tl.float32), 1)
    tl.store(delta + head + rows, level)
    shift = tl.load(log_total + head + rows)
    acc = tl.zeros((BLOCK, D), tl.float32)
    acc = add_query_gradient(
        acc, query, g, shift, level, k, v, head, 0, row, rows, scale, False, STEP
    )
    acc = add_query_gradient(
        acc, query, g, shift, level, k, v, head, row, row + BLOCK, rows, scale, True, STEP
    )
    dq.store([head + row, 0], (acc * (scale * 0.6931471805599453)).to(dq.dtype))


@triton.jit
def add_key_gradients(
    key_acc: tl.tensor,
    value_acc: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    q: tl.tensor_descriptor,
    d_out: tl.tensor_descriptor,
    log_total: tl.tensor,
    delta: tl.tensor,
    head: tl.tensor,
    first: tl.tensor,
    last: tl.tensor,
    keys: tl.tensor,
    scale: tl.tensor,
    MASK: tl.constexpr,
    STEP: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    for start in range(first, last, STEP):
        rows = start + tl.arange(0, STEP)
        query, g = q.load([head + start, 0]), d_out.load([head + start, 0])
        p = tl.exp2(tl.dot(key, query.T) * scale - tl.load(log_total + head + rows)[None, :])
        if MASK:
            p = tl.where(rows[None, :] >= keys[:, None], p, 0.0)
        value_acc = tl.dot(p.to(g.dtype), g, value_acc)
        ds = p * (tl.dot(value, g.T) - tl.load(delta + head + rows)[None, :])
        key_acc = tl.dot(ds.to(query.dtype), query, key_acc)
    return key_acc, value_acc


@triton.jit
def key_gradients(
    q: tl.tensor_descriptor,
    k: tl.tensor_descriptor,
    v: tl.tensor_descriptor,
    d_out: tl.tensor_descriptor,
    dk: tl.tensor_descriptor,
    dv: tl.tensor_descriptor,
    log_total: tl.tensor,
    delta: tl.tensor,
    S: tl.tensor,
    scale: tl.tensor,
    D: tl.constexpr,
    BLOCK: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    head, row = tl.program_id(1) * S, tl.program_id(0) * BLOCK
    keys, end = row + tl.arange(0, BLOCK), row + BLOCK
    key, value = k.load([head + row, 0]), v.load([head + row, 0])
    a, b = tl.zeros((BLOCK, D), tl.float32), tl.zeros((BLOCK, D), tl.float32)
    a, b = add_key_gradients(
        a, b, key, value, q, d_out, log_total, delta, head, row, end, keys, scale, True, STEP
    )
    a, b = add_key_gradients(
        a, b, key, value, q, d_out, log_total, delta, head, end, S, keys, scale, False, STEP
    )
    dk.store([head + row, 0], (a * (scale * 0.6931471805599453)).to(dk.dtype))
    dv.store([head + row, 0], b.to(dv.dtype))
