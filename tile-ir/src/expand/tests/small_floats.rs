//! Expanded operations on small floats give the interpreter's bits.

use super::*;
use crate::ElemType::*;
use crate::expand::Expr;

const SMALL: [ElemType; 4] = [E4M3, E5M2, F16, BF16];
const TARGETS: [Native; 2] = [
    Native { bf16: false, fp8: false, pairs: false },
    Native { bf16: true, fp8: true, pairs: false },
];

/// Makes the cast to `f8e5m2` saturate at infinity too, as the hardware's does.
fn with_saturating_casts(kernel: &Kernel) -> Kernel {
    let rewritten = Rewriter::run(kernel, "test", |rewriter, inst, args| {
        (inst.op == Op::Cast(E5M2)).then(|| {
            let shared = std::cell::RefCell::new(&mut rewriter.b);
            let finite = Expr::new(&shared, args[0]).clamp(-1e30, 1e30);
            Values::from_slice(&[finite.cast(E5M2).value()])
        })
    });
    rewritten.unwrap()
}

fn check(op: Op, elem: ElemType, inputs: &[Vec<u64>]) {
    let kernel = elementwise(&vec![elem; inputs.len()], |b, args| b.op(op.clone(), args));
    let wanted = run(&kernel, inputs);
    let is_nan = |constant: Constant| constant.as_float().is_some_and(f64::is_nan);
    for native in TARGETS {
        let results = run(&with_saturating_casts(&expanded(&kernel, native)), inputs);
        for (index, (&got, &want)) in results.iter().zip(&wanted).enumerate() {
            assert!(
                got == want || is_nan(got) && is_nan(want),
                "{op:?} of {elem} {:x?} with {native:?} gives {got:x?}, not {want:x?}",
                inputs.iter().map(|input| input[index]).collect::<Vec<_>>(),
            );
        }
    }
}

#[test]
fn every_small_float_casts_exactly() {
    for from in SMALL {
        for to in [F32, Bool, I16, E4M3, E5M2, F16, BF16] {
            check(Op::Cast(to), from, &[(0..1 << from.bits()).collect()]);
        }
    }
}

/// Every tie of these types is an `f32` whose low half is 0 or 0x8000, so this covers each rounding
/// boundary and the values on both sides of it.
#[test]
fn every_rounding_boundary_of_f32_is_kept() {
    let lows = [0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF];
    let inputs = [(0..1 << 16).flat_map(|high| lows.map(|low| high << 16 | low)).collect()];
    for to in [E4M3, E5M2, BF16] {
        check(Op::Cast(to), F32, &inputs);
    }
}

#[test]
fn every_type_casts_to_and_from_small_floats() {
    let inputs = [(0..2048).map(|index| random(index) >> (index % 64)).collect()];
    for small in SMALL {
        for other in ElemType::ALL {
            check(Op::Cast(small), other, &inputs);
            check(Op::Cast(other), small, &inputs);
        }
    }
}

type Unpack = fn(Expr) -> Expr;

/// The integer that `unpack` makes of a loaded `i32`, cast to `bf16`.
fn unpacked(unpack: Unpack) -> Kernel {
    elementwise(&[I32], |b, args| {
        let shared = std::cell::RefCell::new(b);
        unpack(Expr::new(&shared, args[0])).cast(BF16).value()
    })
}

#[test]
fn only_integers_that_may_exceed_f32_pay_for_a_single_rounding() {
    let cases: [(Unpack, bool); 9] = [
        (|x| x, true),
        (|x| ((x >> 4) & 0xF) - 8, false),
        (|x| x >> 7, false),
        (|x| x >> 6, true),
        (|x| x & 0xFF_FFFF, false),
        (|x| x & -2, true),
        (|x| (x & 0xFF_FFFF) + 0x100_0000, true),
        (|x| x.cast(U16).cast(U64), false),
        (|x| x.cast(I16).cast(U32), true),
    ];
    // Beside a tie, wherever the leading bit is.
    let beside_ties = (0..23).flat_map(|shift| [-1, 1].map(|off| (0x101_i64 << shift) + off));
    let inputs = [beside_ties.flat_map(|x| [x as u64, -x as u64]).collect()];
    for (index, (unpack, is_wide)) in cases.into_iter().enumerate() {
        let kernel = unpacked(unpack);
        let (after, mut makes_odd) = (expanded(&kernel, TARGETS[1]), false);
        after.walk(Kernel::BODY, &mut |_, inst| makes_odd |= inst.op == Op::Binary(BinaryOp::Or));
        assert_eq!(makes_odd, is_wide, "case {index}");
        assert_eq!(run(&after, &inputs), run(&kernel, &inputs), "case {index}");
    }
}

#[test]
fn arithmetic_rounds_once_from_f32() {
    let operand = |seed: u64| (0..4096).map(|index| random(seed << 32 | index)).collect::<Vec<_>>();
    let inputs = [operand(0), operand(1), operand(2)];
    for elem in SMALL {
        for op in [UnaryOp::Neg, UnaryOp::Abs, UnaryOp::Sqrt, UnaryOp::Floor, UnaryOp::RoundEven] {
            check(Op::Unary(op), elem, &inputs[..1]);
        }
        for op in [BinaryOp::Add, BinaryOp::Mul, BinaryOp::Div, BinaryOp::Min, BinaryOp::CopySign] {
            check(Op::Binary(op), elem, &inputs[..2]);
        }
        for &op in CompareOp::ALL {
            check(Op::Compare(op), elem, &inputs[..2]);
        }
        check(Op::Math { op: MathOp::Rem, fast: false }, elem, &inputs[..2]);
        check(Op::Fma, elem, &inputs);
    }
}
