#!/usr/bin/env python3
"""Run Tile's benchmark and the peers by turns, and print the median of each ratio."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent


@dataclass
class Rounds:
    """One workload's times in microseconds, for each round in which both sides finished it."""

    ours: list[float] = field(default_factory=list)
    peers: list[dict[str, float]] = field(default_factory=list)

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


def measure(command: list[str], output: Path) -> tuple[dict[str, Any], bool]:
    """What a command wrote for --json, and whether all of it succeeded."""
    output.unlink(missing_ok=True)
    status = subprocess.run([*command, "--json", str(output)], stdout=sys.stderr).returncode
    return json.loads(output.read_text()) if output.exists() else {}, status == 0


def card_name() -> str:
    query = [sys.executable, "-c", "import torch; print(torch.cuda.get_device_name())"]
    return subprocess.run(query, capture_output=True, text=True).stdout.strip() or "Unknown card"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads; default: all that Tile has")
    parser.add_argument("--bench", type=Path, default=HERE / "../../target/release/examples/bench")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--latency", action="store_true", help="compare compiles and launches")
    args = parser.parse_args()
    if not args.bench.is_file():
        parser.error(f"{args.bench} is missing: run `cargo build --release --example bench`")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    bench = [str(args.bench.resolve()), *args.names, *(["--latency"] if args.latency else [])]
    script = HERE / ("latency.py" if args.latency else "peers.py")
    results: dict[str, Rounds] = {}
    succeeded = True
    with tempfile.TemporaryDirectory() as folder:
        our_file, their_file = Path(folder, "ours.json"), Path(folder, "peers.json")
        for _ in range(args.rounds):
            ours, we_finished = measure(bench, our_file)
            if not ours:
                print("the benchmark gave no times", file=sys.stderr)
                return 1
            command = [sys.executable, str(script), "--ours", str(our_file)]
            peers, they_finished = measure(command, their_file)
            succeeded &= we_finished and they_finished
            for name in filter(peers.get, ours):
                rounds = results.setdefault(name, Rounds())
                rounds.ours.append(ours[name])
                rounds.peers.append(peers[name])
    print(f"{card_name()}, medians of {args.rounds} rounds. Above 1, Tile is faster.\n")
    print("| Workload | Tile, µs | Against Triton | Against the fastest peer | Each round |")
    print("|---|---|---|---|---|")
    for name, rounds in results.items():
        print(rounds.row(name))
    return int(not succeeded)


if __name__ == "__main__":
    raise SystemExit(main())
