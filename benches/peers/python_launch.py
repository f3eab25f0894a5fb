#!/usr/bin/env python3
"""Time a launch from Python on PyTorch tensors: Tile's, Triton's and PyTorch's own, by turns.

Then time a large kernel from Python beside the same from Rust, which `cudarc_slices` launches.
"""

import argparse
import statistics
import subprocess
from pathlib import Path

import tile_example
import torch
import triton_kernels as tk
from latency import warm_launch

ROUNDS = 5
NATIVE = Path(__file__).parents[2] / "target/release/examples/cudarc_slices"
# As in that example.
LENGTH, LAUNCHES = 2**26, 50


def kernel_microseconds(x: torch.Tensor, y: torch.Tensor) -> float:
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
    for mark in marks:
        for _ in range(LAUNCHES):
            tile_example.saxpy(2.0, x, y)
        mark.record()
    torch.cuda.synchronize()
    return marks[0].elapsed_time(marks[1]) * 1000 / LAUNCHES


def compare_kernels(native: Path) -> None:
    x = (torch.arange(LENGTH, device="cuda") % 1009).float()
    y = torch.zeros_like(x)
    before = [kernel_microseconds(x, y) for _ in range(ROUNDS)]
    line = subprocess.check_output([native], text=True).strip()
    python = statistics.median(before + [kernel_microseconds(x, y) for _ in range(ROUNDS)])
    print(f"{line}\n{python:.2f} us from Python: {python / float(line.split()[0]):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--native", type=Path, default=NATIVE)
    args = parser.parse_args()
    if not args.native.is_file():
        parser.error(f"{args.native} is missing: `cargo build --release --example cudarc_slices`")
    x, y = torch.ones(1024, device="cuda"), torch.zeros(1024, device="cuda")
    launches = {
        "tile": lambda: tile_example.saxpy(2.0, x, y),
        "triton": lambda: tk.saxpy[(1,)](2.0, x, y, y, 1024, BLOCK=1024),
        "torch": lambda: y.add_(x, alpha=2.0),
    }
    for name, launch in launches.items():
        y.zero_()
        launch()
        assert (y == 2).all(), name
    rounds = [{name: warm_launch(it) for name, it in launches.items()} for _ in range(ROUNDS)]
    print(torch.cuda.get_device_name())
    for name in launches:
        print(f"{name:7}{statistics.median(times[name] for times in rounds):6.2f} us")
    print(f"tile / triton: {statistics.median(it['tile'] / it['triton'] for it in rounds):.2f}")
    compare_kernels(args.native)


if __name__ == "__main__":
    main()
