#!/usr/bin/env python3
"""Time Triton on the points of `bench lengths`, and record both sides for `plot_lengths.py`."""

import argparse
import functools
import json
import math
import multiprocessing
import os
import statistics
from pathlib import Path

import torch
import triton_kernels as tk
import workloads
from peers import LAUNCHES, REPLAYS, WARM_UPS
from triton import cdiv, next_power_of_2
from workloads import BF16, Config, Peer, Workload, launch, randn, space

ELEMENTS = 2**27
SLACK = 16


def copy(source: int, target: int, elements: int) -> Workload:
    n = elements - SLACK
    return Workload(
        4 * elements,
        "GB/s",
        lambda: tuple(randn(elements, dtype=BF16)[at : at + n] for at in (source, target)),
        lambda x, out: x,
        {},
        lambda x, out, **c: launch(tk.copy, (cdiv(n, c["BLOCK"]),), out, x, out, n, **c),
        space(BLOCK=[1024, 4096], num_warps=[4, 8]),
    )


def point(name: str, elements: int = ELEMENTS) -> tuple[Workload, list[Config]]:
    """The workload that a name such as `softmax@781` describes, and Triton's candidates."""
    kernel, size = name.split("@")
    if kernel == "copy":
        source, target = map(int, size.split("-"))
        work = copy(source, target, elements)
        return work, work.space
    cols = int(size)
    work = getattr(workloads, kernel)(elements // cols, cols)
    block = next_power_of_2(cols)
    warps = [w for w in (1, 2, 4, 8, 16, 32) if 256 * w <= max(block, 256) <= 4096 * w]
    configs = space(num_warps=warps)
    if kernel == "softmax" and cols > 16384:
        configs += [{"BLOCK": 512 * w, "num_warps": w} for w in (8, 16, 32)]
    return work, configs


def compile_point(name: str) -> None:
    """Fills Triton's cache on disk, by a small launch of each candidate."""
    work, configs = point(name, 2**17)
    assert work.triton is not None
    for config in configs:
        work.triton(*work.make(), **config)


def microseconds(run: Peer, arguments: tuple[torch.Tensor, ...]) -> float:
    """As `peers.microseconds`, without the rest. One set of arguments is larger than the cache."""
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    for _ in range(LAUNCHES):
        run(*arguments)
    graph.capture_end()
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(WARM_UPS + REPLAYS + 1)]
    marks[0].record()
    for mark in marks[1:]:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    times = [a.elapsed_time(b) for a, b in zip(marks, marks[1:])][WARM_UPS:]
    return statistics.median(times) * 1000 / LAUNCHES


def fastest(work: Workload, runs: list[Peer]) -> float:
    arguments = work.make()
    want = work.reference(*arguments).float()
    best = math.inf
    for run in runs:
        got = run(*arguments)
        error = ((got.float() - want).norm() / want.norm()).item()
        if not error <= work.tolerance:
            raise ValueError(f"wrong result: relative error {error:.3g}")
        got.fill_(math.nan)
        best = min(best, microseconds(run, arguments))
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ours", type=Path, help="what `bench lengths --json` wrote")
    parser.add_argument("record", type=Path, help="where to write both sides, in GB/s")
    args = parser.parse_args()
    ours = {name: us for name, us in json.loads(args.ours.read_text()).items() if "@" in name}
    with multiprocessing.get_context("spawn").Pool(min(12, os.cpu_count() or 1)) as pool:
        pool.map(compile_point, list(ours)[::-1], chunksize=2)
    rates: dict[str, dict[str, int]] = {}
    with torch.cuda.stream(torch.cuda.Stream()):
        ceiling = workloads.negate(2**28)
        negate = round(ceiling.amount / fastest(ceiling, list(ceiling.libraries.values())) / 1e3)
        for name, us in ours.items():
            work, configs = point(name)
            assert work.triton is not None
            theirs = fastest(work, [functools.partial(work.triton, **c) for c in configs])
            sides = {"tile": us, "triton": theirs}
            rates[name] = {side: round(work.amount / took / 1e3) for side, took in sides.items()}
            print(f"{name:17} {rates[name]}  {theirs / us:.2f}x triton", flush=True)
            card = torch.cuda.get_device_name()
            record = {"version": 1, "card": card, "negate": negate, "points": rates}
            args.record.write_text(json.dumps(record).replace("}, ", "},\n") + "\n")


if __name__ == "__main__":
    main()
