//! The program of one thread: PTX instructions on mutable registers, in structured control flow.
//!
//! Lowering writes it through [`Builder`]. Then [`finish`] removes dead code, places the buffers in
//! shared memory and adds the barriers that their reuse, and global memory's order, call for.

mod allocate;
mod barriers;
mod builder;
mod coalesce;
mod condition;
mod dead_code;
mod field;
mod index;
mod integer;
mod opcode;
mod pack;
pub mod pressure;
pub mod print;
pub mod ptxas;
mod sink;
#[cfg(test)]
mod tests;
mod warp;

pub use builder::{Builder, ScopeId, Val};
pub use condition::Bound;
pub use opcode::{Opcode, Rounding, Semantics, Shuffle, Space, Ty, Vote, Width};
pub use sink::sink;

use crate::layout::Owners;
use smallvec::SmallVec;
use std::borrow::Cow;
use tile_ir::{Arena, ElemType, Loc, TensorId, id};

id!(
    /// A register.
    Reg
);
id!(
    /// A piece of shared memory whose place is decided last.
    BufferId
);
id!(
    /// A piece of the user's own PTX.
    InlineId
);

/// What a register holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    Pred,
    B16,
    B32,
    B64,
}

impl Class {
    pub const ALL: [Class; 4] = [Class::Pred, Class::B16, Class::B32, Class::B64];

    /// Narrow integers are kept extended to 32 bits, and fp8 as `u8` is.
    pub fn of(elem: ElemType) -> Class {
        match elem {
            ElemType::Bool => Class::Pred,
            ElemType::F16 | ElemType::BF16 => Class::B16,
            _ if elem.bytes() == 8 => Class::B64,
            _ => Class::B32,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    Reg(Reg),
    Int(i64),
    F32(u32),
    F64(u64),
    /// A special register, a parameter or a symbol.
    Name(Cow<'static, str>),
    Vector(SmallVec<[Reg; 4]>),
    Global(Reg, i64),
    /// The register, plus the buffer's place, plus the offset.
    Shared(Reg, BufferId, usize),
    /// A buffer's place.
    Buffer(BufferId),
    /// A tensor map's address, then a position on each of its axes.
    Box(SmallVec<[Reg; 4]>),
}

impl Operand {
    /// One register as itself, and more as a vector.
    pub fn list(regs: &[Reg]) -> Operand {
        if let [reg] = regs { Operand::Reg(*reg) } else { Operand::Vector(regs.into()) }
    }

    pub fn regs(&self) -> &[Reg] {
        match self {
            Operand::Reg(reg) | Operand::Global(reg, _) | Operand::Shared(reg, ..) => {
                std::slice::from_ref(reg)
            }
            Operand::Vector(regs) | Operand::Box(regs) => regs,
            _ => &[],
        }
    }

    pub fn regs_mut(&mut self) -> &mut [Reg] {
        match self {
            Operand::Reg(reg) | Operand::Global(reg, _) | Operand::Shared(reg, ..) => {
                std::slice::from_mut(reg)
            }
            Operand::Vector(regs) | Operand::Box(regs) => regs,
            _ => &mut [],
        }
    }
}

impl From<Reg> for Operand {
    fn from(reg: Reg) -> Operand {
        Operand::Reg(reg)
    }
}

impl From<i64> for Operand {
    fn from(value: i64) -> Operand {
        Operand::Int(value)
    }
}

pub type Operands = SmallVec<[Operand; 3]>;

#[derive(Clone, Debug)]
pub struct Instr {
    pub guard: Option<Reg>,
    pub opcode: Opcode,
    /// Printed first, as a vector if there are several.
    pub results: SmallVec<[Reg; 4]>,
    pub operands: Operands,
    pub kind: Kind,
    pub loc: Loc,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Only its results matter.
    Value,
    /// It stays even if its results are unused.
    Effect,
    /// As `Effect`, and it reads its results too.
    Update,
}

/// Marks a group of memory accesses. All threads pass a mark together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MemoryEffect {
    /// Stands before the first write of a buffer's new contents.
    Fill(BufferId),
    /// Stands after reads of a buffer.
    Read(BufferId),
    /// Stands before accesses to a mutable tensor.
    Global { tensor: TensorId, writes: bool, owners: Option<Owners>, loc: Loc },
}

#[derive(Clone, Debug)]
pub enum Node {
    Instr(Instr),
    MemoryEffect(MemoryEffect),
    Barrier(Loc),
    If {
        condition: Reg,
        then: Vec<Node>,
        otherwise: Vec<Node>,
    },
    /// Runs its body, and again while `again` holds.
    Loop {
        body: Vec<Node>,
        again: Reg,
    },
}

impl Node {
    /// Whether it is or holds one.
    pub fn has_barrier(&self) -> bool {
        match self {
            Node::Barrier(_) => true,
            Node::If { then, otherwise, .. } => then.iter().chain(otherwise).any(Node::has_barrier),
            Node::Loop { body, .. } => body.iter().any(Node::has_barrier),
            Node::Instr(_) | Node::MemoryEffect(_) => false,
        }
    }
}

pub struct Program {
    pub nodes: Vec<Node>,
    pub classes: Arena<Reg, Class>,
    /// The size of each buffer.
    pub buffers: Arena<BufferId, usize>,
    /// The 32-bit registers that are copies of others only so that they can be changed, and those others.
    pub scratch_copies: Vec<(Reg, Reg)>,
    pub inline_texts: Arena<InlineId, String>,
}

/// Where the buffers lie, and the barriers that order global accesses.
pub struct Finished {
    pub offsets: Arena<BufferId, usize>,
    pub shared_bytes: usize,
    pub global_barriers: Vec<(TensorId, Loc)>,
}

/// With `for_hardware`, buffers are aligned as the swizzles of `wgmma` and TMA need.
pub fn finish(program: &mut Program, for_hardware: bool) -> Finished {
    dead_code::remove(program);
    coalesce::run(program);
    sink::sink_comparisons(&mut program.nodes);
    let (offsets, shared_bytes) = allocate::place_buffers(program, for_hardware);
    let global_barriers = barriers::insert(program, &offsets);
    if for_hardware {
        ptxas::extend_operands(program);
    }
    Finished { offsets, shared_bytes, global_barriers }
}
