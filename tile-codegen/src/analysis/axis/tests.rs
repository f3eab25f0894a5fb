//! The axis and range rules against brute force.

use super::*;
use crate::random::Random;

const SIDES: [usize; 2] = [12, 16];
const OPS: [BinaryOp; 12] = {
    use BinaryOp::*;
    [Add, Sub, Mul, Div, Rem, Min, Max, And, Or, Xor, Shl, Shr]
};
const NUMBERS: [i64; 16] =
    [0, 1, 2, 3, 4, 7, 8, 15, 16, 48, -1, -4, -64, 1 << 40, i64::MAX - 7, i64::MIN];

/// A tile of `SIDES` and what the rules claim of it.
type Claim = (AxisInfo, Vec<i64>);

fn apply(op: BinaryOp, a: i64, b: i64) -> i64 {
    match op {
        BinaryOp::Add => a.wrapping_add(b),
        BinaryOp::Sub => a.wrapping_sub(b),
        BinaryOp::Mul => a.wrapping_mul(b),
        BinaryOp::Div if b == 0 => 0,
        BinaryOp::Div => a.wrapping_div(b),
        BinaryOp::Rem if b == 0 => a,
        BinaryOp::Rem => a.wrapping_rem(b),
        BinaryOp::Min => a.min(b),
        BinaryOp::Max => a.max(b),
        BinaryOp::And => a & b,
        BinaryOp::Or => a | b,
        BinaryOp::Xor => a ^ b,
        BinaryOp::Shl => a.unbounded_shl((b as u64).min(64) as u32),
        _ => a.unbounded_shr((b as u64).min(64) as u32),
    }
}

fn expression(random: &mut Random, depth: usize) -> Claim {
    let cells = 0..SIDES[0] * SIDES[1];
    let claim: Claim = match random.below(if depth == 0 { 4 } else { 12 }) {
        0 => (
            AxisInfo::arange(SIDES[0]).reshaped(&[SIDES[0]], &[SIDES[0], 1]),
            cells.map(|at| (at / SIDES[1]) as i64).collect(),
        ),
        1 => (
            AxisInfo::arange(SIDES[1]).reshaped(&[SIDES[1]], &[1, SIDES[1]]),
            cells.map(|at| (at % SIDES[1]) as i64).collect(),
        ),
        kind @ (2 | 3) => {
            let number = random.pick(&NUMBERS);
            let range = if number < 0 { Range::I64 } else { Range::new(0, number) };
            let info = if kind == 2 {
                AxisInfo::constant(number)
            } else {
                AxisInfo::uniform(range, number.trailing_zeros().min(4))
            };
            (info, cells.map(|_| number).collect())
        }
        4 => {
            let [mask, a, b] = [(); 3].map(|()| expression(random, depth - 1));
            let values =
                cells.map(|at| if mask.1[at] % 2 == 0 { a.1[at] } else { b.1[at] }).collect();
            (AxisInfo::select(&mask.0, &a.0, &b.0), values)
        }
        kind => {
            let op = if kind < 7 { BinaryOp::Add } else { random.pick(&OPS) };
            let (a, shallower) = (expression(random, depth - 1), random.below(depth));
            let b = expression(random, shallower);
            (
                AxisInfo::binary(op, &a.0, &b.0),
                cells.map(|at| apply(op, a.1[at], b.1[at])).collect(),
            )
        }
    };
    check(&claim.0, &SIDES, &claim.1);
    claim
}

fn check(info: &AxisInfo, shape: &[usize], values: &[i64]) {
    for (at, &value) in values.iter().enumerate() {
        assert!(
            Range::point(value).within(info.range) && value.trailing_zeros() >= info.align,
            "{info:?} {value}"
        );
        for axis in 0..shape.len() {
            let (along, stride) = (info.along(axis), shape[axis + 1..].iter().product::<usize>());
            let within = |group: u32| at / stride % shape[axis] % (1 << group);
            let first = |group| values[at - within(group) * stride];
            assert_eq!(value, first(along.constancy), "{info:?} {values:?}");
            assert_eq!(
                value,
                first(along.contiguity).wrapping_add(within(along.contiguity) as i64),
                "{info:?} {values:?}"
            );
            assert!(
                first(along.contiguity).trailing_zeros() >= along.divisibility,
                "{info:?} {values:?}"
            );
        }
    }
}

#[test]
fn every_claim_holds_for_every_element() {
    let mut vectors = 0;
    for seed in 0..3000 {
        let mut random = Random::new(seed);
        let (info, values) = expression(&mut random, 3);
        vectors += usize::from(info.along(1).aligned_run() >= 2);
        let shape = random.pick(&[
            &[192][..],
            &[24, 8],
            &[3, 4, 16],
            &[12, 1, 16],
            &[6, 32],
            &[64, 3],
            &[12, 2, 8],
        ]);
        check(&info.reshaped(&SIDES, shape), shape, &values);
    }
    assert!(vectors > 200, "only {vectors} expressions were found to be contiguous");
}

#[test]
fn a_quotient_of_negative_numbers_is_not_constant() {
    let quotient = |start| {
        let index =
            AxisInfo::binary(BinaryOp::Add, &AxisInfo::arange(128), &AxisInfo::constant(start));
        AxisInfo::binary(BinaryOp::Div, &index, &AxisInfo::constant(32)).along(0).constancy
    };
    assert_eq!((quotient(64), quotient(-64)), (5, 0));
}
