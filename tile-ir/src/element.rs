//! The Rust types that stand for element types.

use crate::microscaling::{f4e2m1x2, f8e8m0};
use crate::types::{Constant, ElemType};
use half::{bf16, f16};
use std::cmp::Ordering;
use std::fmt;

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that a tensor can hold. It has the size of its [`ElemType`] and no padding, and every
/// bit pattern is a value, except for `bool`.
pub trait Element: Copy + PartialOrd + fmt::Debug + Send + Sync + sealed::Sealed + 'static {
    /// Its type in the IR.
    #[doc(hidden)]
    const TYPE: ElemType;
    /// Itself as a constant.
    #[doc(hidden)]
    fn constant(self) -> Constant;
    /// The value whose bits are the low ones of `bits`.
    #[doc(hidden)]
    fn from_low_bits(bits: u64) -> Self;
}

macro_rules! element {
    ($rust:ty, $elem:ident, $to:expr, $from:expr) => {
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const TYPE: ElemType = ElemType::$elem;
            #[inline]
            fn constant(self) -> Constant {
                Constant::from_bits(Self::TYPE, $to(self) as u64)
            }
            #[inline]
            fn from_low_bits(bits: u64) -> Self {
                $from(bits as _)
            }
        }
    };
    ($($rust:ty: $elem:ident),*) => {$(element!($rust, $elem, std::convert::identity, std::convert::identity);)*};
    ($($rust:ty => $elem:ident),*) => {$(element!($rust, $elem, <$rust>::to_bits, <$rust>::from_bits);)*};
}
element!(bool, Bool, u8::from, |byte: u8| byte != 0);
element!(i8: I8, i16: I16, i32: I32, i64: I64, u8: U8, u16: U16, u32: U32, u64: U64);
element!(f8e4m3 => E4M3, f8e5m2 => E5M2, f16 => F16, bf16 => BF16, f32 => F32, f64 => F64);
element!(f4e2m1x2 => U8, f8e8m0 => U8);

macro_rules! fp8 {
    ($(#[$doc:meta])* $name:ident, mantissa $mantissa:literal, bias $bias:literal, max $max:literal, infinity $infinity:expr) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default)]
        #[allow(non_camel_case_types)]
        #[repr(transparent)]
        pub struct $name(u8);

        impl $name {
            /// The greatest finite value.
            pub const MAX: Self = Self($max);
            /// The least finite value.
            pub const MIN: Self = Self($max | 0x80);
            /// Not a number.
            pub const NAN: Self = Self(0x7F);
            const INFINITY_BITS: Option<u8> = $infinity;

            /// The value with these bits.
            pub const fn from_bits(bits: u8) -> Self {
                Self(bits)
            }

            /// Its bits.
            pub const fn to_bits(self) -> u8 {
                self.0
            }

            /// Rounds to nearest, ties to even. What the type cannot reach becomes `MAX` or `MIN`.
            pub fn from_f32(value: f32) -> Self {
                let sign = u8::from(value.is_sign_negative()) << 7;
                match Self::INFINITY_BITS {
                    _ if value.is_nan() => return Self::NAN,
                    Some(bits) if value.is_infinite() => return Self(sign | bits),
                    _ => {}
                }
                let size = value.abs().min(Self::MAX.to_f32());
                let exponent = ((size.to_bits() >> 23) as i32 - 127).max(1 - $bias);
                let steps = (size * power_of_two($mantissa - exponent)).round_ties_even() as i32;
                Self(sign | (((exponent + $bias - 1) << $mantissa) + steps) as u8)
            }

            /// The same value, exactly.
            pub fn to_f32(self) -> f32 {
                let code = self.0 & 0x7F;
                let exponent = i32::from(code >> $mantissa).max(1);
                let steps = i32::from(code) - ((exponent - 1) << $mantissa);
                let size = match code {
                    0..=$max => steps as f32 * power_of_two(exponent - $bias - $mantissa),
                    _ if Some(code) == Self::INFINITY_BITS => f32::INFINITY,
                    _ => f32::NAN,
                };
                if self.0 == code { size } else { -size }
            }
        }

        impl From<$name> for f32 {
            fn from(value: $name) -> f32 {
                value.to_f32()
            }
        }

        impl From<$name> for f64 {
            fn from(value: $name) -> f64 {
                value.to_f32().into()
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.to_f32() == other.to_f32()
            }
        }

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                self.to_f32().partial_cmp(&other.to_f32())
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                fmt::Debug::fmt(&self.to_f32(), f)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                fmt::Display::fmt(&self.to_f32(), f)
            }
        }
    };
}

fp8! {
    /// An 8-bit float with 4 bits of exponent and 3 of mantissa. It reaches 448 and has no infinity.
    f8e4m3, mantissa 3, bias 7, max 0x7E, infinity None
}
fp8! {
    /// An 8-bit float with 5 bits of exponent and 2 of mantissa. It reaches 57,344 and has infinities.
    f8e5m2, mantissa 2, bias 15, max 0x7B, infinity Some(0x7C)
}

fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits(((exponent + 127) as u32) << 23)
}
