"""Writes Triton's PTX for sm_120's block-scaled products beside this file. It needs no GPU.

The simulator's tests run it, and so check their fragment layouts against another compiler's.
The files in the repository are from Triton 3.6.0.
"""

import os
import re
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

# The format, the types of the pointers to numbers and to scales, and the blocks in 64 bytes.
FORMATS = {
    "mxfp8": ("e4m3", "*fp8e4nv", "*u8", 2),
    "mxfp4": ("e2m1", "*u8", "*u8", 4),
    "nvfp4": ("e2m1", "*u8", "*fp8e4nv", 8),
}


@triton.jit
def product(a, b, a_scales, b_scales, c, form: tl.constexpr, blocks: tl.constexpr):
    m, n = tl.arange(0, 32), tl.arange(0, 16)
    k, g = tl.arange(0, 64), tl.arange(0, blocks)
    x = tl.load(a + m[:, None] * 64 + k[None, :])
    y = tl.load(b + n[None, :] * 64 + k[:, None])
    x_scales = tl.load(a_scales + m[:, None] * blocks + g[None, :])
    y_scales = tl.load(b_scales + n[:, None] * blocks + g[None, :])
    sums = tl.dot_scaled(x, x_scales, form, y, y_scales, form)
    tl.store(c + m[:, None] * 16 + n[None, :], sums)


if __name__ == "__main__":
    os.environ["TRITON_DISABLE_LINE_INFO"] = "1"
    for name, (form, numbers, scales, blocks) in FORMATS.items():
        types = [numbers, numbers, scales, scales, "*fp32", "constexpr", "constexpr"]
        aligned = {(at,): [["tt.divisibility", 16]] for at in range(5)}
        signature = dict(zip(product.arg_names, types, strict=True))
        source = ASTSource(product, signature, {"form": form, "blocks": blocks}, aligned)
        kernel = triton.compile(source, GPUTarget("cuda", 120, 32), {"num_warps": 2})
        lines = (re.sub(r"\s*//.*", "", line) for line in kernel.asm["ptx"].splitlines())
        text = "".join(f"{line}\n" for line in lines if line)
        Path(__file__).with_name(f"{name}.ptx").write_text(text)
