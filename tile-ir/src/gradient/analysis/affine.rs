//! Indices as affine forms: a constant, plus multiples of program ids, loop counters and positions in the tile.

use super::views::{is_view, moved_axis};
use crate::{BinaryOp, DimId, Inst, InstId, Kernel, Op, Value};
use smallvec::{SmallVec, smallvec};

/// Larger numbers end the analysis, so that its own arithmetic cannot overflow.
const MAX_COEFFICIENT: i64 = 1 << 30;
const MAX_TERMS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Atom {
    Program(usize),
    Programs(usize),
    /// That of a `For`.
    Counter(InstId),
    /// The position along an axis of the tile.
    Lane {
        axis: usize,
        len: usize,
    },
    Extent(DimId),
    Other(Value),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Affine {
    pub constant: i64,
    /// In order, and none with a coefficient of 0.
    pub terms: SmallVec<[(Atom, i64); 3]>,
}

impl Affine {
    pub fn of(atom: Atom) -> Affine {
        Affine { constant: 0, terms: smallvec![(atom, 1)] }
    }

    pub fn number(constant: i64) -> Affine {
        Affine { constant, ..Affine::default() }
    }

    pub fn as_number(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    pub fn coefficient(&self, atom: Atom) -> i64 {
        self.terms.iter().find(|term| term.0 == atom).map_or(0, |term| term.1)
    }

    pub fn is_multiple_of(&self, factor: i64) -> bool {
        self.constant % factor == 0 && self.terms.iter().all(|term| term.1 % factor == 0)
    }

    /// `self + other * factor`.
    pub fn plus(&self, other: &Affine, factor: i64) -> Affine {
        let mut terms = self.terms.clone();
        for &(atom, coefficient) in &other.terms {
            match terms.binary_search_by_key(&atom, |term| term.0) {
                Ok(at) => terms[at].1 += coefficient * factor,
                Err(at) => terms.insert(at, (atom, coefficient * factor)),
            }
        }
        terms.retain(|term| term.1 != 0);
        Affine { constant: self.constant + other.constant * factor, terms }
    }

    /// Only the terms whose atoms pass a test, without the constant.
    pub fn part(&self, test: impl Fn(Atom) -> bool) -> Affine {
        Affine { constant: 0, terms: self.terms.iter().filter(|it| test(it.0)).copied().collect() }
    }

    /// The least and the greatest value of the constant and the lanes together.
    pub fn lane_range(&self) -> (i64, i64) {
        self.terms.iter().fold((self.constant, self.constant), |(least, most), &(atom, by)| {
            let reach = if let Atom::Lane { len, .. } = atom { by * (len as i64 - 1) } else { 0 };
            (least + reach.min(0), most + reach.max(0))
        })
    }

    /// The form of an instruction's `i64` result, from those of its operands.
    pub(super) fn of_result(
        kernel: &Kernel,
        inst: &Inst,
        form: impl Fn(Value) -> Affine,
    ) -> Option<Affine> {
        let operand = |at: usize| form(inst.args[at]);
        let result = match inst.op {
            Op::Const(constant) => Affine::number(constant.bits as i64),
            Op::ProgramId(axis) if kernel.grid[axis].is_none() => Affine::number(0),
            Op::ProgramId(axis) => Affine::of(Atom::Program(axis)),
            Op::NumPrograms(axis) => Affine::of(Atom::Programs(axis)),
            Op::Extent(dim) => Affine::of(Atom::Extent(dim)),
            Op::Arange(1) => Affine::number(0),
            Op::Arange(len) => Affine::of(Atom::Lane { axis: 0, len }),
            Op::Binary(BinaryOp::Add) => operand(0).plus(&operand(1), 1),
            Op::Binary(BinaryOp::Sub) => operand(0).plus(&operand(1), -1),
            Op::Binary(BinaryOp::Mul) => match (operand(0).as_number(), operand(1).as_number()) {
                (_, Some(factor)) => Affine::default().plus(&operand(0), factor),
                (Some(factor), _) => Affine::default().plus(&operand(1), factor),
                _ => return None,
            },
            _ if is_view(kernel, inst) => operand(0).viewed(kernel, inst)?,
            _ => return None,
        };
        let numbers = result.terms.iter().map(|term| term.1).chain([result.constant]);
        let is_small = numbers.map(i64::unsigned_abs).all(|size| size <= MAX_COEFFICIENT as u64);
        (is_small && result.terms.len() <= MAX_TERMS).then_some(result)
    }

    fn viewed(mut self, kernel: &Kernel, view: &Inst) -> Option<Affine> {
        for (atom, _) in &mut self.terms {
            match atom {
                Atom::Lane { axis, .. } => *axis = moved_axis(kernel, view, *axis),
                Atom::Other(value) if kernel.ty(*value).count() > 1 => return None,
                _ => {}
            }
        }
        self.terms.sort();
        Some(self)
    }
}
