#!/usr/bin/env bash
# Lints the feature `python` and the field suites' kernels. Builds the wheel of examples/python,
# installs it in the virtual environment that the first argument names, and tests it. Other arguments
# go to pytest.
set -euo pipefail
bin=$(cd "${1:?name a virtual environment}/bin" && pwd)
cd "$(dirname "$0")/../examples/python"
pip=("$bin/pip" install --quiet --disable-pip-version-check --no-compile)
wheels=$(mktemp -d)
trap 'rm -rf "$wheels"' EXIT

"${pip[@]}" "maturin~=1.16" maturin-import-hook "pytest~=9.2" "numpy~=2.2" "dask[array,distributed]==2026.11.0"
"$bin/maturin" build --quiet --interpreter "$bin/python" --compatibility linux --out "$wheels"
PYO3_PYTHON=$bin/python cargo clippy -p tile-example -p tile-field --features python -- -D warnings
"${pip[@]}" --force-reinstall --no-deps "$wheels"/*.whl
"$bin/pytest" -p no:cacheprovider "${@:2}"
