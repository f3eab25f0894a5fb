"""Softmax as the PyTorch operation `tile_example::softmax`, for autograd and `torch.compile`."""

from typing import Any

import torch

from . import _kernels


@torch.library.custom_op("tile_example::softmax", mutates_args=())
def softmax(x: torch.Tensor) -> torch.Tensor:
    """The softmax of each row of a matrix."""
    return _kernels.softmax(x)


@torch.library.custom_op("tile_example::softmax_backward", mutates_args=())
def softmax_backward(y: torch.Tensor, dy: torch.Tensor) -> torch.Tensor:
    return _kernels.softmax_backward(y, dy)


# An output that Tile allocates is contiguous whatever the input is, which `empty_like` would miss.
@softmax.register_fake
def _fake_softmax(x: torch.Tensor) -> torch.Tensor:
    return x.new_empty(x.shape)


@softmax_backward.register_fake
def _fake_backward(y: torch.Tensor, dy: torch.Tensor) -> torch.Tensor:
    return y.new_empty(y.shape)


def _save(ctx: Any, inputs: tuple[torch.Tensor], output: torch.Tensor) -> None:
    ctx.save_for_backward(output)


def _backward(ctx: Any, dy: torch.Tensor) -> torch.Tensor:
    return softmax_backward(*ctx.saved_tensors, dy)


softmax.register_autograd(_backward, setup_context=_save)
