"""A training step: `src/training.rs` beside Triton, Liger and PyTorch. See `race.py`."""

from typing import Any

import torch
import torch.nn.functional as F
import training as T
import triton
from race import DEVICE, WORKLOADS, Race, Runner, main, size, workload
from rivals.convolutions import causal_conv_kernel, causal_conv_last_kernel, conv_kernel
from rivals.dropout import dropout_kernel
from rivals.liger_loss import cross_entropy_in_place
from rivals.quantize import quantize_groups_kernel, quantize_rows_kernel
from rivals.recurrences import scan_kernel
from rivals.reductions import column_sum_kernel, embedding_backward_kernel, group_norm_kernel
from torch import Tensor

BF, F32, FP8, EPS = torch.bfloat16, torch.float32, torch.float8_e4m3fn, 1e-6
torch.backends.cudnn.benchmark = True


def randn(*shape: int, dtype: torch.dtype = BF) -> Tensor:
    return torch.randn(*shape, dtype=dtype, device=DEVICE)


def empty(*shape: int, dtype: torch.dtype = BF) -> Tensor:
    return torch.empty(*shape, dtype=dtype, device=DEVICE)


def compiled(function: Runner) -> Runner:
    return torch.compile(function, dynamic=False)


@workload
def add_rms_norm() -> Race:
    rows, n = size((16384, 4096), (6, 256))

    def reference(x: Tensor, residual: Tensor, w: Tensor) -> tuple[Tensor, ...]:
        s = x + residual
        f = s.float()
        rstd = torch.rsqrt(f.square().mean(1) + EPS)
        return (f * rstd[:, None] * w).to(BF), s, rstd

    def liger(x: Tensor, residual: Tensor, w: Tensor) -> tuple[Tensor, ...]:
        from liger_kernel.ops.fused_add_rms_norm import fused_add_rms_norm_forward

        return fused_add_rms_norm_forward(x, residual, w, EPS, 0.0, "gemma")[:3]

    runners = {"tile": T.add_rms_norm, "triton_liger": liger, "inductor": compiled(reference)}
    return Race(lambda: (randn(rows, n), randn(rows, n), randn(n)), reference, runners)


def norm_backward(rows: int, n: int) -> Race:
    def make() -> tuple[Tensor, ...]:
        s = randn(rows, n)
        return (
            randn(rows, n),
            randn(rows, n),
            s,
            randn(n),
            torch.rsqrt(s.float().square().mean(1) + EPS),
        )

    def reference(dy: Tensor, ds: Tensor, s: Tensor, w: Tensor, rstd: Tensor) -> tuple[Tensor, ...]:
        unit, gw = s.float() * rstd[:, None], dy.float() * w
        dx = (gw - unit * (gw * unit).mean(1, keepdim=True)) * rstd[:, None] + ds
        return dx.to(BF), (dy * unit).sum(0)

    def tile(kernel: Any, programs: int) -> Runner:
        def run(*given: Tensor) -> tuple[Tensor, ...]:
            parts = empty(size(programs, 3), n, dtype=F32)
            return kernel(*given, parts), T.column_sum(parts)

        return run

    def liger(dy: Tensor, ds: Tensor, s: Tensor, w: Tensor, rstd: Tensor) -> tuple[Tensor, ...]:
        from liger_kernel.ops.fused_add_rms_norm import fused_add_rms_norm_backward
        from liger_kernel.ops.utils import calculate_settings

        return fused_add_rms_norm_backward(
            dy, ds, s, w, rstd, 0.0, 1, *calculate_settings(n), 2, False
        )[1:]

    runners = {"tile": tile(T.add_rms_norm_backward, 264 if n <= 4096 else 132)}
    runners["tile_contorted"] = tile(T.add_rms_norm_backward_ahead, 132)
    return Race(make, reference, runners | {"triton_liger": liger, "inductor": compiled(reference)})


@workload
def add_rms_norm_backward() -> Race:
    return norm_backward(*size((16384, 4096), (7, 256)))


@workload
def add_rms_norm_backward_7168() -> Race:
    return norm_backward(*size((8192, 7168), (7, 448)))


@workload
def cross_entropy() -> Race:
    rows, vocab = size((4096, 128256), (3, 9008))

    def reference(logits: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
        f = logits.float()
        lse = f.logsumexp(1)
        loss = (lse - f.gather(1, labels[:, None])[:, 0]) / rows
        hit = torch.arange(vocab, device=DEVICE) == labels[:, None]
        return loss, logits.copy_(((f - lse[:, None]).exp() - hit.float()) / rows)

    def liger(logits: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
        return cross_entropy_in_place(logits, labels, "mean"), logits

    runners = {
        "tile": lambda x, labels: (T.cross_entropy(x, labels, 1 / rows), x),
        "tile_reversed": lambda x, labels: (T.cross_entropy_reversed(x, labels, 1 / rows), x),
        "triton_liger": liger,
        "inductor": compiled(reference),
    }
    return Race(
        lambda: (randn(rows, vocab), torch.randint(vocab, (rows,), device=DEVICE)),
        reference,
        runners,
    )


@workload
def rotary() -> Race:
    b, s, hq, hk, d = size((4, 4096, 32, 8, 128), (2, 3, 4, 2, 128))

    def make() -> tuple[Tensor, ...]:
        angle = randn(s, d // 2, dtype=F32).repeat(1, 2)
        return randn(b, s, hq, d), randn(b, s, hk, d), angle.cos().to(BF), angle.sin().to(BF)

    def reference(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, ...]:
        def turn(x: Tensor) -> Tensor:
            low, high = x.float().chunk(2, -1)
            return (x.float() * cos[:, None] + torch.cat((-high, low), -1) * sin[:, None]).to(BF)

        return turn(q), turn(k)

    def tile(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, ...]:
        T.rotary(q, k, cos, sin)
        return q, k

    def liger(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, ...]:
        from liger_kernel.ops.rope import rope_forward

        rope_forward(q.transpose(1, 2), k.transpose(1, 2), cos, sin)
        return q, k

    return Race(
        make, reference, {"tile": tile, "triton_liger": liger, "inductor": compiled(reference)}
    )


@workload
def geglu_backward() -> Race:
    rows, n = size((8192, 14336), (3, 512))

    def reference(dy: Tensor, gate: Tensor, up: Tensor) -> tuple[Tensor, ...]:
        g, a = dy.float(), gate.float()
        slope = torch.ops.aten.gelu_backward(g * up, a, approximate="tanh")
        return slope.to(BF), (g * F.gelu(a, approximate="tanh")).to(BF)

    def tile(dy: Tensor, gate: Tensor, up: Tensor) -> tuple[Tensor, ...]:
        T.geglu_backward(dy.view(-1), gate.view(-1), up.view(-1))
        return gate, up

    def liger(dy: Tensor, gate: Tensor, up: Tensor) -> tuple[Tensor, ...]:
        from liger_kernel.ops.geglu import geglu_backward

        return geglu_backward(gate, up, dy)

    runners = {"tile": tile, "triton_liger": liger, "inductor": compiled(reference)}
    return Race(lambda: (randn(rows, n), randn(rows, n), randn(rows, n)), reference, runners)


def quantized(x: Tensor) -> tuple[Tensor, ...]:
    scale = x.float().abs().amax(-1).clamp_min(1e-12) / 448
    return (x.float() / scale[..., None]).to(FP8), scale


@workload
def fp8_per_token() -> Race:
    rows, n = size((16384, 7168), (3, 448))

    def ours(x: Tensor) -> tuple[Tensor, ...]:
        q, scales = empty(rows, n, dtype=FP8), empty(rows, dtype=F32)
        quantize_rows_kernel[(rows,)](x, q, scales, n, triton.next_power_of_2(n))
        return q, scales

    runners = {"tile": T.quantize_rows, "triton": ours, "inductor": compiled(quantized)}
    return Race(lambda: (randn(rows, n),), quantized, runners, tolerance=0.08)


@workload
def fp8_per_group() -> Race:
    rows, n = size((16384, 7168), (3, 384))
    groups = rows * n // 128

    def reference(x: Tensor) -> tuple[Tensor, ...]:
        return quantized(x.view(rows, -1, 128))

    def tile(x: Tensor) -> tuple[Tensor, ...]:
        q, scales = empty(rows, n, dtype=FP8), empty(rows, n // 128, dtype=F32)
        T.quantize_groups(x, q, scales)
        return q, scales

    def ours(x: Tensor) -> tuple[Tensor, ...]:
        q, scales = empty(rows, n, dtype=FP8), empty(rows, n // 128, dtype=F32)
        quantize_groups_kernel[lambda c: (triton.cdiv(groups, c["BG"]),)](x, q, scales, groups)
        return q, scales

    runners = {"tile": tile, "triton": ours, "inductor": compiled(reference)}
    return Race(lambda: (randn(rows, n),), reference, runners, tolerance=0.08)


@workload
def adamw() -> Race:
    n = size(4096 * 14336, 3000)
    rate, beta1, beta2, decay, unbias1, unbias2 = 0.1, 0.9, 0.95, 0.1, 1.5, 2.0

    def reference(p: Tensor, m: Tensor, v: Tensor, grad: Tensor) -> tuple[Tensor, ...]:
        g = grad.float()
        m.copy_(beta1 * m + (1 - beta1) * g)
        v.copy_(beta2 * v + (1 - beta2) * g * g)
        return (
            p.copy_(p * (1 - rate * decay) - rate * m * unbias1 / ((v * unbias2).sqrt() + 1e-8)),
            m,
            v,
        )

    def tile(p: Tensor, m: Tensor, v: Tensor, grad: Tensor) -> tuple[Tensor, ...]:
        T.adamw(p, m, v, grad, rate, beta1, beta2, decay, unbias1, unbias2)
        return p, m, v

    def make() -> tuple[Tensor, ...]:
        return (randn(n, dtype=F32), randn(n, dtype=F32), randn(n, dtype=F32).abs() + 0.1, randn(n))

    return Race(make, reference, {"tile": tile, "inductor": compiled(reference)}, tolerance=1e-4)


def embedding(dtype: torch.dtype) -> Race:
    rows, vocab, d = size((16384, 32000, 4096), (9, 5, 256))

    def make() -> tuple[Tensor, ...]:
        return (
            randn(rows, d),
            torch.randint(vocab, (rows,), device=DEVICE),
            empty(vocab, d, dtype=dtype).zero_(),
        )

    def reference(dy: Tensor, ids: Tensor, table: Tensor) -> Tensor:
        return table.index_add_(0, ids, dy.to(dtype))

    def tile(kernel: Any) -> Runner:
        return lambda dy, ids, table: kernel(dy, ids, table) or table

    def ours(dy: Tensor, ids: Tensor, table: Tensor) -> Tensor:
        def grid(c: dict[str, int]) -> tuple[int, int]:
            return (triton.cdiv(d, c["BD"]), triton.cdiv(rows, c["BT"]))

        embedding_backward_kernel[grid](dy, ids, table, rows, d)
        return table

    def liger(
        dy: Tensor, ids: Tensor, table: Tensor
    ) -> Tensor:  # Its wrapper also clears the table.
        from liger_kernel.ops.experimental.embedding import embedding_backward_kernel as kernel

        kernel[triton.cdiv(rows, 128), d // 128](dy, table, ids, rows, d, 128, 128)
        return table

    runners = {
        "tile": tile(T.embedding_backward),
        "tile_contorted": tile(T.embedding_backward_narrow),
    }
    return Race(
        make, reference, runners | {"triton": ours, "triton_liger": liger, "torch": reference}
    )


@workload
def embedding_backward_f32() -> Race:
    return embedding(F32)


@workload
def embedding_backward_bf16() -> Race:
    return embedding(BF)


@workload
def group_norm_silu() -> Race:
    images, groups, c, side = size((32, 32, 10, 64), (2, 2, 3, 8))

    def reference(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        return F.silu(F.group_norm(x, groups, w, bias, EPS))

    def tile(kernel: Any) -> Runner:
        return lambda x, w, bias: kernel(
            x.view(images, groups, c, -1), w.view(groups, c), bias.view(groups, c)
        )

    def ours(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        y = torch.empty_like(x)
        group_norm_kernel[(images * groups,)](x, w, bias, y, groups, c, side * side)
        return y

    def make() -> tuple[Tensor, ...]:
        return (randn(images, groups * c, side, side), randn(groups * c), randn(groups * c))

    runners = {
        "tile": tile(T.group_norm_silu),
        "tile_contorted": tile(T.group_norm_silu_unrolled),
        "triton": ours,
    }
    return Race(make, reference, runners | {"inductor": compiled(reference), "torch": reference})


@workload
def column_sum() -> Race:
    rows, n = size((16384, 4096), (70, 48))

    def reference(x: Tensor) -> Tensor:
        return x.sum(0, dtype=F32)

    def ours(x: Tensor) -> Tensor:
        out = empty(n, dtype=F32)
        column_sum_kernel[lambda c: (triton.cdiv(n, c["BN"]),)](x, out, rows, n)
        return out

    runners = {
        "tile": T.column_sum,
        "triton": ours,
        "inductor": compiled(reference),
        "torch": reference,
    }
    return Race(lambda: (randn(rows, n),), reference, runners, tolerance=1e-3)


@workload
def causal_conv1d() -> Race:
    b, d, length = size((8, 4096, 2048), (2, 3, 528))

    def reference(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        padded = F.pad(x, (3, 0)).float()
        taps = sum(padded[..., tap : tap + length] * w[:, tap, None] for tap in range(4))
        return F.silu(taps + bias[:, None]).to(BF)

    def ours(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        y = torch.empty_like(x)
        causal_conv_kernel[lambda c: (b * d, triton.cdiv(length, c["BL"]))](
            x, w, bias, y, d, length
        )
        return y

    runners = {"tile": T.causal_conv, "triton": ours, "inductor": compiled(reference)}
    return Race(lambda: (randn(b, d, length), randn(d, 4), randn(d)), reference, runners)


@workload
def causal_conv1d_channels_last() -> Race:
    b, d, length = size((8, 4096, 2048), (2, 144, 21))

    def reference(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        padded = F.pad(x, (0, 0, 3, 0)).float()
        return F.silu(sum(padded[:, tap : tap + length] * w[:, tap] for tap in range(4)) + bias).to(
            BF
        )

    def ours(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        y, grid = (
            torch.empty_like(x),
            lambda c: (triton.cdiv(d, c["BD"]), triton.cdiv(length, c["BL"]), b),
        )
        causal_conv_last_kernel[grid](x, w, bias, y, d, length)
        return y

    runners = {"tile": T.causal_conv_last, "triton": ours, "inductor": compiled(reference)}
    return Race(lambda: (randn(b, length, d), randn(d, 4), randn(d)), reference, runners)


@workload
def selective_scan() -> Race:
    b, d, n, length = size((8, 2048, 16, 2048), (2, 4, 16, 48))

    def make() -> tuple[Tensor, ...]:
        rates = -randn(d, n, dtype=F32).abs()
        steps = (randn(b, d, length).abs() * 0.1).to(BF)
        return (
            randn(b, d, length),
            steps,
            rates,
            randn(b, n, length),
            randn(b, n, length),
            randn(d, dtype=F32),
        )

    def reference(
        u: Tensor, delta: Tensor, a: Tensor, b_in: Tensor, c_out: Tensor, skip: Tensor
    ) -> Tensor:
        u, delta, h, out = u.float(), delta.float(), empty(b, d, n, dtype=F32).zero_(), []
        for t in range(length):
            h = (delta[..., t, None] * a).exp() * h + (delta[..., t] * u[..., t])[..., None] * b_in[
                :, None, :, t
            ]
            out.append((h * c_out[:, None, :, t]).sum(2))
        return torch.stack(out, 2) + skip[:, None] * u

    def ours(*given: Tensor) -> Tensor:
        y = torch.empty_like(given[0])
        scan_kernel[lambda c: (d // c["BD"], b)](*given, y, d, length, n)
        return y

    runners = {
        "tile": lambda *given: T.selective_scan(*given, masked=False),
        "tile_masked": lambda *given: T.selective_scan(*given, masked=True),
        "tile_unrolled": T.selective_scan_unrolled,
        "triton": ours,
    }
    return Race(make, reference, runners)


def dropout(four: bool) -> Race:
    """Both draw the same numbers, so the Triton kernel is the reference."""
    n = size(16384 * 4096, 3000)

    def ours(x: Tensor, residual: Tensor) -> Tensor:
        y = torch.empty_like(x)
        dropout_kernel[lambda c: (triton.cdiv(n, c["B"]),)](x, residual, y, n, 0.1, 1234, four)
        return y

    def tile(kernel: Any, *flags: bool) -> Runner:
        return lambda x, residual: kernel(x, residual, 0.1, 1234, *flags)

    forms = {
        "tile": (False, False),
        "tile_narrow": (True, False),
        "tile_recip": (False, True),
        "tile_both": (True, True),
    }
    runners = (
        {"tile": tile(T.dropout_add4)}
        if four
        else {who: tile(T.dropout_add, *flags) for who, flags in forms.items()}
    )
    return Race(lambda: (randn(n), randn(n)), ours, runners | {"triton": ours})


@workload
def dropout_add_rand() -> Race:
    return dropout(False)


@workload
def dropout_add_rand4() -> Race:
    return dropout(True)


@workload
def conv3x3() -> Race:
    images, side, c, o = size((16, 64, 256, 256), (2, 5, 64, 32))
    pixels = images * side * side

    def reference(x: Tensor, w: Tensor) -> Tensor:
        return F.conv2d(x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), padding=1).permute(0, 2, 3, 1)

    def tile(kernel: Any, *shape: int) -> Runner:
        def run(x: Tensor, w: Tensor) -> Tensor:
            y = empty(*shape, o)
            kernel(x, w, y)
            return y

        return run

    def ours(x: Tensor, w: Tensor) -> Tensor:
        y = empty(pixels, o)
        conv_kernel[lambda k: (triton.cdiv(o, k["BN"]), triton.cdiv(pixels, k["BM"]))](
            x, w, y, pixels, side, side, c, o
        )
        return y

    runners = {
        "tile": tile(T.conv3x3, pixels),
        "tile_flat": tile(T.conv3x3_flat, pixels),
        "tile_shifted": tile(
            lambda x, w, y: T.conv3x3_shifted(x.view(pixels, c), w, side, side, y), pixels
        ),
        "tile_boxes": tile(T.conv3x3_boxes, images, side, side),
        "tile_rows": tile(T.conv3x3_rows, images, side, side),
        "triton": ours,
        "torch": reference,
    }
    return Race(lambda: (randn(images, side, side, c), randn(o, 3, 3, c)), reference, runners)


@workload
def qk_rms_norm() -> Race:
    rows = size(16384 * 40, 19)

    def reference(x: Tensor, w: Tensor) -> Tensor:
        return F.rms_norm(x, (128,), w, EPS)

    def liger(x: Tensor, w: Tensor) -> Tensor:
        from liger_kernel.ops.rms_norm import rms_norm_forward

        return rms_norm_forward(x, w, EPS, 0.0, "gemma", None)[0]

    runners = {
        "tile": T.head_rms_norm,
        "triton_liger": liger,
        "inductor": compiled(reference),
        "torch": reference,
    }
    return Race(lambda: (randn(rows, 128), randn(128)), reference, runners)


def split(shares: int) -> Runner:
    def run(a: Tensor, b: Tensor) -> Tensor:
        parts = empty(shares, len(a), b.shape[1], dtype=F32)
        T.matmul_split(a, b, parts)
        return T.sum_parts(parts.view(shares, -1))

    return run


def product(
    name: str,
    m: int,
    n: int,
    k: int,
    order: str = "nn",
    dtype: torch.dtype = BF,
    shares: int | None = None,
    kernel: Runner = T.matmul,
    rival: Runner = torch.matmul,
    tolerance: float = 0.02,
    pad: int = 0,
) -> None:
    m, n, k = size((m, n, k), (min(m, 40 + m % 2), 48 + n % 2, 160 + k % 2))

    def matrix(rows: int, cols: int, letter: str) -> Tensor:
        shape = (cols, rows) if letter == "t" else (rows, cols)
        wide = (shape[0], shape[1] + pad)
        x = ((randn(*wide) * 20).to(dtype) if dtype == torch.int8 else randn(*wide, dtype=dtype))[
            :, : shape[1]
        ]
        return x.t() if letter == "t" else x

    runners = {"tile": kernel, "torch": rival} | (
        {"tile_contorted": split(shares)} if shares else {}
    )
    if name in ("mm_1536", "mm_3000", "mm_3072"):
        runners |= {"tile_192": T.matmul_192, "tile_contorted": T.matmul_128_64}
    WORKLOADS[name] = lambda: Race(
        lambda: (matrix(m, k, order[0]), matrix(k, n, order[1])), rival, runners, tolerance
    )


def tf32(a: Tensor, b: Tensor) -> Tensor:
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        return a @ b
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False


for side in (512, 1024, 1536, 2048, 2560, 3000, 3072, 4097):
    product(f"mm_{side}", side, side, side)
product("mm_3000_pitch_3072", 3000, 3000, 3000, pad=72)
product("mm_wgrad_768x768x32768", 768, 768, 32768, "tn", shares=7)
product("mm_wgrad_lora_16x4096x16384", 16, 4096, 16384, "tn", shares=4)
product("mm_wgrad_256x256x65536", 256, 256, 65536, "tn", shares=32)
for rows, shares in ((1, 4), (64, 4), (128, 4), (256, 4)):
    product(f"mm_{rows}x4096x14336", rows, 4096, 14336, "nt", shares=shares)
product("mm_wgrad_1024x1024x65536", 1024, 1024, 65536, "tn", shares=4)
for order in ("nn", "nt"):
    product(
        f"mm_tf32_4096_{order}",
        4096,
        4096,
        4096,
        order,
        F32,
        kernel=T.matmul_tf32,
        rival=tf32,
        tolerance=3e-3,
    )
product("mm_f32_2048", 2048, 2048, 2048, dtype=F32, kernel=T.matmul_exact, tolerance=1e-5)
product("mm_f64_2048", 2048, 2048, 2048, dtype=torch.float64, kernel=T.matmul_exact, tolerance=1e-6)
product(
    "mm_int8_4096_nt",
    4096,
    4096,
    4096,
    "nt",
    torch.int8,
    kernel=T.matmul_int8,
    rival=torch._int_mm,
    tolerance=0,
)


if __name__ == "__main__":
    main()
