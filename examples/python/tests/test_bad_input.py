import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
import reference
import tile_example as te
from numpy.lib.stride_tricks import as_strided
from reference import random


class Foreign:
    """An array of a library that Tile does not know, which claims to be on some device."""

    def __init__(self, array: np.ndarray, device: tuple[int, int] = (1, 0)) -> None:
        self.array, self.claimed = array, device

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.claimed

    def __dlpack__(self, **options: Any) -> object:
        return self.array.__dlpack__(**options)


class Unversioned(Foreign):
    def __dlpack__(self, stream: None = None) -> object:
        return self.array.__dlpack__()


class Copying(Foreign):
    def __dlpack__(self, **options: Any) -> object:
        return self.array.__dlpack__(**options | {"copy": True})


class Frozen(Foreign):
    """Its library's new arrays are read-only too."""

    float32, device = np.float32, "cpu"

    def __array_namespace__(self) -> object:
        return self

    def empty(self, shape: tuple[int, ...], **options: Any) -> Foreign:
        return Frozen(read_only(np.empty(shape, **options)))


def read_only(array: np.ndarray) -> np.ndarray:
    return as_strided(array, writeable=False)


def misaligned() -> np.ndarray:
    return np.zeros(4 * 24 + 1, np.uint8)[1:].view(np.float32).reshape(4, 6)


def sums(chunk: object, start: object) -> None:
    te.chunk_sums(np.ones(8, np.int32), np.zeros(2, np.int32), chunk, start)


Call = Callable[[np.ndarray, np.ndarray], object]
CASES: dict[type[Exception], dict[str, Call]] = {
    TypeError: {
        "`x` must be an array that has `__dlpack__`, and is a `list`": lambda x, y: te.softmax([]),
        "`y` must be an array that has `__dlpack__`": lambda x, y: te.saxpy(1, x, None),
        "`x` must hold float32 or float16 or bfloat16, and holds float64": lambda x, y: te.softmax(
            x.astype(float), out=y
        ),
        "`out` must hold float16, and holds float32": lambda x, y: te.softmax(x.astype("e"), out=y),
        "`u` must hold float32, and holds complex64": lambda x, y: te.heat_step(x + 0j, 1, out=y),
        "`alpha` must be a scalar of float32": lambda x, y: te.heat_step(x, "hot", out=y),
        "`chunk` must be a scalar of uint64": lambda x, y: sums(1.5, 0),
        "`greatest` must be a scalar of bool": lambda x, y: te.row_extremes(x, "yes"),
        "required positional argument: 'alpha'": lambda x, y: te.heat_step(x, out=y),
    },
    OverflowError: {
        "`chunk` does not fit uint64": lambda x, y: sums(-1, 0),
        "`start` does not fit int32": lambda x, y: sums(4, 2**31),
    },
    ValueError: {
        "`x` must have rank 2, and its shape is [6]": lambda x, y: te.softmax(x[0], out=y),
        "the axis `R` is 3 in `x`": lambda x, y: te.softmax(x[:3], out=y),
        "`x` must be contiguous": lambda x, y: te.saxpy(1, x[::-1], y),
        "`y` must be contiguous": lambda x, y: te.saxpy(1, x, y.T),
        "`y` cannot be written: it is read-only": lambda x, y: te.saxpy(1, x, read_only(y)),
        "`y` cannot be written: its library's DLPack is older than 1.0": lambda x, y: te.saxpy(
            1, x, Unversioned(y)
        ),
        "`y` cannot be written: its library gave a copy": lambda x, y: te.saxpy(1, x, Copying(y)),
        "`out` cannot be written: it is read-only": lambda x, y: te.softmax(Frozen(x)),
        "`out` is written, and may overlap `x`": lambda x, y: te.softmax(y[1:], out=y[:-1]),
        "`out`: it cannot be written": lambda x, y: te.softmax(x, out=as_strided(y, None, (4, 4))),
        "`x`: the address": lambda x, y: te.softmax(misaligned(), out=y),
        "`y` is on cuda:1, and `x` is on the host": lambda x, y: te.saxpy(1, x, Foreign(y, (2, 1))),
        "`x` is on the DLPack device (8, 0)": lambda x, y: te.softmax(Foreign(x, (8, 0)), out=y),
    },
    BufferError: {
        "`x` cannot be shared over DLPack": lambda x, y: te.softmax(x.astype(">f4"), out=y),
    },
    AssertionError: {"`sums` is too short": lambda x, y: sums(1, 0)},
    MemoryError: {
        "`out` cannot be allocated": lambda x, y: te.softmax(np.broadcast_to(x[0], (2**56, 6))),
    },
    RuntimeError: {
        "kernel `chunk_sums` panicked: attempt to divide by zero": lambda x, y: sums(0, 0),
        "`out` cannot be allocated": lambda x, y: te.softmax(Foreign(x)),
    },
}


@pytest.mark.parametrize("kind, says", [(kind, says) for kind in CASES for says in CASES[kind]])
def test_the_error_names_the_cause_and_nothing_is_written(kind: type[Exception], says: str) -> None:
    x, y = random(4, 6), np.full((4, 6), 7, np.float32)
    with pytest.raises(kind, match=re.escape(says)):
        CASES[kind][says](x, y)
    assert (x == random(4, 6)).all() and (y == 7).all()
    np.testing.assert_allclose(te.softmax(x), reference.softmax(x), rtol=1e-5)


def test_any_library_may_be_read_and_a_versioned_one_written() -> None:
    y = np.ones(3, np.float32)
    te.saxpy(2, Unversioned(np.arange(3, dtype=np.float32)), Foreign(y))
    assert y.tolist() == [1, 3, 5]
