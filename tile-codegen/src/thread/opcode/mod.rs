//! The PTX instructions that Tile writes, with their modifiers, and what passes ask about them.
//!
//! Variants have PTX's names, and `Opcode::Cvt(Ty::U64, Ty::U32)` prints as `cvt.u64.u32`. A modifier
//! that Tile never varies is left to the printing. No two opcodes print alike, so the builder can tell
//! equal instructions by `==`.

mod modifiers;
mod text;

pub use modifiers::{Rounding, Semantics, Shuffle, Space, Ty, Vote, Width};

use super::InlineId;
use crate::target::{BlockScale, Mma};
use tile_ir::{ApproxOp, AtomicOp, BinaryOp, CompareOp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Opcode {
    // Arithmetic. Floats round to nearest, and integer products keep their low half.
    Add(Ty),
    Sub(Ty),
    Mul(Ty),
    MulHi(Ty),
    Mad(Ty),
    /// The 64-bit product of two `s32`, plus an `s64`.
    MadWide,
    MulWideUnsigned,
    Fma(Ty),
    Div(Ty),
    Rem(Ty),
    Sqrt(Ty),
    Neg(Ty),
    Abs(Ty),
    Min(Ty),
    Max(Ty),
    Copysign(Ty),
    Approx(ApproxOp),

    // Bits and predicates.
    And(Ty),
    Or(Ty),
    Xor(Ty),
    Not(Ty),
    Lop3,
    Shl(Ty),
    Shr(Ty),
    /// A funnel shift to the right, whose count wraps or is clamped at 32.
    Shf {
        wraps: bool,
    },
    /// Unsigned. [`Builder::signed_field`](super::Builder::signed_field) stands in for the signed form.
    Bfe,
    Prmt,
    Popc(Ty),
    Clz(Ty),
    /// As in Rust, only `Ne` holds with a NaN.
    Setp(CompareOp, Ty),
    Selp(Ty),

    // Moves, and conversions to the first type from the second.
    Mov(Ty),
    Cvt(Ty, Ty),
    CvtSat(Ty, Ty),
    /// Rounding to fp8 also saturates.
    CvtRound(Rounding, Ty, Ty),
    CvtaToGlobal,
    CvtaParam,

    // Memory. An atomic's scope is all the threads that can reach its space.
    Ld(Space, Width),
    St(Space, Width),
    /// `atom`, or `ld` or `st` with an ordering.
    Atomic(Semantics, Space, AtomicOp, Ty),
    /// A relaxed atomic addition in shared memory, without a result.
    RedAdd(Ty),
    /// An atomic in global memory, without a result. A vector is atomic in each element.
    Red(Semantics, AtomicOp, Width),
    Ldmatrix {
        count: u8,
        transposed: bool,
    },
    Stmatrix {
        count: u8,
        transposed: bool,
    },
    PrefetchL2,
    PrefetchTensorMap,

    // Asynchronous copies.
    CpAsync {
        bypasses_l1: bool,
    },
    CpAsyncCommit,
    CpAsyncWait,
    CpAsyncWaitAll,
    /// If it `is_expected`, the mbarrier was created with this arrival in its count.
    CpAsyncArrive {
        is_expected: bool,
    },
    TmaLoad {
        rank: u8,
        to_cluster: bool,
    },
    /// Its last operand has a bit for each block of the cluster that gets the box.
    TmaMulticast {
        rank: u8,
    },
    TmaStore {
        rank: u8,
    },
    /// As `TmaStore`, but adds in the type of the tensor map.
    TmaAdd {
        rank: u8,
    },
    TmaCommit,
    /// Waits until TMA stores have read their sources.
    TmaWaitRead,

    // Tensor cores. The type of the factors decides that of the accumulators.
    Mma {
        depth: u8,
        factors: [Ty; 2],
    },
    MmaScaled {
        format: BlockScale,
        factors: [Ty; 2],
    },
    /// Ampere's only shape for `f64`: 8 × 8 × 4.
    MmaQuarter,
    Wgmma {
        columns: u16,
        depth: u8,
        factors: [Ty; 2],
    },
    WgmmaFence,
    WgmmaCommit,
    WgmmaWait,

    // The lanes of a warp.
    Shfl(Shuffle),
    Vote(Vote),
    Redux(BinaryOp, Ty),
    Elect,

    // Synchronisation.
    BarSync,
    BarArrive,
    BarWarpSync,
    MbarrierInit,
    MbarrierArrive,
    MbarrierArriveInCluster,
    ClusterArrive {
        is_relaxed: bool,
    },
    ClusterWait,
    Mapa,
    MbarrierArriveExpectTx,
    MbarrierTryWait,
    FenceSc,
    FenceProxyAsync,
    FenceMbarrierInit,
    /// Waits until the kernel before this one has ended, and its writes are visible.
    GridDependencyWait,
    LaunchDependents,

    // Control.
    SetmaxnregInc,
    SetmaxnregDec,
    Nanosleep,
    Pmevent,
    Trap,
    Exit,

    /// The user's text, in which `$0`, `$1` and so on name results, then operands.
    Inline(InlineId),
}

impl Opcode {
    /// The instruction for `op`, which may differ from the IR's in edge cases and operand order.
    pub fn binary(op: BinaryOp, ty: Ty) -> Opcode {
        let bits = ty.class().bits();
        match op {
            BinaryOp::Add => Opcode::Add(ty),
            BinaryOp::Sub => Opcode::Sub(ty),
            BinaryOp::Mul => Opcode::Mul(ty),
            BinaryOp::Div => Opcode::Div(ty),
            BinaryOp::Rem => Opcode::Rem(ty),
            BinaryOp::MulHigh => Opcode::MulHi(ty),
            BinaryOp::Min => Opcode::Min(ty),
            BinaryOp::Max => Opcode::Max(ty),
            BinaryOp::And => Opcode::And(bits),
            BinaryOp::Or => Opcode::Or(bits),
            BinaryOp::Xor => Opcode::Xor(bits),
            BinaryOp::Shl => Opcode::Shl(bits),
            BinaryOp::Shr => Opcode::Shr(ty),
            BinaryOp::CopySign => Opcode::Copysign(ty),
        }
    }

    pub fn mma(mma: Mma) -> Opcode {
        let factors = [mma.elem, mma.right_elem].map(Ty::of_factor);
        match mma.scale {
            Some(format) => Opcode::MmaScaled { format, factors },
            None => Opcode::Mma { depth: mma.depth as u8, factors },
        }
    }

    pub fn wgmma(mma: Mma, columns: usize) -> Opcode {
        let factors = [mma.elem, mma.right_elem].map(Ty::of_factor);
        Opcode::Wgmma { columns: columns as u16, depth: mma.depth as u8, factors }
    }

    /// The type of the result, for an instruction that computes one from its operands alone.
    pub fn result_type(self) -> Ty {
        use Opcode::*;
        match self {
            Add(ty) | Sub(ty) | Mul(ty) | MulHi(ty) | Mad(ty) | Fma(ty) | Div(ty) | Rem(ty) => ty,
            Sqrt(ty) | Neg(ty) | Abs(ty) | Min(ty) | Max(ty) | Copysign(ty) => ty,
            And(ty) | Or(ty) | Xor(ty) | Not(ty) | Shl(ty) | Shr(ty) | Selp(ty) | Mov(ty) => ty,
            Cvt(to, _) | CvtSat(to, _) | CvtRound(_, to, _) => to,
            Ld(Space::Param | Space::ReadOnly | Space::Unchanging, width) => width.ty,
            Mapa | Lop3 | Shf { .. } | Bfe | Prmt | Popc(_) | Clz(_) => Ty::B32,
            MadWide | MulWideUnsigned | CvtaToGlobal | CvtaParam => Ty::B64,
            Approx(_) => Ty::F32,
            Setp(..) => Ty::Pred,
            _ => unreachable!("`{self}` is not pure"),
        }
    }

    /// Whether it may be moved down to its first use. Each of these depends on nothing but its operands,
    /// and one thread can run it alone.
    pub fn may_sink(self) -> bool {
        use Opcode::*;
        match self {
            Add(_) | Sub(_) | Mul(_) | MulHi(_) | Mad(_) | MadWide | Fma(_) | Div(_) => true,
            MulWideUnsigned | Neg(_) | Abs(_) | Min(_) | Max(_) | Approx(ApproxOp::Exp2) => true,
            And(_) | Or(_) | Xor(_) | Not(_) | Shl(_) | Shf { .. } | Bfe | Prmt => true,
            Setp(..) | Selp(_) | Mov(_) | Cvt(..) | CvtSat(..) | CvtRound(..) => true,
            Ld(space, _) => matches!(space, Space::ReadOnly | Space::Unchanging),
            _ => false,
        }
    }

    pub fn has_fp8(self) -> bool {
        match self {
            Opcode::CvtRound(_, to, from) => to.is_fp8() || from.is_fp8(),
            Opcode::Mma { factors, .. } | Opcode::Wgmma { factors, .. } => factors[0].is_fp8(),
            _ => false,
        }
    }
}
