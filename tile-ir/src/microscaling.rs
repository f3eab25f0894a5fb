//! The bytes of the Open Compute Project's microscaling formats. The IR holds both kinds as `u8`.

use std::fmt;

/// Two 4-bit floats in a byte, the first in its low half. Each is 0, 0.5, 1, 1.5, 2, 3, 4 or 6, with a sign.
/// Pairs compare by their bits.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
#[allow(non_camel_case_types)]
#[repr(transparent)]
pub struct f4e2m1x2(u8);

impl f4e2m1x2 {
    const SIZES: [f32; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0];

    /// The pair with these bits.
    pub const fn from_bits(bits: u8) -> Self {
        Self(bits)
    }

    /// Its bits.
    pub const fn to_bits(self) -> u8 {
        self.0
    }

    /// Rounds both to nearest, ties to even. What lies beyond ±6 becomes that, and NaN becomes 6.
    pub fn from_f32(pair: [f32; 2]) -> Self {
        let [first, second] = pair.map(|value| {
            let size = value.abs().min(6.0);
            let is_past = |&code: &usize| {
                let middle = (Self::SIZES[code] + Self::SIZES[code + 1]) / 2.0;
                size > middle || size == middle && code % 2 == 1
            };
            let is_negative = value.is_sign_negative() && !value.is_nan();
            (0..7).filter(is_past).count() as u8 | u8::from(is_negative) << 3
        });
        Self(first | second << 4)
    }

    /// Both values, exactly.
    pub fn to_f32(self) -> [f32; 2] {
        [self.0, self.0 >> 4].map(|code| {
            let size = Self::SIZES[usize::from(code & 7)];
            if code & 8 == 0 { size } else { -size }
        })
    }
}

/// A block's scale: a power of two from 2⁻¹²⁷ to 2¹²⁷, or NaN. It has no zero and no sign. Scales compare by
/// their bits, so NaN is the greatest.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
#[allow(non_camel_case_types)]
#[repr(transparent)]
pub struct f8e8m0(u8);

impl f8e8m0 {
    /// The scale that changes nothing.
    pub const ONE: Self = Self(127);
    /// Not a number.
    pub const NAN: Self = Self(255);

    /// The scale 2 to the power of `bits - 127`.
    pub const fn from_bits(bits: u8) -> Self {
        Self(bits)
    }

    /// Its bits.
    pub const fn to_bits(self) -> u8 {
        self.0
    }

    /// The least scale that is at least the magnitude of `value`, or else the greatest. NaN stays NaN.
    pub fn at_least(value: f32) -> Self {
        let size = value.abs();
        match size.to_bits().div_ceil(1 << 23) {
            _ if size.is_nan() => Self::NAN,
            _ if size <= Self(0).to_f32() => Self(0),
            exponent => Self(exponent.min(254) as u8),
        }
    }

    /// The same value, exactly.
    pub fn to_f32(self) -> f32 {
        match self.0 {
            0 => f32::MIN_POSITIVE / 2.0,
            255 => f32::NAN,
            exponent => f32::from_bits(u32::from(exponent) << 23),
        }
    }
}

impl fmt::Debug for f4e2m1x2 {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [first, second] = self.to_f32();
        write!(f, "({first:?}, {second:?})")
    }
}

impl fmt::Debug for f8e8m0 {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(&self.to_f32(), f)
    }
}
