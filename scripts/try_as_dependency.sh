#!/usr/bin/env bash
# Builds and runs a crate outside the workspace that depends on this checkout's last commit, by git
# URL, and on nothing else. It shows that the macros need no other dependency.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

# A repository of its own serves a shallow or detached checkout too.
git init --quiet "$folder/tile"
git -C "$root" archive HEAD | tar -x -C "$folder/tile"
git -C "$folder/tile" add --all
git -C "$folder/tile" -c user.name=test -c user.email=test@example.invalid -c commit.gpgsign=false \
    commit --quiet --message "Tile"

mkdir -p "$folder/user/src/bin"
cd "$folder/user"
cat > Cargo.toml <<TOML
[package]
name = "user"
version = "0.0.0"
edition = "2021"

[dependencies]
tile-jit = { git = "file://$folder/tile" }
TOML
programs=(saxpy matmul control)
for program in "${programs[@]}"; do
    cp "$folder/tile/examples/$program.rs" src/bin/
done

export CARGO_TARGET_DIR=$folder/target
cargo fetch --quiet
if grep --extended-regexp '^name = "(melior|mlir-sys|gemm|matrixmultiply)"' Cargo.lock; then
    echo "A crate that does not ask for the feature \`mlir\` must not need these." >&2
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
