#!/usr/bin/env python3
"""Build the GPU benchmark and the field suites, and pack them for a machine that has no Rust.

There, run `tar -xf dist/benchmark.tar.xz` at the root of a checkout. That puts each file where the
scripts under benches/ look for it.
"""

import argparse
import os
import tarfile

from cargo_build import ROOT, build

ARCHIVE = ROOT / "dist/benchmark.tar.xz"
FIELD = "benches/field"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", default="release", help="cargo's profile; `release` strips")
    profile = f"--profile={parser.parse_args().profile}"
    # Two builds, since a program that shared the feature `python` would need libpython.
    programs = build(profile, "--package=tile-bench")
    os.environ["PYO3_BUILD_EXTENSION_MODULE"] = "1"
    build(profile, "--package=tile-field", "--features=python")
    library = programs[0].path.with_name("libtile_field.so")

    ARCHIVE.parent.mkdir(exist_ok=True)
    unfinished = ARCHIVE.with_suffix(".part")
    with tarfile.open(unfinished, "w:xz", preset=2, dereference=True) as archive:
        for program in programs:
            archive.add(program.path, f"target/release/{program.name}")
        archive.add(library, f"{FIELD}/{library.name}")
        for races in sorted((ROOT / FIELD).glob("*_races.py")):
            link = tarfile.TarInfo(f"{FIELD}/{races.name.removesuffix('_races.py')}.abi3.so")
            link.type, link.linkname = tarfile.SYMTYPE, library.name
            archive.addfile(link)
    unfinished.replace(ARCHIVE)
    print(f"{ARCHIVE.relative_to(ROOT)}: {ARCHIVE.stat().st_size / 2**20:.1f} MiB")


if __name__ == "__main__":
    main()
