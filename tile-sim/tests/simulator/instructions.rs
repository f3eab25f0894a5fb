//! Single instructions on the inputs where PTX's manual says something surprising.

use crate::snippet::{launch, run_with, words};

/// Each case is an opcode, the bits of its sources and the bits of its result. Before each number,
/// `h`, `r` or `d` gives it a register of 16, 32 or 64 bits.
#[track_caller]
fn check(cases: &[&str]) {
    let register = |operand: &str, index: usize| match &operand[..1] {
        "h" => (format!("%h{index}"), 16),
        "r" => (format!("%r{index}"), 32),
        _ => (format!("%source{index}"), 64),
    };
    for case in cases {
        let (instruction, expected) = case.split_once(" = ").unwrap();
        let (opcode, sources) = instruction.split_once(' ').unwrap();
        let (dst, bits) = register(expected, 0);
        let (mut body, mut operands) = (".reg .b64 %source<4>;".to_owned(), dst.clone());
        for (index, source) in sources.split(' ').enumerate() {
            let (name, bits) = register(source, index);
            body += &format!("mov.b{bits} {name}, 0x{};", &source[2..]);
            operands += &format!(", {name}");
        }
        body += &format!("{opcode} {operands}; st.global.b{bits} [%data], {dst};");
        let (data, _) = run_with(&body, &launch(1, 1)).unwrap();
        let result = u64::from(data[0]) | (u64::from(data[1]) << 32);
        assert_eq!(format!("{result:x}"), expected[2..], "{case}");
    }
}

#[test]
fn integer_arithmetic_wraps_and_truncates() {
    check(&[
        "add.s16 h:7fff h:1 = h:8000",
        "sub.u64 d:0 d:1 = d:ffffffffffffffff",
        "mul.hi.s32 r:ffffffff r:2 = r:ffffffff",
        "mul.hi.u32 r:ffffffff r:2 = r:1",
        "mul.hi.u64 d:ffffffffffffffff d:ffffffffffffffff = d:fffffffffffffffe",
        "mul.wide.s16 h:ffff h:2 = r:fffffffe",
        "mad.wide.s32 r:ffffffff r:4 d:100000000 = d:fffffffc",
        "div.s32 r:fffffff9 r:2 = r:fffffffd",
        "rem.s32 r:fffffff9 r:2 = r:ffffffff",
        "div.u16 h:fff9 h:2 = h:7ffc",
        "div.s64 d:8000000000000000 d:ffffffffffffffff = d:8000000000000000",
        "min.s16 h:8000 h:1 = h:8000",
        "max.u32 r:80000000 r:1 = r:80000000",
        "abs.s32 r:80000000 = r:80000000",
        "abs.s16 h:fffe = h:2",
    ]);
}

#[test]
fn shifts_clamp_and_fields_are_cut_at_the_top() {
    check(&[
        "shl.b32 r:1 r:20 = r:0",
        "shl.b64 d:1 r:100 = d:0",
        "shr.s32 r:80000000 r:64 = r:ffffffff",
        "shr.u16 h:8000 r:f = h:1",
        "shf.l.wrap.b32 r:89abcdef r:1234567 r:24 = r:12345678",
        "shf.r.clamp.b32 r:89abcdef r:1234567 r:24 = r:1234567",
        "bfe.s32 r:a0 r:4 r:4 = r:fffffffa",
        "bfe.s32 r:80000000 r:28 r:1 = r:ffffffff",
        "bfe.u32 r:f0000000 r:11c r:8 = r:f",
        "bfe.s64 d:ff r:0 r:0 = d:0",
        "bfi.b32 r:ab r:11111111 r:1c r:8 = r:b1111111",
        "prmt.b32 r:33221100 r:77665580 r:c174 = r:ff117780",
        "popc.b64 d:f00000001 = r:5",
        "clz.b32 r:0 = r:20",
        "clz.b64 d:100000000 = r:1f",
        "brev.b32 r:3 = r:c0000000",
        "not.b16 h:f0 = h:ff0f",
    ]);
    let table = "lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0x1a; st.global.b32 [%global], %r0;";
    assert_eq!(words(1, table), [0x1a]);
}

#[test]
fn float_arithmetic_rounds_once_in_the_stated_mode() {
    check(&[
        "add.rp.f32 r:3f800000 r:1 = r:3f800001",
        "sub.rz.f32 r:3f800000 r:1 = r:3f7fffff",
        "sub.rm.f32 r:3f800000 r:3f800000 = r:80000000",
        "add.f32 r:1 r:1 = r:2",
        "add.ftz.f32 r:80000001 r:80000001 = r:80000000",
        "add.sat.f32 r:7fc00000 r:0 = r:0",
        "mul.rn.f32 r:7f800000 r:0 = r:7fffffff",
        "fma.rn.f32 r:3f800001 r:3f800001 r:bf800002 = r:28800000",
        // The product is a tie that only the tiny addend breaks.
        "fma.rn.bf16 h:3f88 h:3f88 h:1 = h:3f91",
        "fma.rn.bf16 h:3f88 h:3f88 h:0 = h:3f90",
        "add.rn.f16x2 r:7bff3c00 r:7bff1000 = r:7c003c00",
        "div.rn.f32 r:3f800000 r:40400000 = r:3eaaaaab",
        "sqrt.rn.f64 d:4000000000000000 = d:3ff6a09e667f3bcd",
        "min.f32 r:0 r:80000000 = r:80000000",
        "max.f32 r:80000000 r:0 = r:0",
        "max.f32 r:7fc00000 r:bf800000 = r:bf800000",
        "max.NaN.f32 r:7fc00000 r:bf800000 = r:7fffffff",
        "copysign.f32 r:80000000 r:3f800000 = r:bf800000",
        "neg.f16x2 r:80003c00 = r:bc00",
        "ex2.approx.f32 r:c3020000 = r:80000",
        "ex2.approx.ftz.f32 r:c3020000 = r:0",
        "lg2.approx.f32 r:41000000 = r:40400000",
        "rsqrt.approx.f32 r:80000000 = r:ff800000",
        "div.approx.f32 r:7f000000 r:7f000000 = r:0",
        "div.full.f32 r:7f000000 r:7f000000 = r:3f800000",
    ]);
}

#[test]
fn conversions_saturate_extend_and_pack() {
    check(&[
        "cvt.s8.u32 r:180 = r:ffffff80",
        "cvt.u64.s8 h:180 = d:ffffffffffffff80",
        "cvt.sat.u8.s32 r:ffffffff = h:0",
        "cvt.sat.s32.u32 r:ffffffff = r:7fffffff",
        "cvt.rzi.s32.f32 r:7fc00000 = r:0",
        "cvt.rzi.s64.f32 r:7fc00000 = d:8000000000000000",
        "cvt.rzi.u32.f64 d:7ff8000000000000 = r:80000000",
        "cvt.rzi.u8.f32 r:7f800000 = h:ff",
        "cvt.rni.s32.f32 r:40200000 = r:2",
        "cvt.rmi.s32.f32 r:80000001 = r:ffffffff",
        "cvt.rmi.ftz.s32.f32 r:80000001 = r:0",
        "cvt.rpi.f32.f32 r:bf000000 = r:80000000",
        "cvt.rn.f32.u64 d:1000001000000001 = r:5d800001",
        "cvt.rz.f64.u64 d:ffffffffffffffff = d:43efffffffffffff",
        "cvt.rn.sat.f32.s32 r:5 = r:3f800000",
        "cvt.rn.f16.s32 r:fff0 = h:7c00",
        "cvt.rn.f16.f64 d:3ff0020000000001 = h:3c01",
        "cvt.f32.f16 h:1 = r:33800000",
        "cvt.rn.f16x2.f32 r:3f800000 r:c0000000 = r:3c00c000",
        "cvt.rn.relu.bf16x2.f32 r:3f800000 r:c0000000 = r:3f800000",
        "cvt.rna.tf32.f32 r:3f801000 = r:3f802000",
        "cvt.rn.satfinite.e4m3x2.f32 r:ff800000 r:7fc00000 = h:fe7f",
        "cvt.rn.satfinite.e5m2x2.f16x2 r:7c003c80 = h:7b3c",
        "cvt.rn.f16x2.e4m3x2 h:7e01 = r:5f001800",
    ]);
}

#[test]
fn comparisons_follow_their_type_and_treat_nan_as_unordered() {
    for (comparison, expected) in [
        ("lt.s32 %p0, -1, 0", 1),
        ("lt.u32 %p0, -1, 0", 0),
        ("hs.u64 %p0, -1, 0", 1),
        ("ne.f32 %p0, 0f7fc00000, 1.0", 0),
        ("neu.f32 %p0, 0f7fc00000, 1.0", 1),
        ("eq.f64 %p0, 0d8000000000000000, 0.0", 1),
        ("le.and.s32 %p0, 1, 1, !%p1", 0),
        ("gt.or.s32 %p0, 1, 1, %p1", 1),
    ] {
        let body = format!(
            "mov.pred %p1, 1; setp.{comparison}; selp.u32 %r0, 1, 0, %p0; st.global.b32 [%data], %r0;"
        );
        assert_eq!(words(1, &body), [expected], "{comparison}");
    }
}

#[test]
fn only_the_global_float_atomic_flushes_subnormals() {
    let body = "red.global.add.f32 [%data], 0f00000001; st.shared.b32 [smem], 0;
        red.shared.add.f32 [smem], 0f00000001; ld.shared.b32 %r0, [smem];
        atom.global.exch.b32 _, [%data+4], %r0; red.global.min.s32 [%data+8], -5;
        mov.b16 %h0, 1; red.global.add.noftz.f16 [%data+14], %h0;";
    assert_eq!(run_with(body, &launch(1, 1)).unwrap().0[..4], [0, 1, -5i32 as u32, 1 << 16]);
}

#[test]
fn a_vector_reduction_adds_to_each_word_and_must_be_aligned() {
    let body = |offset: u32| {
        format!(
            "mov.b32 %r0, 0f3f800000; mov.b32 %r1, 0f40000000;
            red.global.add.v2.f32 [%data+{offset}], {{%r0, %r1}};"
        )
    };
    let words = run_with(&body(8), &launch(1, 32)).unwrap().0;
    assert_eq!(words[..5], [0f32, 0.0, 32.0, 64.0, 0.0].map(f32::to_bits));
    let fault = run_with(&body(4), &launch(1, 32)).unwrap_err();
    assert_eq!(fault.kind, tile_sim::FaultKind::Misaligned);
}

#[test]
fn shuffles_stay_within_their_segment() {
    type Source = fn(u32) -> u32;
    let cases: [(&str, Source); 4] = [
        ("up.b32 %r0, %t, 3, 0x1800", |lane| if lane % 8 >= 3 { lane - 3 } else { lane }),
        ("down.b32 %r0, %t, 3, 0x181f", |lane| if lane % 8 < 5 { lane + 3 } else { lane }),
        ("bfly.b32 %r0, %t, 5, 31", |lane| lane ^ 5),
        ("idx.b32 %r0, %t, 10, 0x181f", |lane| lane / 8 * 8 + 2),
    ];
    for (shuffle, source) in cases {
        let body = format!("shfl.sync.{shuffle}, -1; st.global.b32 [%global], %r0;");
        assert_eq!(words(32, &body), (0..32).map(source).collect::<Vec<_>>(), "{shuffle}");
    }
}
