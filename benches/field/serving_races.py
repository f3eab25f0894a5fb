"""Attention and serving: `src/serving.rs` beside Triton, PyTorch and fla. See `race.py`."""

from collections.abc import Callable
from typing import Any

import serving
import torch
import torch.nn.functional as F
import triton
from race import DEVICE, GPU, Race, Runner, main, size, workload
from rivals.attention import paged_kernel, sparse_kernel, triton_dense, varlen_kernel
from rivals.autotune import described, flat, tuned
from rivals.decode import merge_kernel, mla_kernel, parts_kernel
from rivals.matmuls import MOE, fp8_kernel, row_kernel, w4_body
from rivals.recurrences import linear_kernel
from rivals.sampling import best_kernel, sample_kernel, top_kernel, winner_kernel
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel


def randn(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.randn(*shape, device=DEVICE, dtype=dtype)


def ints(values: Any) -> Tensor:
    return torch.as_tensor(values, dtype=torch.int32, device=DEVICE)


def empty(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.empty(*shape, device=DEVICE, dtype=dtype)


def sdpa(backend: SDPBackend, q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:
    with sdpa_kernel(backend):
        return F.scaled_dot_product_attention(q, k, v, **options)


def exact(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    added: Callable[..., Any] | None = None,
    scale: float | None = None,
) -> Tensor:
    """Attention in f32, for heads × positions × depth, a few heads at a time."""
    group, parts = q.shape[0] // k.shape[0], []
    for h in range(q.shape[0]):
        s = q[h].float() @ k[h // group].float().T * (scale or q.shape[-1] ** -0.5)
        parts.append((s if added is None else s + added(h)).softmax(-1) @ v[h // group].float())
    return torch.stack(parts)


def future(queries: int, keys: int) -> Tensor:
    return torch.full((queries, keys), -torch.inf, device=DEVICE).triu(keys - queries + 1)


def flex() -> Runner:
    from torch.nn.attention.flex_attention import flex_attention

    return torch.compile(flex_attention, dynamic=False)


def dense(b: int, h: int, s: int, d: int, dv: int, causal: bool) -> Race:
    b, h, s = size((b, h, s), (1, 2, 128))
    scale, hidden = d**-0.5, future(s, s) if causal else 0
    runners = {
        "tile": lambda q, k, v: serving.dense_attention(q, k, v, None, None, scale, causal),
        "triton": lambda q, k, v: triton_dense(q, k, v, causal),
        "cudnn": lambda *x: sdpa(SDPBackend.CUDNN_ATTENTION, *x, is_causal=causal),
    }
    if d == dv:
        runners["flash2"] = lambda *x: sdpa(SDPBackend.FLASH_ATTENTION, *x, is_causal=causal)
    if d & d - 1:
        runners["tile_contorted"] = lambda q, k, v: serving.halved_attention(q, k, v, scale, False)
        runners["tile_padded"] = lambda q, k, v: serving.halved_attention(q, k, v, scale, True)
    return Race(
        lambda: (randn(b, h, s, d), randn(b, h, s, d), randn(b, h, s, dv)),
        lambda *x: exact(*(t.flatten(0, 1) for t in x), added=lambda _: hidden),
        runners,
    )


@workload
def causal_d256() -> Race:
    return dense(2, 16, 4096, 256, 256, True)


@workload
def causal_d96() -> Race:
    return dense(2, 32, 4096, 96, 96, True)


@workload
def causal_d192_128() -> Race:
    return dense(1, 64, 4096, 192, 128, True)


@workload
def short_512_d64() -> Race:
    return dense(32, 16, 512, 64, 64, False)


@workload
def short_512_d128_causal() -> Race:
    return dense(16, 32, 512, 128, 128, True)


@workload
def no_bias_2048_d64() -> Race:
    return dense(4, 16, 2048, 64, 64, False)


@workload
def bias_2048_d64() -> Race:
    b, h, s = size((4, 16, 2048), (2, 2, 128))
    return Race(
        lambda: (*(randn(b, h, s, 64) for _ in "qkv"), randn(h, s, s)),
        lambda q, k, v, bias: exact(
            *(t.flatten(0, 1) for t in (q, k, v)), added=lambda at: bias[at % h].float()
        ),
        {
            "tile": lambda q, k, v, bias: serving.dense_attention(
                q, k, v, bias, None, 0.125, False
            ),
            "triton": lambda q, k, v, bias: triton_dense(q, k, v, False, bias=bias),
            "cudnn": lambda q, k, v, bias: sdpa(
                SDPBackend.CUDNN_ATTENTION, q, k, v, attn_mask=bias[None]
            ),
        },
    )


@workload
def alibi_4096_d128() -> Race:
    b, h, s = size((2, 32, 4096), (1, 2, 128))
    slopes, at = (
        2 ** (-8 * torch.arange(1, h + 1, device=DEVICE) / h),
        torch.arange(s, device=DEVICE),
    )
    apart, hidden = at - at[:, None], future(s, s)
    return Race(
        lambda: tuple(randn(b, h, s, 128) for _ in "qkv"),
        lambda *x: exact(
            *(t.flatten(0, 1) for t in x), added=lambda at: slopes[at % h] * apart + hidden
        ),
        {
            "tile": lambda q, k, v: serving.dense_attention(q, k, v, None, slopes, 128**-0.5, True),
            "triton": lambda q, k, v: triton_dense(q, k, v, True, slopes=slopes),
        },
    )


@workload
def varlen_prefill() -> Race:
    lens = size([3571, 212, 1850, 977, 4096, 64, 1333, 2711, 505, 1065], [70, 133, 5])
    (h, kh), scale, longest = size((32, 8), (2, 1)), 128**-0.5, max(lens)
    starts = ints([sum(lens[:at]) for at in range(len(lens) + 1)])

    def reference(*x: Tensor) -> Tensor:
        each = zip(*(t.transpose(0, 1).split(lens, 1) for t in x), lens)
        return torch.cat(
            [exact(q, k, v, added=lambda _, f=future(n, n): f) for q, k, v, n in each], 1
        ).transpose(0, 1)

    def ours(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        out = torch.empty_like(q)
        varlen_kernel[lambda c: (triton.cdiv(longest, c["BM"]), h, len(lens))](
            *(described(t.flatten(1)) for t in (q, k, v)), starts, out, scale, h, h // kh
        )
        return out

    ops, both = torch.ops.aten, (starts, starts, longest, longest)
    return Race(
        lambda: tuple(randn(sum(lens), n, 128) for n in (h, kh, kh)),
        reference,
        {
            "tile": lambda *x: serving.varlen_prefill(*x, starts, longest, scale, True),
            "tile_contorted": lambda *x: serving.varlen_prefill(*x, starts, longest, scale, False),
            "triton": ours,
            "flash2": lambda *x: ops._flash_attention_forward(*x, *both, 0.0, True, False)[0],
        },
    )


@workload
def paged_prefill() -> Race:
    lens, new, h, kh = size(([4096, 2500, 7001, 1024], 1024, 32, 8), ([150, 64], 64, 2, 1))
    b, p, scale, lengths = len(lens), triton.cdiv(max(lens), 16), 128**-0.5, ints(lens)

    def reference(q: Tensor, k: Tensor, v: Tensor, table: Tensor) -> Tensor:
        parts = []
        for at, n in enumerate(lens):
            keys, values = (
                t.view(-1, 16, kh, 128)[table[at]].flatten(0, 1)[:n].transpose(0, 1) for t in (k, v)
            )
            parts.append(
                exact(
                    q[at].transpose(0, 1), keys, values, added=lambda _, f=future(new, n): f
                ).transpose(0, 1)
            )
        return torch.stack(parts)

    def ours(q: Tensor, k: Tensor, v: Tensor, table: Tensor) -> Tensor:
        out = torch.empty_like(q)
        paged_kernel[lambda c: (triton.cdiv(new, c["BM"]), h, b)](
            q, k, v, table, lengths, out, scale, new, p, h, kh
        )
        return out

    runners = {"tile": lambda *x: serving.paged_prefill(*x, lengths, scale, 16), "triton": ours}
    return Race(
        lambda: (
            randn(b, new, h, 128),
            *(randn(b * p * 16, kh, 128) for _ in "kv"),
            ints(torch.randperm(b * p)).view(b, p),
        ),
        reference,
        runners,
    )


@workload
def split_decode_32k() -> Race:
    (h, s, p), scale = size((8, 32768, 32), (2, 512, 4)), 128**-0.5
    length = ints([s])

    def tile(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        means, logs = empty(h, 4, p, 128), empty(h, 4, p)
        serving.decode_parts(q, k, v, length, means, logs, scale)
        return serving.decode_merge(means.flatten(0, 1), logs.flatten(0, 1))

    def ours(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        means, logs, out = empty(h, 4, p, 128), empty(h, 4, p), torch.empty_like(q)
        parts_kernel[p, h](q, k, v, length, means, logs, scale, s, p, 4)
        merge_kernel[(h * 4,)](means, logs, out, p)
        return out

    return Race(
        lambda: (randn(h, 4, 128), randn(h, s, 128), randn(h, s, 128)),
        exact,
        {
            "tile": tile,
            "triton": ours,
            "flash2": lambda *x: sdpa(SDPBackend.FLASH_ATTENTION, *(t[None] for t in x)),
            "cudnn": lambda *x: sdpa(SDPBackend.CUDNN_ATTENTION, *(t[None] for t in x)),
        },
    )


@workload
def mla_decode() -> Race:
    (b, h, p), scale = size((64, 128, 64), (2, 64, 2)), 192**-0.5
    n = p * 64 - 7
    lens = ints([n] * b)

    def reference(q: Tensor, cache: Tensor, table: Tensor) -> Tensor:
        rows = cache[table].flatten(1, 2)[:, :n]
        return exact(q, rows, rows[..., :512], scale=scale)

    def ours(q: Tensor, cache: Tensor, table: Tensor) -> Tensor:
        out = q.new_empty(b, h, 512)
        mla_kernel[lambda c: (h // c["BH"], b)](q, cache, table, lens, out, scale, p, h)
        return out

    return Race(
        lambda: (randn(b, h, 576), randn(b * p, 64, 576), ints(torch.randperm(b * p)).view(b, p)),
        reference,
        {
            "tile": lambda *x: serving.mla_decode(*x, lens, scale),
            "tile_contorted": lambda *x: serving.mla_halved(*x, lens, scale),
            "triton": ours,
        },
    )


@workload
def block_sparse_8k() -> Race:
    (h, s, most), scale = size((32, 8192, 24), (2, 384, 2)), 128**-0.5
    r, chance = s // 128, torch.Generator().manual_seed(1)
    lists = ints(torch.rand(h, r, r, generator=chance).argsort())
    counts = ints(torch.randint(most // 3 + 1, most + 1, (h, r), generator=chance))
    seen = lists.argsort() < counts[..., None]

    def hidden(at: int) -> Tensor:
        return (
            torch.where(seen[at], 0, -torch.inf).repeat_interleave(128, 0).repeat_interleave(128, 1)
        )

    def ours(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        out = torch.empty_like(q)
        sparse_kernel[lambda c: (s // c["BM"], h)](
            *map(flat, (q, k, v, out)), counts, lists, scale, s, r
        )
        return out

    runners = {"tile": lambda *x: serving.block_sparse(*x, counts, lists, scale), "triton": ours}
    if GPU:
        from torch.nn.attention.flex_attention import BlockMask

        mask, attend = (
            BlockMask.from_kv_blocks(counts[None] * 0, lists[None], counts[None], lists[None]),
            flex(),
        )
        runners["inductor_flex"] = lambda *x: attend(*(t[None] for t in x), block_mask=mask)
    return Race(
        lambda: tuple(randn(h, s, 128) for _ in "qkv"), lambda *x: exact(*x, added=hidden), runners
    )


def moe(tokens: int, bm: int) -> Race:
    """Qwen3-30B-A3B's gate and up product: 8 of 128 experts, 2048 to 1536."""
    tokens, e, choices, n, k = size((tokens, 128, 8, 1536, 2048), (20, 4, 2, 128, 128))
    chosen = (
        torch.rand(tokens, e, generator=torch.Generator().manual_seed(1))
        .topk(choices)
        .indices.flatten()
    )
    r, ids, experts = len(chosen), [], []
    for at in range(e):
        own = (chosen == at).nonzero().flatten().tolist()
        ids += own + [r] * (-len(own) % bm)
        experts += [at] * triton.cdiv(len(own), bm)
    padded, spare = ints([len(ids)]), triton.cdiv(r + e * (bm - 1), bm) - len(experts)
    ids, experts = ints(ids + [r] * (spare * bm)), ints(experts + [0] * spare)
    order, ends = (
        chosen.argsort(stable=True).to(DEVICE),
        ints(chosen.bincount(minlength=e).cumsum(0)),
    )
    source = order // choices

    def reference(x: Tensor, w: Tensor, gates: Tensor) -> Tensor:
        out = empty(r, n)
        for at, rows in enumerate(order.tensor_split(ends[:-1].tolist())):
            out[rows] = x[rows // choices].float() @ w[at].float().T
        return out * gates[:, None]

    def tile(x: Tensor, w: Tensor, gates: Tensor, *, returns: bool = True) -> Tensor:
        out = x.new_empty(r, n)
        serving.fused_moe(x, w, ids, experts, padded, gates, out, choices, bm, returns)
        return out

    def ours(x: Tensor, w: Tensor, gates: Tensor) -> Tensor:
        out = x.new_empty(r, n)
        MOE[bm][lambda c: (n // c["BN"], len(experts))](
            x, w, ids, experts, padded, gates, out, r, choices, n, k, bm
        )
        return out

    def grouped(x: Tensor, w: Tensor, gates: Tensor) -> Tensor:
        return torch._grouped_mm(x[source], w.mT, ends)[back] * gates[:, None].bfloat16()

    back = order.argsort()
    return Race(
        lambda: (randn(tokens, k), randn(e, n, k), torch.rand(r, device=DEVICE)),
        reference,
        {
            "tile": tile,
            "tile_contorted": lambda *x: tile(*x, returns=False),
            "triton": ours,
            "grouped_mm": grouped,
        },
    )


@workload
def moe_64() -> Race:
    return moe(64, 16)


@workload
def moe_4096() -> Race:
    return moe(4096, 128)


def fp8(m: int, n: int, k: int) -> Race:
    m, n, k = size((m, n, k), (128, 256, 256))

    def make() -> tuple[Tensor, ...]:
        a, b = (randn(rows, k).to(torch.float8_e4m3fn) for rows in (m, n))
        return (
            a,
            b,
            torch.rand(k // 128, m, device=DEVICE).T,
            torch.rand(n // 128, k // 128, device=DEVICE),
        )

    def reference(a: Tensor, b: Tensor, sa: Tensor, sb: Tensor) -> Tensor:
        wide = sb.repeat_interleave(128, 0).repeat_interleave(128, 1)
        return (a.float() * sa.repeat_interleave(128, 1)) @ (b.float() * wide).T

    def ours(a: Tensor, b: Tensor, sa: Tensor, sb: Tensor) -> Tensor:
        out = empty(m, n, dtype=size(torch.bfloat16, torch.float16))
        fp8_kernel[lambda c: (m // c["BM"] * (n // c["BN"]),)](
            *map(flat, (a, b, out)), sa, sb, m, n, k // 128
        )
        return out

    def cublas(a: Tensor, b: Tensor, sa: Tensor, sb: Tensor) -> Tensor:
        return torch._scaled_mm(a, b.T, sa, sb.T, out_dtype=torch.bfloat16)

    runners = {
        "tile": serving.fp8_blocks,
        "tile_ahead": lambda *x: serving.fp8_ahead(*x, 1),
        "tile_contorted": lambda *x: serving.fp8_ahead(*x, 2),
        "triton": ours,
        "scaled_mm": cublas,
    }
    return Race(make, reference, runners)


@workload
def fp8_blocks_4096() -> Race:
    return fp8(4096, 4096, 7168)


@workload
def fp8_blocks_128() -> Race:
    return fp8(128, 7168, 16384)


def w4a16(m: int) -> Race:
    """Llama-3-8B's gate and up product."""
    n, k = size((28672, 4096), (128, 256))
    heights = [16] if m <= 16 else [128, 256]
    rows = [(bm, bn, w, s) for bm in heights for bn in (64, 128) for w in (4, 8) for s in (3, 4)]
    plain = tuned("BM BN", [row for row in rows if m <= 16 or row[2] == 8], ["M", "SWAP"])(w4_body)
    swapped = tuned("BM BN", [row for row in rows if row[1] == 16 * row[2]], ["M", "SWAP"])(w4_body)

    def make() -> tuple[Tensor, ...]:
        words = torch.randint(-(2**31), 2**31, (k // 8, n), device=DEVICE, dtype=torch.int32)
        scales, points = (
            randn(k // 128, n) / 64,
            torch.randint(6, 10, (k // 128, n), device=DEVICE).bfloat16(),
        )
        if GPU:  # The rivals' own formats ride along, and do not count towards the rotated bytes.
            rows = unpacked(words).view(k, n).T
            pairs = (rows[:, ::2] << 4 | rows[:, 1::2]).to(torch.uint8).contiguous()
            words.tiny = (
                torch._convert_weight_to_int4pack(pairs, 8),
                128,
                torch.stack([scales, (8 - points) * scales], 2),
            )
            words.dense = (
                ((unpacked(words) - points[:, None]) * scales[:, None]).view(k, n).T.contiguous()
            )
        return randn(m, k), words, scales, points

    def unpacked(words: Tensor) -> Tensor:
        return (words[:, None] >> ints(range(0, 32, 4))[:, None] & 15).view(-1, 128, n)

    def reference(x: Tensor, words: Tensor, scales: Tensor, points: Tensor) -> Tensor:
        return x.float() @ ((unpacked(words) - points[:, None].float()) * scales[:, None]).view(
            k, n
        )

    def ours(kernel: Any, *x: Tensor) -> Tensor:
        out = x[0].new_empty(m, n)
        kernel[lambda c: (triton.cdiv(m, c["BM"]), n // c["BN"])](
            *x, out, m, n, k, kernel is swapped
        )
        return out

    runners = {
        "tile": serving.w4a16,
        "tile_swapped": lambda *x: serving.w4a16_swapped(*x, False, False),
        "tile_wide": lambda *x: serving.w4a16_swapped(*x, True, False),
        "tile_contorted": lambda *x: serving.w4a16_swapped(*x, True, True),
        "triton": lambda *x: ours(plain, *x),
        "triton_swapped": lambda *x: ours(swapped, *x),
        "int4pack_mm": lambda x, words, *_: torch._weight_int4pack_mm(x, *words.tiny),
        "cublas_bf16": lambda x, words, *_: F.linear(x, words.dense),
    }
    if m == 1:

        def row(*x: Tensor) -> Tensor:
            out = x[0].new_empty(n)
            row_kernel[lambda c: (n // c["BN"],)](*x, out, n, k // 128)
            return out

        runners["tile_row"] = lambda x, w, *rest: serving.w4a16_row(
            x.view(-1, 16, 8), w.view(-1, 16, n), *rest
        )
        runners["triton_row"] = row
    return Race(make, reference, runners)


@workload
def w4a16_m1() -> Race:
    return w4a16(1)


@workload
def w4a16_m256() -> Race:
    return w4a16(256)


@workload
def argmax_152k() -> Race:
    b, v = size((8, 151936), (2, 9000))
    p = triton.cdiv(v, 4096)

    def tile(logits: Tensor, twice: bool = False) -> Tensor:
        values, tokens = empty(b, p), empty(b, p, dtype=torch.int32)
        serving.argmax_parts(logits, values, tokens, 4096, twice)
        return serving.argmax_merge(values, tokens)

    def ours(logits: Tensor) -> Tensor:
        values, tokens, out = (
            empty(b, p),
            empty(b, p, dtype=torch.int32),
            empty(b, dtype=torch.int32),
        )
        best_kernel[p, b](logits, values, tokens, v, 4096)
        winner_kernel[(b,)](values, tokens, out, p, 64, num_warps=1)
        return out

    runners = {
        "tile": tile,
        "tile_contorted": lambda x: tile(x, True),
        "triton": ours,
        "torch": lambda x: x.argmax(1),
    }
    return Race(lambda: (randn(b, v, dtype=torch.float32),), runners["torch"], runners, 0)


@workload
def top_k_top_p_152k() -> Race:
    b, v, chunk = size((8, 151936, 4096), (1, 5000, 4096))
    p = triton.cdiv(v, chunk)

    def reference(logits: Tensor, draws: Tensor) -> Tensor:
        best, tokens = logits.topk(64)
        chance = best.softmax(1)
        upto = chance.cumsum(1)
        mass = (chance * (upto - chance < 0.9)).sum(1)
        return tokens.gather(1, (upto < (draws * mass)[:, None]).sum(1, keepdim=True))

    def tile(logits: Tensor, draws: Tensor, *, by_hand: bool = False) -> Tensor:
        values, tokens = empty(b, p, 64), empty(b, p, 64, dtype=torch.int32)
        serving.top_parts(logits, values, tokens, by_hand)
        return serving.top_sample(values.flatten(1), tokens.flatten(1), draws, 0.9, by_hand)

    def ours(logits: Tensor, draws: Tensor) -> Tensor:
        keys, out = empty(b, p * 64, dtype=torch.int64), empty(b, dtype=torch.int32)
        top_kernel[p, b](logits, keys, v, chunk)
        sample_kernel[(b,)](keys, draws, out, 0.9, v, p * 64, triton.next_power_of_2(p * 64))
        return out

    return Race(
        lambda: (randn(b, v, dtype=torch.float32), torch.rand(b, device=DEVICE)),
        reference,
        {
            "tile": tile,
            "tile_contorted": lambda *x: tile(*x, by_hand=True),
            "triton": ours,
            "torch": reference,
        },
        0,
    )


@workload
def linear_attention() -> Race:
    (b, t, h), scale = size((4, 4096, 32), (1, 192, 2)), 128**-0.5

    def reference(q: Tensor, k: Tensor, v: Tensor, decay: Tensor) -> Tensor:
        g, hidden = decay.double().cumsum(1), future(t, t)
        out = empty(b, t, h, 128)
        for i, j in ((i, j) for i in range(b) for j in range(h)):
            fade = ((g[i, :, j, None] - g[i, :, j]).float() + hidden).exp()
            out[i, :, j] = (
                (q[i, :, j].float() @ k[i, :, j].float().T * fade) @ v[i, :, j].float() * scale
            )
        return out

    def ours(*x: Tensor) -> Tensor:
        out = torch.empty_like(x[2])
        linear_kernel[lambda c: (128 // c["BV"], h, b)](*x, out, scale, t, h)
        return out

    def fla(*x: Tensor) -> Tensor:
        from fla.ops.simple_gla import chunk_simple_gla

        return chunk_simple_gla(*x, scale=scale)[0]

    return Race(
        lambda: (
            *(randn(b, t, h, 128) for _ in "qkv"),
            F.logsigmoid(randn(b, t, h, dtype=torch.float32) + 4),
        ),
        reference,
        {
            "tile": lambda *x: serving.linear_attention(*x, scale, False),
            "tile_contorted": lambda *x: serving.linear_attention(*x, scale, True),
            "triton": ours,
            "triton_fla": fla,
        },
    )


if __name__ == "__main__":
    main()
