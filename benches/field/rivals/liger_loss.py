"""Liger's cross-entropy kernel without its wrapper, whose wait for the device no graph allows."""

from typing import Any

import torch


def cross_entropy_in_place(
    logits: torch.Tensor, labels: torch.Tensor, reduction: str
) -> torch.Tensor:
    """Returns each row's loss, and overwrites `logits` with their gradient."""
    from liger_kernel.ops.cross_entropy import MAX_FUSED_SIZE, liger_cross_entropy_kernel

    rows, vocab = logits.shape
    loss = logits.new_empty(rows, dtype=torch.float32)
    liger_cross_entropy_kernel[(rows,)](
        logits,
        vocab,
        labels,
        1,
        None,
        loss,
        None,
        1,
        None,
        0,
        None,
        0,
        vocab,
        rows,
        rows,
        0.0,
        -100,
        0.0,
        0.0,
        reduction,
        None,
        False,
        False,
        False,
        MAX_FUSED_SIZE,
        False,
        False,
        True,
        num_warps=32,
    )
    return loss


class LigerCrossEntropy(torch.autograd.Function):
    """Liger's two kernels, in place."""

    @staticmethod
    def forward(ctx: Any, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        loss = cross_entropy_in_place(logits, labels, "none")
        ctx.save_for_backward(logits.detach())
        return loss

    @staticmethod
    def backward(ctx: Any, dy: torch.Tensor) -> tuple[torch.Tensor, None]:
        from liger_kernel.ops.cross_entropy import cross_entropy_backward

        return cross_entropy_backward(*ctx.saved_tensors, dy, in_place=True), None
