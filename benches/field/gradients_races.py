"""The races of `src/gradients.rs`: a forward pass and its backward pass, timed together.

Tile derives its backward kernels. See `race.py` for the method and the options.

Every runner gives the output and then each gradient, and all are compared with autograd on an f32
reference. The inputs are scaled so that a gradient's lesser terms, such as a norm's mean, exceed
the tolerance.
"""

from collections.abc import Callable, Sequence
from typing import Any

import gradients as G
import torch
import torch.nn.functional as F
from race import DEVICE, GPU, Race, Runner, main, size, workload
from rivals.liger_loss import LigerCrossEntropy
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

BF, F16, F32, EPS = torch.bfloat16, torch.float16, torch.float32, 1e-6


def randn(*shape: int, dtype: torch.dtype = BF, times: float = 1.0, plus: float = 0.0) -> Tensor:
    return torch.empty(*shape, dtype=dtype, device=DEVICE).normal_(plus, times)


def compiled(function: Runner) -> Runner:
    return torch.compile(function, dynamic=False)


def liger() -> Any:
    import liger_kernel.ops

    return liger_kernel.ops


def widened(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [t.float() if t.is_floating_point() else t for t in tensors]


def both_ways(
    make: Callable[[], tuple[Tensor, ...]],
    exact: Runner,
    forwards: dict[str, Runner],
    frozen: tuple[int, ...] = (),
    spoiler: str | None = None,
    tolerance: float = 0.02,
) -> Race:
    """`make` gives the inputs, then the output's gradient. `exact` and `forwards` take the inputs.

    The inputs at the positions `frozen` want no gradient. The runner `spoiler` overwrites its
    inputs, and so gets copies, which are made outside the timing.
    """

    def step(forward: Runner, given: Sequence[Tensor]) -> tuple[Tensor, ...]:
        *inputs, dy = given
        inputs = [
            t.detach().requires_grad_(t.is_floating_point() and i not in frozen)
            for i, t in enumerate(inputs)
        ]
        y = forward(*inputs)
        return y.detach(), *torch.autograd.grad(y, [t for t in inputs if t.requires_grad], dy)

    def with_copies() -> tuple[Tensor, ...]:
        given = make()
        return (*given, *(t.clone() for t in given)) if spoiler else given

    def share(given: tuple[Tensor, ...], who: str = "") -> tuple[Tensor, ...]:
        half = len(given) // 2
        return given if not spoiler else given[half:] if who == spoiler else given[:half]

    def runner(who: str) -> Runner:
        return lambda *given: step(forwards[who], share(given, who))

    def reference(*given: Tensor) -> tuple[Tensor, ...]:
        return step(exact, widened(share(given)))

    return Race(with_copies, reference, {who: runner(who) for who in forwards}, tolerance)


@workload
def swiglu() -> Race:
    shape = size((8192, 14336), (3, 1100))

    def plain(gate: Tensor, up: Tensor) -> Tensor:
        return F.silu(gate) * up

    forwards = {
        "tile": G.swiglu,
        "torch": plain,
        "inductor": compiled(plain),
        "triton_liger": lambda gate, up: liger().LigerSiLUMulFunction.apply(gate, up),
    }
    return both_ways(
        lambda: (randn(*shape), randn(*shape), randn(*shape)),
        plain,
        forwards,
        spoiler="triton_liger",
    )


@workload
def softmax() -> Race:
    shape = size((16384, 4096), (5, 300))

    def plain(x: Tensor) -> Tensor:
        return x.softmax(1)

    forwards = {
        "tile": G.softmax,
        "torch": plain,
        "inductor": compiled(plain),
        "triton_liger": lambda x: liger().LigerSoftmaxFunction.apply(x),
    }
    return both_ways(lambda: (randn(*shape, times=2), randn(*shape)), plain, forwards)


def norm_inputs(rows: int, n: int, has_bias: bool) -> tuple[Tensor, ...]:
    """The output's gradient leans on `x` and on 1, so that the statistics' terms are large."""
    x = randn(rows, n, plus=0.5)
    return x, randn(n, times=0.3, plus=1), *([randn(n)] if has_bias else []), randn(rows, n) + x


@workload
def rms_norm() -> Race:
    rows, n = size((16384, 4096), (7, 300))

    def plain(x: Tensor, w: Tensor) -> Tensor:
        return F.rms_norm(x, (n,), w, EPS)

    forwards = {
        "tile": G.rms_norm,
        "torch": plain,
        "inductor": compiled(plain),
        "triton_liger": lambda x, w: liger().LigerRMSNormFunction.apply(
            x, w, EPS, 0.0, "gemma", False
        ),
    }
    return both_ways(lambda: norm_inputs(rows, n, False), plain, forwards)


@workload
def layer_norm() -> Race:
    rows, n = size((16384, 4096), (7, 300))

    def plain(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        return F.layer_norm(x, (n,), w, bias, EPS)

    forwards = {
        "tile": G.layer_norm,
        "torch": plain,
        "inductor": compiled(plain),
        "triton_liger": lambda x, w, bias: liger().LigerLayerNormFunction.apply(x, w, bias, EPS),
    }
    return both_ways(lambda: norm_inputs(rows, n, True), plain, forwards)


@workload
def cross_entropy() -> Race:
    rows, vocab = size((4096, 128256), (3, 9001))

    def make() -> tuple[Tensor, ...]:
        return (
            randn(rows, vocab, times=4),
            torch.randint(vocab, (rows,), device=DEVICE),
            randn(rows, dtype=F32),
        )

    def plain(logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits.float(), labels, reduction="none")

    forwards = {
        "tile": G.cross_entropy,
        "torch": plain,
        "inductor": compiled(plain),
        "triton_liger": LigerCrossEntropy.apply,
    }
    return both_ways(make, plain, forwards, spoiler="triton_liger")


@workload
def linear_gelu() -> Race:
    m, k, n = size((8192, 3072, 12288), (130, 72, 136))

    def plain(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        return F.gelu(F.linear(x, w, bias), approximate="tanh")

    forwards = {"tile": G.linear_gelu, "torch": plain, "inductor": compiled(plain)}
    return both_ways(
        lambda: (randn(m, k), randn(n, k, times=k**-0.5), randn(n), randn(m, n)), plain, forwards
    )


def causal(q: Tensor, k: Tensor, v: Tensor, slopes: Any = None, cap: float | None = None) -> Tensor:
    """Attention with all of its scores in memory."""
    at = torch.arange(q.shape[-2], device=q.device)
    distance, s = at - at[:, None], (q @ k.mT).float() * q.shape[-1] ** -0.5
    if cap:
        s = cap * (s / cap).tanh() + slopes[:, None, None] * distance
    return s.masked_fill(distance > 0, -torch.inf).softmax(-1).to(v.dtype) @ v


def causal_by_sequence(q: Tensor, k: Tensor, v: Tensor, *rest: Any) -> Tensor:
    return torch.stack(
        [checkpoint(causal, *each, *rest, use_reentrant=False) for each in zip(q, k, v)]
    )


@workload
def attention() -> Race:
    shape = size((4, 16, 4096, 128), (1, 2, 150, 128))

    def sdpa(backend: SDPBackend) -> Runner:
        def run(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            with sdpa_kernel(backend if GPU else SDPBackend.MATH):
                return F.scaled_dot_product_attention(q, k, v, is_causal=True)

        return run

    forwards = {
        "tile": lambda q, k, v: G.attention(q, k, v, shape[-1] ** -0.5),
        "torch": sdpa(SDPBackend.CUDNN_ATTENTION),
        "flash2": sdpa(SDPBackend.FLASH_ATTENTION),
    }
    if GPU:
        attend, mask = flex(shape[2])
        forwards["inductor"] = lambda q, k, v: attend(q, k, v, block_mask=mask)

    def make() -> tuple[Tensor, ...]:
        return randn(*shape, times=3), randn(*shape), randn(*shape), randn(*shape)

    return both_ways(make, causal_by_sequence, forwards)


def flex(length: int) -> tuple[Runner, Any]:
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    return compiled(flex_attention), create_block_mask(
        lambda b, h, i, j: j <= i, None, None, length, length, DEVICE
    )


def capped(learned: bool) -> Race:
    """In f16, as eager PyTorch's scores are too coarse in bf16."""
    shape, cap = size((2, 16, 4096, 128), (1, 2, 150, 128)), 30.0
    _, heads, length, depth = shape

    def make() -> tuple[Tensor, ...]:
        k, v, dy = (randn(*shape, dtype=F16) for _ in range(3))
        slopes = torch.logspace(-8 / heads, -8, heads, base=2, device=DEVICE)
        return randn(*shape, dtype=F16, times=4), k, v, slopes, dy

    def flexible(q: Tensor, k: Tensor, v: Tensor, slopes: Tensor) -> Tensor:
        # Each score adds atomically to its slope's gradient. A slope for each key spreads those
        # additions out.
        spread: Any = slopes[:, None].expand(heads, length).contiguous() if learned else None

        def score(s: Tensor, b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
            return cap * torch.tanh(s / cap) + (spread[h, j] if learned else slopes[h]) * (j - i)

        return attend(q, k, v, score, mask)

    forwards = {
        "tile": lambda *inputs: G.capped_attention(*inputs, depth**-0.5, cap),
        "torch": lambda q, k, v, slopes: causal(q, k, v, slopes, cap),
    }
    if GPU:
        attend, mask = flex(length)
        forwards["inductor"] = flexible
    return both_ways(
        make,
        lambda *inputs: causal_by_sequence(*inputs, cap),
        forwards,
        frozen=() if learned else (3,),
    )


@workload
def capped_attention() -> Race:
    return capped(learned=True)


@workload
def capped_attention_fixed_slopes() -> Race:
    return capped(learned=False)


@workload
def heat_step() -> Race:
    shape, rate = size((8192, 8192), (19, 150)), 0.2

    def plain(u: Tensor) -> Tensor:
        p = F.pad(u, (1, 1, 1, 1))
        return u + rate * (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * u)

    forwards = {"tile": lambda u: G.heat_step(u, rate), "torch": plain, "inductor": compiled(plain)}
    return both_ways(
        lambda: (randn(*shape, dtype=F32), randn(*shape, dtype=F32)),
        plain,
        forwards,
        tolerance=1e-5,
    )


@workload
def embedding() -> Race:
    rows, vocab, d = size((16384, 32000, 4096), (21, 9, 300))

    def make() -> tuple[Tensor, ...]:
        ids = (
            torch.rand(rows, device=DEVICE).square() * (vocab - 1)
        ).long()  # Some tokens are common.
        return randn(vocab, d), ids, randn(rows, d)

    def plain(table: Tensor, ids: Tensor) -> Tensor:
        return F.embedding(ids, table)

    def ligers(table: Tensor, ids: Tensor) -> Tensor:
        from liger_kernel.ops.experimental.embedding import LigerEmbeddingFunction

        return LigerEmbeddingFunction.apply(table, ids)

    forwards = {
        "tile": G.embedding,
        "torch": plain,
        "inductor": compiled(plain),
        "triton_liger": ligers,
    }
    return both_ways(make, plain, forwards, tolerance=0.04)  # Liger sums in bf16.


@workload
def recurrence() -> Race:
    shape = size((8, 2048, 2048), (2, 70, 40))

    def doubling(x: Tensor, decay: Tensor) -> Tensor:
        h, gain, reach = x.float(), decay.float().exp(), 1
        while reach < shape[1]:
            h = h + gain * F.pad(h[:, :-reach], (0, 0, reach, 0))
            gain, reach = gain * F.pad(gain[:, :-reach], (0, 0, reach, 0)), reach * 2
        return h.to(x.dtype)

    def stepping(x: Tensor, decay: Tensor) -> Tensor:
        states = [torch.zeros_like(x[:, 0])]
        for push, gain in zip(x.unbind(1), decay.exp().unbind(1)):
            states.append(gain * states[-1] + push)
        return torch.stack(states[1:], 1)

    def fla(name: str) -> Runner:
        def run(x: Tensor, decay: Tensor) -> Tensor:
            import fla.ops.hgrn

            return getattr(fla.ops.hgrn, name)(x, decay)[0]

        return run

    forwards = {
        "tile": G.recurrence,
        "torch": doubling,
        "inductor": compiled(doubling),
        "triton_fla": fla("fused_recurrent_hgrn"),
        "triton_fla_chunks": fla("chunk_hgrn"),
    }
    return both_ways(
        lambda: (randn(*shape), -randn(*shape, times=0.05).abs(), randn(*shape)), stepping, forwards
    )


if __name__ == "__main__":
    main()
