"""Every workload by name, and a way to compile their sweeps ahead of the timing."""

import contextlib
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import torch
from library_workloads import LIBRARY_WORKLOADS
from model_workloads import MODEL_WORKLOADS
from workloads import WORKLOADS, Config, Workload

SUITE = WORKLOADS | MODEL_WORKLOADS | LIBRARY_WORKLOADS
# Each process holds a workload's arguments on the GPU, and a copy of PyTorch on the host.
MAX_PROCESSES = 12


def candidates(name: str, work: Workload, tuned: dict[str, Config]) -> list[Config]:
    return [tuned[name]] if name in tuned else work.space


def run_once(name: str, config: Config) -> None:
    work = SUITE[name]()
    assert work.triton is not None
    work.triton(*work.make(), **config)
    torch.cuda.synchronize()
    torch.cuda.empty_cache()


def precompile(names: list[str], tuned: dict[str, Config]) -> None:
    """Failures are left to the timed run, which meets them again and reports them."""
    processes = min(MAX_PROCESSES, os.cpu_count() or 1)
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        for name in names:
            with contextlib.suppress(Exception):
                for config in candidates(name, SUITE[name](), tuned):
                    pool.submit(run_once, name, config)
