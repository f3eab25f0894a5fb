//! `i64` arithmetic, kept symbolic.
//!
//! An `i64` is a constant plus a sum of *atoms* times constants, modulo 2^64. An atom is a register
//! with a known range and alignment; a 32-bit one stands for its sign extension. So a thread's
//! neighbouring indices share one sum and differ in the constant, work that fits 32 bits is done in
//! 32, and a sum is added up from its least changing term, which leaves loops one addition.

use super::{Builder, Class, Opcode, Operand, Reg, Ty, Val};
use crate::analysis::axis::ANY;
use crate::analysis::range::Range;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tile_ir::{Arena, BinaryOp, ElemType, id};

id!(
    /// A sum of atoms, without a constant.
    SumId
);

/// A longer sum becomes an atom, which keeps the work on each operation bounded.
const MAX_TERMS: usize = 8;

/// Atoms in increasing order, each with a factor that is not 0.
type Terms = SmallVec<[(Reg, i64); 4]>;

#[derive(Default)]
pub(super) struct Sums {
    terms: Arena<SumId, Terms>,
    ids: FxHashMap<Terms, SumId>,
}

impl Builder {
    /// A register as an `i64`, with what is known of its value wherever it is defined.
    pub fn atom(&mut self, reg: Reg, range: Range, align: u32) -> Val {
        let range = self.atom_range(reg).intersect(range);
        self.known[reg].range = Some(range);
        self.known[reg].align = self.known[reg].align.max(align.min(ANY));
        self.sum([(reg, 1)].into_iter().collect(), 0)
    }

    fn atom_range(&self, reg: Reg) -> Range {
        self.known[reg].range.unwrap_or(if self.class(reg) == Class::B64 {
            Range::I64
        } else {
            Range::I32
        })
    }

    fn sum(&mut self, terms: Terms, constant: i64) -> Val {
        if terms.is_empty() {
            return Val::Imm(constant);
        }
        let long = terms.len() > MAX_TERMS;
        let Sums { terms: all, ids } = &mut self.sums;
        let id = *ids.entry(terms).or_insert_with_key(|terms| all.push(terms.clone()));
        let sum = if long { self.as_atom(Val::Sum(id, 0)) } else { Val::Sum(id, 0) };
        self.offset(sum, constant)
    }

    fn terms(&self, val: Val) -> (Terms, i64) {
        match val {
            Val::Imm(constant) => (Terms::new(), constant),
            Val::Reg(reg) => ([(reg, 1)].into_iter().collect(), 0),
            Val::Sum(id, constant) => (self.sums.terms[id].clone(), constant),
            Val::All(_) => unreachable!("a verified kernel does no arithmetic on a bool"),
        }
    }

    /// Whether it is one register, and no more.
    pub(super) fn is_atom(&self, val: Val) -> bool {
        matches!(self.terms(val), (terms, 0) if matches!(terms[..], [(_, 1)]))
    }

    /// The part that varies, and the constant.
    pub fn split(&mut self, val: Val) -> (Val, i64) {
        match val {
            Val::Sum(id, constant) => (Val::Sum(id, 0), constant),
            _ => {
                let (terms, constant) = self.terms(val);
                (self.sum(terms, 0), constant)
            }
        }
    }

    /// As `split`, for an index that is known to lie in an axis of at most 2^30. A sum of `i32` that gave such an
    /// index with a small constant has not wrapped.
    pub fn split_in_range(&mut self, index: Val, most: u64) -> (Val, i64) {
        let (terms, constant) = self.terms(index);
        match terms[..] {
            [(reg, 1)] if constant == 0 && self.range(index) == Range::I32 => {
                match self.known[reg].addends {
                    Some((reg, constant)) if u64::from(constant.unsigned_abs()) <= most => {
                        (self.atom(reg, Range::I32, 0), constant.into())
                    }
                    _ => (index, 0),
                }
            }
            _ => self.split(index),
        }
    }

    /// `val` as a multiple of 2^`align` plus a constant less than that. Its varying part must be one.
    pub(super) fn split_low(&mut self, val: Val, align: u32) -> (Val, i64) {
        let low = self.split(val).1 & ((1 << align) - 1);
        (self.offset(val, -low), low)
    }

    /// A value that is equal to `val` modulo two to this power, without the terms that do not matter.
    pub fn modulo(&mut self, val: Val, log2: u32) -> Val {
        let (mut terms, constant) = self.terms(val);
        terms.retain(|&mut (reg, factor)| self.known[reg].align + factor.trailing_zeros() < log2);
        self.sum(terms, constant & ((1 << log2) - 1))
    }

    pub fn offset(&mut self, val: Val, by: i64) -> Val {
        match self.split(val) {
            (Val::Sum(id, _), constant) => Val::Sum(id, constant.wrapping_add(by)),
            (_, constant) => Val::Imm(constant.wrapping_add(by)),
        }
    }

    /// The range of the sum in exact arithmetic. If that lies within `i64`, nothing has wrapped.
    pub(super) fn exact_range(&self, val: Val) -> Range {
        let (terms, constant) = self.terms(val);
        // Factors are bounded so that eight terms cannot overflow `i128`.
        let term = |&(reg, factor): &(Reg, i64)| {
            let range = self.atom_range(reg).times(Range::point(factor));
            if range.within(Range::new(-1i128 << 100, 1i128 << 100)) {
                range
            } else {
                Range::new(-1i128 << 110, 1i128 << 110)
            }
        };
        terms.iter().map(term).fold(Range::point(constant), Range::plus)
    }

    pub fn range(&self, val: Val) -> Range {
        self.exact_range(val).wrapped()
    }

    /// Two to this power divides it.
    pub fn align(&self, val: Val) -> u32 {
        let (terms, constant) = self.terms(val);
        let term = |&(reg, factor): &(Reg, i64)| self.known[reg].align + factor.trailing_zeros();
        terms.iter().map(term).fold(constant.trailing_zeros().min(ANY), u32::min)
    }

    /// The alignment of the part that varies.
    pub(super) fn varying_align(&mut self, val: Val) -> u32 {
        let varying = self.split(val).0;
        self.align(varying)
    }

    /// The depth of the innermost scope in which it changes.
    pub fn index_depth(&self, val: Val) -> usize {
        self.terms(val).0.iter().map(|&(reg, _)| self.depth(reg)).max().unwrap_or(0)
    }

    /// Whether its first atom has a negative factor. Exactly one of `x` and `-x` usually has.
    pub(super) fn leads_negative(&self, val: Val) -> bool {
        self.terms(val).0.first().is_some_and(|&(_, factor)| factor < 0)
    }

    /// `a + b * factor`.
    pub fn add_scaled(&mut self, a: Val, b: Val, factor: i64) -> Val {
        let ((mut terms, first), (others, second)) = (self.terms(a), self.terms(b));
        for (reg, other) in others {
            match terms.binary_search_by_key(&reg, |term| term.0) {
                Ok(at) => terms[at].1 = terms[at].1.wrapping_add(other.wrapping_mul(factor)),
                Err(at) => terms.insert(at, (reg, other.wrapping_mul(factor))),
            }
        }
        terms.retain(|term| term.1 != 0);
        self.sum(terms, first.wrapping_add(second.wrapping_mul(factor)))
    }

    fn by_depth(&self, val: Val) -> (Terms, i64) {
        let (mut terms, constant) = self.terms(val);
        terms.sort_by_key(|&(reg, factor)| (self.depth(reg), factor < 0));
        (terms, constant)
    }

    /// Its low 32 bits, as an `i32`.
    pub fn narrow(&mut self, val: Val) -> Val {
        let (terms, constant) = self.by_depth(val);
        let mut total = Val::Imm(0);
        for (reg, factor) in terms {
            let wide = self.class(reg) == Class::B64;
            let atom = if wide {
                self.op(Opcode::Cvt(Ty::U32, Ty::U64), &[reg.into()])
            } else {
                reg.into()
            };
            total = self.multiply_add(Class::B32, atom, (factor as i32).into(), total);
        }
        self.multiply_add(Class::B32, Val::Imm((constant as i32).into()), 1, total)
    }

    /// All 64 bits.
    pub(super) fn wide(&mut self, val: Val) -> Operand {
        let (terms, constant) = self.by_depth(val);
        let is_wide_atom = matches!(terms[..], [(reg, 1)] if self.class(reg) == Class::B64);
        if !is_wide_atom && self.range(val).within(Range::I32) {
            let low = self.narrow(val);
            let total = if matches!(low, Val::Imm(_)) {
                low
            } else {
                self.op(Opcode::Cvt(Ty::S64, Ty::S32), &[low])
            };
            return self.operand(total);
        }
        let mut total = Val::Imm(0);
        for (reg, factor) in terms {
            total = if self.class(reg) == Class::B64 {
                self.multiply_add(Class::B64, reg.into(), factor, total)
            } else if i32::try_from(factor).is_ok() {
                self.op(Opcode::MadWide, &[reg.into(), Val::Imm(factor), total])
            } else {
                let atom = self.op(Opcode::Cvt(Ty::S64, Ty::S32), &[reg.into()]);
                self.multiply_add(Class::B64, atom, factor, total)
            };
        }
        let total = self.multiply_add(Class::B64, Val::Imm(constant), 1, total);
        self.operand(total)
    }

    fn multiply_add(&mut self, class: Class, x: Val, factor: i64, total: Val) -> Val {
        let ty = class.signed();
        match (x, factor, total) {
            (Val::Imm(0), ..) | (_, 0, _) => total,
            (_, 1, Val::Imm(0)) => x,
            (_, 1, _) => self.op(Opcode::Add(ty), &[total, x]),
            (_, -1, _) => self.op(Opcode::Sub(ty), &[total, x]),
            (_, _, Val::Imm(0)) => self.op(Opcode::Mul(ty), &[x, Val::Imm(factor)]),
            _ => self.op(Opcode::Mad(ty), &[x, Val::Imm(factor), total]),
        }
    }

    /// Computes it into one register.
    fn as_atom(&mut self, val: Val) -> Val {
        let (range, align) = (self.range(val), self.align(val));
        let computed = if range.within(Range::I32) {
            self.narrow(val)
        } else {
            self.reg(val, Class::B64).into()
        };
        self.described(computed, range, align)
    }

    /// The result of an `i32` or `i64` instruction as an `i64`.
    pub fn described(&mut self, result: Val, range: Range, align: u32) -> Val {
        if let Val::Reg(reg) = result { self.atom(reg, range, align) } else { result }
    }

    /// `a op b` on `i64`.
    pub fn index_binary(&mut self, op: BinaryOp, a: Val, b: Val) -> Val {
        use BinaryOp::*;
        let (x, y) = (self.range(a), self.range(b));
        let number = if let Val::Imm(number @ 0..) = b { Some(number as u64) } else { None };
        let power = number.filter(|number| number.is_power_of_two()).map(u64::ilog2);
        let low_bits = number.filter(|mask| (mask + 1).is_power_of_two()).map(u64::count_ones);
        match (op, number) {
            (Add, _) => self.add_scaled(a, b, 1),
            (Sub, _) => self.add_scaled(a, b, -1),
            (Mul, _) => self.multiply(a, b),
            (Shl, Some(count @ ..64)) => self.add_scaled(Val::Imm(0), a, 1 << count),
            (Shr, Some(count @ ..62)) => self.cut(a, count as u32).0,
            (And, _) if low_bits.is_some_and(|bits| bits < 62) => {
                self.cut(a, low_bits.unwrap_or(0)).1
            }
            (Div | Rem, _) if x.lo >= 0 && power.is_some_and(|power| power < 62) => {
                let (high, low) = self.cut(a, power.unwrap_or(0));
                if op == Div { high } else { low }
            }
            // An aligned group of non-negative numbers has one quotient by a multiple of its size.
            (Div | Rem, _) if x.lo >= 0 => {
                let group = self.varying_align(a).min(self.align(b));
                let (first, low) = self.split_low(a, group);
                let result = self.computed(op, first, b, if op == Rem { group } else { 0 });
                if op == Rem { self.offset(result, low) } else { result }
            }
            (Min | Max, _) if x.hi <= y.lo || y.hi <= x.lo => {
                if (x.hi <= y.lo) == (op == Min) {
                    a
                } else {
                    b
                }
            }
            (Min | Max | Or | Xor, _) => self.computed(op, a, b, self.align(a).min(self.align(b))),
            (And, _) => self.computed(op, a, b, self.align(a).max(self.align(b))),
            _ => self.computed(op, a, b, 0),
        }
    }

    /// By an instruction, in 32 bits if operands and result fit.
    fn computed(&mut self, op: BinaryOp, a: Val, b: Val, align: u32) -> Val {
        let (x, y) = (self.range(a), self.range(b));
        let range = Range::binary(op, x, y);
        let unsigned = matches!(op, BinaryOp::Div | BinaryOp::Rem) && x.lo >= 0 && y.lo >= 0;
        let result = if [x, y, range].iter().all(|range| range.within(Range::I32)) {
            let (a, b) = (self.narrow(a), self.narrow(b));
            self.integer_binary(op, if unsigned { ElemType::U32 } else { ElemType::I32 }, a, b)
        } else {
            self.integer_binary(op, if unsigned { ElemType::U64 } else { ElemType::I64 }, a, b)
        };
        self.described(result, range, align)
    }

    fn multiply(&mut self, a: Val, b: Val) -> Val {
        let ((x, first), (y, second)) = (self.split(a), self.split(b));
        let mut product = Val::Imm(first.wrapping_mul(second));
        if x != Val::Imm(0) && y != Val::Imm(0) {
            let varying = self.computed(BinaryOp::Mul, x, y, self.align(x) + self.align(y));
            product = self.add_scaled(product, varying, 1);
        }
        let product = self.add_scaled(product, x, second);
        self.add_scaled(product, y, first)
    }

    /// `a >> bits` and `a & (2^bits - 1)`. Whole multiples of 2^bits pass through untouched.
    fn cut(&mut self, a: Val, bits: u32) -> (Val, Val) {
        let (mut whole, mut part) = (Val::Imm(0), a);
        if self.exact_range(a).within(Range::I64) {
            let (terms, constant) = self.terms(a);
            let (multiples, others): (Terms, Terms) =
                terms.into_iter().partition(|term| term.1.trailing_zeros() >= bits);
            let rest = self.sum(others, constant & ((1 << bits) - 1));
            if self.exact_range(rest).within(Range::I64) {
                whole = self.sum(
                    multiples.into_iter().map(|(reg, factor)| (reg, factor >> bits)).collect(),
                    constant >> bits,
                );
                part = rest;
            }
        }
        let range = self.range(part);
        let (high, low) = if range.lo >> bits == range.hi >> bits {
            let high = (range.lo >> bits) as i64;
            (Val::Imm(high), self.offset(part, (high << bits).wrapping_neg()))
        } else {
            let group = self.varying_align(part).min(bits);
            let (first, low) = self.split_low(part, group);
            let align = self.align(first);
            let high = self.computed(
                BinaryOp::Shr,
                first,
                Val::Imm(bits.into()),
                align.saturating_sub(bits),
            );
            let masked = match align >= bits {
                true => Val::Imm(0),
                false => self.computed(BinaryOp::And, first, Val::Imm((1 << bits) - 1), align),
            };
            (high, self.offset(masked, low))
        };
        (self.add_scaled(whole, high, 1), low)
    }

    /// `a` where the condition holds, else `b`, on `i64`.
    pub(super) fn index_select(&mut self, condition: Reg, a: Val, b: Val) -> Val {
        // What both sides add to an aligned value stays outside, so that neighbours stay neighbours.
        let group = self.varying_align(a).min(self.varying_align(b)).min(4);
        let (first, second) = (self.split_low(a, group), self.split_low(b, group));
        let ((a, b), low) =
            if first.1 == second.1 { ((first.0, second.0), first.1) } else { ((a, b), 0) };
        let (range, align) = (self.range(a).union(self.range(b)), self.align(a).min(self.align(b)));
        let result = if range.within(Range::I32) {
            let args = [self.narrow(a), self.narrow(b), condition.into()];
            self.op(Opcode::Selp(Ty::B32), &args)
        } else {
            self.op(Opcode::Selp(Ty::B64), &[a, b, condition.into()])
        };
        let result = self.described(result, range, align);
        self.offset(result, low)
    }
}
