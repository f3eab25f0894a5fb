"""With maturin's import hook, an edit of the Rust takes effect at the next import."""

import os
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

pytest.importorskip("maturin_import_hook", reason="maturin's import hook is not installed")
pytestmark = pytest.mark.skipif(not shutil.which("cargo"), reason="Rust is not installed")

TILE = Path(__file__).parents[3]

CARGO = f"""
[package]
name = "edited"
version = "0.1.0"
edition = "2024"

[lib]
crate-type = ["cdylib"]

[dependencies]
tile-jit = {{ path = "{TILE.as_posix()}", features = ["python"] }}

[profile.dev]
debug = false

[workspace]
"""

PYPROJECT = """
[build-system]
requires = ["maturin"]
build-backend = "maturin"

[project]
name = "edited"
version = "0.1.0"
"""

KERNEL = """
use tile::prelude::*;

#[tile::python(returns = [out])]
#[tile::jit]
fn scale<N: Dim>(x: &Tensor<f32, (N,)>, out: &mut Tensor<f32, (N,)>) {
    let n = N::program_tile::<32>(0);
    out.store(n, x.load(n) * 2.0);
}

tile::python_module!(edited: scale);
"""

SESSION = """
import importlib, pathlib, numpy, maturin_import_hook

def edit(old, new):
    source = pathlib.Path("src/lib.rs")
    source.write_text(source.read_text().replace(old, new))

maturin_import_hook.install()
edit("2.0", "3.0")
import edited

print(edited.scale(numpy.ones(1, "f"))[0])
edit("3.0", "4.0")
importlib.reload(edited)
print(edited.scale(numpy.ones(1, "f"))[0])
"""


def test_an_import_and_a_reload_rebuild(tmp_path: Path) -> None:
    project, environment = tmp_path / "project", tmp_path / "venv"
    (project / "src").mkdir(parents=True)
    for name, text in [
        ("Cargo.toml", CARGO),
        ("pyproject.toml", PYPROJECT),
        ("src/lib.rs", KERNEL),
    ]:
        (project / name).write_text(text)
    shutil.copy(TILE / "Cargo.lock", project)
    venv.create(environment, symlinks=True)
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "outer.pth").write_text("\n".join(site.getsitepackages()))
    path = [environment / "bin", Path(sys.executable).parent, os.environ["PATH"]]
    env = {name: value for name, value in os.environ.items() if name != "CONDA_PREFIX"} | {
        "VIRTUAL_ENV": str(environment),
        "PATH": os.pathsep.join(map(str, path)),
        "CARGO_TARGET_DIR": str(TILE / "target/import-hook"),
        "MATURIN_BUILD_DIR": str(tmp_path / "hook"),
    }

    def run(*command: str) -> str:
        ran = subprocess.run(command, cwd=project, env=env, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout

    run("maturin", "develop")
    assert run(str(environment / "bin/python"), "-c", SESSION).split() == ["3.0", "4.0"]
