"""Plants faults in a copy of the compiler, one at a time. Random programs must find each.

Usage: python3 tile-fuzz/plant.py [PROGRAMS [TEXT]]

With TEXT, it plants only the faults whose names hold it.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
WORK = ROOT / "target" / "planted"


class Fault(NamedTuple):
    """Text in a source file, and what breaks it."""

    name: str
    file: str
    right: str
    wrong: str


FAULTS = [
    Fault(
        "no barrier between a load and a later store",
        "tile-codegen/src/thread/barriers.rs",
        "(*writes || *also)",
        "(*writes || *also) && *writes",
    ),
    Fault(
        "no barrier for what a loop's last iteration left",
        "tile-codegen/src/thread/barriers.rs",
        "trailing(body, &mut left);",
        "trailing(&[], &mut left);",
    ),
    Fault(
        "the cp.async pipeline waits for one group too few",
        "tile-codegen/src/lower/pipeline.rs",
        "stages.saturating_sub(2)",
        "stages.saturating_sub(1)",
    ),
    Fault(
        "Hopper: no proxy fence between reading a stage and releasing it",
        "tile-codegen/src/passes/barriers.rs",
        "if let Filler::Tma(_) = pipeline.filler {",
        "if false {",
    ),
    Fault(
        "Hopper: one lane releases a stage that its warp still reads",
        "tile-codegen/src/passes/barriers.rs",
        "sequence.entries.push(Entry::New(ScheduledOp::WarpBarrier, inst.loc));",
        "",
    ),
    Fault(
        "Hopper: a stage is released before the wait for its wgmma",
        "tile-codegen/src/passes/mma_waits.rs",
        "sequence.dots.iter_mut().rfind(|dot| dot.reads.contains(&stage))",
        "sequence.dots.iter_mut().rfind(|_| false)",
    ),
    Fault(
        "Hopper: no fence between an mbarrier's initialisation and TMA",
        "tile-codegen/src/lower/pipeline.rs",
        "Val::TRUE, Opcode::FenceMbarrierInit",
        "Val::FALSE, Opcode::FenceMbarrierInit",
    ),
    Fault(
        "Hopper: the phase's parity does not flip when the pipeline wraps",
        "tile-codegen/src/lower/pipeline.rs",
        "wraps, flipped, parity)",
        "wraps, parity, parity)",
    ),
    Fault(
        "Hopper: no proxy fence between a shared store and wgmma",
        "tile-codegen/src/passes/barriers.rs",
        "sequence.entries.push(Entry::New(ScheduledOp::ProxyFence, loc));",
        "",
    ),
    Fault(
        "Hopper: no wgmma.fence after its registers are written",
        "tile-codegen/src/lower/wgmma.rs",
        "Val::TRUE, Opcode::WgmmaFence",
        "Val::FALSE, Opcode::WgmmaFence",
    ),
    Fault(
        "Hopper: a wait leaves one wgmma too many in flight",
        "tile-codegen/src/lower/wgmma.rs",
        "(outstanding as i64).into()",
        "(outstanding as i64 + 1).into()",
    ),
    Fault(
        "Hopper: no proxy fence between a shared store and a TMA store",
        "tile-codegen/src/lower/tma_store.rs",
        "self.proxy_fence();",
        "",
    ),
    Fault(
        "Hopper: the next program overwrites what a TMA store still reads",
        "tile-codegen/src/lower/tma_store.rs",
        "corners.chunks(count) {\n            self.drain_tma_stores();",
        "corners.chunks(count) {",
    ),
    Fault(
        "a masked copy is skipped, and leaves old bytes",
        "tile-codegen/src/lower/cp_async.rs",
        "self.b.effect(is_owner, opcode, &operands);",
        "let on = self.b.and(is_owner, place.guard); self.b.effect(on, opcode, &operands);",
    ),
    Fault(
        "a vector's alignment is overstated",
        "tile-codegen/src/lower/address.rs",
        "bytes <= 1 << self.align",
        "bytes <= 2 << self.align",
    ),
    Fault(
        "index -1 counts as in range",
        "tile-codegen/src/thread/builder.rs",
        "(CompareOp::Ge, index, Val::Imm(0))",
        "(CompareOp::Ge, index, Val::Imm(-1))",
    ),
    Fault(
        "a shuffle swaps the operands of an ordered reduction",
        "tile-codegen/src/lower/reduce.rs",
        "if combiner.commutative { Val::FALSE }",
        "if !combiner.reverse { Val::FALSE }",
    ),
    Fault(
        "a cast of NaN to a 64-bit integer is not 0",
        "tile-codegen/src/lower/cast.rs",
        "from == F64 || to.bytes() == 8",
        "from == F64",
    ),
    Fault(
        "bf16 ties round down on sm_75",
        "tile-codegen/src/lower/cast.rs",
        "[odd, Val::Imm(0x7FFF)]",
        "[odd, Val::Imm(0x7FFE)]",
    ),
    Fault(
        "a loop's counter wraps at the end of i64",
        "tile-codegen/src/lower/control.rs",
        "CompareOp::Gt, ElemType::U64, distance, step",
        "CompareOp::Lt, ElemType::I64, next, end",
    ),
    Fault(
        "an atomic's old value stays with one thread",
        "tile-codegen/src/lower/atomic.rs",
        "if layout.free_mask() == 0 {",
        "if layout.free_mask() < 32 {",
    ),
    Fault(
        "every holder of an element runs its closure",
        "tile-codegen/src/lower/for_each.rs",
        "if has_owners { layout.free_mask() } else { 0 }",
        "if has_owners { layout.free_mask() & 1 } else { 0 }",
    ),
    Fault(
        "loads of a mutable tensor are merged and hoisted",
        "tile-ir/src/optimize/fold.rs",
        "kernel.signature.tensors[tensor].mutable,",
        "kernel.signature.tensors[tensor].axes.is_empty(),",
    ),
]


def first_failure(programs: str) -> str | None:
    """Builds the copy, and gives the first line that reports a failure."""
    # What is rebuilt for each fault is left unoptimised.
    quick = [
        f"--config=profile.release.package.{name}.opt-level=0"
        for name in ("tile-codegen", "tile-runtime", "tile-jit")
    ]
    env = {**os.environ, "CARGO_TARGET_DIR": str(WORK / "target")}
    build = ["cargo", "build", "--quiet", "--release", "-p", "tile-fuzz", *quick]
    subprocess.run(build, cwd=WORK / "source", env=env, check=True)
    flags = ["--count", programs, "--max-failures", "1", "--shrink", "0"]
    ran = subprocess.run(
        [WORK / "target/release/tile-fuzz", *flags],
        capture_output=True,
        text=True,
        check=False,
    )
    found = re.search(r"^seed \d+ failed.*", ran.stdout, re.MULTILINE)
    return found[0] if found else None


def copy_sources(to: Path) -> None:
    """Copies the files that git does not ignore."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(command, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (to / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, to / name)


def main() -> int:
    """Gives 0 if the sound compiler passes and every fault is found."""
    programs = sys.argv[1] if len(sys.argv) > 1 else "3000"
    if not programs.isdigit():
        sys.exit(__doc__)
    faults = [fault for fault in FAULTS if " ".join(sys.argv[2:]) in fault.name]
    if not faults:
        sys.exit("no fault has that text in its name")
    for fault in faults:
        if (ROOT / fault.file).read_text().count(fault.right) != 1:
            sys.exit(f"{fault.file} no longer has `{fault.right}` once: update the fault")
    shutil.rmtree(WORK / "source", ignore_errors=True)
    copy_sources(WORK / "source")
    if failure := first_failure(programs):
        sys.exit(f"the compiler fails with no fault planted: {failure}")

    missed = 0
    for fault in faults:
        path = WORK / "source" / fault.file
        text = path.read_text()
        path.write_text(text.replace(fault.right, fault.wrong))
        failure = first_failure(programs)
        path.write_text(text)
        missed += failure is None
        print(f"{fault.name}: {(failure or 'MISSED')[:100]}", flush=True)
    print(f"{len(faults) - missed} of {len(faults)} faults found")
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
