//! What instructions compute, as pure functions of register bits.
//!
//! Each family of instructions is decoded and defined in one place. A function is applied to all
//! 32 lanes, active or not, so it must be total: it never panics, whatever the bits.

pub(crate) mod atomic;
mod bits;
pub(crate) mod block_scale;
mod compare;
mod convert;
mod float;
pub(crate) mod format;
mod integer;
pub(crate) mod mma;
pub(crate) mod wgmma;

use crate::parse::opcode::Opcode;
use crate::program::Lanes;
use crate::types::Type;

type Apply = Box<dyn Fn([&Lanes; 4], &mut Lanes) + Send + Sync>;

/// The new value of a memory cell or running reduction, from the old one and two operands.
pub(crate) type Update = Box<dyn Fn(u64, u64, u64) -> u64 + Send + Sync>;

/// In which lanes a result is defined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Defined {
    /// Where every source is.
    WithSources,
    /// Where the third source and the source that it selects are.
    WithSelected,
    /// Also where just one source is defined, if it has this value, which decides the result.
    DecidedBy(u64),
    /// Where every source is, and the second is not zero.
    WithNonZeroDivisor,
}

/// An instruction that maps up to four registers to one, in each lane separately.
pub(crate) struct Function {
    /// Bits above the destination register's width are dropped afterwards.
    pub apply: Apply,
    pub result: Type,
    pub sources: Vec<Type>,
    pub defined: Defined,
    /// Whether registers may be wider than the types, as for `cvt`.
    pub takes_wider_registers: bool,
    /// Floating-point operations per lane.
    pub flops: u64,
}

impl Function {
    pub fn new(
        result: Type,
        sources: &[Type],
        lane: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static,
    ) -> Function {
        Function {
            apply: Box::new(move |[a, b, c, d], out| {
                for (i, out) in out.iter_mut().enumerate() {
                    *out = lane([a[i], b[i], c[i], d[i]]);
                }
            }),
            result,
            sources: sources.to_vec(),
            defined: Defined::WithSources,
            takes_wider_registers: false,
            flops: 0,
        }
    }
}

/// Decodes an instruction that is a [`Function`]; `None` if its name or types are not one's.
pub(crate) fn decode(opcode: &mut Opcode<'_>) -> Option<Function> {
    let ty = opcode.ty()?;
    match opcode.name() {
        "cvt" => convert::decode(opcode, ty),
        "setp" => compare::set_predicate(opcode, ty),
        "selp" => compare::select(ty),
        "and" | "or" | "xor" | "not" | "shl" | "shr" | "shf" | "bfe" | "bfi" | "prmt" | "lop3"
        | "popc" | "clz" | "brev" => bits::decode(opcode, ty),
        _ if ty.is_integer() => integer::decode(opcode, ty),
        _ => float::decode(opcode, ty),
    }
}
