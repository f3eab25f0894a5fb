"""Times Tile beside its rivals in one process, on the same PyTorch tensors.

A suite is a file of `@workload` functions that ends in `main()`. Each gives a `Race`:

    @workload
    def rms_norm_4096() -> Race:
        return Race(
            make=lambda: (randn(8192, 4096), randn(4096)),
            reference=lambda x, w: ...,  # A tensor, or a tuple of them.
            runners={"tile": ..., "triton": ..., "torch": ..., "inductor": ...},
        )

A runner takes `make`'s tensors and returns what `reference` does. It runs once to tune and once to
be checked. Then eight calls are captured in a CUDA graph, over enough sets of tensors that the L2
cache does not help. The runners take turns for three rounds, and the figure is the median. The
ratio is that of `tile`, the plain kernel. Other `tile_*` runners are reworked by hand, and show
what is within reach.

    python3 SUITE_races.py [NAME...] [--json FILE]
    python3 SUITE_races.py [NAME...] --check

First the rivals compile side by side, to fill their disk caches. Tuning and timing have the card to
themselves. A workload that faults or hangs costs only its own row.

`--check` times nothing. Without a GPU it checks only Tile's runners, at small and ragged sizes.
"""

import argparse
import contextlib
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

# Left unset, torch.compile would point it elsewhere midway, and Triton would miss what other
# processes compiled ahead.
os.environ.setdefault("TRITON_CACHE_DIR", str(Path.home() / ".triton/cache"))

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"
LAUNCHES, REPLAYS, ROUNDS, ROTATED_BYTES = 8, 7, 3, 200e6
COMPILING = ("triton", "inductor")  # Runners whose names start so are worth warming.
WARMING_PROCESSES, WARMING_SECONDS = 12, 70
WORKLOADS: dict[str, Callable[[], "Race"]] = {}

Runner = Callable[..., Any]


@dataclass
class Race:
    make: Callable[[], tuple[Any, ...]]
    reference: Runner
    runners: dict[str, Runner]
    tolerance: float = 0.02  # Of the largest magnitude in the reference.

    def seeded(self) -> tuple[Any, ...]:
        torch.manual_seed(0)
        return self.make()


def workload(function: Callable[[], Race]) -> Callable[[], Race]:
    WORKLOADS[function.__name__] = function
    return function


def size(on_gpu: Any, on_cpu: Any) -> Any:
    return on_gpu if GPU else on_cpu


def tensors(value: Any) -> list[torch.Tensor]:
    return list(value) if isinstance(value, (tuple, list)) else [value]


def error(got: Any, want: Any) -> float:
    worst = 0.0
    for ours, theirs in zip(tensors(got), tensors(want), strict=True):
        wide = torch.float64 if theirs.element_size() == 8 else torch.float32
        ours, theirs = ours.reshape(theirs.shape).to(wide), theirs.to(wide)
        share = ((ours - theirs).abs().max() / theirs.abs().max().clamp_min(1e-30)).item()
        worst = max(worst, math.inf if math.isnan(share) else share)
    return worst


def replay_time(graph: torch.cuda.CUDAGraph) -> float:
    time.sleep(0.05)
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(REPLAYS + 1)]
    for mark in marks:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    return statistics.median(a.elapsed_time(b) for a, b in zip(marks, marks[1:])) * 1000 / LAUNCHES


def measure(race: Race) -> dict[str, Any]:
    want = [t.clone() for t in tensors(race.reference(*race.seeded()))]
    sets = [race.make()]
    size_bytes = sum(t.numel() * t.element_size() for t in sets[0] if torch.is_tensor(t))
    sets += [
        race.make() for _ in range(min(LAUNCHES, math.ceil(ROTATED_BYTES / max(size_bytes, 1))) - 1)
    ]
    graphs, faults, first_call = {}, {}, {}
    for who, run in race.runners.items():
        try:
            arguments, start = race.seeded(), time.perf_counter()
            run(*arguments)
            torch.cuda.synchronize()
            first_call[who] = round(time.perf_counter() - start, 2)
            if (off := error(run(*race.seeded()), want)) > race.tolerance:
                raise ValueError(f"wrong result: off by {off:.3g}")
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.stream(torch.cuda.Stream()):
                torch.cuda.synchronize()
                graph.capture_begin()
                try:
                    for turn in range(LAUNCHES):
                        run(*sets[turn % len(sets)])
                finally:
                    graph.capture_end()
            graphs[who] = graph
        except Exception as fault:
            faults[who] = repr(fault)[:700]
    rounds = [{who: replay_time(graph) for who, graph in graphs.items()} for _ in range(ROUNDS)]
    us = {who: round(statistics.median(each[who] for each in rounds), 2) for who in graphs}
    return {"us": us, "faults": faults, "first_call_s": first_call}


def warm(race: Race) -> None:
    for who, run in race.runners.items():
        if who.startswith(COMPILING):
            run(*race.seeded())


def row(name: str, result: dict[str, Any]) -> str:
    us = result["us"]
    rivals = {who: took for who, took in us.items() if not who.startswith("tile")}
    best = (
        f"{min(rivals.values()) / us['tile']:.2f}x best" if rivals and "tile" in us else "no ratio"
    )
    faults = "".join(f"\n    {who} FAILED {why[:300]}" for who, why in result["faults"].items())
    return f"{name:30} {best:11} " + " ".join(f"{who}={took}" for who, took in us.items()) + faults


def child(*arguments: str, seconds: float) -> None:
    subprocess.run(["timeout", str(seconds), sys.executable, sys.argv[0], *arguments])


def verdict(name: str, who: str, tolerance: float, find_error: Callable[[], float]) -> bool:
    """Prints whether one runner is right."""
    try:
        off = find_error()
        text = f"{'ok' if off <= tolerance else 'WRONG'}, off by {off:.2g}"
    except Exception as fault:
        off, text = math.inf, f"FAILED {fault!r:.500}"
    print(f"{name:30} {who:18} {text}", flush=True)
    return off <= tolerance


def check(name: str) -> bool:
    race = WORKLOADS[name]()
    want = [t.clone() for t in tensors(race.reference(*race.seeded()))]
    right = [
        verdict(name, who, race.tolerance, lambda: error(run(*race.seeded()), want))
        for who, run in race.runners.items()
        if GPU or who.startswith("tile")
    ]
    torch.cuda.empty_cache()
    return all(right)


def time_into(log: Path, name: str) -> None:
    """Logs a failure first, which stands if the process does not live to log the times."""
    with log.open("a") as file:
        print(json.dumps({name: failure("it died or ran out of time")}), file=file, flush=True)
        result = measure(WORKLOADS[name]())
        print(json.dumps({name: result}), file=file)
    print(row(name, result), flush=True)
    torch.cuda.empty_cache()


def failure(why: str) -> dict[str, Any]:
    return {"us": {}, "faults": {"process": why}}


def time_in_children(names: list[str], seconds: float) -> dict[str, Any]:
    """A fault on the GPU ends its process, so a new one takes the workloads that are left."""
    shares = [names[first::WARMING_PROCESSES] for first in range(WARMING_PROCESSES)]
    with ThreadPoolExecutor(WARMING_PROCESSES) as pool:
        for share in filter(None, shares):
            pool.submit(child, "--warm", *share, seconds=WARMING_SECONDS)
    results: dict[str, Any] = {}
    end = time.monotonic() + seconds
    with tempfile.NamedTemporaryFile() as log:
        while (left := [name for name in names if name not in results]) and time.monotonic() < end:
            child("--log", log.name, *left, seconds=max(1, end - time.monotonic()))
            for line in Path(log.name).read_text().splitlines():
                results |= json.loads(line)
            if left[0] not in results:
                break
    return {name: results.get(name, failure("it never started: see --seconds")) for name in names}


def main() -> None:
    parser = argparse.ArgumentParser(description="Time Tile beside its rivals on one suite.")
    parser.add_argument("names", nargs="*", help="workloads; default: all")
    parser.add_argument("--json", type=Path, help="write the times here, for summary.py")
    parser.add_argument("--check", action="store_true", help="check the results, and time nothing")
    parser.add_argument("--seconds", type=float, default=200, help="for the timing as a whole")
    parser.add_argument("--warm", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--log", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    names = args.names or list(WORKLOADS)
    if unknown := [name for name in names if name not in WORKLOADS]:
        parser.error(f"no workload `{unknown[0]}`: there are {', '.join(WORKLOADS)}")
    if args.check:
        sys.exit(not all([check(name) for name in names]))
    if not GPU:
        parser.error("timing needs a GPU, and PyTorch sees none; --check runs without one")
    if args.warm:
        for name in names:
            # The timed pass meets a failure again, and reports it.
            with contextlib.suppress(Exception):
                warm(WORKLOADS[name]())
            torch.cuda.empty_cache()
    elif args.log:
        for name in names:
            time_into(args.log, name)
    else:
        results = time_in_children(names, args.seconds)
        if args.json:
            record = {"card": torch.cuda.get_device_name(), "results": results}
            args.json.write_text(json.dumps(record, indent=1))
        if failed := [name for name, result in results.items() if result["faults"]]:
            sys.exit(f"a runner failed in: {', '.join(failed)}")
