#!/usr/bin/env python3
"""Build CUB's algorithms from `cub.cu` with nvcc. As a module, it calls them."""

import argparse
import ctypes
import functools
import shutil
import subprocess
from pathlib import Path

SOURCE = Path(__file__).with_suffix(".cu")
LIBRARY = Path(__file__).resolve().parents[2] / "target/peers/libcub.so"


@functools.cache
def library() -> ctypes.CDLL:
    if not LIBRARY.exists():
        raise FileNotFoundError(f"{LIBRARY} is missing: run benches/peers/cub.py, which needs nvcc")
    loaded = ctypes.CDLL(str(LIBRARY))
    loaded.cub_error.restype = ctypes.c_char_p
    return loaded


def call(name: str, scratch: tuple[int, int], count: int, stream: int, arrays: list[int]) -> int:
    """`scratch` is an address and a size. With the address 0, it only gives the size needed."""
    start, size = ctypes.c_void_p(scratch[0]), ctypes.c_size_t(scratch[1])
    pointers = map(ctypes.c_void_p, [stream, *arrays])
    if code := library()[f"cub_{name}"](start, ctypes.byref(size), count, *pointers):
        raise RuntimeError(f"CUB's {name} failed: {library().cub_error(code).decode()}")
    return size.value


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nvcc", default="nvcc")
    parser.add_argument("--arch", default="sm_90", help="the card's target")
    args = parser.parse_args()
    nvcc = shutil.which(args.nvcc)
    if nvcc is None:
        parser.error(f"cannot run `{args.nvcc}`: install the CUDA toolkit, or name it with --nvcc")
    LIBRARY.parent.mkdir(parents=True, exist_ok=True)
    # NVIDIA's packages on PyPI keep the runtime in `lib`, where nvcc does not look.
    flags = ["-O3", "-shared", "-Xcompiler=-fPIC", f"-L{Path(nvcc).parents[1] / 'lib'}"]
    return subprocess.run([nvcc, *flags, f"-arch={args.arch}", SOURCE, "-o", LIBRARY]).returncode


if __name__ == "__main__":
    raise SystemExit(main())
