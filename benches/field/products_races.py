"""Random matmuls, decoding that the compiler splits by itself, and mxfp4. See `race.py`."""

import math
import random
from functools import partial

import serving
import torch
import torch.nn.functional as F
import training
from race import DEVICE, WORKLOADS, Race, main, size, workload
from torch import Tensor

PROBLEMS, LEAST_SIZE, GREATEST_SIZE = 100, 64, 16384
ORDERS = ("nn", "nt", "tn", "tt")


def randn(*shape: int) -> Tensor:
    return torch.randn(*shape, dtype=torch.bfloat16, device=DEVICE)


def matrix(rows: int, columns: int, order: str) -> Tensor:
    return randn(columns, rows).t() if order == "t" else randn(rows, columns)


def product(sizes: list[int], order: str) -> Race:
    m, n, k = size(sizes, [each % 56 + 8 for each in sizes])
    return Race(
        lambda: (matrix(m, k, order[0]), matrix(k, n, order[1])),
        lambda a, b: a.float() @ b.float(),
        {"tile": training.matmul, "torch": torch.matmul},
    )


def add_products() -> None:
    """Sizes are log-uniform, in multiples of 8."""
    draws = random.Random(0)
    ends = math.log(LEAST_SIZE), math.log(GREATEST_SIZE)
    for at in range(PROBLEMS):
        sizes = [8 * round(math.exp(draws.uniform(*ends)) / 8) for _ in "mnk"]
        order = ORDERS[at % len(ORDERS)]
        WORKLOADS[f"mm_{'x'.join(map(str, sizes))}_{order}"] = partial(product, sizes, order)


add_products()


@workload
def plain_decode_32k() -> Race:
    """The rival is Tile's own kernel that is split by hand."""
    (heads, keys, parts), scale = size((8, 32768, 32), (2, 500, 4)), 128**-0.5
    length = torch.tensor([keys], dtype=torch.int32, device=DEVICE)

    def split_by_hand(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        means = torch.empty(heads, 4, parts, 128, device=DEVICE)
        logs = torch.empty(heads, 4, parts, device=DEVICE)
        serving.decode_parts(q, k, v, length, means, logs, scale)
        return serving.decode_merge(means.flatten(0, 1), logs.flatten(0, 1))

    return Race(
        lambda: (randn(heads, 4, 128), randn(heads, keys, 128), randn(heads, keys, 128)),
        lambda *qkv: F.scaled_dot_product_attention(*(each.float() for each in qkv)),
        {"tile": lambda *qkv: serving.plain_decode(*qkv, scale), "split_by_hand": split_by_hand},
    )


@workload
def mxfp4_16_rows() -> Race:
    """Llama-3-8B's gate and up product. cuBLAS gets the same weights in bf16."""
    n, k = size((28672, 4096), (72, 320))
    sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device=DEVICE)
    numbers = torch.cat([sizes, -sizes])

    def make() -> tuple[Tensor, ...]:
        pairs = torch.randint(256, (n, k // 2), dtype=torch.uint8, device=DEVICE)
        scales = torch.randint(120, 125, (n, k // 32), dtype=torch.uint8, device=DEVICE)
        blocks = numbers[torch.stack([pairs & 15, pairs >> 4], 2).int()].view(n, -1, 32)
        # These ride along, and do not count towards the rotated bytes.
        pairs.dense = (blocks * torch.exp2(scales - 127.0)[..., None]).view(n, k).bfloat16()
        return randn(16, k), pairs, scales

    return Race(
        make,
        lambda x, pairs, _: x.float() @ pairs.dense.float().T,
        {"tile": serving.mxfp4_linear, "cublas_bf16": lambda x, pairs, _: x @ pairs.dense.T},
    )


if __name__ == "__main__":
    main()
