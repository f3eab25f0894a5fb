//! Binary floating-point formats, and correct rounding into them.
//!
//! Every value of every format is exactly an `f64`, so conversions round once.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rounding {
    NearestEven,
    NearestAway,
    Zero,
    Down,
    Up,
}

impl Rounding {
    /// The modifiers that round to a float.
    pub const NAMES: [(&str, Rounding); 4] = [
        ("rn", Rounding::NearestEven),
        ("rz", Rounding::Zero),
        ("rm", Rounding::Down),
        ("rp", Rounding::Up),
    ];

    /// Whether this is a directed mode that moves a number of the given sign away from zero.
    fn is_outward(self, negative: bool) -> bool {
        self == if negative { Rounding::Down } else { Rounding::Up }
    }

    fn is_nearest(self) -> bool {
        matches!(self, Rounding::NearestEven | Rounding::NearestAway)
    }

    pub fn to_integer(self, value: f64) -> f64 {
        match self {
            Rounding::NearestEven => value.round_ties_even(),
            Rounding::NearestAway => value.round(),
            Rounding::Zero => value.trunc(),
            Rounding::Down => value.floor(),
            Rounding::Up => value.ceil(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Format {
    exponent_bits: u8,
    fraction_bits: u8,
    /// Unused bits below the fraction.
    padding_bits: u8,
}

impl Format {
    /// It has no infinity, and only the all-ones magnitude is NaN.
    pub const E4M3: Format = Format::new(4, 3);
    pub const E5M2: Format = Format::new(5, 2);
    pub const F16: Format = Format::new(5, 10);
    pub const BF16: Format = Format::new(8, 7);
    pub const TF32: Format = Format { padding_bits: 13, ..Format::new(8, 10) };
    pub const F32: Format = Format::new(8, 23);
    pub const F64: Format = Format::new(11, 52);

    const fn new(exponent_bits: u8, fraction_bits: u8) -> Format {
        Format { exponent_bits, fraction_bits, padding_bits: 0 }
    }

    pub fn bits(self) -> u32 {
        u32::from(1 + self.exponent_bits + self.fraction_bits + self.padding_bits)
    }

    pub fn sign_bit(self) -> u64 {
        1 << (self.bits() - 1)
    }

    /// Whether every value of `other` is one of this format.
    pub fn includes(self, other: Format) -> bool {
        self.exponent_bits >= other.exponent_bits && self.fraction_bits >= other.fraction_bits
    }

    fn min_exponent(self) -> i32 {
        2 - (1 << (self.exponent_bits - 1))
    }

    /// The magnitude, without padding, that is NaN in every format. It is the NaN that GPUs make.
    fn all_ones(self) -> u64 {
        (1 << (self.exponent_bits + self.fraction_bits)) - 1
    }

    fn max_finite(self) -> u64 {
        self.all_ones() - if self == Format::E4M3 { 1 } else { 1 << self.fraction_bits }
    }

    fn assemble(self, negative: bool, magnitude: u64) -> u64 {
        (magnitude << self.padding_bits) | if negative { self.sign_bit() } else { 0 }
    }

    /// The value of the format's bits in `bits`.
    #[inline]
    pub fn decode(self, bits: u64) -> f64 {
        if self == Format::F32 {
            return f32::from_bits(bits as u32).into();
        }
        if self == Format::F64 {
            return f64::from_bits(bits);
        }
        let magnitude = (bits >> self.padding_bits) & self.all_ones();
        let value = if magnitude > self.max_finite() {
            let is_infinite = magnitude == self.max_finite() + 1 && self != Format::E4M3;
            if is_infinite { f64::INFINITY } else { f64::NAN }
        } else {
            let binade = (magnitude >> self.fraction_bits).saturating_sub(1);
            let significand = (magnitude - (binade << self.fraction_bits)) as i64;
            let exponent = binade as i32 + self.min_exponent() - i32::from(self.fraction_bits);
            significand as f64 * f64::from_bits(((exponent + 1023) as u64) << 52)
        };
        f64::from_bits(value.to_bits() | ((bits & self.sign_bit()) << (64 - self.bits())))
    }

    /// Rounds `value` into the format. E4M3 gives NaN where another format gives an infinity.
    #[inline]
    pub fn encode(self, value: f64, rounding: Rounding) -> u64 {
        let negative = value.is_sign_negative();
        if self == Format::F64 {
            value.to_bits()
        } else if value.is_nan() {
            self.assemble(false, self.all_ones())
        } else if self == Format::F32 && rounding == Rounding::NearestEven {
            (value as f32).to_bits().into()
        } else if value.is_infinite() {
            self.assemble(negative, self.max_finite() + 1)
        } else {
            let magnitude = value.abs().to_bits();
            let binade = (magnitude >> 52).saturating_sub(1);
            self.round(negative, magnitude - (binade << 52), binade as i32 - 1074, rounding)
        }
    }

    /// Rounds ±`significand` · 2^`exponent`, which must be within the range of `f64`.
    pub fn round(self, negative: bool, significand: u64, exponent: i32, rounding: Rounding) -> u64 {
        let Some(top_bit) = significand.checked_ilog2() else {
            return self.assemble(negative, 0);
        };
        let binade = (top_bit as i32 + exponent).max(self.min_exponent());
        let dropped_bits = binade - i32::from(self.fraction_bits) - exponent;
        let kept = if dropped_bits <= 0 {
            significand << -dropped_bits
        } else {
            // The upper half is kept, and the lower half is the fraction that is rounded away.
            // A longer shift than 65 bits would round alike: the rest is below one half, and not zero.
            let wide = ((u128::from(significand) << 64) >> dropped_bits.min(65))
                | u128::from(dropped_bits > 64);
            let (kept, rest, half) = ((wide >> 64) as u64, wide as u64, 1 << 63);
            let up = match rounding {
                Rounding::NearestEven => rest > half || (rest == half && kept & 1 == 1),
                Rounding::NearestAway => rest >= half,
                _ => rest != 0 && rounding.is_outward(negative),
            };
            kept + u64::from(up)
        };
        // The leading one of `kept`, and any carry out of it, adds to the exponent field.
        let magnitude = (((binade - self.min_exponent()) as u64) << self.fraction_bits) + kept;
        let overflows = rounding.is_nearest() || rounding.is_outward(negative);
        self.assemble(negative, magnitude.min(self.max_finite() + u64::from(overflows)))
    }

    /// The greatest finite value.
    pub fn max_value(self) -> f64 {
        self.decode(self.assemble(false, self.max_finite()))
    }

    /// Replaces a subnormal by the zero of its sign.
    #[inline]
    pub fn flush(self, bits: u64) -> u64 {
        let exponent = ((bits >> self.padding_bits) & self.all_ones()) >> self.fraction_bits;
        if exponent == 0 { bits & self.sign_bit() } else { bits }
    }
}

/// `a + b`, made odd if it is inexact, so that rounding it to a narrower format in any mode gives
/// the correctly rounded sum. An exact zero gets the sign that `rounding` prescribes.
pub(crate) fn sum_for_rounding(a: f64, b: f64, rounding: Rounding) -> f64 {
    let sum = a + b;
    if sum == 0.0 && rounding == Rounding::Down {
        return -(-a - b);
    }
    let b_part = sum - a;
    let error = (a - (sum - b_part)) + (b - b_part);
    if !sum.is_finite() || error == 0.0 || sum.to_bits() & 1 == 1 {
        sum
    } else if error > 0.0 {
        sum.next_up()
    } else {
        sum.next_down()
    }
}

#[cfg(test)]
mod tests {
    use super::{Format, Rounding};

    #[test]
    fn sixteen_bit_formats_decode_like_the_half_crate() {
        for bits in 0..=u16::MAX {
            for (format, expected) in [
                (Format::F16, half::f16::from_bits(bits).to_f64()),
                (Format::BF16, half::bf16::from_bits(bits).to_f64()),
            ] {
                let value = format.decode(bits.into());
                assert!(
                    value.to_bits() == expected.to_bits() || value.is_nan() && expected.is_nan()
                );
            }
        }
    }

    #[test]
    fn every_gap_between_neighbours_rounds_correctly_in_every_mode() {
        for format in [Format::E4M3, Format::E5M2, Format::F16, Format::BF16] {
            for low in 0..format.max_finite() {
                let (high, sign) = (low + 1, format.sign_bit());
                let middle = (format.decode(low) + format.decode(high)) / 2.0;
                let even = high & !1;
                for (value, nearest, away) in [
                    (middle.next_down(), low, low),
                    (middle, even, high),
                    (middle.next_up(), high, high),
                ] {
                    assert_eq!(format.encode(value, Rounding::NearestEven), nearest);
                    assert_eq!(format.encode(value, Rounding::NearestAway), away);
                    assert_eq!(format.encode(value, Rounding::Up), high);
                    assert_eq!(format.encode(value, Rounding::Down), low);
                    assert_eq!(format.encode(-value, Rounding::Down), high | sign);
                    assert_eq!(format.encode(-value, Rounding::Zero), low | sign);
                }
                assert_eq!(format.encode(format.decode(low), Rounding::Up), low);
            }
        }
    }

    #[test]
    fn the_ends_of_the_range_follow_the_mode() {
        assert_eq!(Format::E4M3.max_value(), 448.0);
        assert_eq!(Format::F16.encode(1e300, Rounding::NearestEven), 0x7c00);
        assert_eq!(Format::F16.encode(1e300, Rounding::Zero), 0x7bff);
        assert_eq!(Format::F16.encode(-1e300, Rounding::Up), 0xfbff);
        assert_eq!(Format::F16.encode(f64::from_bits(1), Rounding::Up), 1);
        assert_eq!(Format::F16.encode(f64::MIN_POSITIVE, Rounding::NearestAway), 0);
    }
}
