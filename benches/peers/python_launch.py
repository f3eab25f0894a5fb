#!/usr/bin/env python3
"""Time a launch from Python on PyTorch tensors: Tile's, Triton's and PyTorch's own, by turns."""

import statistics

import tile_example
import torch
import triton_kernels as tk
from latency import warm_launch

ROUNDS = 5


def main() -> None:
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


if __name__ == "__main__":
    main()
