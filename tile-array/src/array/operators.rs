//! Rust's operators, and what may stand beside an array.

use super::Array;
use crate::graph::{Node, number};
use std::ops;
use tile::dynamic::{BinaryOp, Constant, MathOp, UnaryOp, type_of};
use tile::prelude::{Elem, Float, Int, Logical, Num};

/// An array of `T`, a reference to one, or a Rust number. An integer fits any number, and a float any float.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not combine with an array of `{T}`",
    note = "element types never convert silently: write `.cast::<{T}>()`"
)]
pub trait Operand<T> {
    #[doc(hidden)]
    fn operand(self) -> Node;
}

impl<T: Elem> Operand<T> for Array<T> {
    fn operand(self) -> Node {
        self.0
    }
}

impl<T: Elem> Operand<T> for &Array<T> {
    fn operand(self) -> Node {
        self.0.clone()
    }
}

impl Operand<bool> for bool {
    fn operand(self) -> Node {
        Node::scalar(type_of::<bool>(), number(type_of::<bool>(), self.into()))
    }
}

macro_rules! floats {
    ($($host:ty),*) => {$(
        impl<T: Float> Operand<T> for $host {
            fn operand(self) -> Node {
                Node::scalar(type_of::<T>(), number(type_of::<T>(), self.into()))
            }
        }
    )*};
}
floats!(f32, f64, tile::f16, tile::bf16);

fn integer<T: Num>(value: i128) -> Node {
    let elem = type_of::<T>();
    if elem.is_float() {
        Node::scalar(elem, number(elem, value as f64))
    } else if (elem.int_range().0..=elem.int_range().1).contains(&value) {
        Node::scalar(elem, Constant::int(elem, value))
    } else {
        Node::refusal(format_args!("{value} does not fit {elem}"))
    }
}

macro_rules! integers {
    ($($host:ty),*) => {$(
        impl<T: Num> Operand<T> for $host {
            fn operand(self) -> Node {
                integer::<T>(self as i128)
            }
        }
    )*};
}
integers!(i8, i16, i32, i64, u8, u16, u32, u64, usize);

fn apply(op: BinaryOp, a: &Node, b: &Node) -> Node {
    if op == BinaryOp::Rem && a.elem().is_float() {
        a.math2(MathOp::Rem, b)
    } else {
        a.binary(op, b)
    }
}

macro_rules! binary {
    ($($Bound:ident: $Trait:ident::$method:ident, $Assign:ident::$assign:ident is $op:ident;)*) => {$(
        impl<T: $Bound, R: Operand<T>> ops::$Trait<R> for &Array<T> {
            type Output = Array<T>;
            #[track_caller]
            fn $method(self, other: R) -> Array<T> {
                Array::of(apply(BinaryOp::$op, self.node(), &other.operand()))
            }
        }

        impl<T: $Bound, R: Operand<T>> ops::$Trait<R> for Array<T> {
            type Output = Array<T>;
            #[track_caller]
            fn $method(self, other: R) -> Array<T> {
                (&self).$method(other)
            }
        }

        /// It gives the variable a new array. Clones of the old one keep their values.
        impl<T: $Bound, R: Operand<T>> ops::$Assign<R> for Array<T> {
            #[track_caller]
            fn $assign(&mut self, other: R) {
                *self = ops::$Trait::$method(&*self, other);
            }
        }
    )*};
}
binary! {
    Num: Add::add, AddAssign::add_assign is Add;
    Num: Sub::sub, SubAssign::sub_assign is Sub;
    Num: Mul::mul, MulAssign::mul_assign is Mul;
    Num: Div::div, DivAssign::div_assign is Div;
    Num: Rem::rem, RemAssign::rem_assign is Rem;
    Logical: BitAnd::bitand, BitAndAssign::bitand_assign is And;
    Logical: BitOr::bitor, BitOrAssign::bitor_assign is Or;
    Logical: BitXor::bitxor, BitXorAssign::bitxor_assign is Xor;
    Int: Shl::shl, ShlAssign::shl_assign is Shl;
    Int: Shr::shr, ShrAssign::shr_assign is Shr;
}

/// One type of float and one of integer may stand on the left, so that rustc knows the type of a literal there.
macro_rules! number_first {
    ($($Trait:ident::$method:ident),*) => {$(
        number_first!(@ $Trait::$method, f64, Float, Array<T>);
        number_first!(@ $Trait::$method, f64, Float, &Array<T>);
        number_first!(@ $Trait::$method, i64, Num, Array<T>);
        number_first!(@ $Trait::$method, i64, Num, &Array<T>);
    )*};
    (@ $Trait:ident::$method:ident, $host:ty, $Bound:ident, $array:ty) => {
        impl<T: $Bound> ops::$Trait<$array> for $host {
            type Output = Array<T>;
            #[track_caller]
            fn $method(self, array: $array) -> Array<T> {
                let node = array.node();
                Array::of(Operand::<T>::operand(self).binary(BinaryOp::$Trait, node))
            }
        }
    };
}
number_first!(Add::add, Sub::sub, Mul::mul, Div::div);

macro_rules! unary {
    ($($Bound:ident: $Trait:ident::$method:ident for $array:ty;)*) => {$(
        impl<T: $Bound> ops::$Trait for $array {
            type Output = Array<T>;
            #[track_caller]
            fn $method(self) -> Array<T> {
                Array::of(self.node().unary(UnaryOp::$Trait))
            }
        }
    )*};
}
unary! {
    Num: Neg::neg for Array<T>;
    Num: Neg::neg for &Array<T>;
    Logical: Not::not for Array<T>;
    Logical: Not::not for &Array<T>;
}
