//! Element types, and the compile-time numbers that adapt to them.

use crate::dot::Accumulates;
use crate::trace::{self, Raw};
use half::{bf16, f16};
use std::any::TypeId;
use std::panic::{RefUnwindSafe, UnwindSafe};
use tile_ir::{Constant, ElemType, Element, f4e2m1x2, f8e4m3, f8e5m2, f8e8m0};

/// Any Rust number, without loss.
#[derive(Clone, Copy, Debug)]
pub enum Exact {
    /// An integer or a `bool`.
    Int(i128),
    /// A float.
    Float(f64),
}

impl Exact {
    /// As `as i128` converts.
    pub(crate) fn integer(self) -> i128 {
        match self {
            Exact::Int(value) => value,
            Exact::Float(value) => value as i128,
        }
    }
}

/// A plain Rust number or `bool`, known while the kernel is compiled.
// It has no type parameter, so that coherence sees that `impl<H: Host>` does not cover `Tile`.
pub trait Host: Copy + PartialOrd + RefUnwindSafe + UnwindSafe + 'static {
    /// Whether its bits are a code, which `exact` gives in place of a number.
    #[doc(hidden)]
    const IS_CODE: bool = false;
    #[doc(hidden)]
    fn exact(self) -> Exact;
    /// As `as` converts.
    #[doc(hidden)]
    fn from_exact(value: Exact) -> Self;
}

/// What a tile or a tensor holds: `bool`, an integer of 8 to 64 bits, a float, a pair of fp4 or a scale.
#[diagnostic::on_unimplemented(
    message = "a tile or a tensor cannot hold `{Self}`",
    label = "not an element type",
    note = "write `bool`, `i8` to `i64`, `u8` to `u64`, `f8e4m3`, `f8e5m2`, `f16`, `bf16`, `f32` or `f64`; an index is an `i64`"
)]
pub trait Elem: Host + Element {
    /// The same for two types exactly when `bitcast` converts between them.
    #[doc(hidden)]
    type Bits;
}

/// `bool` and the integers: the types that take `&`, `|`, `^` and `!`.
#[diagnostic::on_unimplemented(
    message = "bit operations take integers and `bool`, not `{Self}`",
    note = "to work on a float's bits, write `.bitcast()` first"
)]
pub trait Logical: Elem {}

/// The integers and the floats.
#[diagnostic::on_unimplemented(
    message = "this takes numbers, not `{Self}`",
    note = "to count with a mask, write `.cast::<i32>()` first"
)]
pub trait Num: Elem {}

/// The integers.
#[diagnostic::on_unimplemented(
    message = "this takes integers, not `{Self}`",
    note = "write `.cast::<i64>()` first"
)]
pub trait Int: Num + Logical {
    /// The type of `1 << k` in a cast, for a `k` of this type: Rust's `i32`, unless this is wider.
    #[doc(hidden)]
    type Shifted: Int;
}

/// The floats, from fp8 to `f64`.
#[diagnostic::on_unimplemented(
    message = "this takes floats, not `{Self}`",
    note = "write `.cast::<f32>()` first"
)]
pub trait Float: Num {
    /// The type to compute and accumulate in: `f64` for `f64`, and `f32` for the others.
    type Acc: Float + Accumulates<Self>;
}

/// A compile-time `Self` may stand for a `T`. Its range is checked while tracing.
#[diagnostic::on_unimplemented(
    message = "a `{Self}` constant does not fit a tile of `{T}`",
    label = "not a constant of this kind",
    note = "integers fit any number, floats only floats, and `bool` only `bool`: change the constant, or `.cast()` the tile"
)]
pub trait Fits<T>: Host {}

macro_rules! primitive {
    ($kind:ident: $($host:ty),*) => {$(
        impl Host for $host {
            fn exact(self) -> Exact {
                Exact::$kind(self as _)
            }
            fn from_exact(value: Exact) -> Self {
                match value {
                    Exact::Int(value) => value as _,
                    Exact::Float(value) => value as _,
                }
            }
        }
    )*};
}
primitive!(Int: i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);
primitive!(Float: f32, f64);

macro_rules! small_float {
    ($($host:ty),*) => {$(
        impl Host for $host {
            fn exact(self) -> Exact {
                Exact::Float(self.into())
            }
            fn from_exact(value: Exact) -> Self {
                let rounded = match value {
                    Exact::Int(value) => Constant::int(Self::TYPE, value),
                    Exact::Float(value) => Constant::float(Self::TYPE, value),
                };
                Self::from_low_bits(rounded.bits)
            }
        }
    )*};
}
small_float!(f8e4m3, f8e5m2, f16, bf16);

macro_rules! code {
    ($($host:ty),*) => {$(
        impl Host for $host {
            const IS_CODE: bool = true;
            fn exact(self) -> Exact {
                Exact::Int(self.to_bits().into())
            }
            fn from_exact(value: Exact) -> Self {
                Self::from_bits(value.integer() as u8)
            }
        }
        #[diagnostic::do_not_recommend]
        impl Fits<$host> for $host {}
    )*};
}
code!(f4e2m1x2, f8e8m0);

impl Host for bool {
    fn exact(self) -> Exact {
        Exact::Int(self.into())
    }
    fn from_exact(value: Exact) -> Self {
        f64::from_exact(value) != 0.0
    }
}

macro_rules! implement {
    ($class:ident: $($elem:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl $class for $elem {}
    )*};
}
implement!(Logical: bool, i8, i16, i32, i64, u8, u16, u32, u64);
implement!(Num: i8, i16, i32, i64, u8, u16, u32, u64, f8e4m3, f8e5m2, f16, bf16, f32, f64);

macro_rules! shifted_in {
    ($shifted:ty: $($elem:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl Int for $elem {
            type Shifted = $shifted;
        }
    )*};
}
shifted_in!(i32: i8, i16, i32, u8, u16, u32);
shifted_in!(i64: i64);
shifted_in!(u64: u64);

macro_rules! computed_in {
    ($acc:ty: $($elem:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl Float for $elem {
            type Acc = $acc;
        }
    )*};
}
computed_in!(f32: f8e4m3, f8e5m2, f16, bf16, f32);
computed_in!(f64: f64);

macro_rules! same_size {
    ($bits:ty: $($elem:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl Elem for $elem {
            type Bits = $bits;
        }
    )*};
}
same_size!(bool: bool);
same_size!(u8: i8, u8, f8e4m3, f8e5m2, f4e2m1x2, f8e8m0);
same_size!(u16: i16, u16, f16, bf16);
same_size!(u32: i32, u32, f32);
same_size!(u64: i64, u64, f64);

// Over a whole class, so that `x > 0` and `x * 0.5` also check in generic code. A literal without
// a suffix falls back to `i32` or `f64`, and is then rounded to the tile's type.
macro_rules! fits {
    ($class:ident: $($host:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<T: $class> Fits<T> for $host {}
    )*};
}
fits!(Num: i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);
fits!(Float: f8e4m3, f8e5m2, f16, bf16, f32, f64);
#[diagnostic::do_not_recommend]
impl Fits<bool> for bool {}

/// A Rust number beside a tile of `elem`. On the device a `usize` is held in an `i64`, however large.
#[track_caller]
pub(crate) fn operand<H: Host>(elem: ElemType, value: H) -> Raw {
    let is_usize = TypeId::of::<H>() == TypeId::of::<usize>() && elem == ElemType::I64;
    if is_usize && value.exact().integer() > i64::MAX.into() {
        return constant(ElemType::U64, value.exact()).to_usize();
    }
    constant(elem, value.exact())
}

/// A constant of the user's, which must lie in the range of `elem`.
#[track_caller]
pub(crate) fn constant(elem: ElemType, value: Exact) -> Raw {
    trace::here();
    let constant = match value {
        Exact::Int(value) if !elem.is_float() => {
            let (least, most) = elem.int_range();
            if !(least..=most).contains(&value) {
                trace::fail(format!(
                    "{value} does not fit `{elem}`, which holds {least} to {most}: change the \
                     constant, or `.cast()` the tile to a type that holds it"
                ));
            }
            Constant::int(elem, value)
        }
        Exact::Int(value) => in_range(Constant::int(elem, value), value as f64),
        Exact::Float(value) => in_range(Constant::float(elem, value), value),
    };
    Raw::constant(constant)
}

/// Refuses a float that rounding has made infinite, or that fp8 has clamped.
fn in_range(rounded: Constant, value: f64) -> Constant {
    let (elem, got) = (rounded.elem, rounded.as_float().unwrap_or(value));
    let is_clamped = elem.bytes() == 1 && got.abs() > 1.0 && value.abs() > got.abs() * 1.125;
    if got.is_infinite() != value.is_infinite() || is_clamped {
        trace::fail(format!(
            "{value:e} does not fit `{elem}`: write `{elem}::MIN` or `{elem}::MAX`, or `.cast()` \
             the tile to `f32` first"
        ));
    }
    rounded
}
