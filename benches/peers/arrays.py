#!/usr/bin/env python3
"""Time tile-array beside CuPy, torch.compile and jax.jit. Build `bench_arrays` first.

Each figure is the median of five rounds of calls that are queued back to back, by the host's clock.
The rivals compile side by side with empty caches, and then take the card in turn. Each draws its
own normal data, so the results are compared by their mean magnitude.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from array_work import EXPRESSIONS, SOLVES, STEPS, Library

OURS = Path(__file__).parents[2] / "target/release/bench_arrays"
ROUNDS = 5
Times = dict[str, dict[str, float]]


def time_rival(who: str, names: list[str], compiled: Any, card: Any, found: Any) -> None:
    ready, times = {}, {}
    try:
        library = Library.named(who)
        for name in names:
            call = library.prepare(name)
            library.wait(None)
            start = time.perf_counter()
            library.wait(result := call())
            times[name] = {"first_s": time.perf_counter() - start, "size": library.size(result)}
            ready[name] = library.captured(call) if name in STEPS else call
    finally:
        compiled.wait()
    with card:
        for name, call in ready.items():
            calls = 5 if name in SOLVES else 20 if name in EXPRESSIONS else 200
            rounds = []
            for _ in range(ROUNDS + 1):
                start = time.perf_counter()
                for _ in range(calls):
                    result = call()
                library.wait(result)
                rounds.append((time.perf_counter() - start) / calls * 1e6)
            found[who, name] = times[name] | {"us": statistics.median(rounds[1:])}


def time_rivals() -> dict[str, Times]:
    small = [*EXPRESSIONS, "small"]
    shares = [("cupy", small), ("jax", small), ("torch", SOLVES)]
    shares += [(who, [name]) for who in ("torch", "jax") for name in STEPS]
    shares += [("torch", small[first::3]) for first in range(3)]
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager:
        found = manager.dict()
        shared = manager.Barrier(len(shares)), manager.Lock(), found
        workers = [context.Process(target=time_rival, args=(*it, *shared)) for it in shares]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        rivals: dict[str, Times] = {}
        for (who, name), times in found.items():
            rivals.setdefault(name, {})[who] = times
        return rivals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="write the times here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        for name in ["TILE", "TORCHINDUCTOR", "TRITON", "CUPY"]:
            os.environ[f"{name}_CACHE_DIR"] = f"{cache}/{name}"
        os.environ |= {"CUDA_CACHE_PATH": f"{cache}/CUDA", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        ours: Times = json.loads(subprocess.run([OURS], stdout=subprocess.PIPE).stdout)
        rivals = time_rivals()
    if args.json:
        args.json.write_text(json.dumps({"tile": ours, "rivals": rivals}, indent=1))
    for name in [*EXPRESSIONS, "small", *STEPS, *SOLVES]:
        own, others = ours.get(name), rivals.get(name)
        if not own or not others:
            print(f"{name:17} FAILED for {'a rival' if own else 'Tile'}")
            continue
        ratio = min(it["us"] for it in others.values()) / own["us"]
        row = " ".join(f"{who}={it['us']:.1f}" for who, it in sorted(others.items()))
        first = others.get("torch", own)["first_s"] / own["first_s"]
        odd = [who for who, it in others.items() if abs(it["size"] / own["size"] - 1) > 0.1]
        print(f"{name:17} {ratio:.2f}x best  tile={own['us']:.1f} {row} us", end="; ")
        print(
            f"first call {own['first_s']:.2f} s, {first:.0f}x torch",
            *(f"DIFFERS from {it}" for it in odd),
        )


if __name__ == "__main__":
    main()
