"""The instructions whose results are recorded on a GPU, and the inputs that they get.

A probe is a line of PTX that runs inside `probe.ptx`, which documents the registers.
"""

import math
import random
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass

INTEGERS = ["u8", "s8", "u16", "s16", "u32", "s32", "u64", "s64"]
ROUNDINGS = ["rn", "rz", "rm", "rp"]


@dataclass(frozen=True)
class Probe:
    """`ptx` runs on the input set `inputs`, and leaves `words` words of `result` values."""

    inputs: str
    result: str
    words: int
    ptx: str


def width(ty: str) -> int:
    """The bits of the register that holds a type."""
    if ty in ("e4m3x2", "e5m2x2"):
        return 16
    return 32 if ty.endswith("x2") or ty[-1] == "8" else int(ty[-2:])


def pack(ty: str, value: float) -> bytes:
    """The bytes of a float near `value`; too large a value becomes an infinity."""
    if ty == "bf16":
        return pack("f32", value)[2:]
    code = {"f16": "<e", "f32": "<f", "f64": "<d"}[ty]
    try:
        return struct.pack(code, float(value))
    except OverflowError:
        return struct.pack(code, math.copysign(math.inf, value))


def edge_floats() -> list[float]:
    """Ties, range limits and subnormals of every format and integer type, in both signs."""
    ties = [0.5, 1.5, 2.5, 1 + 2**-3, 1 + 2**-4, 1 + 3 * 2**-4, 1 + 2**-8, 1 + 3 * 2**-8]
    ties += [1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-24, 1 + 2**-11 + 2**-40, 1 + 2**-8 + 2**-40]
    limits = [127.5, 255.5, 448, 465, 57344, 61440, 32767.5, 65504, 65520, 65536]
    limits += [2.0**31, 2.0**32, 2.0**63, 2.0**64, 3.4028234e38, 1e300]
    tiny = [2**-9, 2**-10, 2**-17, 2**-24, 2**-25, 2**-126, 2**-127, 2**-149, 1e-310]
    values = [0.0, 1.0, math.inf, math.nan, *ties, *limits, *tiny]
    return values + [-value for value in values]


def input_sets() -> dict[str, list[bytes]]:
    """For each set, the bytes that each thread starts with: at most 40, the rest being zero."""
    rng = random.Random(1)
    edges = edge_floats()

    def floats(ty: str, threads: int, size: int, draw: Callable[[], float]) -> list[bytes]:
        count = size // len(pack(ty, 0))
        return [b"".join(pack(ty, draw()) for _ in range(count)) for _ in range(threads)]

    def mixed() -> float:
        return rng.choice(edges) if rng.random() < 0.4 else rng.gauss(0, 4)

    def fp8(lowest: int, highest: int) -> bytes:
        return bytes(rng.randint(lowest, highest) | rng.choice([0, 128]) for _ in range(24))

    def small() -> float:
        return rng.randint(-4, 4)

    def normal() -> float:
        return rng.gauss(0, 1)

    sets: dict[str, list[bytes]] = {}
    for ty in ["f16", "bf16", "f32", "f64"]:
        rows = floats(ty, 128, 3 * max(4, width(ty) // 8), mixed)
        for index, value in enumerate(edges):
            first = pack(ty, value)
            rows[index] = first + rows[index][len(first) :]
        # Pairs of zeros and of subnormals, which random draws seldom make.
        tiny = {"f16": 2**-20, "f64": 1e-310}.get(ty, 2**-130)
        for index, pair in enumerate([(0.0, -0.0), (-0.0, 0.0), (tiny, tiny), (1.0, -1.0)]):
            operands = [pack(ty, value) * max(1, 32 // width(ty)) for value in (*pair, pair[1])]
            rows[-1 - index] = b"".join(operands)
        sets[ty] = rows
        for name, draw in [("whole", small), ("normal", normal)]:
            factors = floats(ty, 32, 24, draw)
            sums = floats("f64" if ty == "f64" else "f32", 32, 16, draw)
            sets[f"{ty}-{name}"] = [a + b for a, b in zip(factors, sums)]
    sets["f16-only"] = floats("f16", 32, 40, lambda: rng.randint(-2, 2))
    sets["angles"] = floats("f32", 128, 4, lambda: rng.uniform(-math.pi, math.pi))
    for name, lowest, highest in [("e4m3", 0x30, 0x47), ("e5m2", 0x38, 0x43)]:
        sets[name] = [fp8(lowest, highest) + sums for sums in floats("f32", 32, 16, small)]
    sets["bytes"] = [bytes([2 * thread, 2 * thread + 1]) for thread in range(128)]
    sets["random"] = [rng.randbytes(40) for _ in range(32)]

    limits = [0, 1, 127, 128, 255, 256, 257, 2049, 2051, 32767, 32768, 65519, 65520, 65535]
    limits += [2**24 + 1, 2**24 + 3, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**53 + 1, 2**63 - 1]
    limits += [2**63, 2**40 + 2**32 + 1, 2**60 + 2**36 + 1]
    numbers = limits + [-number for number in limits] + [rng.getrandbits(64) for _ in range(14)]
    sets["integers"] = [struct.pack("<Q", number % 2**64) for number in numbers]
    counts = [0, 1, 5, 8, 15, 16, 17, 24, 31, 32, 33, 63, 64, 65, 255, 260]
    sets["fields"] = [
        rng.randbytes(16) + struct.pack("<II", counts[thread % 16], rng.choice(counts))
        for thread in range(64)
    ]
    return sets


def scalar(inputs: str, opcode: str, result: str, sources: str) -> Probe:
    """A probe of one instruction with one destination, of type `result`."""
    bits = width(result)
    ptx = {
        16: f"{opcode} %oh, {sources}; cvt.u32.u16 %o0, %oh;",
        32: f"{opcode} %o0, {sources};",
        64: f"{opcode} %ol0, {sources}; mov.b64 {{%o0, %o1}}, %ol0;",
    }[bits]
    return Probe(inputs, result, max(1, bits // 32), ptx)


def registers(ty: str, count: int = 1) -> str:
    """The first `count` input registers of a type's width."""
    prefix = {16: "%h", 32: "%i", 64: "%l"}[width(ty)]
    return ", ".join(f"{prefix}{index}" for index in range(count))


def convert(modifiers: str, to: str, source: str) -> Probe:
    """A probe of `cvt` on the edge cases of the source type."""
    inputs = "integers" if source in INTEGERS else source.removesuffix("x2")
    count = 2 if to.endswith("x2") and source == "f32" else 1
    opcode = f"cvt{modifiers}.{to}.{source}"
    return scalar("bytes" if source[0] == "e" else inputs, opcode, to, registers(source, count))


def conversions() -> Iterator[Probe]:
    for to in INTEGERS:
        yield from (convert(".rzi", to, source) for source in ["f32", "f64"])
    for source in ["f16", "bf16"]:
        yield from (convert(".rzi", to, source) for to in ["s16", "u32", "s64"])
    for mode in ["rni", "rmi", "rpi"]:
        yield from (convert(f".{mode}", to, "f32") for to in ["s32", "f32"])
    yield from (convert(".rni", ty, ty) for ty in ["f16", "bf16", "f64"])
    for mode in ROUNDINGS:
        for to, source in [("f16", "f32"), ("bf16", "f32"), ("f32", "f64")]:
            yield convert(f".{mode}", to, source)
        for to, source in [("f16", "s32"), ("f32", "s64"), ("f64", "u64")]:
            yield convert(f".{mode}", to, source)
    for to, source in [("f16", "f64"), ("bf16", "f64"), ("bf16", "s32"), ("bf16", "u64")]:
        yield convert(".rn", to, source)
    for to, source in [("f32", "s8"), ("f32", "u32"), ("f16", "bf16"), ("bf16", "f16")]:
        yield convert(".rn", to, source)
    for to, source in [("f32", "f16"), ("f32", "bf16"), ("f64", "f32"), ("s8", "u32")]:
        yield convert("", to, source)
    for to, source in [("u64", "s8"), ("s64", "u16"), ("u8", "s64")]:
        yield convert("", to, source)
    for to, source in [("s8", "s32"), ("u8", "s32"), ("s32", "u32"), ("u32", "s64")]:
        yield convert(".sat", to, source)
    for to in ["f16x2", "bf16x2"]:
        yield from (convert(mode, to, "f32") for mode in [".rn", ".rn.relu", ".rn.satfinite"])
    yield from (convert(mode, "tf32", "f32") for mode in [".rna", ".rn", ".rz"])
    for fp8 in ["e4m3x2", "e5m2x2"]:
        yield from (convert(".rn.satfinite", fp8, source) for source in ["f32", "f16x2"])
        yield convert(".rn", "f16x2", fp8)
    yield from [convert(".sat", "f32", "f32"), convert(".ftz", "f64", "f32")]
    yield from [convert(".rpi.ftz", "s32", "f32"), convert(".rn.ftz", "f32", "f64")]


def arithmetic(opcode: str, count: int, inputs: str = "") -> Probe:
    """A probe of a float instruction whose sources have its own type."""
    ty = opcode.rsplit(".", 1)[1]
    return scalar(inputs or ty.removesuffix("x2"), opcode, ty, registers(ty, count))


def float_arithmetic() -> Iterator[Probe]:
    for name in ["ex2", "lg2", "rcp", "sqrt", "rsqrt"]:
        yield from (arithmetic(f"{name}.approx{ftz}.f32", 1) for ftz in ["", ".ftz"])
    for name in ["sin", "cos"]:
        yield from (arithmetic(f"{name}.approx{ftz}.f32", 1, "angles") for ftz in ["", ".ftz"])
    for ty in ["f32", "f16", "f16x2", "bf16", "bf16x2"]:
        yield arithmetic(f"tanh.approx.{ty}", 1)
    for ty in ["f16", "f16x2", "ftz.bf16", "ftz.bf16x2"]:
        yield arithmetic(f"ex2.approx.{ty}", 1)
    for opcode in ["rcp.approx.ftz", "rsqrt.approx.ftz", "rsqrt.approx"]:
        yield arithmetic(f"{opcode}.f64", 1)
    for mode in ["approx", "approx.ftz", "full", "rn"]:
        yield arithmetic(f"div.{mode}.f32", 2)
    for mode in [*ROUNDINGS, "rn.ftz", "rn.sat"]:
        yield from [arithmetic(f"add.{mode}.f32", 2), arithmetic(f"fma.{mode}.f32", 3)]
    for ty in ["f16x2", "bf16x2"]:
        yield from (arithmetic(f"{name}.{ty}", 2) for name in ["sub.rn", "mul.rn", "max"])
        yield arithmetic(f"fma.rn.{ty}", 3)
    for opcode in ["min.f32", "max.f32", "max.NaN.f32", "min.f64", "copysign.f32"]:
        yield arithmetic(opcode, 2)
    yield from [arithmetic("sqrt.rn.f32", 1), arithmetic("rcp.rn.f32", 1)]
    for test in ["ne", "neu", "le", "gtu", "nan"]:
        yield Probe("f32", "u32", 1, f"setp.{test}.f32 %p, %i0, %i1; selp.u32 %o0, 1, 0, %p;")
    for space, cell in [("global", "[%out]"), ("shared", "[%mine]")]:
        for ty, add in [("f32", "add"), ("f16x2", "add.noftz"), ("bf16x2", "add.noftz")]:
            ptx = f"st.{space}.b32 {cell}, %i0; red.{space}.{add}.{ty} {cell}, %i1;"
            yield Probe(ty.removesuffix("x2"), ty, 1, f"{ptx} ld.{space}.b32 %o0, {cell};")


def integer_arithmetic() -> Iterator[Probe]:
    for ty in ["b16", "b32", "b64"]:
        yield scalar("fields", f"shl.{ty}", ty, f"{registers(ty)}, %i4")
    for ty in ["s16", "u32", "s32", "s64"]:
        yield scalar("fields", f"shr.{ty}", ty, f"{registers(ty)}, %i4")
        yield scalar("random", f"mul.hi.{ty}", ty, registers(ty, 2))
    for ty in ["u32", "s32", "s64"]:
        yield scalar("fields", f"bfe.{ty}", ty, f"{registers(ty)}, %i4, %i5")
    for ty in ["b32", "b64"]:
        yield scalar("fields", f"bfi.{ty}", ty, f"{registers(ty, 2)}, %i4, %i5")
        yield scalar("integers", f"clz.{ty}", "u32", registers(ty))
        yield scalar("integers", f"brev.{ty}", ty, registers(ty))
    for mode in ["l.wrap", "l.clamp", "r.wrap", "r.clamp"]:
        yield scalar("fields", f"shf.{mode}.b32", "b32", "%i0, %i1, %i4")
    for ty in ["s16", "s32", "s64"]:
        for name in ["div", "rem"]:
            yield scalar("random", f"{name}.{ty}", ty, registers(ty, 2))
    yield scalar("random", "prmt.b32", "b32", "%i0, %i1, %i2")
    yield scalar("random", "lop3.b32", "b32", "%i0, %i1, %i2, 0xb4")


def vector(prefix: str, first: int, count: int) -> str:
    """`count` consecutive registers in braces."""
    return "{" + ", ".join(f"{prefix}{first + index}" for index in range(count)) + "}"


def mma(inputs: str, shape: str, types: str, counts: tuple[int, int, int]) -> Probe:
    """A probe of `mma` whose lanes hold `counts` registers of A, B and C."""
    a, b, c = counts
    operands = [vector("%o", 0, c), vector("%i", 0, a), vector("%i", 4, b), vector("%i", 6, c)]
    ptx = f"mma.sync.aligned.{shape}.row.col.{types} {', '.join(operands)};"
    return Probe(inputs, types.rsplit(".", 1)[1], c, ptx)


def collectives() -> Iterator[Probe]:
    for values in ["whole", "normal"]:
        for ty in ["f16", "bf16"]:
            yield mma(f"{ty}-{values}", "m16n8k16", f"f32.{ty}.{ty}.f32", (4, 2, 4))
            yield mma(f"{ty}-{values}", "m16n8k8", f"f32.{ty}.{ty}.f32", (2, 1, 4))
        yield mma(f"f32-{values}", "m16n8k8", "f32.tf32.tf32.f32", (4, 2, 4))
        ptx = "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%ol0, %ol1}, {%l0}, {%l1}, "
        ptx += "{%l2, %l3}; mov.b64 {%o0, %o1}, %ol0; mov.b64 {%o2, %o3}, %ol1;"
        yield Probe(f"f64-{values}", "f64", 4, ptx)
    yield mma("f16-only", "m16n8k16", "f16.f16.f16.f16", (4, 2, 2))
    yield mma("f16-only", "m16n8k8", "f16.f16.f16.f16", (2, 1, 2))
    for a, b in [("e4m3", "e4m3"), ("e5m2", "e5m2"), ("e4m3", "e5m2")]:
        yield mma(b, "m16n8k32", f"f32.{a}.{b}.f32", (4, 2, 4))
    for a, b in [("s8", "s8"), ("u8", "u8"), ("s8", "u8")]:
        yield mma("random", "m16n8k32", f"s32.{a}.{b}.s32", (4, 2, 4))
        yield mma("random", "m16n8k16", f"s32.{a}.{b}.s32", (2, 1, 4))
        yield mma("random", "m8n8k16", f"s32.{a}.{b}.s32", (1, 1, 2))
    for count in [1, 2, 4]:
        for transpose in ["", ".trans"]:
            form = f"sync.aligned.m8n8.x{count}{transpose}.shared.b16"
            load = f"ldmatrix.{form} {vector('%o', 0, count)}, [%row];"
            store = f"stmatrix.{form} [%row], {vector('%i', 4, count)}; bar.sync 0;"
            yield Probe("random", "b32", count, load)
            yield Probe(
                "random", "b32", 4, f"{store} ld.shared.v4.b32 {vector('%o', 0, 4)}, [%mine];"
            )
    for mode in ["up", "down", "bfly", "idx"]:
        for operands in ["3, 0x1800", "3, 0x181f", "%i1, %i2"]:
            ptx = f"shfl.sync.{mode}.b32 %o0|%p, %i0, {operands}, -1; selp.u32 %o1, 1, 0, %p;"
            yield Probe("random", "b32", 2, ptx)
    for operation in ["add.s32", "min.s32", "max.u32", "xor.b32"]:
        yield scalar("random", f"redux.sync.{operation}", "b32", "%i0, -1")
    yield Probe("random", "b32", 1, "setp.lt.s32 %p, %i0, 0; vote.sync.ballot.b32 %o0, !%p, -1;")
    yield Probe("random", "b32", 1, "setp.lt.s32 %p, %i0, 0; bar.red.popc.u32 %o0, 0, %p;")


def all_probes() -> list[Probe]:
    """Every probe, in the order of the records."""
    return [*collectives(), *conversions(), *float_arithmetic(), *integer_arithmetic()]
