"""The parallel algorithms and the FFT. Their peers are PyTorch, CUB and cuFFT."""

import math
from collections.abc import Callable

import cub
import torch
from torch import Tensor
from workloads import Workload, inductor, randn


def run_cub(name: str, *arrays: Tensor) -> None:
    """The first array has the algorithm's length. Within a graph, the allocation takes no time."""
    stream = torch.cuda.current_stream().cuda_stream
    rest = (arrays[0].numel(), stream, [array.data_ptr() for array in arrays])
    scratch = torch.empty(cub.call(name, (0, 0), *rest), device="cuda", dtype=torch.uint8)
    cub.call(name, (scratch.data_ptr(), scratch.numel()), *rest)


def uniform(n: int) -> Tensor:
    return torch.rand(n, device="cuda")


def integers(n: int, dtype: torch.dtype) -> Tensor:
    limits = torch.iinfo(dtype)
    return torch.randint(limits.min, limits.max + 1, (n,), device="cuda", dtype=dtype)


def total(n: int) -> Workload:
    def with_cub(x: Tensor) -> Tensor:
        run_cub("sum", x, out := x.new_empty(()))
        return out

    peers = {"torch": torch.sum, "inductor": inductor(lambda x: x.sum()), "cub": with_cub}
    return Workload(
        4 * n, "GB/s", lambda: (uniform(n),), lambda x: x.double().sum(), peers, tolerance=1e-3
    )


def scan(n: int) -> Workload:
    def with_cub(x: Tensor) -> Tensor:
        run_cub("scan", x, out := torch.empty_like(x))
        return out

    return Workload(
        8 * n,
        "GB/s",
        lambda: (uniform(n),),
        lambda x: x.double().cumsum(0),
        {
            "torch": lambda x: x.cumsum(0),
            "inductor": inductor(lambda x: x.cumsum(0)),
            "cub": with_cub,
        },
        tolerance=1e-3,
    )


def spmv(n: int) -> Workload:
    """Rows whose lengths follow a power law. PyTorch calls cuSPARSE."""

    def make() -> tuple[Tensor, ...]:
        lengths = (4 / (1 - uniform(n)) ** (1 / 1.3)).clamp(max=20000).long()
        rows = torch.repeat_interleave(lengths)
        columns = (rows + torch.randint_like(rows, -5000, 5000)) % n
        columns = ((rows * n + columns).sort().values % n).int()
        offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).int()
        return offsets, columns, uniform(len(rows)) - 0.5, uniform(n)

    def reference(offsets: Tensor, columns: Tensor, values: Tensor, x: Tensor) -> Tensor:
        return torch.segment_reduce((values * x[columns]).double(), "sum", offsets=offsets)

    def with_torch(offsets: Tensor, columns: Tensor, values: Tensor, x: Tensor) -> Tensor:
        return torch.sparse_csr_tensor(offsets, columns, values, (n, n)) @ x

    return Workload(n, "Grow/s", make, reference, {"torch": with_torch}, tolerance=1e-3)


def sort_pairs(n: int) -> Workload:
    """Keys of `i32` with values of `i64`. PyTorch can take only the keys' positions as values."""

    def with_torch(keys: Tensor, values: Tensor) -> Tensor:
        return keys.sort(stable=True)[1]

    def with_cub(keys: Tensor, values: Tensor) -> Tensor:
        run_cub("sort_pairs", keys, values, torch.empty_like(keys), out := torch.empty_like(values))
        return out

    return Workload(
        n,
        "Gkey/s",
        lambda: (integers(n, torch.int32), torch.arange(n, device="cuda")),
        with_torch,
        {"torch": with_torch, "cub": with_cub},
        tolerance=0,
    )


def histogram(n: int) -> Workload:
    """PyTorch's `bincount` waits for the device, so a graph cannot hold it."""

    def with_cub(x: Tensor) -> Tensor:
        run_cub("histogram", x, out := x.new_empty(256, dtype=torch.int32))
        return out

    return Workload(
        n,
        "GB/s",
        lambda: (integers(n, torch.uint8),),
        lambda x: x.bincount(minlength=256),
        {"cub": with_cub},
        tolerance=0,
    )


def select(n: int) -> Workload:
    """Keeps the positive half. PyTorch's `masked_select` also waits for the device."""

    def make() -> tuple[Tensor, ...]:
        x = randn(n)
        return x, torch.empty_like(x[x > 0])

    def with_cub(x: Tensor, out: Tensor) -> Tensor:
        run_cub("select", x, out, x.new_empty((), dtype=torch.int32))
        return out

    return Workload(6 * n, "GB/s", make, lambda x, out: x[x > 0], {"cub": with_cub}, tolerance=0)


def fft(rows: int, points: int) -> Workload:
    def transform(x: Tensor) -> Tensor:
        return torch.view_as_real(torch.fft.fft(torch.view_as_complex(x)))

    shape = (rows, points, 2)
    return Workload(
        8 * math.prod(shape),
        "GB/s",
        lambda: (randn(*shape),),
        lambda x: transform(x.double()),
        {"cufft": transform},
    )


LIBRARY_WORKLOADS: dict[str, Callable[[], Workload]] = {
    "sum": lambda: total(2**28),
    "scan": lambda: scan(2**28),
    "sort_pairs": lambda: sort_pairs(2**26),
    "histogram": lambda: histogram(2**28),
    "select": lambda: select(2**28),
    "spmv": lambda: spmv(2**21),
    "fft": lambda: fft(16384, 4096),
}
