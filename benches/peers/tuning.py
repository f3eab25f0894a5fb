#!/usr/bin/env python3
"""Time Triton's autotuner on the 32 matmul candidates of `bench --tuning`, with empty caches."""

import argparse
import itertools
import json
import os
import tempfile
import time
from pathlib import Path

os.environ["TRITON_CACHE_DIR"] = tempfile.mkdtemp()
os.environ["CUDA_CACHE_DISABLE"] = "1"

import torch
import triton
import triton_kernels as tk

KEY = "tune/matmul_32"
SIZE = 4096
CANDIDATES = [
    triton.Config({"BM": bm, "BN": bn, "BK": bk}, num_warps=warps, num_stages=stages)
    for bm, bn, bk, warps, stages in itertools.product(
        [64, 128], [64, 128], [32, 64], [4, 8], [3, 4]
    )
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ours", type=Path, help="what `bench --tuning --json` wrote")
    args = parser.parse_args()
    ours = json.loads(args.ours.read_text()) if args.ours else {}

    x = torch.randn(1024, device="cuda")
    tk.saxpy[(1,)](2.0, x, x, x, 1024, BLOCK=1024)
    a, b, out = (torch.randn(SIZE, SIZE, device="cuda", dtype=torch.bfloat16) for _ in range(3))
    tuned = triton.autotune(CANDIDATES, key=["M", "N", "K"])(tk.matmul)

    def grid(config: dict[str, int]) -> tuple[int]:
        return (SIZE // config["BM"] * (SIZE // config["BN"]),)

    torch.cuda.synchronize()
    start = time.perf_counter()
    tuned[grid](a, b, a[0], out, SIZE, SIZE, SIZE, False)
    torch.cuda.synchronize()
    took = time.perf_counter() - start
    line = f"triton tunes {len(CANDIDATES)} candidates in {took * 1e3:.0f} ms: {tuned.best_config}"
    if KEY in ours:
        line += f"  | ours {ours[KEY] / 1e3:.0f} ms: {took * 1e6 / ours[KEY]:.1f}x triton"
    print(line)


if __name__ == "__main__":
    main()
