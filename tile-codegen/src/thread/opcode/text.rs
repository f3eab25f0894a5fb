//! How PTX spells each opcode.

use super::{Opcode, Semantics, Space, Ty};
use crate::target::BlockScale;
use std::fmt::{self, Display, Formatter};
use tile_ir::{ApproxOp, AtomicOp, CompareOp};

impl Display for Opcode {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        use Opcode::*;
        let mut typed = |name: &str, ty: Ty| f.write_str(name).and_then(|()| ty.fmt(f));
        match *self {
            // PTX may fuse a float instruction with another unless it names its rounding.
            Add(ty @ (Ty::F32 | Ty::F64)) => typed("add.rn.", ty),
            Sub(ty @ (Ty::F32 | Ty::F64)) => typed("sub.rn.", ty),
            Mul(ty @ (Ty::F32 | Ty::F64)) => typed("mul.rn.", ty),
            Div(ty @ (Ty::F32 | Ty::F64)) => typed("div.rn.", ty),
            Add(ty) => typed("add.", ty),
            Sub(ty) => typed("sub.", ty),
            Mul(ty) => typed("mul.lo.", ty),
            MulHi(ty) => typed("mul.hi.", ty),
            Mad(ty) => typed("mad.lo.", ty),
            MulWideUnsigned => f.write_str("mul.wide.u32"),
            MadWide => f.write_str("mad.wide.s32"),
            Fma(ty) => typed("fma.rn.", ty),
            Div(ty) => typed("div.", ty),
            Rem(ty) => typed("rem.", ty),
            Sqrt(ty) => typed("sqrt.rn.", ty),
            Neg(ty) => typed("neg.", ty),
            Abs(ty) => typed("abs.", ty),
            Min(ty) => typed("min.", ty),
            Max(ty) => typed("max.", ty),
            Copysign(ty) => typed("copysign.", ty),
            Approx(op) => f.write_str(approximation(op)),

            And(ty) => typed("and.", ty),
            Or(ty) => typed("or.", ty),
            Xor(ty) => typed("xor.", ty),
            Not(ty) => typed("not.", ty),
            Lop3 => f.write_str("lop3.b32"),
            Shl(ty) => typed("shl.", ty),
            Shr(ty) => typed("shr.", ty),
            Shf { wraps: true } => f.write_str("shf.r.wrap.b32"),
            Shf { wraps: false } => f.write_str("shf.r.clamp.b32"),
            Bfe => f.write_str("bfe.u32"),
            Prmt => f.write_str("prmt.b32"),
            Popc(ty) => typed("popc.", ty),
            Clz(ty) => typed("clz.", ty),
            Setp(CompareOp::Ne, ty @ (Ty::F32 | Ty::F64)) => typed("setp.neu.", ty),
            Setp(op, ty) => write!(f, "setp.{}.{ty}", op.name()),
            Selp(ty) => typed("selp.", ty),

            Mov(ty) => typed("mov.", ty),
            Cvt(to, from) => write!(f, "cvt.{to}.{from}"),
            CvtSat(to, from) => write!(f, "cvt.sat.{to}.{from}"),
            CvtRound(mode, to, from) if to.is_fp8() => {
                write!(f, "cvt.{mode}.satfinite.{to}.{from}")
            }
            CvtRound(mode, to, from) => write!(f, "cvt.{mode}.{to}.{from}"),
            CvtaToGlobal => f.write_str("cvta.to.global.u64"),
            CvtaParam => f.write_str("cvta.param.u64"),

            Ld(space, width) => write!(f, "ld.{space}.{width}"),
            St(space, width) => write!(f, "st.{space}.{width}"),
            Atomic(semantics, space, op, ty) => atomic(f, semantics, space, op, ty),
            Red(semantics, op, width) => {
                let keeps = if matches!(width.ty, Ty::F16 | Ty::BF16 | Ty::F16x2 | Ty::BF16x2) {
                    ".noftz"
                } else {
                    ""
                };
                write!(f, "red.{semantics}.gpu.global.{}{keeps}.{width}", op.name())
            }
            RedAdd(ty) => typed("red.relaxed.cta.shared.add.", ty),
            Ldmatrix { count, transposed } => matrix_move(f, "ldmatrix", count, transposed),
            Stmatrix { count, transposed } => matrix_move(f, "stmatrix", count, transposed),
            PrefetchTensorMap => f.write_str("prefetch.tensormap"),
            GridDependencyWait => f.write_str("griddepcontrol.wait"),
            LaunchDependents => f.write_str("griddepcontrol.launch_dependents"),
            PrefetchL2 => f.write_str("prefetch.global.L2"),

            CpAsync { bypasses_l1: true } => f.write_str("cp.async.cg.shared.global"),
            CpAsync { bypasses_l1: false } => f.write_str("cp.async.ca.shared.global"),
            CpAsyncCommit => f.write_str("cp.async.commit_group"),
            CpAsyncWait => f.write_str("cp.async.wait_group"),
            CpAsyncWaitAll => f.write_str("cp.async.wait_all"),
            CpAsyncArrive { is_expected } => {
                let noinc = if is_expected { ".noinc" } else { "" };
                write!(f, "cp.async.mbarrier.arrive{noinc}.shared::cta.b64")
            }
            TmaLoad { rank, to_cluster } => {
                let to = if to_cluster { "shared::cluster" } else { "shared::cta" };
                write!(f, "cp.async.bulk.tensor.{rank}d.{to}.global.mbarrier::complete_tx::bytes")
            }
            TmaMulticast { rank } => {
                write!(f, "{}.multicast::cluster", TmaLoad { rank, to_cluster: true })
            }
            TmaStore { rank } => {
                write!(f, "cp.async.bulk.tensor.{rank}d.global.shared::cta.bulk_group")
            }
            TmaAdd { rank } => {
                write!(f, "cp.reduce.async.bulk.tensor.{rank}d.global.shared::cta.add.bulk_group")
            }
            TmaCommit => f.write_str("cp.async.bulk.commit_group"),
            TmaWaitRead => f.write_str("cp.async.bulk.wait_group.read"),

            Mma { depth, factors: [a, b] } => {
                let sum = accumulator(a);
                write!(f, "mma.sync.aligned.m16n8k{depth}.row.col.{sum}.{a}.{b}.{sum}")
            }
            MmaScaled { format, factors: [a, b] } => {
                let vector = format_args!("block_scale.scale_vec::{}X", format.per_step());
                let scale = if format == BlockScale::Nvfp4 { "ue4m3" } else { "ue8m0" };
                f.write_str("mma.sync.aligned.")?;
                match format {
                    BlockScale::Mxfp8 => {
                        write!(f, "m16n8k32.row.col.kind::mxf8f6f4.{vector}.f32.{a}.{b}")?
                    }
                    _ => write!(f, "m16n8k64.row.col.kind::mxf4nvf4.{vector}.f32.e2m1.e2m1")?,
                }
                write!(f, ".f32.{scale}")
            }
            MmaQuarter => f.write_str("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64"),
            Wgmma { columns, depth, factors: [a, b] } => {
                write!(f, "wgmma.mma_async.sync.aligned.m64n{columns}k{depth}")?;
                write!(f, ".{}.{a}.{b}", accumulator(a))
            }
            WgmmaFence => f.write_str("wgmma.fence.sync.aligned"),
            WgmmaCommit => f.write_str("wgmma.commit_group.sync.aligned"),
            WgmmaWait => f.write_str("wgmma.wait_group.sync.aligned"),

            Shfl(mode) => write!(f, "shfl.sync.{mode}.b32"),
            Vote(mode) => write!(f, "vote.sync.{mode}"),
            Redux(op, ty) => write!(f, "redux.sync.{}.{ty}", op.name()),
            Elect => f.write_str("elect.sync"),

            BarSync => f.write_str("bar.sync"),
            BarArrive => f.write_str("bar.arrive"),
            BarWarpSync => f.write_str("bar.warp.sync"),
            MbarrierInit => f.write_str("mbarrier.init.shared::cta.b64"),
            ClusterArrive { is_relaxed: true } => f.write_str("barrier.cluster.arrive.relaxed"),
            ClusterArrive { is_relaxed: false } => f.write_str("barrier.cluster.arrive"),
            ClusterWait => f.write_str("barrier.cluster.wait"),
            Mapa => f.write_str("mapa.shared::cluster.u32"),
            MbarrierArriveInCluster => f.write_str("mbarrier.arrive.shared::cluster.b64"),
            MbarrierArrive => f.write_str("mbarrier.arrive.shared::cta.b64"),
            MbarrierArriveExpectTx => f.write_str("mbarrier.arrive.expect_tx.shared::cta.b64"),
            MbarrierTryWait => f.write_str("mbarrier.try_wait.parity.shared::cta.b64"),
            FenceSc => f.write_str("fence.sc.gpu"),
            FenceProxyAsync => f.write_str("fence.proxy.async.shared::cta"),
            FenceMbarrierInit => f.write_str("fence.mbarrier_init.release.cluster"),

            SetmaxnregInc => f.write_str("setmaxnreg.inc.sync.aligned.u32"),
            SetmaxnregDec => f.write_str("setmaxnreg.dec.sync.aligned.u32"),
            Nanosleep => f.write_str("nanosleep.u32"),
            Pmevent => f.write_str("pmevent"),
            Trap => f.write_str("trap"),
            Exit => f.write_str("exit"),

            // The program holds its text.
            Inline(_) => f.write_str("inline PTX"),
        }
    }
}

fn approximation(op: ApproxOp) -> &'static str {
    match op {
        ApproxOp::Exp2 => "ex2.approx.ftz.f32",
        ApproxOp::Log2 => "lg2.approx.ftz.f32",
        ApproxOp::Recip => "rcp.approx.ftz.f32",
        ApproxOp::Sqrt => "sqrt.approx.ftz.f32",
        ApproxOp::Rsqrt => "rsqrt.approx.ftz.f32",
        ApproxOp::Sin => "sin.approx.ftz.f32",
        ApproxOp::Cos => "cos.approx.ftz.f32",
        ApproxOp::Tanh => "tanh.approx.f32",
    }
}

fn atomic(
    f: &mut Formatter,
    semantics: Semantics,
    space: Space,
    op: AtomicOp,
    ty: Ty,
) -> fmt::Result {
    let (name, operation) = match op {
        AtomicOp::Load => ("ld", ""),
        AtomicOp::Store => ("st", ""),
        AtomicOp::Swap => ("atom", ".exch"),
        AtomicOp::CompareExchange => ("atom", ".cas"),
        AtomicOp::Add if matches!(ty, Ty::F16 | Ty::BF16) => ("atom", ".add.noftz"),
        AtomicOp::Add => ("atom", ".add"),
        AtomicOp::Min => ("atom", ".min"),
        AtomicOp::Max => ("atom", ".max"),
        AtomicOp::And => ("atom", ".and"),
        AtomicOp::Or => ("atom", ".or"),
        AtomicOp::Xor => ("atom", ".xor"),
    };
    let scope = if space == Space::Shared { "cta" } else { "gpu" };
    write!(f, "{name}.{semantics}.{scope}.{space}{operation}.{ty}")
}

fn matrix_move(f: &mut Formatter, name: &str, count: u8, transposed: bool) -> fmt::Result {
    let trans = if transposed { ".trans" } else { "" };
    write!(f, "{name}.sync.aligned.m8n8.x{count}{trans}.shared.b16")
}

fn accumulator(factor: Ty) -> Ty {
    match factor {
        Ty::S8 | Ty::U8 => Ty::S32,
        Ty::F64 => Ty::F64,
        _ => Ty::F32,
    }
}
