#!/usr/bin/env python3
"""Time both sides by turns on the points of `bench lengths`, for `plot_lengths.py`."""

import argparse
import dataclasses
import itertools
import json
import statistics
from pathlib import Path

import torch
import triton_kernels as tk
import workloads
from peers import Field
from suite import precompile
from triton import cdiv
from turns import Turns, parse_with_turns
from workloads import BF16, Workload, launch, randn, space

ELEMENTS = 2**27
SLACK = 16
LAST_RECORD = Path(__file__).with_suffix(".json")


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


def point(name: str, elements: int = ELEMENTS) -> Workload:
    """The workload that a name such as `softmax@781` describes, with Triton as its only peer."""
    kernel, size = name.split("@")
    if kernel == "copy":
        source, target = map(int, size.split("-"))
        return copy(source, target, elements)
    work: Workload = getattr(workloads, kernel)(elements // int(size), int(size))
    return dataclasses.replace(work, libraries={})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("record", type=Path, help="where to write both sides, in GB/s")
    parser.add_argument("names", nargs="*", default=["lengths"], help="points; default: all")
    args = parse_with_turns(parser)
    if "lengths" in args.names:
        precompile(json.loads(LAST_RECORD.read_text())["points"], {}, point)
    ceiling = workloads.negate(2**28)
    negate = round(ceiling.amount / min(Field(ceiling, []).times.values()) / 1e3)
    rates: dict[str, dict[str, int]] = {}
    record = {"version": 1, "card": torch.cuda.get_device_name(), "negate": negate, "points": rates}
    turns = Turns(args.bench, args.names, args.rounds)
    for name, timings in itertools.groupby(turns, key=lambda turn: turn[0]):
        work = point(name)
        times: dict[str, list[float]] = {"tile": [], "triton": []}
        peers = None
        for _, ours in itertools.islice(timings, args.rounds):
            if peers:
                peers.time_again()
            else:
                peers = Field(work, work.space, rest=0)
            if peers.faults:
                raise SystemExit(f"{name}: {peers.faults[0]}")
            times["tile"].append(ours)
            times["triton"].append(peers.times["triton"])
        rates[name] = {s: round(work.amount / statistics.median(t) / 1e3) for s, t in times.items()}
        print(f"{name:17} {rates[name]}", flush=True)
        args.record.write_text(json.dumps(record).replace("}, ", "},\n") + "\n")
    return int(not turns.succeeded)


if __name__ == "__main__":
    raise SystemExit(main())
