"""Tile kernels for NumPy, PyTorch, CuPy and JAX arrays."""

from ._kernels import (
    chunk_sums,
    column_sums,
    gated_norm,
    heat_step,
    load_tuning,
    row_extremes,
    save_tuning,
    saxpy,
    softmax,
    softmax_backward,
)

__all__ = [
    "chunk_sums",
    "column_sums",
    "gated_norm",
    "heat_step",
    "load_tuning",
    "row_extremes",
    "save_tuning",
    "saxpy",
    "softmax",
    "softmax_backward",
]
