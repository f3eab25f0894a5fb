//! Lets an expansion be written as the formula that it is: each operator appends one instruction.

use super::coefficients::{Coefficients, DOUBLE, SINGLE};
use crate::{ApproxOp, BinaryOp, Builder, CompareOp, Constant, ElemType, Op, RegionId, Type};
use crate::{UnaryOp, Value, Values};
use std::cell::{RefCell, RefMut};
use std::ops;

/// A builder that many expressions append to. The trait hides the lifetime of its borrow.
pub(super) trait SharedBuilder {
    fn get(&self) -> RefMut<'_, Builder>;
}

impl SharedBuilder for RefCell<&mut Builder> {
    fn get(&self) -> RefMut<'_, Builder> {
        RefMut::map(self.borrow_mut(), |builder| &mut **builder)
    }
}

/// A value of the kernel that is being built.
#[derive(Clone, Copy)]
pub(super) struct Expr<'a> {
    builder: &'a dyn SharedBuilder,
    value: Value,
}

/// An expression, or a number that takes the element type of the expression beside it.
pub(super) trait Operand<'a>: Copy {
    fn beside(self, other: Expr<'a>) -> Expr<'a>;
}

impl<'a> Operand<'a> for Expr<'a> {
    fn beside(self, _: Expr<'a>) -> Expr<'a> {
        self
    }
}

impl<'a> Operand<'a> for f64 {
    fn beside(self, other: Expr<'a>) -> Expr<'a> {
        other.constant(Constant::float(other.elem(), self))
    }
}

impl<'a> Operand<'a> for i64 {
    fn beside(self, other: Expr<'a>) -> Expr<'a> {
        other.constant(Constant::int(other.elem(), self.into()))
    }
}

macro_rules! operators {
    ($($name:ident $method:ident),*) => {$(
        impl<'a, T: Operand<'a>> ops::$name<T> for Expr<'a> {
            type Output = Expr<'a>;
            fn $method(self, other: T) -> Expr<'a> {
                self.binary(BinaryOp::$name, other)
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div, Shl shl, Shr shr);

impl<'a, T: Operand<'a>> ops::BitAnd<T> for Expr<'a> {
    type Output = Expr<'a>;
    fn bitand(self, other: T) -> Expr<'a> {
        self.binary(BinaryOp::And, other)
    }
}

impl<'a, T: Operand<'a>> ops::BitOr<T> for Expr<'a> {
    type Output = Expr<'a>;
    fn bitor(self, other: T) -> Expr<'a> {
        self.binary(BinaryOp::Or, other)
    }
}

impl<'a> ops::Neg for Expr<'a> {
    type Output = Expr<'a>;
    fn neg(self) -> Expr<'a> {
        self.unary(UnaryOp::Neg)
    }
}

macro_rules! comparisons {
    ($($name:ident $method:ident),*) => {
        impl<'a> Expr<'a> {$(
            pub fn $method(self, other: impl Operand<'a>) -> Self {
                self.apply(Op::Compare(CompareOp::$name), &[other.beside(self)])
            }
        )*}
    };
}
comparisons!(Eq eq, Ne ne, Lt lt, Gt gt, Ge ge);

/// Single instructions.
impl<'a> Expr<'a> {
    pub fn new(builder: &'a dyn SharedBuilder, value: Value) -> Self {
        Expr { builder, value }
    }

    pub fn value(self) -> Value {
        self.value
    }

    pub fn elem(self) -> ElemType {
        self.builder.get().kernel.elem(self.value)
    }

    /// The constant that it is, if it is a constant scalar.
    pub fn as_constant(self) -> Option<Constant> {
        let kernel = &self.builder.get().kernel;
        kernel.constant(self.value).filter(|_| kernel.ty(self.value).is_scalar())
    }

    /// A constant of any type in the same kernel.
    pub fn constant(self, constant: Constant) -> Self {
        Expr { value: self.builder.get().constant(constant), ..self }
    }

    /// A number of this expression's type.
    pub fn literal(self, number: impl Operand<'a>) -> Self {
        number.beside(self)
    }

    /// `op(self, rest..)`.
    pub fn apply(self, op: Op, rest: &[Self]) -> Self {
        let args: Values = [self].iter().chain(rest).map(|arg| arg.value).collect();
        Expr { value: self.builder.get().op(op, &args), ..self }
    }

    pub fn unary(self, op: UnaryOp) -> Self {
        self.apply(Op::Unary(op), &[])
    }

    pub fn binary(self, op: BinaryOp, other: impl Operand<'a>) -> Self {
        self.apply(Op::Binary(op), &[other.beside(self)])
    }

    pub fn approx(self, op: ApproxOp) -> Self {
        self.apply(Op::Approx(op), &[])
    }

    /// `self * factor + addend`, rounded once.
    pub fn fma(self, factor: impl Operand<'a>, addend: impl Operand<'a>) -> Self {
        self.apply(Op::Fma, &[factor.beside(self), addend.beside(self)])
    }

    /// `self`, except for `other` where the condition holds.
    pub fn unless(self, condition: Self, other: impl Operand<'a>) -> Self {
        condition.apply(Op::Select, &[other.beside(self), self])
    }

    /// `self` where the condition holds, and `other` elsewhere.
    pub fn only_if(self, condition: Self, other: impl Operand<'a>) -> Self {
        condition.apply(Op::Select, &[self, other.beside(self)])
    }

    pub fn cast(self, to: ElemType) -> Self {
        Expr { value: self.builder.get().cast(self.value, to), ..self }
    }

    pub fn bitcast(self, to: ElemType) -> Self {
        Expr { value: self.builder.get().bitcast(self.value, to), ..self }
    }

    pub fn abs(self) -> Self {
        self.unary(UnaryOp::Abs)
    }

    pub fn sqrt(self) -> Self {
        self.unary(UnaryOp::Sqrt)
    }

    pub fn trunc(self) -> Self {
        self.unary(UnaryOp::Trunc)
    }

    pub fn min(self, other: impl Operand<'a>) -> Self {
        self.binary(BinaryOp::Min, other)
    }

    pub fn max(self, other: impl Operand<'a>) -> Self {
        self.binary(BinaryOp::Max, other)
    }

    pub fn copysign(self, sign: Self) -> Self {
        self.binary(BinaryOp::CopySign, sign)
    }
}

/// What the formulas for `f32` and `f64` have in common.
impl<'a> Expr<'a> {
    pub fn is_single(self) -> bool {
        self.elem() == ElemType::F32
    }

    /// The first for `f32`, and the second for `f64`.
    pub fn by_width<T>(self, single: T, double: T) -> T {
        if self.is_single() { single } else { double }
    }

    pub fn coefficients(self) -> &'static Coefficients {
        self.by_width(&SINGLE, &DOUBLE)
    }

    /// The stored bits of the mantissa.
    pub fn mantissa_bits(self) -> i64 {
        self.by_width(23, 52)
    }

    pub fn exponent_bias(self) -> i64 {
        self.by_width(127, 1023)
    }

    /// The least normal number.
    pub fn min_normal(self) -> f64 {
        self.by_width(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE)
    }

    /// Adding this rounds a small number to an integer, which the sum then has in its lowest bits.
    pub fn rounder(self) -> f64 {
        1.5 * power_of_two(self.mantissa_bits())
    }

    /// The bits, as a signed integer.
    pub fn bits(self) -> Self {
        self.bitcast(self.by_width(ElemType::I32, ElemType::I64))
    }

    /// The bits that a number has in this type.
    pub fn bits_of(self, number: f64) -> i64 {
        Constant::float(self.elem(), number).bits as i64
    }

    /// Unlike `min` and `max`, this keeps a NaN.
    pub fn clamp(self, low: f64, high: f64) -> Self {
        self.unless(self.lt(low), low).unless(self.gt(high), high)
    }

    /// 1 / self within an ulp or two, where both are normal. In `f32` it is one instruction.
    pub fn rough_reciprocal(self) -> Self {
        if self.is_single() { self.approx(ApproxOp::Recip) } else { self.literal(1.0) / self }
    }

    /// A polynomial by Horner's rule, from coefficients that start at the constant.
    pub fn polynomial(self, coefficients: &[f64]) -> Self {
        let terms = coefficients.iter().rev().map(|&coefficient| self.literal(coefficient));
        terms.reduce(|sum, term| sum.fma(self, term)).unwrap_or_else(|| self.literal(0.0))
    }

    /// x + x³ P(x²).
    pub fn odd_series(self, coefficients: &[f64]) -> Self {
        let square = self * self;
        (square.polynomial(coefficients) * square).fma(self, self)
    }
}

/// Control flow of one element, for paths that few elements take.
impl<'a> Expr<'a> {
    /// Runs `body` on each element of the operands, as scalars.
    pub fn map<const N: usize, const M: usize>(
        args: [Self; N],
        body: impl FnOnce([Self; N]) -> [Self; M],
    ) -> [Self; M] {
        let region = args[0].region(args.map(Self::elem), |params| body(params).to_vec());
        args[0].push(Op::Map, &args, &[region])
    }

    /// What `body` gives if this scalar is true, and else `otherwise`.
    pub fn branch<const N: usize>(
        self,
        body: impl FnOnce() -> [Self; N],
        otherwise: [Self; N],
    ) -> [Self; N] {
        let taken = self.region([], |[]| body().to_vec());
        let skipped = self.region([], |[]| otherwise.to_vec());
        self.push(Op::If, &[self], &[taken, skipped])
    }

    /// Applies `body` to some scalars once, and again while it says so.
    pub fn repeat<const N: usize>(
        initial: [Self; N],
        body: impl FnOnce([Self; N]) -> (Self, [Self; N]),
    ) -> [Self; N] {
        let region = initial[0].region(initial.map(Self::elem), |params| {
            let (again, next) = body(params);
            [&[again][..], &next].concat()
        });
        initial[0].push(Op::While, &initial, &[region])
    }

    fn region<const N: usize>(
        self,
        params: [ElemType; N],
        body: impl FnOnce([Self; N]) -> Vec<Self>,
    ) -> RegionId {
        let params = self.builder.get().open(&params.map(Type::scalar));
        let yields = body(std::array::from_fn(|index| Expr { value: params[index], ..self }));
        self.builder.get().close(&yields.iter().map(|expr| expr.value).collect::<Values>())
    }

    fn push<const N: usize>(self, op: Op, args: &[Self], regions: &[RegionId]) -> [Self; N] {
        let args: Values = args.iter().map(|arg| arg.value).collect();
        let results = self.builder.get().push(op, &args, regions);
        std::array::from_fn(|index| Expr { value: results[index], ..self })
    }
}

/// 2^exponent, for a normal result.
pub(super) fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}
