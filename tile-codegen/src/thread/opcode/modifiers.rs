//! The parts of an opcode that follow its name.

use crate::thread::Class;
use std::fmt;
use tile_ir::ElemType;

/// An enum whose variants print as PTX spells them.
macro_rules! modifier {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name { $($(#[$variant_doc])* $variant,)* }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str(match self { $($name::$variant => $text,)* })
            }
        }
    };
}

modifier! {
    /// A type suffix.
    Ty {
        Pred = "pred",
        B16 = "b16", B32 = "b32", B64 = "b64",
        U8 = "u8", U16 = "u16", U32 = "u32", U64 = "u64",
        S8 = "s8", S32 = "s32", S64 = "s64",
        E4M3 = "e4m3", E5M2 = "e5m2", F16 = "f16", BF16 = "bf16",
        TF32 = "tf32", F32 = "f32", F64 = "f64",
        E4M3x2 = "e4m3x2", E5M2x2 = "e5m2x2", F16x2 = "f16x2", BF16x2 = "bf16x2",
    }
}

modifier! {
    Rounding {
        NearestEven = "rn",
        NearestAway = "rna",
        // These round to an integer.
        Floor = "rmi",
        Ceil = "rpi",
        Trunc = "rzi",
        RoundEven = "rni",
    }
}

modifier! {
    /// A state space.
    Space {
        Param = "param",
        Global = "global",
        /// Global memory that nothing writes while the kernel runs.
        ReadOnly = "global.nc",
        /// The same, but the kernel before this one may still write it when this one starts.
        Unchanging = "global.ca",
        Shared = "shared",
    }
}

modifier! {
    /// The memory ordering of an atomic.
    Semantics { Relaxed = "relaxed", Acquire = "acquire", Release = "release", AcqRel = "acq_rel", }
}

modifier! {
    /// How `shfl` finds the lane that it reads.
    Shuffle { Up = "up", Down = "down", Butterfly = "bfly", Index = "idx", }
}

modifier! {
    Vote { All = "all.pred", Any = "any.pred", Ballot = "ballot.b32", }
}

impl Ty {
    /// Of the register in which an element is computed.
    pub fn of(elem: ElemType) -> Ty {
        match elem {
            ElemType::F16 => Ty::F16,
            ElemType::BF16 => Ty::BF16,
            ElemType::F32 => Ty::F32,
            ElemType::F64 => Ty::F64,
            ElemType::U64 => Ty::U64,
            _ if elem.is_signed() => Class::of(elem).signed(),
            _ => Ty::U32,
        }
    }

    /// Of two small floats in one register.
    pub fn of_pair(elem: ElemType) -> Ty {
        match elem {
            ElemType::E4M3 => Ty::E4M3x2,
            ElemType::E5M2 => Ty::E5M2x2,
            ElemType::F16 => Ty::F16x2,
            ElemType::BF16 => Ty::BF16x2,
            _ => unreachable!("{elem} is not a small float"),
        }
    }

    /// Of an atomic addition, which has no form for `s64` and needs none.
    pub fn of_addend(elem: ElemType) -> Ty {
        Ty::of(if elem.is_int() { elem.unsigned() } else { elem })
    }

    /// As tensor cores read a factor.
    pub(super) fn of_factor(elem: ElemType) -> Ty {
        match elem {
            ElemType::I8 => Ty::S8,
            ElemType::U8 => Ty::U8,
            ElemType::E4M3 => Ty::E4M3,
            ElemType::E5M2 => Ty::E5M2,
            ElemType::F32 => Ty::TF32,
            _ => Ty::of(elem),
        }
    }

    /// The narrowest register that holds it.
    pub fn class(self) -> Class {
        use Ty::*;
        match self {
            Pred => Class::Pred,
            B16 | U8 | U16 | S8 | E4M3 | E5M2 | F16 | BF16 | E4M3x2 | E5M2x2 => Class::B16,
            B32 | U32 | S32 | TF32 | F32 | F16x2 | BF16x2 => Class::B32,
            B64 | U64 | S64 | F64 => Class::B64,
        }
    }

    pub(super) fn is_fp8(self) -> bool {
        matches!(self, Ty::E4M3 | Ty::E5M2 | Ty::E4M3x2 | Ty::E5M2x2)
    }
}

impl Class {
    /// The type that says no more than the size.
    pub fn bits(self) -> Ty {
        [Ty::Pred, Ty::B16, Ty::B32, Ty::B64][self as usize]
    }

    /// The signed integer that fills a word of this class.
    pub fn signed(self) -> Ty {
        if self == Class::B64 { Ty::S64 } else { Ty::S32 }
    }
}

/// What a load or a store moves: a vector, unless `count` is 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Width {
    pub count: u8,
    pub ty: Ty,
}

impl Width {
    /// Of `count` elements, which fill whole words or are less than one.
    pub fn of(elem: ElemType, count: usize) -> Width {
        let (count, ty) = match count * elem.bytes() {
            1 => (1, Ty::U8),
            2 => (1, Ty::U16),
            bytes => (bytes / elem.bytes().max(4), Class::of_word(elem).bits()),
        };
        Width { count: count as u8, ty }
    }
}

impl From<Class> for Width {
    fn from(class: Class) -> Width {
        Width { count: 1, ty: class.bits() }
    }
}

impl fmt::Display for Width {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.count > 1 {
            write!(f, "v{}.", self.count)?;
        }
        self.ty.fmt(f)
    }
}
