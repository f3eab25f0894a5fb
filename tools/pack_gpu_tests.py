#!/usr/bin/env python3
"""Build the tests, examples, benchmark, tools and fuzzer, and pack them for `run_gpu_tests.py`."""

import argparse
import io
import json
import lzma
import re
import tarfile

from cargo_build import ROOT, Program, build
from run_gpu_tests import ARCHIVE, FORMAT_VERSION, MANIFEST

# Every program holds the compiler, so a window that spans a few of them saves much.
COMPRESSION = {"id": lzma.FILTER_LZMA2, "preset": 2, "dict_size": 32 << 20}


def tests_needing_cargo(binary: Program) -> list[str]:
    """The names of the tests that call trybuild. Where a module imports it, that module's path."""
    folder = binary.source.parent
    files = folder.rglob("*.rs") if binary.source.name == "main.rs" else [binary.source]
    names = []
    for file in files:
        parts = () if file == binary.source else file.relative_to(folder).with_suffix("").parts
        module = "".join(f"{part}::" for part in parts if part != "mod")
        text = file.read_text()
        for use in re.finditer("trybuild::", text):
            functions = re.findall(r"\bfn (\w+)", text[: use.start()])
            names.append(module + "".join(functions[-1:]))
    return names


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", default="release", help="cargo's profile; `release` strips")
    args = parser.parse_args()
    # One selection of packages gives one set of features, so that nothing is built twice.
    built = build(
        *("--package=tile-jit", "--package=tile-kernels", "--package=tile-fuzz"),
        *("--package=tile-array", "--package=tile-files", "--package=tile-differential"),
        "--package=tile-frame",
        *("--package=tile-examples", "--package=tile-bench", "--package=tile-tools"),
        f"--profile={args.profile}",
        *("--examples", "--bins", "--test=*", "--features=report,nccl"),
    )
    programs = []
    ARCHIVE.parent.mkdir(exist_ok=True)
    unfinished = ARCHIVE.with_suffix(".part")
    with (
        lzma.open(unfinished, "wb", filters=[COMPRESSION]) as stream,
        tarfile.open(fileobj=stream, mode="w", dereference=True) as archive,
    ):
        for program in built:
            skipped = tests_needing_cargo(program) if program.kind == "test" else []
            # The fuzzer's own tests do not follow TILE_DEVICE.
            if program.source == ROOT / "tile-fuzz/tests/random.rs":
                continue
            file = f"{program.kind}s/{program.name}"
            archive.add(program.path, file)
            programs.append({"kind": program.kind, "file": file, "skipped": skipped})
        manifest = json.dumps({"version": FORMAT_VERSION, "programs": programs}).encode()
        entry = tarfile.TarInfo(MANIFEST)
        entry.size = len(manifest)
        archive.addfile(entry, io.BytesIO(manifest))
    unfinished.replace(ARCHIVE)
    size = ARCHIVE.stat().st_size / 2**20
    print(f"{ARCHIVE.relative_to(ROOT)}: {len(programs)} programs in {size:.1f} MiB")


if __name__ == "__main__":
    main()
