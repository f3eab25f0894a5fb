import ast
import inspect
import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
import reference
import tile_example as te
from numpy.testing import assert_allclose, assert_array_equal
from reference import random

VIEWS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "dense": lambda x: x,
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-1, ::-2],
    "offset": lambda x: x[3:, 1:-2],
    "broadcast and read-only": lambda x: np.broadcast_to(x[0], x.shape),
    "empty": lambda x: x[:0],
}


def python(code: str, **environment: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-c", f"import os, numpy as np, tile_example as te\n{code}"]
    env = os.environ | environment
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("view", VIEWS)
def test_an_input_may_have_any_strides(view: str) -> None:
    u = VIEWS[view](random(19, 23))
    out = te.heat_step(u, 0.2)
    assert type(out) is np.ndarray and out.dtype == np.float32 and out.shape == u.shape
    assert_allclose(out, reference.heat_step(u, 0.2), atol=1e-5)


def test_an_output_is_written_in_place_and_its_gaps_are_not() -> None:
    table = random(9, 22)
    before, u, out = table.copy(), table[:, 0::2], table[::-1, 1::2]
    assert te.heat_step(u=u, alpha=0.1, out=out) is out
    assert_array_equal(u, before[:, 0::2])
    assert_allclose(out, reference.heat_step(u, 0.1), atol=1e-5)


@pytest.mark.parametrize("dtype, tolerance", [(np.float32, 1e-5), (np.float16, 2e-3)])
def test_the_arrays_choose_the_type(dtype: type, tolerance: float) -> None:
    x = random(5, 37).astype(dtype)
    y = te.softmax(x, out=None)
    assert y.dtype == dtype
    assert_allclose(y, reference.softmax(x), rtol=tolerance)


def test_tuning_updates_an_array_once_and_a_slice_has_any_rank() -> None:
    x, y = random(3, 4, 50), np.ones(600, np.float32)
    assert te.saxpy(2, x, y) is None
    assert_allclose(y, 2 * x.ravel() + 1, atol=1e-6)
    te.saxpy(np.float32(-1), None, y)
    assert_allclose(y, 2 * x.ravel(), atol=1e-6)


def test_flags_and_several_results() -> None:
    x, given = random(6, 11).astype(np.float64), np.zeros(6, np.int64)
    values, positions = te.row_extremes(x, True)
    assert_array_equal(values, x.max(axis=1), strict=True)
    assert_array_equal(positions, x.argmax(axis=1), strict=True)
    assert te.row_extremes(x, greatest=False, positions=given)[1] is given
    assert_array_equal(given, x.argmin(axis=1))


@pytest.mark.parametrize("rows", [0, 1, 70])
def test_a_returned_array_starts_at_zero_and_a_given_one_as_it_is(rows: int) -> None:
    x = np.ones((rows, 100), np.int32)
    for _ in range(3):
        # NumPy gives the memory of a small array that was just freed to the next of its size.
        np.full(100, 7, np.int32)
        assert te.column_sums(x).tolist() == [rows] * 100
    assert te.column_sums(x, out=np.full(100, 7, np.int32)).tolist() == [rows + 7] * 100


def test_integers() -> None:
    sums = np.zeros(3, np.int32)
    te.chunk_sums(np.arange(8, dtype=np.int32), sums, np.int64(3), -(2**31))
    assert sums.tolist() == [n - 2**31 for n in (3, 12, 13)]


def test_no_array_is_kept() -> None:
    x = random(4, 4)
    with pytest.raises(ValueError):
        te.softmax(x, out=x)
    references = [weakref.ref(x), weakref.ref(te.softmax(x))]
    del x
    assert [reference() for reference in references] == [None, None]


def test_other_threads_run_meanwhile() -> None:
    """Only a thread that runs during the call can see its output partly written."""
    x, sums = np.ones(2**16, np.int32), np.zeros(64, np.int32)
    seen = False
    for _ in range(50):
        sums[:] = 0
        thread = threading.Thread(target=te.chunk_sums, args=(x, sums, 1024, 0))
        thread.start()
        while thread.is_alive():
            seen |= len(set(sums.tolist())) == 2
        if seen:
            break
    assert seen


@pytest.mark.parametrize("named, used", [("sim:sm_90", "sim:sm_90"), ("cuda:0", "cpu")])
def test_tile_device_chooses_among_the_hosts_devices(named: str, used: str) -> None:
    code = "print(te.row_extremes(np.array([[1.0, 3.0, 2.0]]), True)[1])"
    ran = python(code, TILE_DEVICE=named, TILE_LOG="1")
    assert ran.stdout == "[1]\n" and f" {used}" in ran.stderr, ran.stderr


def test_an_unknown_device_is_an_error() -> None:
    ran = python("te.saxpy(1, None, np.ones(1, 'f'))", TILE_DEVICE="abacus")
    assert "RuntimeError" in ran.stderr and "TILE_DEVICE: unknown device `abacus`" in ran.stderr


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_forked_child_gets_an_error_and_does_not_hang() -> None:
    call = "te.saxpy(1, None, np.ones(1, 'f'))"
    assert "`spawn`" in python(f"{call}\nos.wait() if os.fork() else {call}").stderr


def test_the_stubs_are_the_generated_ones() -> None:
    stubs = Path(te.__file__).with_name("_kernels.pyi").read_text()
    assert stubs == te._kernels.type_stubs()
    classes = {it.name: it for it in ast.parse(stubs).body if isinstance(it, ast.ClassDef)}
    for name in set(te.__all__) - {"load_tuning", "save_tuning"}:
        args, spec = classes[f"_{name}"].body[0].args, inspect.getfullargspec(getattr(te, name))
        assert [arg.arg for arg in args.args] == ["self", *spec.args]
        assert [arg.arg for arg in args.kwonlyargs] == spec.kwonlyargs
    assert te.softmax.__doc__ == "The softmax of each row."
