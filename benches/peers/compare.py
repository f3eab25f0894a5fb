#!/usr/bin/env python3
"""Run Tile's benchmark and the peers by turns, and print the median of each ratio."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from peers import Field, read_tuned, row
from suite import SUITE, candidates, precompile
from summary import Results, report
from turns import Turns, parse_with_turns

HERE = Path(__file__).parent


@dataclass
class Rounds:
    """One workload's times in microseconds, for each round in which both sides finished it."""

    ours: list[float] = field(default_factory=list)
    peers: list[dict[str, float]] = field(default_factory=list)
    faults: dict[str, str] = field(default_factory=dict)

    def add(self, ours: float, peers: dict[str, float]) -> None:
        self.ours.append(ours)
        self.peers.append(dict(peers))

    def medians(self) -> dict[str, float]:
        if not self.ours:
            return {}
        peers = {who: [each[who] for each in self.peers] for who in self.peers[0]}
        return {who: statistics.median(us) for who, us in ({"tile": self.ours} | peers).items()}

    def row(self, name: str) -> str:
        pairs = list(zip(self.ours, self.peers))
        best = [min(peers.values()) / ours for ours, peers in pairs]
        triton = [peers["triton"] / ours for ours, peers in pairs if "triton" in peers]
        fastest = statistics.mode(min(peers, key=peers.__getitem__) for peers in self.peers)
        cells = [
            name,
            f"{statistics.median(self.ours):,.1f}",
            f"{statistics.median(triton):.2f}" if triton else "",
            f"{statistics.median(best):.2f} ({fastest})",
            " ".join(f"{ratio:.2f}" for ratio in best),
        ]
        return f"| {' | '.join(cells)} |"


def summarise(results: dict[str, Rounds]) -> Results:
    return {name: {"us": each.medians(), "faults": each.faults} for name, each in results.items()}


def save(path: Path | None, results: dict[str, Rounds]) -> None:
    if path:
        record = {"card": torch.cuda.get_device_name(), "results": summarise(results)}
        path.write_text(json.dumps(record, indent=1))


def measure(command: list[str], output: Path) -> tuple[dict[str, Any], bool]:
    """What a command wrote for --json, and whether all of it succeeded."""
    output.unlink(missing_ok=True)
    status = subprocess.run([*command, "--json", str(output)], stdout=sys.stderr).returncode
    return json.loads(output.read_text()) if output.exists() else {}, status == 0


def compare_latency(args: argparse.Namespace, results: dict[str, Rounds]) -> bool:
    """Each round needs new processes, since nothing may be cached."""
    succeeded = True
    with tempfile.TemporaryDirectory() as folder:
        our_file, their_file = Path(folder, "ours.json"), Path(folder, "peers.json")
        for _ in range(args.rounds):
            ours, we_finished = measure([args.bench, *args.names, "--latency"], our_file)
            peers, they_finished = measure([sys.executable, str(HERE / "latency.py")], their_file)
            succeeded &= we_finished and they_finished
            for name in filter(peers.get, ours):
                results[name].add(ours[name], peers[name])
    return succeeded


def compare_kernels(args: argparse.Namespace, results: dict[str, Rounds]) -> bool:
    pinned = ["--config", args.config] if args.config else []
    turns, tuned = Turns(args.bench, [*args.names, *pinned], args.rounds), read_tuned()
    if args.precompile:
        precompile(args.names or SUITE, tuned)
    # A run that is cut short leaves a file in which the other workloads are marked as missing.
    for name in args.names or SUITE:
        results[name].faults = {"tile": "it gave no time"}
    current, peers, succeeded = "", None, True
    for name, ours in turns:
        if name != current:
            current, peers = name, None
            try:
                work = SUITE[name]()
                peers = Field(work, candidates(name, work, tuned))
            except Exception as error:  # One broken peer must not cost the other rows.
                faults = [repr(error)]
            else:
                faults = peers.faults
                if peers.best:
                    print(f"{name:17} Triton's best: {json.dumps(peers.best)}", file=sys.stderr)
            results[name].faults = {"a peer": "; ".join(faults)} if faults else {}
            for fault in faults:
                print(f"{name} failed: {fault}"[:400], file=sys.stderr)
                succeeded = False
        elif peers:
            peers.time_again()
        if peers and peers.times:
            results[name].add(ours, peers.times)
            print(row(name, peers.work, peers.times, ours), file=sys.stderr, flush=True)
            save(args.json, results)
    return succeeded and turns.succeeded


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads; default: all that Tile has")
    parser.add_argument("--latency", action="store_true", help="compare compiles and launches")
    parser.add_argument("--config", help="pin Tile's configuration, as for the benchmark")
    parser.add_argument("--json", type=Path, help="write the medians here, for summary.py")
    parser.add_argument(
        "--precompile", action="store_true", help="first compile the peers on all cores"
    )
    args = parse_with_turns(parser)
    results: dict[str, Rounds] = defaultdict(Rounds)
    succeeded = (compare_latency if args.latency else compare_kernels)(args, results)
    card = torch.cuda.get_device_name()
    print(f"{card}, medians of {args.rounds} rounds. Above 1, Tile is faster.\n")
    print("| Workload | Tile, µs | Against Triton | Against the fastest peer | Each round |")
    print("|---|---|---|---|---|")
    for name, rounds in results.items():
        if rounds.ours:
            print(rounds.row(name))
    save(args.json, results)
    if not args.latency:
        print("", report({"peers": summarise(results)}), sep="\n")
    return int(not (succeeded and any(each.ours for each in results.values())))


if __name__ == "__main__":
    raise SystemExit(main())
