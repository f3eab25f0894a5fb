"""Two ways to give Triton's autotuner its configurations. Without a GPU only the first runs."""

from collections.abc import Callable, Sequence
from typing import Any

import triton
from race import GPU
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor


def tuned(names: str, rows: Sequence[tuple[int, ...]], key: list[str], boxes: Any = None) -> Any:
    """A row is the values of `names`, warps and stages. `boxes` gives each descriptor's block."""

    def hook(args: dict[str, Any]) -> None:
        for name, box in boxes(args).items():
            args[name].block_shape = box

    configs = [
        triton.Config(dict(zip(names.split(), row)), row[-2], row[-1], pre_hook=boxes and hook)
        for row in rows
    ]
    return triton.autotune(configs if GPU else configs[:1], key=key)


def tuned_product(
    key: list[str],
    warps: Sequence[int],
    stages: Sequence[int] = (3,),
    keep: Callable[..., bool] = lambda **_: True,
    restore: list[str] | None = None,
    **lists: list[int],
) -> Any:
    """Every combination of `lists`, `warps` and `stages` that `keep` accepts."""
    rows: list[dict[str, int]] = [{}]
    for name, values in lists.items():
        rows = [row | {name: value} for row in rows for value in values]
    configs = [
        triton.Config(row, w, s)
        for row in rows
        for w in warps
        for s in stages
        if keep(warps=w, **row)
    ]

    def bench(call: Callable[[], Any], quantiles: Sequence[float]) -> Any:
        return triton.testing.do_bench(call, warmup=2, rep=12, quantiles=quantiles)

    return triton.autotune(
        configs if GPU else configs[:1], key, restore_value=restore, do_bench=bench
    )


def described(x: Tensor) -> TensorDescriptor:
    """Its block is a placeholder, which the `boxes` of `tuned` replace."""
    return TensorDescriptor(x, list(x.shape), list(x.stride()), [1] * (x.dim() - 1) + [16])


def flat(x: Tensor) -> TensorDescriptor:
    return described(x.flatten(0, -2))
