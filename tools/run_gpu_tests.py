#!/usr/bin/env python3
"""Run what `pack_gpu_tests.py` packed, in a checkout on a machine with a GPU. It needs no Rust.

A fault on the GPU disables its whole process, and opening the GPU is slow. So tests run a few to a
process, and those of a process that fails run again, each alone.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cargo_build import ROOT

ARCHIVE = ROOT / "dist/gpu-tests.tar.xz"
UNPACKED = ROOT / "target/gpu-tests"
MANIFEST = "manifest.json"
FORMAT_VERSION = 2
BENCHMARK, FUZZER = "bins/tile-bench", "bins/tile-fuzz"
ARGUMENTS = {
    "examples/tpch": ["--scale=1"],
    "examples/fit": ["tile-frame/examples/fit/houses.csv", "--target=price"],
}
TESTS_PER_PROCESS = 6
# The statuses of `timeout` after a SIGTERM and after a SIGKILL, which also ends `timeout` itself.
TIMED_OUT = (124, -9)
SHOWN_CHARACTERS = 700


@dataclass(frozen=True)
class Outcome:
    name: str
    status: int
    output: str


class Runner:
    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.environment = os.environ | {
            "TILE_DEVICE": args.device,
            "TILE_CACHE_MB": "0",
            "INSTA_WORKSPACE_ROOT": str(ROOT),
            "INSTA_UPDATE": "no",
        }
        self.sanitizer: list[str] = []
        if args.sanitize:
            self.sanitizer = ["compute-sanitizer", "--tool", args.sanitize, "--print-limit", "5"]
            self.sanitizer += ["--error-exitcode", "97", "--target-processes", "all"]
            # Some tests never open the GPU, and some ask for too much memory on purpose.
            self.sanitizer += ["--require-cuda-init", "no", "--report-api-errors", "no"]

    def is_chosen(self, name: str) -> bool:
        wanted = not self.args.filters or any(part in name for part in self.args.filters)
        return wanted and not any(part in name for part in self.args.skip)

    def run(self, name: str, file: str, arguments: list[str], seconds: int) -> Outcome:
        limit = ["timeout", "--kill-after=5", str(seconds)]
        ran = subprocess.run(
            [*limit, *self.sanitizer, str(UNPACKED / file), *arguments],
            cwd=ROOT,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        return Outcome(name, ran.returncode, ran.stdout.decode(errors="replace"))

    def run_tests(self, file: str, tests: list[str]) -> list[Outcome]:
        arguments = ["--exact", "--test-threads=1", *tests]
        together = self.run(f"{file} {' '.join(tests)}", file, arguments, self.args.timeout)
        if len(tests) == 1:
            return [together]
        if together.status == 0:
            return [Outcome(f"{file} {test}", 0, "") for test in tests]
        alone = [outcome for test in tests for outcome in self.run_tests(file, [test])]
        explained = together.status in TIMED_OUT or any(outcome.status for outcome in alone)
        return alone if explained else [*alone, together]

    def run_program(self, file: str) -> list[Outcome]:
        if file != BENCHMARK:
            return [self.run(file, file, ARGUMENTS.get(file, []), self.args.timeout)]
        if self.sanitizer or not self.args.device.startswith("cuda"):
            print(f"{file} is skipped: its sizes need a GPU at full speed")
            return []
        return [self.run(file, file, ["--once"], self.args.timeout)]

    def run_fuzzer(self, file: str, count: int, *flags: str) -> Outcome:
        args = self.args
        arguments = ["--device", args.device, "--seed", args.seed, "--count", count, *flags]
        arguments += ["--jobs", args.jobs, "--timeout", args.timeout, "--shrink", 0]
        return self.run(
            " ".join([file, *flags]), file, list(map(str, arguments)), args.fuzz_timeout
        )

    def batches(self, program: dict[str, Any]) -> list[list[str]]:
        file, skipped = program["file"], tuple(program["skipped"])
        listing = subprocess.check_output([UNPACKED / file, "--list"], text=True)
        tests = re.findall(r"^(\S+): test$", listing, re.MULTILINE)
        tests = [t for t in tests if not t.startswith(skipped) and self.is_chosen(f"{file} {t}")]
        count = -(-len(tests) // TESTS_PER_PROCESS)
        return [tests[first::count] for first in range(count)]

    def run_all(self, programs: list[dict[str, Any]]) -> list[Outcome]:
        with ThreadPoolExecutor(self.args.jobs) as pool:
            work = []
            for program in programs:
                file = program["file"]
                if program["kind"] == "test":
                    work += [pool.submit(self.run_tests, file, b) for b in self.batches(program)]
                elif file != FUZZER and self.is_chosen(file):
                    work.append(pool.submit(self.run_program, file))
            outcomes = [outcome for each in work for outcome in self.report(each.result())]
        if self.args.fuzz and self.is_chosen(FUZZER):
            outcomes += self.report([self.run_fuzzer(FUZZER, self.args.fuzz)])
            # Each of these compiles several kernels, in one process.
            count = -(-self.args.fuzz // 5)
            outcomes += self.report([self.run_fuzzer(FUZZER, count, "--gradients")])
        if self.args.stress and self.is_chosen(FUZZER):
            outcomes += self.report([self.run_fuzzer(FUZZER, self.args.stress, "--stress")])
        return outcomes

    def report(self, outcomes: list[Outcome]) -> list[Outcome]:
        """Shows failures at once, in case the whole run is cut short."""
        with self.args.log.open("a") as log:
            for outcome in outcomes:
                log.write(f"=== {outcome.name}: status {outcome.status}\n{outcome.output}\n")
                if outcome.status != 0 or outcome.name.startswith(FUZZER):
                    ending = outcome.output.strip()[-SHOWN_CHARACTERS:]
                    print(f"=== {outcome.name}\n{ending}\n", flush=True)
        return outcomes


def unpack() -> list[dict[str, Any]]:
    shutil.rmtree(UNPACKED, ignore_errors=True)
    try:
        with tarfile.open(ARCHIVE) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(UNPACKED)
        manifest = json.loads((UNPACKED / MANIFEST).read_text())
    except (OSError, EOFError, tarfile.TarError) as error:
        raise SystemExit(f"cannot unpack {ARCHIVE}: {error}. Run pack_gpu_tests.py") from None
    if manifest["version"] != FORMAT_VERSION:
        raise SystemExit(f"{ARCHIVE} is from another version of Tile. Run pack_gpu_tests.py")
    return list(manifest["programs"])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("filters", nargs="*", help="run only the cases whose names hold one of these")
    add("--skip", action="append", default=[], metavar="TEXT", help="leave out such cases")
    add("--device", default="cuda:0")
    add("--jobs", type=int, default=os.cpu_count(), help="processes at once")
    add("--timeout", type=int, default=90, help="seconds for each process of tests or example")
    add("--fuzz", type=int, default=2000, metavar="COUNT", help="random programs")
    add("--stress", type=int, default=200, metavar="COUNT", help="random stress programs")
    add("--seed", type=int, default=0, help="of the first random program")
    add("--fuzz-timeout", type=int, default=600, help="seconds for all of them")
    tools = ["memcheck", "racecheck", "synccheck", "initcheck"]
    add("--sanitize", choices=tools, help="run under this tool of compute-sanitizer")
    add("--log", type=Path, default=UNPACKED / "log.txt", help="where all output goes")
    add("--unpack", action="store_true", help="only unpack, into target/gpu-tests")
    args = parser.parse_args()
    if args.sanitize and shutil.which("compute-sanitizer") is None:
        parser.error("--sanitize needs compute-sanitizer on the path")
    if args.jobs < 1 or args.timeout < 1:
        parser.error("--jobs and --timeout must be at least 1")
    return args


def main() -> int:
    args = parse_arguments()
    start, programs = time.monotonic(), unpack()
    if args.unpack:
        return 0
    args.log.write_text("")
    outcomes = Runner(args).run_all(programs)
    failures = [outcome for outcome in outcomes if outcome.status != 0]
    for failure in failures:
        print("TIMED OUT" if failure.status in TIMED_OUT else "FAILED", failure.name)
    under = f" under {args.sanitize}" if args.sanitize else ""
    print(f"On {args.device}{under}, in {time.monotonic() - start:.0f} s. Output: {args.log}")
    print(f"{len(outcomes) - len(failures)} passed, {len(failures)} failed")
    return int(bool(failures) or not outcomes)


if __name__ == "__main__":
    raise SystemExit(main())
