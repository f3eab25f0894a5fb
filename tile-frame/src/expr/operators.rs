//! Constants, and Rust's operators on expressions.

use super::Expr;
use crate::term::{Arithmetic, Literal, Term};
use std::ops;

/// An expression or a constant, on the right of an operator or in a method.
///
/// A constant takes the type of what is beside it where it can. So `0.05` is exact beside a decimal, and
/// `"1998-09-02"` is a date beside a date.
pub trait Operand {
    /// It as an expression.
    fn into_operand(self) -> Expr;
}

fn constant(literal: Literal) -> Expr {
    Expr::apply([], move |_, _| Ok(Term::from(literal.clone())))
}

impl Operand for Expr {
    fn into_operand(self) -> Expr {
        self
    }
}

impl Operand for &Expr {
    fn into_operand(self) -> Expr {
        self.clone()
    }
}

/// `None` is null.
impl<T: Operand> Operand for Option<T> {
    fn into_operand(self) -> Expr {
        self.map_or_else(|| constant(Literal::Null), T::into_operand)
    }
}

impl Operand for usize {
    fn into_operand(self) -> Expr {
        (self as u64).into_operand()
    }
}

macro_rules! constants {
    ($($Variant:ident: $($T:ty)*;)*) => {$($(
        impl Operand for $T {
            fn into_operand(self) -> Expr {
                constant(Literal::$Variant(self.into()))
            }
        }
    )*)*};
}
constants! {
    Bool: bool;
    Int: i8 i16 i32 i64 u8 u16 u32 u64;
    Float: f32 f64;
    Text: &str String;
}

macro_rules! operators {
    ($($Trait:ident $method:ident |$a:ident, $b:ident| $term:expr;)*) => {$(
        impl<O: Operand> ops::$Trait<O> for Expr {
            type Output = Expr;
            fn $method(self, other: O) -> Expr {
                Expr::apply([self, other.into_operand()], |args, _| {
                    let ($a, $b) = (&args[0], &args[1]);
                    $term
                })
            }
        }
    )*};
}
operators! {
    Add add |a, b| a.arithmetic(Arithmetic::Add, b);
    Sub sub |a, b| a.arithmetic(Arithmetic::Subtract, b);
    Mul mul |a, b| a.arithmetic(Arithmetic::Multiply, b);
    Div div |a, b| a.arithmetic(Arithmetic::Divide, b);
    Rem rem |a, b| a.arithmetic(Arithmetic::Remainder, b);
    BitAnd bitand |a, b| a.and(b);
    BitOr bitor |a, b| a.or(b);
}

impl ops::Neg for Expr {
    type Output = Expr;
    fn neg(self) -> Expr {
        Expr::apply([self], |args, _| args[0].negated())
    }
}

impl ops::Not for Expr {
    type Output = Expr;
    fn not(self) -> Expr {
        Expr::apply([self], |args, _| args[0].not())
    }
}
