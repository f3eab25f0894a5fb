"""Every workload by name, and a way to compile their sweeps ahead of the timing."""

import contextlib
import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from pathlib import Path
from unittest.mock import patch

import torch
from library_workloads import LIBRARY_WORKLOADS
from model_workloads import MODEL_WORKLOADS
from workloads import WORKLOADS, Config, Workload

# Left unset, torch.compile would point it elsewhere midway, and Triton would miss what other
# processes compiled ahead.
os.environ.setdefault("TRITON_CACHE_DIR", str(Path.home() / ".triton/cache"))

SUITE = WORKLOADS | MODEL_WORKLOADS | LIBRARY_WORKLOADS
# Each process holds a workload's arguments on the GPU, and a copy of PyTorch on the host.
MAX_PROCESSES = 16


def candidates(name: str, work: Workload, tuned: dict[str, Config]) -> list[Config]:
    return [tuned[name]] if name in tuned else work.space


def named(name: str) -> Workload:
    return SUITE[name]()


def run_once(build: Callable[[str], Workload], name: str, config: Config | None) -> None:
    """Runs Triton with `config`, or torch.compile if there is none."""
    torch.compiler.reset()
    work = build(name)
    if config is None:
        work.libraries["inductor"](*work.make())
    else:
        assert work.triton is not None
        work.triton(*work.make(), **config)
    torch.cuda.synchronize()
    torch.cuda.empty_cache()


def precompile(
    names: Iterable[str], tuned: dict[str, Config], build: Callable[[str], Workload] = named
) -> None:
    """Fills Triton's disk cache on all cores, with our kernels and with torch.compile's.

    Failures are left to the timed run, which meets them again and reports them.
    """
    jobs: list[tuple[str, Config | None]] = []
    for name in names:
        with contextlib.suppress(Exception):
            work = build(name)
            jobs += [(name, config) for config in candidates(name, work, tuned)]
            if "inductor" in work.libraries:
                jobs.insert(0, (name, None))  # These take longest.
    processes = min(MAX_PROCESSES, os.cpu_count() or 1)
    # torch.compile tunes here on a crowded card, so its choices go to a folder that is thrown away.
    with tempfile.TemporaryDirectory() as choices:
        settings = {"TORCHINDUCTOR_CACHE_DIR": choices, "TORCHINDUCTOR_COMPILE_THREADS": "1"}
        with (
            patch.dict(os.environ, settings),
            ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool,
            contextlib.suppress(BrokenExecutor),
        ):
            for name, config in jobs:
                pool.submit(run_once, build, name, config)
