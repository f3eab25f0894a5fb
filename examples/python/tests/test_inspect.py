"""Reports, PTX, sweeps, pinned configurations and tuning files."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import reference
import tile_example as te

X = reference.random(5, 37)


def test_the_ptx_is_that_of_the_pinned_configuration_and_the_target() -> None:
    assert ".target sm_80" in te.softmax.ptx(X, target="sm_80")
    for warps in [4, 8]:
        assert f"ntid {32 * warps}" in te.softmax.with_config(warps=warps).ptx(X)
    with pytest.raises(ValueError, match="the target `sm_1` is none of sm_"):
        te.softmax.ptx(X, target="sm_1")


def test_a_report_needs_only_shapes() -> None:
    assert te.softmax.explain(("float32", (5, 37))) == te.softmax.explain(X)
    assert "softmax" in te.softmax.explain(X)


def test_a_report_covers_the_gradients_that_are_required() -> None:
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")
    x, weight = torch.ones(64, 37), torch.ones(37, requires_grad=True)
    report = te.gated_norm.explain(x, x, weight)
    assert "d_weight" in report and "d_gate" not in report
    assert "Saved by the forward pass" in report


def test_a_pinned_kernel_runs() -> None:
    pinned = te.softmax.with_config(BR=4).with_config(warps=8)
    np.testing.assert_allclose(pinned(X), reference.softmax(X), rtol=1e-5)
    config = pinned.prepare(X)
    assert (config["BR"], config["warps"]) == (4, 8)
    assert te.softmax.with_config(**config).ptx(X) == pinned.ptx(X)


def test_a_bad_field_is_named() -> None:
    with pytest.raises(TypeError, match="has no field `BX`: it has BR, "):
        te.softmax.with_config(BX=1)
    with pytest.raises(ValueError, match="`BR` is -1, and must be a whole number"):
        te.softmax.with_config(BR=-1)


def test_a_sweep_has_a_row_for_each_configuration_and_writes_nothing() -> None:
    out = np.ones_like(X)
    sweep = te.softmax.sweep(X, out=out)
    assert {row["config"]["BR"] for row in sweep} == {1, 4}
    assert all((row["seconds"] is None) == (row["skipped"] is not None) for row in sweep)
    assert "BR" in repr(sweep) and (out == 1).all()


def test_a_server_starts_from_a_tuning_file(tmp_path: Path) -> None:
    def run(code: str) -> subprocess.CompletedProcess[str]:
        start = "import numpy as np, tile_example as te; x = np.ones((5, 37), np.float32); "
        env = os.environ | {"TILE_CACHE_MB": "0", "TILE_DEVICE": "sim:sm_90"}
        command = [sys.executable, "-c", start + code]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    tuned = run("print(te.softmax.prepare(x)); te.save_tuning('winners.tuning')")
    load = "te.load_tuning('winners.tuning', on_miss='fail'); "
    served = run(load + "print(te.softmax.prepare(x)); te.heat_step(x, 0.1)")
    assert "BR" in tuned.stdout and served.stdout == tuned.stdout
    assert "heat_step" in served.stderr.splitlines()[-1]


def test_a_bad_tuning_file_is_named(tmp_path: Path) -> None:
    with pytest.raises(RuntimeError, match="absent.tuning"):
        te.load_tuning(tmp_path / "absent.tuning")
    with pytest.raises(ValueError, match="`on_miss`"):
        te.load_tuning(tmp_path / "absent.tuning", on_miss="guess")
