"""Compiles and launches the kernels in `cuda/` through CuPy. Each file has one, named `run`."""

import functools
from pathlib import Path
from typing import Any

import torch


def cuda_source(name: str, **macros: object) -> str:
    """The text of `cuda/NAME.cu`, after a `#define` for each of `macros`."""
    defines = "".join(f"#define {macro} {value}\n" for macro, value in macros.items())
    return defines + (Path(__file__).with_name("cuda") / f"{name}.cu").read_text()


@functools.cache
def raw_kernel(source: str) -> Any:
    import cupy

    return cupy.RawKernel(source, "run")


def cuda(source: str, grid: tuple[int, ...], block: tuple[int, ...], *arguments: Any) -> None:
    """Launches on PyTorch's stream. A Python int is an `int`, and a Python float a `float`."""
    import cupy
    import numpy

    def convert(it: Any) -> Any:
        if torch.is_tensor(it):
            return numpy.uint64(it.data_ptr())
        return {int: numpy.int32, float: numpy.float32}.get(type(it), lambda same: same)(it)

    with cupy.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream):
        raw_kernel(source)(grid, block, tuple(map(convert, arguments)))
