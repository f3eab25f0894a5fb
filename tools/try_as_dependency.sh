#!/usr/bin/env bash
# Packages the workspace, and builds and runs a crate outside it against those packages. It shows that
# they are complete, and that the macros need no other dependency.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

# The build below takes the place of cargo's own check, which would build the packages once more.
(cd "$root" && cargo package --quiet --workspace --no-verify --allow-dirty --target-dir "$folder")
for package in "$folder"/package/*.crate; do
    tar -xzf "$package" -C "$folder"
done
version=$(cd "$folder" && echo tile-jit-*)
version=${version#tile-jit-}

mkdir -p "$folder/user/src/bin"
cd "$folder/user"
cat > Cargo.toml <<TOML
[package]
name = "user"
version = "0.0.0"
edition = "2021"

[patch.crates-io]
$(for name in tile-{codegen,ir,jit,macros,runtime,sim}; do
    echo "$name.path = '../$name-$version'"
done)

[dependencies]
tile-jit = "$version"
TOML
programs=(saxpy matmul control)
for program in "${programs[@]}"; do
    cp "$root/examples/$program.rs" src/bin/
done

export CARGO_TARGET_DIR=$folder/target
cargo fetch --quiet
if grep --extended-regexp '^name = "(melior|mlir-sys|gemm|matrixmultiply|arrow-.*|parquet)"' Cargo.lock; then
    echo "A crate that asks for neither \`mlir\` nor frames must not need these." >&2
    exit 1
fi
SECONDS=0
cargo build --quiet
echo "The user's crate built from clean in $SECONDS s."
sed --in-place 's/+ y.load(i)/+ 1.0 * y.load(i)/' src/bin/saxpy.rs
TIMEFORMAT="After an edit of a kernel, it built in %1R s."
time cargo build --quiet
for program in "${programs[@]}"; do
    cargo run --quiet --bin "$program"
done

echo "tile-kernels.path = '../tile-kernels-$version'" >> Cargo.toml
cargo build --quiet --package tile-kernels

# A user's own choice of cudarc's features must not clash with ours. A check links nothing.
sed --in-place '/^tile-kernels/d; /^tile-jit = /d' Cargo.toml
cat >> Cargo.toml <<TOML
tile-jit = { version = "$version", default-features = false }
cudarc = { version = "0.19", default-features = false }
TOML
cp "$root/examples/cudarc_slices.rs" src/bin/
cargo check --quiet --bin cudarc_slices --features cudarc/cuda-12080,cudarc/dynamic-loading
cargo check --quiet --bin cudarc_slices --features cudarc/cuda-13000,cudarc/dynamic-linking
cargo check --quiet --bin cudarc_slices \
    --features tile-jit/nccl,cudarc/nccl-02027,cudarc/cuda-12080,cudarc/dynamic-loading

# With a toolkit that cudarc does not know, both ways of choosing a version in docs/guide/installing.md work.
mkdir "$folder/bin"
printf '#!/bin/sh\nprintf "\\n\\n\\nCuda compilation tools, release 99.0, V99.0.0\\n"\n' > "$folder/bin/nvcc"
chmod +x "$folder/bin/nvcc"
PATH=$folder/bin:$PATH cargo check --quiet --bin saxpy --features tile-jit/pin-cudarc
PATH=$folder/bin:$PATH CUDARC_CUDA_VERSION=13000 cargo check --quiet --bin saxpy
# Both at once cannot work, and the error says so.
clash=$(CUDARC_CUDA_VERSION=13000 cargo check --quiet --features tile-jit/pin-cudarc 2>&1 || true)
grep --quiet "unset the variable" <<< "$clash"
