//! PTX's types, as opcodes and register declarations name them.

use crate::alu::format::Format;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Pred,
    Bits,
    Unsigned,
    Signed,
    Float(Format),
    /// Two floats side by side, such as `.f16x2`.
    Pair(Format),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Type {
    pub class: Class,
    pub bits: u32,
}

impl Type {
    pub const PRED: Type = Type { class: Class::Pred, bits: 1 };
    pub const B32: Type = Type::untyped(32);
    pub const U32: Type = Type { class: Class::Unsigned, bits: 32 };
    pub const F32: Type = Type { class: Class::Float(Format::F32), bits: 32 };
    pub const F64: Type = Type { class: Class::Float(Format::F64), bits: 64 };

    pub const fn untyped(bits: u32) -> Type {
        Type { class: Class::Bits, bits }
    }

    /// The type with a name such as `u32`, without the dot.
    pub fn from_name(name: &str) -> Option<Type> {
        let (class, bits) = match name {
            "pred" => (Class::Pred, 1),
            "e4m3" => (Class::Float(Format::E4M3), 8),
            "e5m2" => (Class::Float(Format::E5M2), 8),
            "f16" => (Class::Float(Format::F16), 16),
            "bf16" => (Class::Float(Format::BF16), 16),
            "tf32" => (Class::Float(Format::TF32), 32),
            "f32" => (Class::Float(Format::F32), 32),
            "f64" => (Class::Float(Format::F64), 64),
            "e4m3x2" => (Class::Pair(Format::E4M3), 16),
            "e5m2x2" => (Class::Pair(Format::E5M2), 16),
            "f16x2" => (Class::Pair(Format::F16), 32),
            "bf16x2" => (Class::Pair(Format::BF16), 32),
            _ => {
                let (letter, width) = name.split_at_checked(1)?;
                let class = match letter {
                    "b" => Class::Bits,
                    "u" => Class::Unsigned,
                    "s" => Class::Signed,
                    _ => return None,
                };
                let index = ["8", "16", "32", "64"].iter().position(|&known| known == width)?;
                (class, 8 << index)
            }
        };
        Some(Type { class, bits })
    }

    pub fn bytes(self) -> usize {
        self.bits as usize / 8
    }

    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }

    pub fn is_signed(self) -> bool {
        self.class == Class::Signed
    }

    pub fn is_integer(self) -> bool {
        matches!(self.class, Class::Unsigned | Class::Signed)
    }

    pub fn is_pair(self) -> bool {
        matches!(self.class, Class::Pair(_))
    }

    /// Whether `mov`, `selp`, `ld` and `st` take the type: the small floats move as plain bits.
    pub fn is_movable(self) -> bool {
        self.is_integer() || self.class == Class::Bits || self == Type::F32 || self == Type::F64
    }

    pub fn format(self) -> Option<Format> {
        match self.class {
            Class::Float(format) | Class::Pair(format) => Some(format),
            _ => None,
        }
    }

    /// The type's bits of `value`, sign-extended if the type is signed and zero-extended otherwise.
    #[inline]
    pub fn extend(self, value: u64) -> u64 {
        let spare = 64 - self.bits;
        if self.is_signed() {
            ((value << spare) as i64 >> spare) as u64
        } else {
            value & self.mask()
        }
    }

    /// The number that `value` stands for in this integer type.
    #[inline]
    pub fn integer(self, value: u64) -> i128 {
        let value = self.extend(value);
        if self.is_signed() { (value as i64).into() } else { value.into() }
    }

    /// The least and the greatest number of this integer type.
    pub fn range(self) -> (i128, i128) {
        let max = i128::from(self.mask() >> u32::from(self.is_signed()));
        (if self.is_signed() { -max - 1 } else { 0 }, max)
    }
}
